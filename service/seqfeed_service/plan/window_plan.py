"""A window's plan: which examples make it, and all that is needed to find the next window.

Each source is an endless series of passes over its kept examples, and an *offset* counts examples
in that series. A plan is made of ranges of offsets, so it stays small however large the data is.
"""

from typing import Annotated, Literal, NamedTuple

import msgpack
from pydantic import Field

from seqfeed.state import damaged
from seqfeed_service.job.schema import WINDOW_MAX, Mode, PackLength
from seqfeed_service.job.settings import BatchSettings
from seqfeed_service.plan.put_back import PutBack
from seqfeed_service.plan.steering import Steering
from seqfeed_service.plan.stored import Natural, Stored
from seqfeed_service.streaming.series import CycleStart

# For each streaming source, by name, the cycle in which it stands at some point of the stream.
Cycles = dict[str, CycleStart]
# For each source, by name, how many of the examples that were put back go into the next window
# besides its own. They are what `pack.full_steps` has left over.
Carry = dict[str, Natural]


class Range(NamedTuple):
    """The offsets from `start` up to `stop` in one source's series."""

    source: Natural  # This is its number in the job.
    start: Natural
    stop: Natural

    @property
    def size(self) -> int:
        return self.stop - self.start


class Arrangement(Stored):
    """An order by length."""

    order: Literal["sorted", "sorted_reverse", "laplace"]
    sort_by: list[str] | None = None
    bin: Annotated[int, Field(gt=0)] | None = None


class Stretch(Stored):
    """A share of an epoch that has one mix. An epoch is one stretch, unless its weights change."""

    ranges: list[Range]
    mode: Mode = "mix"
    arrangement: Arrangement | None = None


class BatchGroup(Stored):
    """Examples that may share batches: of all sources when they mix, and otherwise of one."""

    ranges: list[Range]
    keep: Natural  # So many of them count, in drawn order. `drop_last` leaves out the rest.
    # An order by length arranges all the ranges together, and the window is this range of them.
    subset: tuple[Natural, Natural] | None = None

    @property
    def size(self) -> int:
        return self.subset[1] - self.subset[0] if self.subset else self.keep


class Window(Stored):
    """The examples that are sorted and cut into batches together."""

    batch_groups: list[BatchGroup]
    mode: Mode = "mix"
    arrangement: Arrangement | None = None
    pack_length: PackLength | None = None  # Only a job with phases says it here.
    # Soon after a change, the steps are in an order in which any few of them show the new mix.
    is_even: bool = False

    @property
    def size(self) -> int:
        return sum(group.size for group in self.batch_groups)

    @property
    def ranges(self) -> list[Range]:
        return [each for group in self.batch_groups for each in group.ranges]


class EarlierCut(Stored):
    """How the window was cut before a resume, and how many of those batches were handed out."""

    settings: BatchSettings
    consumed: Natural


class SourceFingerprints(NamedTuple):
    name: str
    data: bytes  # It covers the content of the source's files.
    series: bytes  # It covers all that decides which example stands at an offset.
    rows: bytes  # It covers all that turns those examples into rows.
    kept: Natural


class Fingerprints(Stored):
    """What a plan was made under, in the groups that a resume treats differently."""

    sources: list[SourceFingerprints]
    mix: bytes
    batch: bytes


class EpochStart(Stored):
    epoch: Natural
    drawn: Natural  # So many examples came before it, counting sources that have since gone.
    offsets: list[Natural]  # Each source's offset at that point.
    cycles: Cycles = {}
    put_back: dict[str, PutBack] = {}
    carry: Carry = {}


class WindowPlan(Stored):
    fingerprints: Fingerprints
    # The first whole epoch after a resume changed the mix, or None if none did. Later epochs are
    # counted from there, because the weights that held before it are no longer known.
    mix_changed_at: EpochStart | None = None
    epoch_start: EpochStart
    end_offsets: list[Natural]  # Each source's offset when this epoch is over.
    window: Window
    earlier_cuts: list[EarlierCut] = []
    settings: BatchSettings
    # The stretches that the epoch has left. The next window starts so far into the first of them.
    stretches: list[Stretch] = []
    next_window_at: Natural = 0
    # With a streaming source, an epoch cannot be laid out ahead, and has no stretches. Then
    # `end_offsets` are those at the window's end, and `next_window_at` counts the epoch's draws.
    goes_on: bool = False  # The epoch has another window, though it has no stretches.
    cycles: Cycles = {}  # These are at the window's start.
    end_cycles: Cycles = {}
    steering: Steering = Steering()
    put_back: dict[str, PutBack] = {}  # By source. It holds for this window and for later ones.
    carry: Carry = {}  # Only a plan with an empty window has one.

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.fingerprints.sources]

    @property
    def is_steered(self) -> bool:
        """Whether more than the job has decided where this epoch starts, or how it goes on."""
        return self.steering.drawn is not None or bool(self.epoch_start.carry)

    @property
    def ends_epoch(self) -> bool:
        return not (self.stretches or self.goes_on)

    @property
    def epoch(self) -> int:
        return self.epoch_start.epoch

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(self.model_dump(exclude_defaults=True, by_alias=True))
        return packed

    @staticmethod
    def unpack(packed: bytes) -> "WindowPlan":
        """Read a packed plan. Raise a StateError for anything that `pack` could not have made."""
        try:
            plan = WindowPlan.model_validate(msgpack.unpackb(packed))
        except (ValueError, TypeError) as fault:
            raise damaged() from fault
        if not plan._is_sound():
            raise damaged()
        return plan

    def _is_sound(self) -> bool:
        sources, groups = self.fingerprints.sources, self.window.batch_groups
        starts = list(filter(None, (self.epoch_start, self.mix_changed_at)))
        put_back = [*self.put_back.values(), *(e for own in starts for e in own.put_back.values())]
        lowest = {name: each.stop - each.count for name, each in self.put_back.items()}
        by_source = [self.end_offsets, *(each.offsets for each in starts)]
        by_source += self.steering.measured
        ranges = self.window.ranges + [r for stretch in self.stretches for r in stretch.ranges]
        return (
            all(len(each) == len(sources) for each in by_source)
            and all(
                r.source < len(sources) and r.size > 0 and sources[r.source].kept for r in ranges
            )
            and all(map(any, self.steering.measured))
            and all(stretch.ranges for stretch in self.stretches)
            and all(group.keep <= sum(each.size for each in group.ranges) for group in groups)
            and all(g.subset[0] <= g.subset[1] <= g.keep for g in groups if g.subset)
            and all(self.window.arrangement for group in groups if group.subset)
            and not (self.goes_on and self.stretches)
            and self.cycles.keys() == self.end_cycles.keys() <= {each.name for each in sources}
            and self.window.size <= 2 * WINDOW_MAX
            and all(each.is_sound for each in put_back)
            and all(r.start >= lowest.get(sources[r.source].name, 0) for r in self.window.ranges)
        )
