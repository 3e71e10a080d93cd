"""Divides work among the workers that share a cache folder, with no one to hand it out.

A worker takes a lock on an item before it does it. The lock is only a hint: entries are written
atomically and named by their content, so doing an item twice costs time and nothing else.
"""

import fcntl
import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, Self

from seqfeed_service.cache.cache import Cache

# After this long, a claim's holder may be frozen, and its work is done a second time.
PATIENCE_S = 10.0
_POLL_S = 0.02


class Claim:
    """An attempt to lock a name. It does not wait, and the lock lasts until `release`."""

    def __init__(self, cache: Cache, name: str) -> None:
        self._path = cache.folder("claims") / name
        self._descriptor: int | None = None
        self.is_mine = True
        try:
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.is_mine = False
            self.release()
        except OSError:
            pass  # Some network file systems have no locks, and there each worker does it all.

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            if self.is_mine:
                with suppress(OSError):
                    self._path.unlink()
            os.close(descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class WorkItem(NamedTuple):
    name: str
    is_done: Callable[[], bool]
    do: Callable[[], object]


def attempt(cache: Cache, item: WorkItem) -> bool:
    """See that the item is done, and return True; or return False if another worker is on it."""
    with Claim(cache, item.name) as claim:
        if claim.is_mine and not item.is_done():
            item.do()
        return claim.is_mine


class SharedWork:
    """Items that all have to get done, by this worker or by others."""

    def __init__(self, cache: Cache, items: Iterable[WorkItem]) -> None:
        self._cache = cache
        self._left = deque(items)
        self._moved_at_s = time.monotonic()

    def step(self) -> bool:
        """Do one item, or wait a moment for those that others hold. Return False once done."""
        for _ in range(len(self._left)):
            item = self._left.popleft()
            if item.is_done():
                self._moved_at_s = time.monotonic()
            elif attempt(self._cache, item):
                self._moved_at_s = time.monotonic()
                return True
            else:
                self._left.append(item)
        if not self._left:
            return False
        if time.monotonic() - self._moved_at_s > PATIENCE_S:
            self._left.pop().do()
        else:
            time.sleep(_POLL_S)
        return True

    def finish(self) -> None:
        while self.step():
            pass
