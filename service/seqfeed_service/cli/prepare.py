"""`seqfeed prepare`."""

import logging
import tempfile
import time

import typer

from seqfeed.errors import printable
from seqfeed_service.cache.folder import cache_folder
from seqfeed_service.cli.options import CacheFolder, Jobs, Workers
from seqfeed_service.job.resolve import resolve
from seqfeed_service.launch.local import socket_parent
from seqfeed_service.launch.pool import default_workers
from seqfeed_service.launch.service import Service
from seqfeed_service.launch.signals import stop_requests
from seqfeed_service.prepare.catalog import SourceFacts

log = logging.getLogger(__name__)
_INTERRUPTED_STATUS = 130


def prepare(jobs: Jobs, workers: Workers = None, cache: CacheFolder = None) -> None:
    """Fill the cache now, so that the first batch need not wait for it."""
    started_s = time.monotonic()
    resolved, count = [resolve(job) for job in jobs], workers or default_workers()
    with (
        stop_requests() as stop,
        tempfile.TemporaryDirectory(prefix="seqfeed-", dir=socket_parent()) as folder,
        Service(resolved, f"ipc://{folder}/socket", count, cache_folder(cache)) as service,
    ):
        while not all(job.catalog for job in service.core.jobs.values()):
            service.turn()
            service.check_preparing()
            if stop.is_set():
                log.info("stopped; what is prepared so far is kept")
                raise typer.Exit(_INTERRUPTED_STATUS)
    for job in service.core.jobs.values():
        assert job.catalog
        for name, facts in job.catalog.sources.items():
            print(printable(f"{job.name}: source {name}: {_summary(facts)}"))
    print(printable(f"prepared in {time.monotonic() - started_s:.1f} s, in {cache_folder(cache)}"))


def _summary(facts: SourceFacts) -> str:
    told = [f"{facts.kept:,} examples"]
    told += [f"{tokens:,} tokens of {name}" for name, tokens in facts.tokens.items()]
    told += [f"{count:,} dropped ({reason})" for reason, count in facts.dropped.items()]
    return ", ".join(told)
