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
file sizes that cycle starts again, and with another order the pass does. What a source has put back
goes along too, for as long as its offsets mean the same examples.
"""

from typing import TypeVar

from seqfeed.errors import JobError, StateError
from seqfeed_service.plan.fingerprints import has_same_order
from seqfeed_service.plan.offsets import drawn_at, next_epoch_start, offsets_after_window
from seqfeed_service.plan.steering import Steering
from seqfeed_service.plan.stream import Epoch, Stream
from seqfeed_service.plan.window_plan import (
    BatchGroup,
    Cycles,
    EpochStart,
    Fingerprints,
    Stretch,
    WindowPlan,
)
from seqfeed_service.streaming.series import CycleStart
from seqfeed_service.util.messages import quoted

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
        self._same_series = _with_same_series(saved.fingerprints, stream.fingerprints)
        self.is_same_mix = _is_same_mix(saved.fingerprints, stream.fingerprints)

    def first_of(self, epoch: int) -> WindowPlan:
        """Plan the first window of `epoch` under today's job."""
        saved = self._saved
        if self.is_same_mix:
            return self._stream.first_of(epoch, saved.mix_changed_at, self._restamped())
        known = None  # If `set_epoch` went elsewhere, nothing was read there.
        if epoch == saved.epoch:
            known = self._carried_over(saved.epoch_start)
        elif epoch == saved.epoch + 1:
            known = self._carried_over(next_epoch_start(saved))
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
        saved = self._saved
        if self.is_same_mix:
            return self._restamped()
        start = self._start_of_saved_epoch()
        if saved.window.arrangement:  # The epoch is arranged as a whole, so it stays as it was.
            following = self._carried_over(next_epoch_start(saved))
            put_back = {n: each for n, each in saved.put_back.items() if n in self._same_series}
            rest = self._stream.plan_at(Epoch(following, start, following.offsets, put_back), [])
            stretches = list(map(self._renumbered, saved.stretches))
            kept = {"stretches": stretches, "next_window_at": saved.next_window_at}
        else:
            here = self._reached(offsets_after_window(saved), saved.end_cycles)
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
        old_offsets, repeats = offsets_after_window(self._saved), seen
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
        here = self._reached(old_offsets, self._saved.cycles)
        rest = self._stream.going_on(self._start_of_saved_epoch(), here)
        return self._stream.after(rest) if rest.stretches else rest

    def _restamped(self) -> WindowPlan:
        changes = {"fingerprints": self._stream.fingerprints, "steering": self._stream.steering}
        return self._saved.model_copy(update=changes)

    def _start_of_saved_epoch(self) -> EpochStart:
        return self._carried_over(self._saved.epoch_start, warn=False)

    def _reached(self, old_offsets: list[int], old_cycles: Cycles) -> EpochStart:
        """Say in today's terms that the saved epoch has come to these offsets."""
        saved = self._saved
        old = EpochStart(
            epoch=saved.epoch,
            drawn=drawn_at(saved, old_offsets),
            offsets=old_offsets,
            cycles=old_cycles,
            put_back=saved.put_back,
        )
        return self._carried_over(old)

    def _carried_over(self, start: EpochStart, *, warn: bool = True) -> EpochStart:
        """Return a point of the saved stream in today's terms.

        A new source starts at 0. One whose series has changed starts its pass again.
        """
        offsets = [0] * len(self._new)
        cycles = dict.fromkeys(self._stream.job.streaming, CycleStart())
        for old_number, number in self._new_numbers.items():
            old, new = self._old[old_number], self._new[number]
            offsets[number], repeats = start.offsets[old_number], 0
            what, again = "seed, order or filters", "pass starts again"
            if cycle := start.cycles.get(new.name):
                cycles[new.name] = cycle
                put_back = start.put_back.get(new.name)
                if put_back and offsets[number] - start.carry.get(new.name, 0) < put_back.stop:
                    cycle = put_back.cycle or cycle  # To start again later would lose examples.
                if not has_same_order(old, new):
                    repeats, what = offsets[number] - cycle.pass_offset, "seed, order or interleave"
                    cycles[new.name] = CycleStart.of_pass(cycle.pass_number, offsets[number])
                elif old.series != new.series:
                    repeats = offsets[number] - cycle.offset
                    what, again = "files, fields or filters", "last blocks are read again"
                    cycles[new.name] = cycle._replace(offset=offsets[number])
            elif old.series != new.series:
                passes, repeats = divmod(offsets[number], max(old.kept, 1))
                offsets[number] = passes * new.kept
            if repeats and warn:
                self._warnings.append(
                    f"the {what} of source {new.name!r} changed, so its {again}, and up to "
                    f"{repeats} examples repeat"
                )
        return EpochStart(
            epoch=start.epoch,
            drawn=start.drawn,
            offsets=offsets,
            cycles=cycles,
            put_back={n: each for n, each in start.put_back.items() if n in self._same_series},
            carry={name: count for name, count in start.carry.items() if name in self._same_series},
        )

    def _renumbered(self, holder: RangesT) -> RangesT:
        ranges = [each._replace(source=self._new_numbers[each.source]) for each in holder.ranges]
        return holder.model_copy(update={"ranges": ranges})


def steering_today(stream: Stream, saved: WindowPlan, warnings: list[str]) -> Steering:
    """Carry a saved plan's steering over to today's job."""
    job, steering = stream.job, saved.steering
    if saved.fingerprints == stream.fingerprints:
        return steering
    phases = [phase.name for phase in job.phase]
    if phases and steering.phase and steering.phase not in phases:
        raise StateError(
            f"this state was saved in phase {steering.phase!r}, and the job has {quoted(phases)}; "
            "give that name to the phase in which the run should go on"
        )
    if bool(phases) != bool(steering.phase):
        first = {"phase": phases[0] if phases else None, "ramp_level": 0}
        steering = steering.model_copy(update=first)
    same = _with_same_series(saved.fingerprints, stream.fingerprints)
    added = {n: own for n, own in steering.added.items() if n in same or n in job.streaming}
    weights = {name: weight for name, weight in steering.weights.items() if name in job.sources}
    measured = steering.measured if _is_same_mix(saved.fingerprints, stream.fingerprints) else []
    changes = {"added": added, "weights": weights, "measured": measured}
    steering = steering.model_copy(update=changes)
    if weights and saved.fingerprints.mix != stream.fingerprints.mix:
        told = f"the weights that set_weights gave to {quoted(weights)}"
        try:
            stream.under(steering)
            warnings.append(f"{told} still hold, whatever the job says; call it to change them")
        except JobError as refusal:
            warnings.append(f"{told} do not fit this job, so the job's own hold ({refusal})")
            return steering.model_copy(update={"weights": {}})
    return steering


def _series_of(fingerprints: Fingerprints) -> list[tuple[str, bytes]]:
    return [(each.name, each.series) for each in fingerprints.sources]


def _with_same_series(old: Fingerprints, new: Fingerprints) -> set[str]:
    """Return the sources whose offsets still stand for the same examples."""
    return {name for name, _ in set(_series_of(old)) & set(_series_of(new))}


def _is_same_mix(old: Fingerprints, new: Fingerprints) -> bool:
    return old.mix == new.mix and _series_of(old) == _series_of(new)
