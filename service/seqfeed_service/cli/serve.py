"""`seqfeed serve`."""

import logging
import threading
import time
from typing import Annotated

import typer

from seqfeed.errors import Error, Unavailable
from seqfeed.net.address import DEFAULT_ADDRESS, bracketed, is_loopback, normalize
from seqfeed.net.auth import read_key
from seqfeed_service.cache.folder import cache_folder
from seqfeed_service.cache.shared import shared_location
from seqfeed_service.cli.options import (
    CacheFolder,
    CacheSize,
    Jobs,
    KeyFile,
    Set,
    SharedCacheOption,
    parse_cache_size,
    parse_size,
)
from seqfeed_service.coordinator.core import MEMORY_BYTES
from seqfeed_service.job.resolve import resolve
from seqfeed_service.launch.pool import default_workers
from seqfeed_service.launch.service import Service
from seqfeed_service.launch.signals import stop_requests
from seqfeed_service.util.messages import quoted

log = logging.getLogger(__name__)
# When no job can be served, trainers that are just connecting still get to hear why.
_LAST_WORDS_S = 1.5


def serve(
    jobs: Jobs,
    overrides: Set = None,
    bind: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Listen for trainers and workers at this address."),
    ] = DEFAULT_ADDRESS,
    workers: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Run this many worker processes. With 0, wait for `seqfeed worker`.",
            show_default="one a core, 16 at most",
        ),
    ] = None,
    cache: CacheFolder = None,
    cache_size: CacheSize = None,
    shared_cache: SharedCacheOption = None,
    memory: Annotated[
        str,
        typer.Option(metavar="SIZE", help="Use this much memory for batches that are built ahead."),
    ] = f"{MEMORY_BYTES >> 20}MiB",
    metrics: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS", help="Serve metrics for Prometheus at this HOST:PORT, as plain HTTP."
        ),
    ] = None,
    key_file: KeyFile = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Allow an address beyond loopback without a key.")
    ] = False,
) -> None:
    """Run the service, in the foreground, until SIGTERM or Ctrl-C."""
    address, memory_bytes = normalize(bind), parse_size("--memory", memory)
    key, shared = read_key(key_file), shared_location(shared_cache)
    _check_exposure(address, has_key=bool(key), insecure=insecure)
    if metrics is not None:
        _check_exposure(_metrics_address(metrics), has_key=bool(key), insecure=insecure)
    count = default_workers() if workers is None else workers
    with stop_requests() as stop:
        resolved = [resolve(job, overrides) for job in jobs]
        folder = cache_folder(cache, parse_cache_size(cache_size))
        with Service(resolved, address, count, folder, memory_bytes, key, shared) as service:
            if metrics is not None:
                log.info("metrics at %s", service.serve_metrics(metrics))
            log.info("serving %s at %s", quoted(service.core.jobs), service.address)
            _run(service, stop)
    log.info("stopped")


def _run(service: Service, stop: threading.Event) -> None:
    """Serve until `stop` is set, and log the jobs' errors. Raise once no job can ever be served."""
    logged: dict[str, Error] = {}
    while not stop.is_set():
        service.turn()
        errors = service.errors()
        new = {name: error for name, error in errors.items() if error is not logged.get(name)}
        if sum(not isinstance(e, Unavailable) for e in errors.values()) == len(service.core.jobs):
            _let_readers_hear(service)
            raise next(iter(new.values()))
        for name, error in new.items():
            when = " now, and is tried again" * isinstance(error, Unavailable)
            log.error("stream %r cannot be served%s: %s", name, when, error)
        logged = errors


def _metrics_address(metrics: str) -> str:
    from seqfeed_service.coordinator.metrics import split_address

    host, port = split_address(metrics)
    return normalize(f"{bracketed(host)}:{port}")


def _check_exposure(address: str, *, has_key: bool, insecure: bool) -> None:
    if has_key and insecure:
        raise Error("--insecure means serving without a key; leave it or --key-file out")
    if has_key or is_loopback(address):
        return
    if not insecure:
        raise Error(
            f"{address} can be reached from other machines; make a key with `seqfeed keygen FILE` "
            "and pass --key-file FILE, or pass --insecure if you trust the whole network"
        )
    log.warning("no key: %s is open to whoever can reach it", address)


def _let_readers_hear(service: Service) -> None:
    deadline_s = time.monotonic() + _LAST_WORDS_S
    while time.monotonic() < deadline_s:
        service.turn()
