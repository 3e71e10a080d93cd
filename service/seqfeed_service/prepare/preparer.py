"""Fills the cache for one job, a step at a time, so that a worker can serve other jobs in between.

There are four stages, and a worker starts one only when the one before is wholly done.

1. Hash every file.
2. Build the blocks of each unit that no other worker has begun. A worker keeps its unit claimed
   from step to step, because it has the unit's file open, and another would have to read it again.
3. Help with the units that others have begun, and then wait for the blocks that they hold.
4. Build each source's index.

Every worker runs all of this by itself. Those that share a cache folder divide the work through
claims. One with a folder of its own copies what the shared cache has, and builds the rest. A
Preparer whose step raised is to be closed and replaced; the new one passes quickly over what is in
the cache.
"""

from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from seqfeed_service.cache.cache import Cache
from seqfeed_service.cache.claims import Claim, SharedWork, WorkItem, attempt
from seqfeed_service.prepare.prepared_source import PreparedSource
from seqfeed_service.prepare.units import Unit


class Progress(NamedTuple):
    done_bytes: int
    total_bytes: int


class Preparer:
    def __init__(self, cache: Cache, sources: Sequence[PreparedSource]) -> None:
        self._sources = sources
        self._cache = cache
        self._unseen = deque(unit for source in sources for unit in source.units)
        self._total_bytes = sum(unit.size_bytes for unit in self._unseen)
        self._passed_bytes = 0  # This counts the units that this worker is through with.
        self._begun_by_others: list[Unit] = []
        self._held_by_others: list[WorkItem] = []
        self._unit: Unit | None = None  # The one that this worker is reading.
        self._next_block = 0
        self._claim: Claim | None = None  # It is on `_unit`, unless this worker only helps there.
        self._shared: SharedWork | None = None
        self._stages = deque([self._hash, self._build, self._await_blocks, self._index])
        self._cache.sweep()
        for source in sources:
            source.units[0].check_first_records()

    def step(self) -> Progress | None:
        """Do about one block's worth of work. Return None once all is done."""
        while self._stages:
            if self._stages[0]():
                return self.progress()
            self._stages.popleft()
            self._shared = None
        return None

    def close(self) -> None:
        self._leave_unit()
        for source in self._sources:
            source.close()

    # Each stage does one step and returns True, or returns False if it has nothing left to do.

    def _hash(self) -> bool:
        file_sets = (each for source in self._sources for each in source.file_sets)
        items = (WorkItem(each.name, each.is_hashed, each.fingerprints) for each in file_sets)
        self._shared = self._shared or SharedWork(self._cache, items)
        return self._shared.step()

    def _build(self) -> bool:
        while unit := self._unit or self._choose_unit():
            number = _first_missing(unit, self._next_block)
            if number is None:
                self._passed_bytes += unit.size_bytes
                self._leave_unit()
                continue
            self._next_block = number + 1
            is_done, build = partial(unit.has, number), partial(unit.prepare, number)
            if attempt(self._cache, item := WorkItem(unit.block_name(number), is_done, build)):
                return True
            self._held_by_others.append(item)
        return False

    def _await_blocks(self) -> bool:
        self._shared = self._shared or SharedWork(self._cache, self._held_by_others)
        return self._shared.step()

    def _index(self) -> bool:
        sources = self._sources
        items = (WorkItem(each.index_name, each.has_index, each.build_index) for each in sources)
        self._shared = self._shared or SharedWork(self._cache, items)
        return self._shared.step()

    def _choose_unit(self) -> Unit | None:
        while self._unseen and not self._unit:
            unit = self._unseen.popleft()
            if _first_missing(unit, 0) is None:
                self._passed_bytes += unit.size_bytes
            elif (claim := Claim(self._cache, unit.name)).is_mine:
                self._unit, self._claim = unit, claim
            else:
                self._begun_by_others.append(unit)
        if self._begun_by_others and not self._unit:
            self._unit = self._begun_by_others.pop()
        return self._unit

    def _leave_unit(self) -> None:
        if self._unit:
            self._unit.close()
        if self._claim:
            self._claim.release()
        self._unit, self._claim, self._next_block = None, None, 0

    def progress(self) -> Progress:
        finished = sum(unit.size_bytes for unit in self._begun_by_others if unit.count())
        read = self._unit.reader.read_bytes if self._unit else 0
        return Progress(self._passed_bytes + finished + read, self._total_bytes)


def _first_missing(unit: Unit, start: int) -> int | None:
    """Return the first block from `start` on that is still to be built, or None.

    Until some worker has read the unit to its end, there is always one more block.
    """
    for number in count(start):
        if (end := unit.count()) is not None and number >= end:
            break
        if not unit.has(number):
            return number
    return None
