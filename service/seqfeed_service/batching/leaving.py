"""Leaves a window before all of it is handed out, and puts the rest back.

A change of the mix does that at any step. `pack.full_steps` does it at each window's end, with the
rows that do not fill a step.
"""

import numpy as np

from seqfeed_service.batching.cut_window import CutWindow
from seqfeed_service.plan.offsets import drawn_at, less_carry, offsets_after_window
from seqfeed_service.plan.put_back import NO_SLICES, PutBack, Slices, still_put_back
from seqfeed_service.plan.window_plan import BatchGroup, EpochStart, Range, Window, WindowPlan
from seqfeed_service.util.arrays import Ints, Mask, offsets_of


def before_window(plan: WindowPlan) -> EpochStart:
    """Return where the sources stand if nothing of the window has been handed out."""
    offsets = less_carry(offsets_after_window(plan), plan.names, plan.carry)
    for source, start, _ in plan.window.ranges:
        offsets[source] = start
    here = _point(plan, offsets, plan.put_back)
    return here.model_copy(update={"cycles": plan.cycles}) if plan.window.ranges else here


def within_window(cut: CutWindow, consumed: int) -> EpochStart:
    """Return where the sources stand once all but these batches have been put back."""
    plan, put_back = cut.plan, dict(cut.plan.put_back)
    offsets = offsets_after_window(plan)
    for group in plan.window.batch_groups:
        for each in group.ranges:
            name, (is_left, slices) = plan.names[each.source], _left(cut, group, each, consumed)
            offsets[each.source] = each.stop - int(is_left.sum())
            if own := _put_back(cut, each, put_back.pop(name, None), is_left, slices):
                put_back[name] = own
    return _point(plan, offsets, put_back)


def carrying(cut: CutWindow) -> WindowPlan:
    """Return the plan from which the next window follows, with what this one has left over."""
    plan = cut.plan
    if not plan.window.batch_groups:
        return plan
    here = within_window(cut, len(cut.layout))
    by_source = zip(plan.names, offsets_after_window(plan), here.offsets, strict=True)
    changes = {
        "window": Window(batch_groups=[]),
        "earlier_cuts": [],
        "cycles": plan.end_cycles,
        "put_back": here.put_back,
        "carry": {name: after - offset for name, after, offset in by_source if offset < after},
    }
    return plan.model_copy(update=changes)


def _point(plan: WindowPlan, offsets: list[int], put_back: dict[str, PutBack]) -> EpochStart:
    return EpochStart(
        epoch=plan.epoch,
        drawn=drawn_at(plan, offsets),
        offsets=offsets,
        cycles=plan.end_cycles,
        put_back=still_put_back(put_back, plan.names, offsets),
    )


def _left(cut: CutWindow, group: BatchGroup, offsets: Range, consumed: int) -> tuple[Mask, Slices]:
    """Return which of a range's draws are left, and any slices of them."""
    if not group.subset:
        if not group.size:
            return np.full(offsets.size, consumed < len(cut.layout)), NO_SLICES
        return cut.handing_out.left(offsets.source, consumed)
    # The range is the whole epoch's, and its windows take it in an order by length.
    earlier, here = cut.assembler.draws_of_subset(cut.plan, group, offsets.source)
    is_left = np.ones(offsets.size, bool)
    is_left[earlier] = False
    if len(here):
        is_left[here] = cut.handing_out.left(offsets.source, consumed)[0]
    return is_left, NO_SLICES


def _put_back(
    cut: CutWindow, offsets: Range, before: PutBack | None, is_left: Mask, slices: Slices
) -> PutBack | None:
    """Join what a window leaves of a source with what was put back before, and is not yet drawn."""
    source, start, stop = offsets
    left = before.drawn_from(start, stop) if before else np.arange(start, stop)
    left, count = left[is_left], int(is_left.sum())
    slices = slices._replace(examples=offsets_of(is_left)[slices.examples])
    if before and stop < before.stop:
        left = np.concatenate([left, before.drawn_from(stop, before.stop)])
        later = before.slices(stop, before.stop)
        later = later._replace(examples=later.examples + count)
        slices, stop = Slices(*map(np.concatenate, zip(slices, later, strict=True))), before.stop
    if streamed := cut.streamed.get(source):
        return (
            PutBack.of(left, stop, slices, streamed.cycle_at(int(left[0]))) if len(left) else None
        )
    left, stop = _without_untouched_end(left, stop, slices)
    return PutBack.of(left, stop, slices, None) if len(left) else None


def _without_untouched_end(left: Ints, stop: int, slices: Slices) -> tuple[Ints, int]:
    """Treat the last draws as never made, if all of them are left whole. That needs no record."""
    count = int(np.count_nonzero(left != np.arange(stop - len(left), stop)))
    count = max(count, int(slices.examples.max(initial=-1)) + 1)
    return left[:count], stop - (len(left) - count)
