"""A streaming source's endless series of examples, as arithmetic on its blocks' counts.

A pass is a seeded permutation of the units. `interleave` slots each read one unit, and a slot whose
unit ends takes the next. A *cycle* is one block from each slot, and its kept examples are shuffled
together. With two slots, and the units A, B and C of 1, 3 and 1 blocks:

    cycle      0      1      2     | 3 starts the next pass
    slot 0     A0     C0           |
    slot 1     B0     B1     B2    |

A `CycleStart` says all that is needed to go on from one cycle, so a plan that holds one can be
built from a cold cache. Nothing here reads data. Whoever walks the series gives it a `LookUp`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from seqfeed.errors import DataError, StateError
from seqfeed.state import damaged
from seqfeed_service.fields.bad_records import BadRecords
from seqfeed_service.job.schema import Job
from seqfeed_service.util.added import Added, order_in_pass, size_at_start
from seqfeed_service.util.arrays import Ints
from seqfeed_service.util.hashing import permute, seed_of

_Natural = Annotated[int, Field(ge=0, lt=1 << 62)]
_UNITS_AT_ONCE = 1024


class Slot(NamedTuple):
    unit: _Natural
    block: _Natural  # This is the block's number in its unit.


class BlockFacts(NamedTuple):
    """What planning needs to know of a block. With the defaults, it lies past its unit's end."""

    is_last: bool = True
    records: int = 0
    kept: int = 0
    tokens: dict[str, int] = {}  # noqa: RUF012
    size_bytes: int = 0  # This and `tokens` are of the kept examples, as in the catalog.
    read_bytes: int = 0  # This is of all its records, as they were read.
    bad_count: int = 0
    first_bad: str = ""
    share_read: float = 1.0  # About so much of its unit is read with it. It decides nothing.


class CycleStart(NamedTuple):
    """Where a cycle starts. Plans hold these, so the fields keep their order and meaning."""

    offset: _Natural = 0  # The offset of its first example.
    pass_number: _Natural = 0
    pass_offset: _Natural = 0  # The offset at which its pass started.
    units_begun: _Natural = 0  # So many units of the pass have been given to a slot.
    slots: tuple[Slot, ...] = ()  # There are none yet at the start of a pass.
    bad_count: _Natural = 0  # The bad records that the pass has skipped so far.

    @staticmethod
    def of_pass(pass_number: int, offset: int) -> "CycleStart":
        return CycleStart(offset, pass_number, offset)


class Cycle(NamedTuple):
    start: CycleStart
    slots: tuple[Slot, ...]
    blocks: Sequence[BlockFacts]
    following: CycleStart

    @property
    def offsets(self) -> range:
        return range(self.start.offset, self.following.offset)

    @property
    def ends_pass(self) -> bool:
        return not self.following.slots

    def overlap(self, offsets: range) -> range:
        return range(max(self.offsets.start, offsets.start), min(self.offsets.stop, offsets.stop))


# It gives the facts of the block in each slot of a cycle.
LookUp = Callable[["Series", CycleStart], Sequence[BlockFacts]]


class Series:
    def __init__(
        self,
        job: Job,
        name: str,
        units: int,
        draw: str,
        added: Sequence[Added] = (),
        slots_max: int = 0,
    ) -> None:
        self.name = name
        self.units = units
        self._job = job
        self._added = tuple(added)
        self._seed = seed_of("shuffle", job.seed, name) if draw == "shuffle" else None
        interleave = job.sources[name].interleave if draw == "shuffle" else 1
        self.width = min(interleave, units, slots_max or units)

    def filled(self, start: CycleStart) -> CycleStart:
        """Return `start`, with the first units in its slots if it is the start of a pass."""
        if start.slots:
            return start
        width = min(self.width, size_at_start(start.pass_number, self.units, self._added))
        slots = tuple(Slot(self._unit(start.pass_number, n), 0) for n in range(width))
        return start._replace(units_begun=width, slots=slots)

    def moved_on(self, start: CycleStart, ends: Sequence[bool], kept: int = 0) -> CycleStart:
        """Return the start of the next cycle, given which slots' units end in this one."""
        slots, begun, offset = [], start.units_begun, start.offset + kept
        here = (start.pass_number, start.offset)
        later = (each for each in self._added if (each.pass_number, each.cycle_offset) > here)
        units = next((each.size_before for each in later), self.units)
        going_on = zip(start.slots, ends, strict=True)
        # Slots that had closed open again if files were added.
        for slot, has_ended in [*going_on, *[(None, True)] * (self.width - len(start.slots))]:
            if slot and not has_ended:
                slots.append(Slot(slot.unit, slot.block + 1))
            elif begun < units:
                slots.append(Slot(self._unit(start.pass_number, begun), 0))
                begun += 1
        if not slots:
            return CycleStart.of_pass(start.pass_number + 1, offset)
        return start._replace(offset=offset, units_begun=begun, slots=tuple(slots))

    def cycle(self, start: CycleStart, look_up: LookUp) -> Cycle:
        blocks = look_up(self, filled := self.filled(start))
        if bad := [each for each in blocks if each.bad_count]:
            count = filled.bad_count + sum(each.bad_count for each in bad)
            BadRecords(self._job).add([bad[0].first_bad], count)
            filled = filled._replace(bad_count=count)
        kept = sum(each.kept for each in blocks)
        following = self.moved_on(filled, [each.is_last for each in blocks], kept)
        return Cycle(start, filled.slots, blocks, following)

    def cycles(self, start: CycleStart, offset: int, look_up: LookUp) -> Iterator[Cycle]:
        """Yield the cycles from `start` on, which is where a plan says that `offset` lies."""
        is_sound = len(start.slots) <= min(self.width, start.units_begun) <= self.units
        if not is_sound or any(unit >= self.units for unit, _ in start.slots):
            raise damaged()
        cycle = self.cycle(start, look_up)
        if offset != start.offset and offset not in cycle.offsets:
            raise self._differs()
        while True:
            if cycle.ends_pass and cycle.offsets.stop == cycle.start.pass_offset:
                raise DataError(
                    f"source {self.name!r} keeps none of its records, so it cannot have its share "
                    "of the mix; look at its filters with `seqfeed inspect`"
                )
            yield cycle
            cycle = self.cycle(cycle.following, look_up)

    def between(
        self, start: CycleStart, offsets: range, end: CycleStart | None, look_up: LookUp
    ) -> list[Cycle]:
        """Return a planned window's cycles, and check that they are as they were when planned."""
        found: list[Cycle] = []
        for cycle in self.cycles(start, offsets.start, look_up):
            found.append(cycle)
            following = cycle.following
            if end is None:
                if following.offset >= offsets.stop:
                    return found
                continue
            ends_within = cycle.start == end and offsets.stop in cycle.offsets
            if ends_within or (following == end and end.offset == offsets.stop):
                return found
            if following.offset > offsets.stop or following.pass_number > end.pass_number:
                break
        raise self._differs()

    def order(self, cycle: Cycle, offsets: range) -> Ints:
        """Return which of the cycle's kept examples, counted slot by slot, stand at `offsets`."""
        start = cycle.start
        indices = np.arange(offsets.start - start.offset, offsets.stop - start.offset)
        if self._seed is None:
            return indices
        seed = seed_of(self._seed, start.pass_number, start.offset - start.pass_offset)
        return permute(indices, len(cycle.offsets), seed)

    def _unit(self, pass_number: int, index: int) -> int:
        if self._seed is None:
            return index
        run, within = divmod(index, _UNITS_AT_ONCE)
        return _shuffled_units(self.units, self._added, self._seed, pass_number, run)[within]

    def _differs(self) -> StateError:
        return StateError(
            f"source {self.name!r} gives other examples than when this position was planned, so a "
            "file was edited, or a [[prepare]] function has changed or is not deterministic; "
            "restore them, or start the epoch again with reset()"
        )


@lru_cache(maxsize=1024)
def _shuffled_units(
    units: int, added: tuple[Added, ...], seed: int, pass_number: int, run: int
) -> list[int]:
    indices = np.arange(run * _UNITS_AT_ONCE, min((run + 1) * _UNITS_AT_ONCE, units))
    first_order = partial(permute, seed=seed_of(seed, "units", pass_number))
    found: list[int] = order_in_pass(indices, pass_number, units, added, seed, first_order).tolist()
    return found
