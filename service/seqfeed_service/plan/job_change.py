"""Carries a saved plan over to a job with other sources, weights or functions.

The rule is that each source goes on from its own offset. Take sources a and b, with weights 1:1
and epochs of 1,000 examples, and a state that was saved in a window of epoch 2:

                                              a       b    drawn in all
    the epoch started at the offsets      1,000   1,000    2,000
    the saved window ends at              1,200   1,200    2,400
    the epoch was to end at               1,500   1,500    3,000

Now the weights are 2:1. The saved window is finished as it was. The epoch's other 600 draws give
400 to a and 200 to b, so it ends at the offsets 1,600 and 1,400. Arithmetic on today's weights
alone would start epoch 3 at 2,000 and 1,000. So every later plan has `mix_changed_at`, which says
that epoch 3 starts at 1,600 and 1,400, after 3,000 examples, and later epochs count from there.

That last figure, `drawn`, is kept because `[[mix.schedule]]` goes by it, and the offsets do not
always add up to it: a source may have been removed. If `epoch_size` has changed too, `drawn` also
differs from three epochs of today's size. `Mix.counts` calls that difference the surplus.

A streaming source also takes along the cycle that it stands in. With other filters, fields or
file sizes that cycle starts again, and with another order the pass does.
"""

from typing import TypeVar

from seqfeed_service.plan.fingerprints import has_same_order
from seqfeed_service.plan.mix import shares_of
from seqfeed_service.plan.stream import Epoch, Stream
from seqfeed_service.plan.window_plan import BatchGroup, Cycles, EpochStart, Stretch, WindowPlan
from seqfeed_service.streaming.series import CycleStart

RangesT = TypeVar("RangesT", BatchGroup, Stretch)


class JobChange:
    """One saved plan, seen from today's job.

    Offsets that are called old have an entry for each source of the saved job, in its order.
    """

    def __init__(self, stream: Stream, saved: WindowPlan, warnings: list[str]) -> None:
        """What a user should know of the change is added to `warnings`."""
        self._stream = stream
        self._saved = saved
        self._warnings = warnings
        self._old, self._new = saved.fingerprints.sources, stream.fingerprints.sources
        numbers = {each.name: number for number, each in enumerate(self._new)}
        # For each old source that is still there, its number in today's job.
        self._new_numbers = {
            old: numbers[each.name] for old, each in enumerate(self._old) if each.name in numbers
        }
        before, after = ([(s.name, s.series) for s in side] for side in (self._old, self._new))
        self._is_same_mix = saved.fingerprints.mix == stream.fingerprints.mix and before == after

    def first_of(self, epoch: int) -> WindowPlan:
        """Plan the first window of `epoch` under today's job."""
        saved = self._saved
        if self._is_same_mix:
            return self._stream.first_of(epoch, saved.mix_changed_at, saved)
        known = None  # If `set_epoch` went elsewhere, nothing was read there.
        if epoch == saved.epoch:
            known = self._epoch_start(epoch, saved.epoch_start.offsets, saved.epoch_start.cycles)
        elif epoch == saved.epoch + 1:
            known = self._reached(epoch, saved.end_offsets, saved.end_cycles)
        return self._stream.first_of(epoch, known)

    def can_rebuild_window(self) -> bool:
        """Tell whether every source of the window is still there, and gives the same rows."""
        saved = self._saved
        ranges = saved.window.ranges
        if saved.window.arrangement:  # The rest of such an epoch stays as it was, too.
            ranges += [each for stretch in saved.stretches for each in stretch.ranges]
        return all(
            source in self._new_numbers
            and self._old[source] == self._new[self._new_numbers[source]]
            for source, _, _ in ranges
        )

    def keeping_window(self) -> WindowPlan:
        """Return a plan with the saved window, and today's job after it."""
        saved, fingerprints = self._saved, self._stream.fingerprints
        if self._is_same_mix:
            return saved.model_copy(update={"fingerprints": fingerprints})
        start = self._start_of_saved_epoch()
        if saved.window.arrangement:  # The epoch is arranged as a whole, so it stays as it was.
            following = self._reached(saved.epoch + 1, saved.end_offsets, saved.end_cycles)
            rest = self._stream.plan_at(Epoch(following, start, following.offsets), [])
            stretches = list(map(self._renumbered, saved.stretches))
            kept = {"stretches": stretches, "next_window_at": saved.next_window_at}
        else:
            here = self._reached(saved.epoch, self._old_offsets_after_window(), saved.end_cycles)
            rest = self._stream.going_on(start, here)
            drawn_from = {self._old[each.source].name for each in saved.window.ranges}
            own = {name: each for name, each in saved.cycles.items() if name in drawn_from}
            kept = {"cycles": rest.cycles | own}
        groups = list(map(self._renumbered, saved.window.batch_groups))
        window = saved.window.model_copy(update={"batch_groups": groups})
        cut = {"window": window, "earlier_cuts": saved.earlier_cuts, "settings": saved.settings}
        return rest.model_copy(update=kept | cut)

    def from_window_start(self, seen: int) -> WindowPlan:
        """Plan a new window from the start of the saved one, which had given `seen` examples."""
        old_offsets, repeats = self._old_offsets_after_window(), seen
        for group in self._saved.window.batch_groups:
            # A subset has the ranges of its whole epoch, so the windows before it repeat as well.
            repeats += group.subset[0] if group.subset else 0
            for each in group.ranges:
                old_offsets[each.source] = each.start
        self._warnings.append(
            "the window that this state was saved in cannot be built again, since a source or "
            f"function is gone or changed; the sources go back to its start, and up to {repeats} "
            "examples repeat"
        )
        here = self._reached(self._saved.epoch, old_offsets, self._saved.cycles)
        rest = self._stream.going_on(self._start_of_saved_epoch(), here)
        return self._stream.after(rest) if rest.stretches else rest

    def _old_offsets_after_window(self) -> list[int]:
        """Take what the stretches have left from the offsets at the epoch's end."""
        saved = self._saved
        offsets = list(saved.end_offsets)
        for number, stretch in enumerate(saved.stretches):
            passed = _passed(stretch, saved.next_window_at if number == 0 else 0)
            for each, count in zip(stretch.ranges, passed, strict=True):
                offsets[each.source] -= each.size - count
        return offsets

    def _start_of_saved_epoch(self) -> EpochStart:
        start = self._saved.epoch_start
        return self._epoch_start(start.epoch, start.offsets, start.cycles, warn=False)

    def _reached(self, epoch: int, old_offsets: list[int], old_cycles: Cycles) -> EpochStart:
        """Do as `_epoch_start` does, for offsets at or near the end of the saved window."""
        saved, found = self._saved, self._epoch_start(epoch, old_offsets, old_cycles)
        if not saved.end_cycles:
            return found
        # Such an epoch may see many changes, so its own count of draws is better than the offsets.
        behind = sum(saved.end_offsets) - sum(old_offsets)
        drawn = saved.epoch_start.drawn + saved.next_window_at - behind
        return found.model_copy(update={"drawn": drawn})

    def _epoch_start(
        self, epoch: int, old_offsets: list[int], old_cycles: Cycles, *, warn: bool = True
    ) -> EpochStart:
        """Say in today's terms that `epoch` starts at these offsets of the saved epoch.

        A new source starts at 0. One whose series has changed starts its pass again.
        """
        offsets = [0] * len(self._new)
        cycles = dict.fromkeys(self._stream.job.streaming, CycleStart())
        for old_number, number in self._new_numbers.items():
            old, new = self._old[old_number], self._new[number]
            offsets[number], repeats = old_offsets[old_number], 0
            what, again = "seed, order or filters", "pass starts again"
            if cycle := old_cycles.get(new.name):
                cycles[new.name] = cycle
                if not has_same_order(old, new):
                    repeats, what = offsets[number] - cycle.pass_offset, "seed, order or interleave"
                    cycles[new.name] = CycleStart.of_pass(cycle.pass_number, offsets[number])
                elif old.series != new.series:
                    repeats = offsets[number] - cycle.offset
                    what, again = "files, fields or filters", "last blocks are read again"
                    cycles[new.name] = cycle._replace(offset=offsets[number])
            elif old.series != new.series:
                passes, repeats = divmod(old_offsets[old_number], max(old.kept, 1))
                offsets[number] = passes * new.kept
            if repeats and warn:
                self._warnings.append(
                    f"the {what} of source {new.name!r} changed, so its {again}, and up to "
                    f"{repeats} examples repeat"
                )
        start = self._saved.epoch_start
        drawn = start.drawn + sum(old_offsets) - sum(start.offsets)
        return EpochStart(epoch=epoch, drawn=drawn, offsets=offsets, cycles=cycles)

    def _renumbered(self, holder: RangesT) -> RangesT:
        ranges = [each._replace(source=self._new_numbers[each.source]) for each in holder.ranges]
        return holder.model_copy(update={"ranges": ranges})


def _passed(stretch: Stretch, start: int) -> list[int]:
    """Return how much of each range lies before the window at `start`."""
    sizes = [each.size for each in stretch.ranges]
    if stretch.mode == "mix":
        return shares_of(tuple(sizes)).counts(start)
    firsts = [0 if stretch.mode == "polling" else sum(sizes[:n]) for n in range(len(sizes))]
    return [min(max(start - first, 0), size) for first, size in zip(firsts, sizes, strict=True)]
