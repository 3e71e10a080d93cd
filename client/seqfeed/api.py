"""The two ways to get a Loader."""

import operator
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from seqfeed.errors import JobError
from seqfeed.feed import Feed, RemoteFeed
from seqfeed.loader import Loader
from seqfeed.net.address import normalize
from seqfeed.net.auth import KeyPath, read_key
from seqfeed.net.protocol import ReaderSpec
from seqfeed.ranks import find_rank
from seqfeed.state import COUNT_MAX

PREFETCH_BYTES = 32 << 20
TIMEOUT_S = 120


def connect(
    address: str,
    stream: str | None = None,
    *,
    rank: int | None = None,
    world_size: int | None = None,
    group: Any = None,
    per_step: int | None = None,
    order: str | None = None,
    key_file: KeyPath | None = None,
    timeout: float = TIMEOUT_S,
    prefetch_bytes: int = PREFETCH_BYTES,
) -> Loader:
    """Return a Loader that reads from a running service.

    It waits for a service that is starting or restarting.

    Args:
        address: Where the service listens, as `HOST:PORT`, `tcp://HOST:PORT` or `ipc://PATH`.
        stream: The stem of a job file. It may be left out if the service has only one job.
        rank: This process's data-parallel rank. Give it with `world_size`, or leave both to be
            found from torch.distributed or from the launcher's environment.
        world_size: The number of data-parallel ranks.
        group: A torch process group to take those two from.
        per_step: The batches in one step, over all ranks. It overrides the job's.
        order: An order, such as "stored", that overrides the job's.
        key_file: The key file that the service was started with, if any. If the two ends differ,
            AuthError is raised.
        timeout: How many seconds without progress raise Unavailable, here and in every later call.
            Preparing counts as progress.
        prefetch_bytes: How much the Loader may hold ahead of the trainer. One bundle of batches may
            always come, whatever its size.
    """
    spec = _spec(stream, *find_rank(rank, world_size, group), per_step, order)
    _check_limits(timeout, prefetch_bytes)
    feed = RemoteFeed(normalize(address), spec, timeout, prefetch_bytes, key=read_key(key_file))
    return Loader(feed, spec.rank, spec.world_size)


def local(
    job: str | os.PathLike[str] | Mapping[str, Any],
    *,
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    workers: int | None = None,
    cache: str | os.PathLike[str] | None = None,
    shared_cache: str | os.PathLike[str] | None = None,
    in_process: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
    group: Any = None,
    per_step: int | None = None,
    order: str | None = None,
    key_file: KeyPath | None = None,
    timeout: float = TIMEOUT_S,
    prefetch_bytes: int = PREFETCH_BYTES,
) -> Loader:
    """Start a service for a job, and return a Loader once the data is prepared.

    The ranks on this machine that have the same job and overrides share the service, and it ends
    when the last has left. The arguments that are not listed here are those of `connect`.

    Args:
        job: The path of a job file, or a dict with the same keys. A dict's paths and modules are
            found from the working folder.
        overrides: Values that replace the job's, by their dotted keys, as in
            `{"batch.max_tokens": 8192}`. None removes a key. It may also be a list of `KEY=VALUE`
            strings, which are read as the commands read `--set`.
        workers: How many worker processes to start. The default is one a core, and 16 at most.
        cache: The folder for prepared data. The default is `$SEQFEED_CACHE`, or else the user's
            cache folder.
        shared_cache: A folder or URL that all nodes reach, from which each copies what another has
            built. The default is `$SEQFEED_SHARED_CACHE`, or else none.
        in_process: Whether to build the batches in the caller instead, with no sockets or
            processes.
    """
    spec = _spec(None, *find_rank(rank, world_size, group), per_step, order)
    _check_limits(timeout, prefetch_bytes)
    key = read_key(key_file)
    if in_process:
        from seqfeed_service.launch.in_process import InProcessFeed

        if workers:
            raise JobError("in_process=True uses no workers; leave one of the two out")
        feed: Feed = InProcessFeed(job, cache, spec, shared_cache, overrides)
    else:
        from seqfeed_service.launch.local import LocalService

        service = LocalService(job, workers, cache, key, shared_cache, overrides=overrides)
        feed = RemoteFeed(service.address, spec, timeout, prefetch_bytes, service, key)
    loader = Loader(feed, spec.rank, spec.world_size)
    try:
        loader._warn_of_job()
    except BaseException:
        loader.close()
        raise
    return loader


def _spec(
    stream: str | None, rank: int, world_size: int, per_step: int | None, order: str | None
) -> ReaderSpec:
    for name, value in (("stream", stream), ("order", order)):
        if not isinstance(value, str | None):
            raise JobError(f"{name} must be a string, not {value!r}")
    per_step = None if per_step is None else operator.index(per_step)
    for name, count in (("world_size", world_size), ("per_step", per_step or 0)):
        if abs(count) >= COUNT_MAX:
            raise JobError(f"{name} is {count}, which is more than any run can have")
    return ReaderSpec(stream, rank, world_size, per_step, order)


def _check_limits(timeout: float, prefetch_bytes: int) -> None:
    if not (isinstance(timeout, Real) and float(timeout) > 0):
        raise JobError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    if not (isinstance(prefetch_bytes, Real) and float(prefetch_bytes) >= 0):
        raise JobError(f"prefetch_bytes must be 0 or more, not {prefetch_bytes!r}")
