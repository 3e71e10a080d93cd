"""Where the sources stand at the edges of a planned window."""

from collections.abc import Mapping
from typing import NamedTuple

from seqfeed_service.plan.mix import shares_of
from seqfeed_service.plan.put_back import still_put_back
from seqfeed_service.plan.window_plan import BatchGroup, EpochStart, Range, Stretch, WindowPlan
from seqfeed_service.streaming.series import CycleStart


class Span(NamedTuple):
    """The offsets of a streaming source that have to be read for a window, and their cycles."""

    start: CycleStart
    offsets: range
    end: CycleStart | None  # It is None if all that the window takes had been put back.


def offsets_after_window(plan: WindowPlan) -> list[int]:
    """Take what the stretches have left from the offsets at the epoch's end."""
    offsets = list(plan.end_offsets)
    for number, stretch in enumerate(plan.stretches):
        passed = _passed(stretch, plan.next_window_at if number == 0 else 0)
        for each, count in zip(stretch.ranges, passed, strict=True):
            offsets[each.source] -= each.size - count
    return offsets


def drawn_at(plan: WindowPlan, offsets: list[int]) -> int:
    """Return how many examples the stream has drawn at these offsets of the plan's epoch."""
    start = plan.epoch_start
    if plan.end_cycles:  # Such an epoch counts its draws, which holds through any change.
        return max(start.drawn + plan.next_window_at - sum(plan.end_offsets) + sum(offsets), 0)
    return max(start.drawn + sum(offsets) - sum(start.offsets), 0)


def next_epoch_start(plan: WindowPlan) -> EpochStart:
    """Return where the next epoch starts. With a streaming source, the plan must end its epoch."""
    offsets = less_carry(plan.end_offsets, plan.names, plan.carry)
    return EpochStart(
        epoch=plan.epoch + 1,
        drawn=drawn_at(plan, plan.end_offsets),
        offsets=plan.end_offsets,
        cycles=plan.end_cycles,
        put_back=still_put_back(plan.put_back, plan.names, offsets),
        carry=plan.carry,
    )


def less_carry(offsets: list[int], names: list[str], carry: Mapping[str, int]) -> list[int]:
    return [offset - carry.get(name, 0) for name, offset in zip(names, offsets, strict=True)]


def with_carry(plan: WindowPlan, offsets: list[int], carry: Mapping[str, int]) -> WindowPlan:
    """Widen a window that starts at `offsets` by what the one before it had left over."""
    if not carry:
        return plan
    starts = less_carry(offsets, plan.names, carry)
    stops = dict(enumerate(offsets)) | {each.source: each.stop for each in plan.window.ranges}
    ranges = [Range(n, start, stops[n]) for n, start in enumerate(starts) if start < stops[n]]
    group = BatchGroup(ranges=ranges, keep=sum(each.size for each in ranges))
    window = plan.window.model_copy(update={"batch_groups": [group]})
    return plan.model_copy(update={"window": window, "carry": {}})


def span_of(plan: WindowPlan, offsets: Range) -> Span:
    name, (_, start, stop) = plan.fingerprints.sources[offsets.source].name, offsets
    put_back = plan.put_back.get(name)
    if put_back is None or start >= put_back.stop:
        return Span(plan.cycles[name], range(start, stop), plan.end_cycles[name])
    assert put_back.cycle
    last = int(put_back.drawn_from(start, stop)[-1])
    end = plan.end_cycles[name] if stop > put_back.stop else None
    return Span(put_back.cycle, range(put_back.first, last + 1), end)


def _passed(stretch: Stretch, start: int) -> list[int]:
    """Return how much of each range lies before the window at `start`."""
    sizes = [each.size for each in stretch.ranges]
    if stretch.mode == "mix":
        return shares_of(tuple(sizes)).counts(start)
    firsts = [0 if stretch.mode == "polling" else sum(sizes[:n]) for n in range(len(sizes))]
    return [min(max(start - first, 0), size) for first, size in zip(firsts, sizes, strict=True)]
