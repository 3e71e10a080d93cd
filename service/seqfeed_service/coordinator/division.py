"""Divides the preparing of a job among workers that have a shared cache, and no locks in common.

Each block is given to one worker, which builds it and copies it to the shared cache. Once all are
there, every worker prepares as it would alone, and finds nothing left to build. So the division
only saves work: it may end at any time, and does so when a block fails.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

from seqfeed_service.streaming.ledger import BlockKey
from seqfeed_service.streaming.series import BlockFacts

NO_PASS = -1  # This stands in the key of a block that is only shared.


class Portion(NamedTuple):
    """One of `among` even shares of a job's blocks, as `seqfeed prepare --part` names it."""

    number: int = 0
    among: int = 1


@dataclass
class _UnitLeft:
    size_bytes: int
    first: int  # All of its blocks before this one are done, or are another portion's.
    stride: int
    done: set[int] = field(default_factory=set)  # These lie after `first`.
    last: int | None = None
    share_read: float = 0.0
    is_begun: bool = False

    def blocks(self) -> Iterator[int]:
        for number in count(self.first, self.stride):
            if self.last is not None and number > self.last:
                return
            if number not in self.done:
                yield number


class Division:
    def __init__(self, portion: Portion | None = None) -> None:
        """With a portion, just that is divided, of streaming sources too, and a failure counts."""
        self.portion = portion
        self.is_over = False
        self.total_bytes = 0
        self._is_begun = False
        self._finished_bytes = 0
        self._waiting: deque[tuple[tuple[str, int], _UnitLeft]] = deque()
        self._active: dict[tuple[str, int], _UnitLeft] = {}

    @property
    def state(self) -> str:
        return "over" if self.is_over else "required" if self.portion else "offered"

    @property
    def done_bytes(self) -> int:
        partly = sum(each.size_bytes * each.share_read for each in self._active.values())
        return self._finished_bytes + int(partly)

    def begin(self, unit_sizes: Mapping[str, list[int]]) -> None:
        if self._is_begun:
            return
        sizes = {(name, n): int(s) for name, own in unit_sizes.items() for n, s in enumerate(own)}
        (number, among), total_bytes = self.portion or Portion(), sum(sizes.values())
        for index, (unit, size_bytes) in enumerate(sizes.items()):
            if (
                size_bytes * among > total_bytes
            ):  # It is too large for one, so all take turns in it.
                self._waiting.append((unit, _UnitLeft(size_bytes, number, among)))
            elif index % among == number:
                self._waiting.append((unit, _UnitLeft(size_bytes, 0, 1)))
        self.total_bytes = sum(each.size_bytes for _, each in self._waiting)
        self._is_begun, self.is_over = True, self.is_over or not self._waiting

    def wanted(self, count: int) -> list[BlockKey]:
        """Return about `count` blocks to do next, of as many different units as there are."""
        while self._waiting and len(self._active) < count:
            unit, left = self._waiting.popleft()
            self._active[unit] = left
        depth = -(-count // max(len(self._active), 1))
        # A unit's first block has its files hashed, which a second worker should not do as well.
        ranked = [
            (rank, BlockKey(source, NO_PASS, unit, block))
            for (source, unit), left in self._active.items()
            for rank, block in enumerate(islice(left.blocks(), depth if left.is_begun else 1))
        ]
        return [key for _, key in sorted(ranked, key=lambda each: each[0])]

    def enter(self, key: BlockKey, facts: BlockFacts) -> None:
        left = self._active.get(unit := (key.source, key.unit))
        if left is None or key.block < left.first:
            return
        left.done.add(key.block)
        left.is_begun, left.share_read = True, max(left.share_read, facts.share_read)
        if facts.is_last and (left.last is None or key.block < left.last):
            left.last = key.block
        while left.first in left.done:
            left.done.remove(left.first)
            left.first += left.stride
        if left.last is not None and left.first > left.last:
            self._finished_bytes += self._active.pop(unit).size_bytes
            self.is_over |= not (self._active or self._waiting)
