"""Makes sure that no result rests on a cache entry that was overwritten or cut short.

Work tells the guard of each entry that it reads. The guard checks the entry then, and again when
the work ends. If either check fails, the result is thrown away and the work starts again.
"""

from collections.abc import Callable
from typing import Protocol, TypeVar

from seqfeed_service.cache.entry import Damaged

ResultT = TypeVar("ResultT")
_TRIES = 5


class Checked(Protocol):
    """An entry, or another file that is mapped."""

    def check(self) -> None: ...


class Guard:
    def __init__(self) -> None:
        self._used: set[Checked] = set()

    def use(self, entry: Checked) -> None:
        """Check an entry, and remember it. Call this before reading from the entry's arrays."""
        if entry not in self._used:
            entry.check()
            self._used.add(entry)

    def run(self, work: Callable[[], ResultT], forget: Callable[[], None]) -> ResultT:
        """Do `work` until all that it used is sound. `forget` drops what an unsound try left."""
        for tries_left in reversed(range(_TRIES)):
            try:
                return self._checked(work)
            except Damaged:
                forget()
                if not tries_left:
                    raise
        raise AssertionError("the last try returns or raises")

    def _checked(self, work: Callable[[], ResultT]) -> ResultT:
        self._used.clear()
        try:
            return work()
        finally:  # Also after an error, which damaged data may have caused.
            used, self._used = self._used, set()
            for entry in used:
                entry.check()
