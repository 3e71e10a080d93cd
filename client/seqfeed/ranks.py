"""Which data-parallel rank this process is."""

import operator
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from seqfeed.errors import JobError
from seqfeed.launchers import launched_rank

_trainers_rank: ContextVar[tuple[int, int] | None] = ContextVar("rank", default=None)


def find_rank(rank: int | None, world_size: int | None, group: Any) -> tuple[int, int]:
    """Return the rank and world size that were given, or else the trainer's or the launcher's."""
    if (rank is None) != (world_size is None):
        raise JobError("give both rank and world_size, or neither")
    if group is not None and rank is not None:
        raise JobError("give either a process group or rank and world_size, not both")
    _refuse_dataloader_workers(explicit=rank is not None)
    if rank is None or world_size is None:
        trainers = _trainers_rank.get() if group is None else None
        rank, world_size = trainers or _from_torch(group) or launched_rank()
    try:
        rank, world_size = operator.index(rank), operator.index(world_size)
    except TypeError:
        raise JobError(f"rank and world_size are {rank!r} and {world_size!r}; give ints") from None
    if not 0 <= rank < world_size:
        raise JobError(f"rank {rank} is not in a world of size {world_size}; ranks count from 0")
    return rank, world_size


@contextmanager
def default_rank(rank_and_world_size: tuple[int, int] | None) -> Iterator[None]:
    """Give the Loaders that are made inside the block a trainer's own rank and world size."""
    token = _trainers_rank.set(rank_and_world_size)
    try:
        yield
    finally:
        _trainers_rank.reset(token)


def _from_torch(group: Any) -> tuple[int, int] | None:
    # A trainer that has a process group has imported torch; one that has none need not.
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized():
        return dist.get_rank(group), dist.get_world_size(group)
    if group is not None:
        raise JobError("group was given, but torch.distributed is not initialized")
    return None


def _refuse_dataloader_workers(*, explicit: bool) -> None:
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    if worker is not None and worker.num_workers > 1 and not explicit:
        raise JobError(
            f"each of this DataLoader's {worker.num_workers} workers would read the same batches; "
            "use num_workers=0, or iterate over the seqfeed loader itself"
        )
