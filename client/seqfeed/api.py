"""The two ways to get a Loader."""

import operator
import os
from numbers import Real
from typing import Any

from seqfeed.address import normalize
from seqfeed.cursor import COUNT_MAX
from seqfeed.errors import JobError
from seqfeed.feed import Feed, RemoteFeed
from seqfeed.key import KeyPath, read_key
from seqfeed.loader import Loader
from seqfeed.protocol import Seat
from seqfeed.ranks import find_rank

PREFETCH_BYTES = 32 << 20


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
    timeout: float = 120,
    prefetch_bytes: int = PREFETCH_BYTES,
) -> Loader:
    """Read `stream` (a job file's stem; optional if there is one job) from a running service.

    Waits for a service that is starting or restarting. `timeout` is seconds without progress,
    here and in every later call; preparing counts as progress. `key_file` is the file that the
    service was started with, if any: where the two ends differ, AuthError is raised.
    """
    seat = _seat(stream, find_rank(rank, world_size, group), per_step, order)
    _check_limits(timeout, prefetch_bytes)
    feed = RemoteFeed(normalize(address), seat, timeout, prefetch_bytes, key=read_key(key_file))
    return Loader(feed, seat.rank, seat.world_size)


def local(
    job: str | os.PathLike[str],
    *,
    workers: int | None = None,
    cache: str | os.PathLike[str] | None = None,
    in_process: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
    group: Any = None,
    per_step: int | None = None,
    order: str | None = None,
    key_file: KeyPath | None = None,
    timeout: float = 120,
    prefetch_bytes: int = PREFETCH_BYTES,
) -> Loader:
    """Read a job file through a service of its own, and return once the data is prepared.

    The ranks on this machine share the service, and it ends when the last has left.
    `in_process=True` builds the batches in the caller instead, with no sockets or processes.
    """
    seat = _seat(None, find_rank(rank, world_size, group), per_step, order)
    _check_limits(timeout, prefetch_bytes)
    key = read_key(key_file)
    if in_process:
        from seqfeed_service.launch.in_process import InProcessFeed

        if workers:
            raise JobError("in_process=True uses no workers; leave one of the two out")
        feed: Feed = InProcessFeed(job, cache, seat)
    else:
        from seqfeed_service.launch.private import PrivateService

        service = PrivateService(job, workers, cache, key)
        feed = RemoteFeed(service.address, seat, timeout, prefetch_bytes, service, key)
    loader = Loader(feed, seat.rank, seat.world_size)
    try:
        loader._warn_of_job()
    except BaseException:
        loader.close()
        raise
    return loader


def _seat(
    stream: str | None, place: tuple[int, int], per_step: int | None, order: str | None
) -> Seat:
    for name, value in (("stream", stream), ("order", order)):
        if not isinstance(value, str | None):
            raise JobError(f"{name} must be a string, not {value!r}")
    per_step = None if per_step is None else operator.index(per_step)
    for name, count in (("world_size", place[1]), ("per_step", per_step or 0)):
        if abs(count) >= COUNT_MAX:
            raise JobError(f"{name} is {count}, which is more than any run can have")
    return Seat(stream, *place, per_step, order)


def _check_limits(timeout: float, prefetch_bytes: int) -> None:
    if not (isinstance(timeout, Real) and float(timeout) > 0):
        raise JobError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    if not (isinstance(prefetch_bytes, Real) and float(prefetch_bytes) >= 0):
        raise JobError(f"prefetch_bytes must be 0 or more, not {prefetch_bytes!r}")
