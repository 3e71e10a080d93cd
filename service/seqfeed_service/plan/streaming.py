"""The window plans of a job with a streaming source.

Such a source has no known size or mean length, so an epoch cannot be laid out ahead. Each window is
planned from the end of the one before, by the counts of the blocks that it draws from. Those come
from the ledger, so any method here may raise NotKnown, and is then called again later.

An epoch is `epoch_size` draws. Without that it is one pass if there is one source, and is endless
if there are several. An epoch's first plan has an empty window, so that opening needs no data.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple, TypeVar

from seqfeed.errors import StateError
from seqfeed_service.job.schema import Job
from seqfeed_service.job.settings import StreamSettings
from seqfeed_service.plan.mix import Mix
from seqfeed_service.plan.offsets import (
    drawn_at,
    next_epoch_start,
    span_of,
    with_carry,
)
from seqfeed_service.plan.steering import Steering
from seqfeed_service.plan.stream import Epoch, Stream, add
from seqfeed_service.plan.window_plan import BatchGroup, EpochStart, Range, Window, WindowPlan
from seqfeed_service.plan.windows import Divider, window_size
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.streaming.ledger import Ledger, NotKnown
from seqfeed_service.streaming.series import Cycle, CycleStart, Series

ResultT = TypeVar("ResultT")
# These decide the stream, so they never change. A default window needs at most so much read for
# it, however little the filters keep. The run's first one has an eighth of the size, and is soon
# ready.
_READ_BYTES_MAX = 256 << 20
_CYCLE_BYTES_MIN = 1 << 20
_FIRST_WINDOW_DIVISOR = 8
_SCALE = 1 << 20  # Means and shares are worked out for so many examples, in whole numbers.

_EPOCHS_WALKED_MAX = 100_000
_WINDOWS_WALKED_AT_ONCE = 256
_WALKS_KEPT = 16


def open_stream(job: Job, catalog: Catalog, settings: StreamSettings, ledger: Ledger) -> Stream:
    return (StreamingStream if job.streaming else Stream)(job, catalog, settings, ledger)


class _Ahead(NamedTuple):
    """The next examples of one source, and the cycles that they lie in."""

    offsets: range
    cycles: list[Cycle]

    def scaled(self, total: Callable[[Cycle], int]) -> int:
        """Return the total that `_SCALE` examples like these have, by their cycles' means."""
        shares = ((len(each.overlap(self.offsets)), each) for each in self.cycles)
        found = sum(n * _SCALE * total(each) // len(each.offsets) for n, each in shares if n)
        return max(found // max(len(self.offsets), 1), 1)

    def cycle_at(self, offset: int) -> CycleStart:
        holding = (each.start for each in self.cycles if offset in each.offsets)
        return next(holding, self.cycles[-1].following)


class StreamingStream(Stream):
    def __init__(
        self, job: Job, catalog: Catalog, settings: StreamSettings, ledger: Ledger
    ) -> None:
        super().__init__(job, catalog, settings, ledger)
        self.is_one_pass = len(job.sources) == 1 and not job.epoch_size
        self.is_endless = len(job.sources) > 1 and not job.epoch_size
        self._walks: dict[tuple[bytes, int], WindowPlan] = {}

    def first_of(
        self, epoch: int, mix_changed_at: EpochStart | None, near: WindowPlan | None = None
    ) -> WindowPlan:
        cycles = {each.name: CycleStart() for each in self.series.values()}
        known = EpochStart(epoch=0, drawn=0, offsets=[0] * len(self.configs), cycles=cycles)
        if self.job.evaluate:  # Every epoch of an evaluation is the first.
            return self._opening(known.model_copy(update={"epoch": epoch}), None)
        if not (near and near.end_cycles and near.epoch <= epoch):
            known = mix_changed_at if mix_changed_at and mix_changed_at.epoch <= epoch else known
            near = self._opening(known, mix_changed_at)
        if near.epoch == epoch:
            return self._opening(near.epoch_start, near.mix_changed_at)
        return self._later_pass(near, epoch) if self.is_one_pass else self._walk_to(near, epoch)

    def after(self, plan: WindowPlan) -> WindowPlan:
        if plan.stretches:  # It finishes an epoch that was arranged before any source streamed.
            return super().after(plan)
        if plan.ends_epoch:
            plan = self.first_of(plan.epoch + 1, plan.mix_changed_at, plan)
        mix, divider, is_small = self._mix_and_divider(plan)
        size, put_back = divider.size, Epoch.of(plan).put_back
        # A window takes in a small rest, so it must be seen whether the epoch has more than that.
        rest = max(-(-size // 2), self.settings.batch.whole_step or 0)
        counts = self._counts(mix, plan, size + rest)
        seen = self._ahead(plan, counts) if self.is_one_pass else {}
        left = sum(counts)
        if seen:
            left = seen[0].offsets.start - plan.end_offsets[0]
            left += 0 if self._has_drawn_its_pass(plan) else len(seen[0].offsets)
        count = self._within_phase(mix, plan, divider.stop(0, size, left))
        counts = self._counts(mix, plan, count)
        end_offsets, drawn = add(plan.end_offsets, counts), plan.next_window_at + count
        ends = {
            self.series[number].name: ahead.cycle_at(end_offsets[number])
            for number, ahead in (seen or self._ahead(plan, counts)).items()
            if end_offsets[number] >= ahead.offsets.start and not self._has_drawn_its_pass(plan)
        }
        pairs = enumerate(zip(plan.end_offsets, end_offsets, strict=True))
        ranges = [Range(number, start, stop) for number, (start, stop) in pairs if start < stop]
        group = BatchGroup(ranges=ranges, keep=divider.whole_steps(count))
        changes = {
            "fingerprints": self.fingerprints,
            "settings": self.settings.batch,
            "earlier_cuts": [],
            "window": self._marked(Window(batch_groups=[group] * bool(ranges)), is_small=is_small),
            "put_back": put_back,
            "cycles": plan.end_cycles,
            "end_cycles": plan.end_cycles | ends,
            "end_offsets": end_offsets,
            "next_window_at": drawn,
            "goes_on": count < left if self.is_one_pass else drawn < self.mix.longest_epoch,
        }
        return with_carry(plan.model_copy(update=changes), plan.end_offsets, plan.carry)

    def going_on(self, start: EpochStart, here: EpochStart) -> WindowPlan:
        # Where the next epoch starts is not known yet, so `_next_epoch` will put that right.
        following = here.model_copy(update={"epoch": start.epoch + 1, "put_back": {}})
        drawn = max(here.drawn - start.drawn, 0)
        changes = {"epoch_start": start, "next_window_at": drawn}
        plan = self._opening(here, following).model_copy(update=changes)
        goes_on = drawn < self.mix.longest_epoch
        if self.is_one_pass:
            goes_on = bool(Epoch.of(plan).put_back) or not self._has_drawn_its_pass(plan)
        return plan.model_copy(update={"goes_on": goes_on})

    def require(self, plan: WindowPlan) -> None:
        ranges = {each.source: each for each in plan.window.ranges}

        def check(number: int) -> None:
            self.series[number].between(*span_of(plan, ranges[number]), self.ledger.look_up)

        _for_all(check, [number for number in self.series if number in ranges])

    def _steer(self, steering: Steering) -> None:
        super()._steer(steering)
        job, added = self.job, steering.added
        self.series = {
            number: Series(
                job, name, facts.streaming.units, self.settings.draw(job, name), added.get(name, ())
            )
            for number, (name, facts) in enumerate(self.catalog.sources.items())
            if facts.streaming
        }

    def _opening(self, start: EpochStart, mix_changed_at: EpochStart | None) -> WindowPlan:
        empty = self.plan_at(Epoch(mix_changed_at, start, start.offsets, start.put_back), [])
        cycles = {"cycles": start.cycles, "end_cycles": start.cycles}
        return empty.model_copy(update={"goes_on": True, "carry": start.carry, **cycles})

    def _within_phase(self, mix: Mix, plan: WindowPlan, count: int) -> int:
        """Return how many of the next draws it takes to end the passes that a phase counts."""
        goal, phase = self.last_offset_of_phase(), self.phase
        if phase and phase.unit == "passes" and not self.is_one_pass:
            number, last = list(self.job.sources).index(phase.of), self.steering.counted_from
            ahead = self._ahead(plan, self._counts(mix, plan, count)).get(number)
            # The look starts after what was put back, which may be in the next pass already.
            for cycle in ahead.cycles if ahead else ():
                for start in (cycle.start, cycle.following):
                    if start.pass_number == last + phase.goal:
                        goal = number, start.pass_offset
        if not goal or (lacking := goal[1] - plan.end_offsets[goal[0]]) <= 0:
            return count
        return bisect_left(range(count), lacking, key=lambda n: self._counts(mix, plan, n)[goal[0]])

    def _has_drawn_its_pass(self, plan: WindowPlan) -> bool:
        """Tell whether an epoch of one pass has nothing left but what was put back."""
        if not self.is_one_pass:
            return False
        (first,), (now,) = plan.epoch_start.cycles.values(), plan.end_cycles.values()
        return not now.slots and now.pass_number != first.pass_number

    def _later_pass(self, near: WindowPlan, epoch: int) -> WindowPlan:
        """Open an epoch of one pass. Its offsets start at 0, so no earlier pass need be counted."""
        if near.carry and near.ends_epoch and epoch == near.epoch + 1:
            return self._next_epoch(near, next_epoch_start(near))  # What is carried has offsets.
        ((name, cycle),) = near.end_cycles.items()
        is_under_way = near.goes_on and not self._has_drawn_its_pass(near)
        number = cycle.pass_number + is_under_way + epoch - near.epoch - 1
        drawn = near.epoch_start.drawn + near.next_window_at
        cycles = {name: CycleStart.of_pass(number, 0)}
        return self._next_epoch(
            near, EpochStart(epoch=epoch, drawn=drawn, offsets=[0], cycles=cycles)
        )

    def _walk_to(self, near: WindowPlan, epoch: int) -> WindowPlan:
        """Open an epoch of `epoch_size` draws, by planning all the windows that lie before it."""
        if self.is_endless:
            raise StateError(
                f"there is no epoch {epoch}: with a streaming source among several, an epoch is "
                "endless; set epoch_size in the job file to have epochs"
            )
        if epoch - near.epoch > _EPOCHS_WALKED_MAX:
            raise StateError(
                f"epoch {epoch} is over {_EPOCHS_WALKED_MAX:,} epochs away, and a streaming source "
                "has to be read up to it; load a state that was saved nearer to it"
            )
        purpose = (near.pack(), epoch)
        plan = self._walks.pop(purpose, near)
        try:
            for _ in range(_WINDOWS_WALKED_AT_ONCE):
                if plan.epoch == epoch:
                    return plan
                if plan.goes_on:
                    plan = self.after(plan)
                    continue
                plan = self._next_epoch(plan, next_epoch_start(plan))
            raise NotKnown([])  # The coordinator has others to serve meanwhile.
        finally:
            self._walks[purpose] = plan
            while len(self._walks) > _WALKS_KEPT:
                del self._walks[next(iter(self._walks))]

    def _next_epoch(self, before: WindowPlan, start: EpochStart) -> WindowPlan:
        changed_at = before.mix_changed_at
        is_first_since = changed_at and before.epoch < changed_at.epoch <= start.epoch
        return self._opening(start, start if is_first_since else changed_at)

    def _mix_and_divider(self, plan: WindowPlan) -> tuple[Mix, Divider, bool]:
        """Return the next window's mix and divider, and whether a change has made it small.

        They go by the lengths where the sources now stand.
        """
        shares = self._counts(self.mix, plan, _SCALE)
        ahead = self._ahead(plan, [min(share, 1) for share in shares])
        catalog = self._local_catalog(ahead)
        mix = Mix(self.job, catalog, self.steering)
        shares = self._counts(mix, plan, _SCALE)
        read_bytes = sum(shares[n] * each.scaled(_read_bytes) for n, each in ahead.items())

        def bound(size: int) -> int:
            size = min(size, _READ_BYTES_MAX * _SCALE * sum(shares) // max(read_bytes, 1))
            if plan.epoch or self.job.evaluate:
                return size
            return min(size, max(size // _FIRST_WINDOW_DIVISOR, plan.next_window_at))

        weights = list(map(Fraction, shares))
        size = window_size(self._job_in_phase, self.configs, catalog, self.settings, weights, bound)
        usual = replace(self._divider, size=size)
        divider = self._divider_at(drawn_at(plan, plan.end_offsets), usual, catalog, weights)
        if self.job.mix.by != "examples":  # The shares should hold for all that the window takes.
            ahead = self._ahead(plan, self._counts(mix, plan, divider.size))
            mix = Mix(self.job, self._local_catalog(ahead, catalog), self.steering)
        return mix, divider, divider is not usual

    def _local_catalog(self, ahead: Mapping[int, _Ahead], base: Catalog | None = None) -> Catalog:
        """Return a catalog in which these sources' means are those of their next examples."""
        sources = dict((base or self.catalog).sources)
        for number, own in ahead.items():
            facts = sources[name := self.series[number].name]
            tokens = {f: own.scaled(partial(_tokens, f)) for f, n in facts.tokens.items() if n}
            size_bytes = own.scaled(lambda cycle: sum(each.size_bytes for each in cycle.blocks))
            local = {"kept": _SCALE, "tokens": tokens, "size_bytes": size_bytes}
            sources[name] = facts.model_copy(update=local)
        return self.catalog.model_copy(update={"sources": sources})

    def _counts(self, mix: Mix, plan: WindowPlan, draws: int) -> list[int]:
        """Divide the next draws among the sources, up to the epoch's end or a change of weights."""
        first = mix.first_draw(plan.epoch)
        start = first + plan.next_window_at
        stop = min(start + draws, mix.first_draw(plan.epoch + 1))
        stretches = mix.counts(start, stop, plan.epoch_start.drawn - first, by_epoch=False)
        return stretches[0] if stretches else [0] * len(self.configs)

    def _ahead(self, plan: WindowPlan, counts: list[int]) -> dict[int, _Ahead]:
        """Look so far ahead in each streaming source, or to the end of an epoch of one pass.

        What was put back has been read, so the look starts after it. It takes one example at least.
        """

        def look(number: int) -> _Ahead:
            series, offset = self.series[number], plan.end_offsets[number]
            put_back = plan.put_back.get(series.name)
            first = max(offset, put_back.stop) if put_back else offset
            stop, cycles = max(offset + counts[number], first + 1), []
            for cycle in series.cycles(plan.end_cycles[series.name], first, self.ledger.look_up):
                cycles.append(cycle)
                if cycle.offsets.stop >= stop or (self.is_one_pass and cycle.ends_pass):
                    break
            return _Ahead(range(first, min(stop, cycles[-1].offsets.stop)), cycles)

        return _for_all(look, [number for number in self.series if counts[number]])


def _for_all(step: Callable[[int], ResultT], sources: Iterable[int]) -> dict[int, ResultT]:
    """Take a step for each source. All that lack blocks say so at once, and are read together."""
    found, lacking = {}, []
    for number in sources:
        try:
            found[number] = step(number)
        except NotKnown as wait:
            lacking += wait.frontiers
    if lacking:
        raise NotKnown(lacking)
    return found


def _tokens(field: str, cycle: Cycle) -> int:
    return sum(each.tokens.get(field, 0) for each in cycle.blocks)


def _read_bytes(cycle: Cycle) -> int:
    return max(sum(each.read_bytes for each in cycle.blocks), _CYCLE_BYTES_MIN)
