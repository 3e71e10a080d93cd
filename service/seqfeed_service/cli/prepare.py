"""`seqfeed prepare`."""

import logging
import re
import time
from typing import Annotated

import typer
from rich.filesize import decimal

from seqfeed.errors import Error, printable
from seqfeed_service.cache.folder import cache_folder
from seqfeed_service.cache.shared import shared_location
from seqfeed_service.cli.options import (
    CacheFolder,
    CacheSize,
    Jobs,
    Set,
    SharedCacheOption,
    Workers,
    absolute,
    parse_cache_size,
)
from seqfeed_service.coordinator.division import Portion
from seqfeed_service.job.chat import LOSS_MASK
from seqfeed_service.job.resolve import resolve
from seqfeed_service.launch.fill import fill_caches
from seqfeed_service.launch.pool import default_workers
from seqfeed_service.launch.signals import stop_requests
from seqfeed_service.prepare.catalog import SourceFacts

log = logging.getLogger(__name__)
_INTERRUPTED_STATUS = 130


def prepare(
    jobs: Jobs,
    overrides: Set = None,
    workers: Workers = None,
    cache: CacheFolder = None,
    cache_size: CacheSize = None,
    shared_cache: SharedCacheOption = None,
    part: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Prepare only the I-th of N shares, counted from 0."),
    ] = None,
    ray: Annotated[
        bool,
        typer.Option(
            "--ray",
            help="Prepare on a Ray cluster, in a part for each CPU or for each of --workers.",
        ),
    ] = False,
) -> None:
    """Fill the cache now, so that the first batch need not wait for it."""
    started_s, shared = time.monotonic(), shared_location(shared_cache)
    portion, cache_bytes = None if part is None else _portion(part), parse_cache_size(cache_size)
    if ray and (portion or not shared):
        raise Error(
            "--ray makes its own parts, and needs --shared-cache for them; leave out --part"
        )
    resolved = [resolve(job, overrides) for job in jobs]
    if ray:
        from seqfeed_service.launch.on_ray import prepare_on_ray

        prepare_on_ray(resolved, absolute(cache), cache_bytes, shared, workers)
        print(printable(f"prepared in {time.monotonic() - started_s:.1f} s, in {shared}"))
        return
    folder = cache_folder(cache, cache_bytes)
    with stop_requests() as stop:
        catalogs = fill_caches(
            resolved, workers or default_workers(), folder, shared, portion, stop
        )
        if stop.is_set():
            log.info("stopped; what is prepared so far is kept")
            raise typer.Exit(_INTERRUPTED_STATUS)
    for job, catalog in catalogs.items():
        for name, facts in catalog.sources.items():
            print(printable(f"{job}: source {name}: {_summary(facts, is_read=bool(shared))}"))
    what = f"prepared part {portion.number}/{portion.among}" if portion else "prepared"
    print(printable(f"{what} in {time.monotonic() - started_s:.1f} s, in {shared or folder}"))


def _portion(text: str) -> Portion:
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text, re.ASCII)
    if not found or int(found[1]) >= int(found[2]):
        raise Error(f"--part is {text!r}; write I/N with I from 0 to N - 1, such as 0/8 or 7/8")
    return Portion(int(found[1]), int(found[2]))


def _summary(facts: SourceFacts, *, is_read: bool) -> str:
    if facts.streaming:
        done = "all in the shared cache" if is_read else "of which only a sample was read"
        return f"streams {decimal(facts.streaming.stored_bytes)}, {done}"
    told = [f"{facts.kept:,} examples"]
    counts = {name: own for name, own in facts.tokens.items() if not name.endswith(LOSS_MASK)}
    told += [f"{tokens:,} tokens of {name}" for name, tokens in counts.items()]
    told += [f"{count:,} dropped ({reason})" for reason, count in facts.dropped.items()]
    return ", ".join(told)
