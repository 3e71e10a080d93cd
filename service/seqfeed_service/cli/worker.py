"""`seqfeed worker`."""

from typing import Annotated

import typer

from seqfeed.net.address import normalize
from seqfeed.net.auth import read_key
from seqfeed_service.cache.folder import cache_folder
from seqfeed_service.cache.shared import shared_location
from seqfeed_service.cli.options import (
    Address,
    CacheFolder,
    CacheSize,
    KeyFile,
    SharedCacheOption,
    Workers,
    absolute,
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
    shared_cache: SharedCacheOption = None,
    key_file: KeyFile = None,
    ray: Annotated[
        bool,
        typer.Option(
            "--ray", help="Run the workers as Ray actors. Paths are then those on Ray's nodes."
        ),
    ] = False,
) -> None:
    """Run workers for a service. They wait for it to start, and rejoin it when it restarts."""
    address, cache_bytes = normalize(address), parse_cache_size(cache_size)
    shared = shared_location(shared_cache)
    if ray:
        from seqfeed_service.launch.on_ray import Orders, host_on_ray

        orders = Orders(address, absolute(cache), cache_bytes, absolute(key_file), shared)
        host_on_ray(orders, workers)
        return
    key, folder = read_key(key_file), cache_folder(cache, cache_bytes)
    with stop_requests() as stop:
        host_workers(address, workers or default_workers(), folder, key, stop, shared)
