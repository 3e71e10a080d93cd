"""Divides work among the workers that share a cache, with no one to hand it out."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from seqfeed_service.store.cache import Cache

# After this long, a claim's holder may be frozen, and its work is done a second time.
PATIENCE_S = 10.0
_POLL_S = 0.02


class Chore(NamedTuple):
    key: str
    is_done: Callable[[], bool]
    do: Callable[[], object]


def attempt(cache: Cache, chore: Chore) -> bool:
    """False if another worker is on it."""
    with cache.claim(chore.key) as mine:
        if mine and not chore.is_done():
            chore.do()
        return mine


def share(cache: Cache, chores: list[Chore]) -> Iterator[None]:
    """Do the chores that no one else is on, and wait for the rest. It yields after each move."""
    moved_at_s = time.monotonic()
    while chores:
        taken_by_others = []
        for chore in chores:
            if chore.is_done():
                continue
            if attempt(cache, chore):
                yield
            else:
                taken_by_others.append(chore)
        if len(taken_by_others) < len(chores):
            moved_at_s = time.monotonic()
        elif time.monotonic() - moved_at_s > PATIENCE_S:
            taken_by_others.pop().do()
            yield
        else:
            time.sleep(_POLL_S)
            yield
        chores = taken_by_others
