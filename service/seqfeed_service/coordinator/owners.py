"""Chooses the worker that reads each block.

A worker that has read a block has its unit open, and any other would first have to download and
decompress its way there. So a unit stays with its owner. An idle worker takes one over only where
that evens out the load, and joins an owner only when there are fewer units than workers.
"""

import statistics
from collections import defaultdict, deque
from collections.abc import Collection, Sequence

from seqfeed_service.streaming.ledger import BlockKey

UnitKey = tuple[str, int]
_READS_TIMED = 15
# A unit moves only if its owner's load is this many times what the other's would be.
_GAIN_MIN = 1.1
_PACE_NOISE = 1.5  # Equal workers seem to differ by this factor now and then.


class Owners:
    def __init__(self) -> None:
        # For each unit, the workers that have it open, and the block that each would read next.
        self._places: dict[UnitKey, dict[str, int]] = {}
        self._loads = defaultdict[str, float](float)
        self._paces: dict[str, deque[float]] = {}

    def review(self, active: Collection[UnitKey], workers: Collection[str]) -> None:
        """Forget the workers that have gone, and weigh the load of each by the units in use."""
        self._paces = {name: own for name, own in self._paces.items() if name in workers}
        self._loads.clear()
        for unit in active:
            if places := self._places.get(unit):
                places = self._places[unit] = {n: at for n, at in places.items() if n in workers}
                for name in places:
                    self._loads[name] += 1 / len(places)

    def forget_all_but(self, active: Collection[UnitKey]) -> None:
        self._places = {unit: own for unit, own in self._places.items() if unit in active}

    def of(self, key: BlockKey) -> list[str]:
        """Return the workers that have the unit open at this block, or before it."""
        return [n for n, at in self._places.get(unit_of(key), {}).items() if at <= key.block]

    def load(self, worker: str) -> float:
        return self._loads[worker]

    def give(self, key: BlockKey, worker: str, *, alone: bool) -> None:
        places = self._places.setdefault(unit_of(key), {})
        for name in places:
            self._loads[name] -= 1 / len(places)
        if alone:
            places.clear()
        places[worker] = key.block + 1
        for name in places:
            self._loads[name] += 1 / len(places)

    def on_read(self, worker: str, seconds_per_byte: float) -> None:
        self._paces.setdefault(worker, deque(maxlen=_READS_TIMED)).append(seconds_per_byte)

    def on_unit_ended(self, key: BlockKey) -> None:
        self._places.pop(unit_of(key), None)

    def work_for(self, idle: str, waiting: Sequence[BlockKey]) -> tuple[BlockKey, bool] | None:
        """Choose among blocks whose owners are busy. Say also whether it takes the unit over."""
        paces = {name: statistics.median(own) for name, own in self._paces.items()}

        def is_overloaded(owner: str) -> bool:
            ratio = paces[owner] / paces[idle] if paces.get(owner) and paces.get(idle) else 1.0
            ratio = 1.0 if 1 / _PACE_NOISE < ratio < _PACE_NOISE else ratio
            return self.load(owner) * ratio > _GAIN_MIN * (self.load(idle) + 1)

        owned = [(key, owners) for key in waiting if (owners := self.of(key))]
        if movable := [key for key, owners in owned if all(map(is_overloaded, owners))]:
            return min(movable, key=lambda key: key.block), True  # It has the least to pass over.
        if owned and self.load(idle) < 1e-9:
            return min(owned, key=lambda each: len(each[1]))[0], False
        return None


def unit_of(key: BlockKey) -> UnitKey:
    return key.source, key.unit
