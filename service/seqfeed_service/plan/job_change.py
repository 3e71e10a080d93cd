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
"""

from typing import TypeVar

from seqfeed_service.plan.mix import shares_of
from seqfeed_service.plan.stream import Epoch, Stream, add
from seqfeed_service.plan.window_plan import BatchGroup, EpochStart, Stretch, WindowPlan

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

    def mix_changed_at(self, epoch: int) -> EpochStart | None:
        """Return what to count epochs from, for a position at the start of `epoch`."""
        saved = self._saved
        if self._is_same_mix:
            return saved.mix_changed_at
        if epoch not in (saved.epoch, saved.epoch + 1):
            return None  # `set_epoch` went elsewhere, and nothing was read there.
        old_offsets = saved.epoch_start.offsets if epoch == saved.epoch else saved.end_offsets
        return self._epoch_start(epoch, old_offsets)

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
        if saved.window.arrangement:  # The epoch is arranged as a whole, so it stays as it was.
            following = self._epoch_start(saved.epoch + 1, saved.end_offsets)
            epoch = Epoch(following, self._start_of_saved_epoch(), following.offsets)
            stretches = list(map(self._renumbered, saved.stretches))
            next_window_at = saved.next_window_at
        else:
            epoch, stretches = self._rest_of_epoch(self._old_offsets_after_window())
            next_window_at = 0
        groups = list(map(self._renumbered, saved.window.batch_groups))
        return WindowPlan(
            fingerprints=fingerprints,
            mix_changed_at=epoch.mix_changed_at,
            epoch_start=epoch.start,
            end_offsets=epoch.end_offsets,
            window=saved.window.model_copy(update={"batch_groups": groups}),
            earlier_cuts=saved.earlier_cuts,
            settings=saved.settings,
            stretches=stretches,
            next_window_at=next_window_at,
        )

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
        return self._stream.plan_at(*self._rest_of_epoch(old_offsets))

    def _old_offsets_after_window(self) -> list[int]:
        """Take what the stretches have left from the offsets at the epoch's end."""
        saved = self._saved
        offsets = list(saved.end_offsets)
        for number, stretch in enumerate(saved.stretches):
            passed = _passed(stretch, saved.next_window_at if number == 0 else 0)
            for each, count in zip(stretch.ranges, passed, strict=True):
                offsets[each.source] -= each.size - count
        return offsets

    def _rest_of_epoch(self, old_offsets: list[int]) -> tuple[Epoch, list[Stretch]]:
        """Plan the rest of the saved epoch under today's mix, from these offsets on."""
        stream, number = self._stream, self._saved.epoch
        start, here = self._start_of_saved_epoch(), self._epoch_start(number, old_offsets)
        if quotas := stream.mix.quotas:  # Each source still owes the rest of its quota.
            owed = zip(quotas, here.offsets, start.offsets, strict=True)
            counts = [[max(quota - (offset - first), 0) for quota, offset, first in owed]]
        else:  # The epoch still owes the rest of its size.
            stop = stream.mix.first_draw(number + 1)
            draw = min(stream.mix.first_draw(number) + here.drawn - start.drawn, stop)
            counts = stream.counts(draw, stop, surplus=here.drawn - draw)
        end_offsets = add(here.offsets, *counts)
        drawn = here.drawn + sum(map(sum, counts))
        following = EpochStart(epoch=number + 1, drawn=drawn, offsets=end_offsets)
        return Epoch(following, start, end_offsets), stream.stretches(here.offsets, counts)

    def _start_of_saved_epoch(self) -> EpochStart:
        return self._epoch_start(self._saved.epoch, self._saved.epoch_start.offsets, warn=False)

    def _epoch_start(self, epoch: int, old_offsets: list[int], *, warn: bool = True) -> EpochStart:
        """Say in today's terms that `epoch` starts at these offsets of the saved epoch.

        A new source starts at 0. One whose series has changed starts its pass again.
        """
        offsets = [0] * len(self._new)
        for old_number, number in self._new_numbers.items():
            old, new = self._old[old_number], self._new[number]
            offsets[number] = old_offsets[old_number]
            if old.series != new.series:
                passes, repeats = divmod(old_offsets[old_number], max(old.kept, 1))
                offsets[number] = passes * new.kept
                if repeats and warn:
                    self._warnings.append(
                        f"the seed, order or filters of source {new.name!r} changed, so its pass "
                        f"starts again, and up to {repeats} examples repeat"
                    )
        start = self._saved.epoch_start
        drawn = start.drawn + sum(old_offsets) - sum(start.offsets)
        return EpochStart(epoch=epoch, drawn=drawn, offsets=offsets)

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
