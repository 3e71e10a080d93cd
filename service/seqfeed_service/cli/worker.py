"""`seqfeed worker`."""

from pathlib import Path
from typing import Annotated

import typer

from seqfeed.net.address import normalize
from seqfeed.net.auth import read_key
from seqfeed_service.cache.folder import cache_folder
from seqfeed_service.cli.options import (
    Address,
    CacheFolder,
    CacheSize,
    KeyFile,
    Workers,
    parse_cache_size,
)
from seqfeed_service.launch.host import host_workers
from seqfeed_service.launch.pool import default_workers
from seqfeed_service.launch.signals import stop_requests


def worker(
    address: Address,
    workers: Workers = None,
    cache: CacheFolder = None,
    cache_size: CacheSize = None,
    key_file: KeyFile = None,
    ray: Annotated[
        bool,
        typer.Option("--ray", help="Run them as actors of a Ray cluster. Paths are its nodes'."),
    ] = False,
) -> None:
    """Run workers for a service. They wait for it to start, and rejoin it when it restarts."""
    address, cache_bytes = normalize(address), parse_cache_size(cache_size)
    if ray:
        from seqfeed_service.launch.on_ray import Orders, host_on_ray

        host_on_ray(Orders(address, _absolute(cache), cache_bytes, _absolute(key_file)), workers)
        return
    key, folder = read_key(key_file), cache_folder(cache, cache_bytes)
    with stop_requests() as stop:
        host_workers(address, workers or default_workers(), folder, key, stop)


def _absolute(path: Path | None) -> Path | None:
    return path and path.expanduser().absolute()
