"""A stream's window plans, each computed from the one before or straight from an epoch's number.

This is pure arithmetic on the job and its catalog. It reads no data, so the coordinator and every
worker arrive at the same plans by themselves.
"""

import copy
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple, Self

from seqfeed.errors import JobError
from seqfeed.progress import Phase
from seqfeed_service.job.phases import job_in_phase
from seqfeed_service.job.schema import Job
from seqfeed_service.job.settings import BY_LENGTH, StreamSettings
from seqfeed_service.job.source_config import source_configs
from seqfeed_service.plan.fingerprints import make_fingerprints
from seqfeed_service.plan.mix import Mix
from seqfeed_service.plan.offsets import (
    less_carry,
    next_epoch_start,
    offsets_after_window,
    with_carry,
)
from seqfeed_service.plan.put_back import PutBack, still_put_back
from seqfeed_service.plan.steering import Steering, describe_phase
from seqfeed_service.plan.window_plan import (
    Arrangement,
    EpochStart,
    Range,
    Stretch,
    Window,
    WindowPlan,
)
from seqfeed_service.plan.windows import Divider, step_size, window_size
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.streaming.ledger import Ledger
from seqfeed_service.streaming.series import Series

_ARRANGED_MAX = 1_000_000_000
_STEERINGS_KEPT = 16


class Epoch(NamedTuple):
    """What the plans of one epoch's windows have in common. `WindowPlan` explains the fields."""

    mix_changed_at: EpochStart | None
    start: EpochStart
    end_offsets: list[int]
    put_back: dict[str, PutBack]

    @staticmethod
    def of(plan: WindowPlan) -> "Epoch":
        """Return it as it is for the windows after this one."""
        put_back = plan.put_back
        if put_back and not any(each.arrangement for each in plan.stretches):
            offsets = less_carry(offsets_after_window(plan), plan.names, plan.carry)
            put_back = still_put_back(put_back, plan.names, offsets)
        return Epoch(plan.mix_changed_at, plan.epoch_start, plan.end_offsets, put_back)


class Stream:
    """The stream of a job whose sources are all prepared. `open_stream` chooses the class.

    It plans under one steering. A plan that has another is followed by `under(plan.steering)`.
    """

    def __init__(
        self, job: Job, catalog: Catalog, settings: StreamSettings, ledger: Ledger
    ) -> None:
        self.job = job
        self.catalog = catalog
        self.ledger = ledger
        self.series: dict[int, Series] = {}  # Each streaming source has one, under its number.
        self.is_one_pass = self.is_endless = False
        self.warnings = catalog.warnings()
        self.configs = source_configs(job)
        self.fingerprints = make_fingerprints(job, self.configs, catalog, settings)
        self._readers_settings = settings
        self._example_bytes = [catalog.sources[name].example_bytes for name in job.sources]
        self._arrangement = None
        if settings.order in BY_LENGTH:
            keys = {"order": settings.order, "sort_by": job.sort_by, "bin": job.laplace_bin}
            self._arrangement = Arrangement.model_validate(keys)
        self._steered: dict[str, Self] = {}  # All the copies share this.
        self._steer(Steering.at_start(job))

    @property
    def phase(self) -> Phase | None:
        return describe_phase(self.job, self.catalog, self.steering, self.settings.batch.per_step)

    @property
    def has_steady_shares(self) -> bool:
        """Whether every window should hold the sources in one and the same shares."""
        follows_schedule = self.job.mix.schedule and not self.steering.weights
        is_mixed = self.job.mix.mode == "mix" and not self._arrangement
        return is_mixed and not (self.mix.quotas or follows_schedule)

    @property
    def first_window_after_change(self) -> int:
        """The size of that window, if all its examples are whole and of mean length."""
        drawn = self.steering.drawn or 0
        return self._divider_at(drawn, self._divider, self.catalog, self.mix.weights).size

    def under(self, steering: Steering) -> Self:
        """Return this stream as it goes on under that steering. Raise a JobError if it cannot."""
        if steering == self.steering:
            return self
        if (key := steering.model_dump_json()) not in self._steered:
            steered = copy.copy(self)
            steered._steer(steering)
            if len(self._steered) >= _STEERINGS_KEPT:
                del self._steered[next(iter(self._steered))]
            self._steered[key] = steered
        return self._steered[key]

    def first_of(
        self, epoch: int, mix_changed_at: EpochStart | None, near: WindowPlan | None = None
    ) -> WindowPlan:
        """Plan an epoch's first window. Before `mix_changed_at`, the mix is taken to be today's.

        `near` is any plan of this stream. It may know a start that arithmetic cannot find.
        """
        if near and near.carry and epoch == near.epoch + 1:
            mix_changed_at = next_epoch_start(near)
        elif near and epoch == near.epoch and near.is_steered:
            mix_changed_at = near.epoch_start
        known = EpochStart(epoch=0, drawn=0, offsets=[0] * len(self.configs))
        if mix_changed_at and mix_changed_at.epoch <= epoch and not self.job.evaluate:
            known = mix_changed_at
        counted = 0 if self.job.evaluate else epoch  # Every epoch of an evaluation is the first.
        base, first, stop = map(self.mix.first_draw, (known.epoch, counted, counted + 1))
        surplus = known.drawn - base
        offsets = add(known.offsets, *self.counts(base, first, surplus))
        start = known
        if known.epoch != epoch:
            put_back = still_put_back(known.put_back, list(self.job.sources), offsets)
            start = EpochStart(
                epoch=epoch, drawn=first + surplus, offsets=offsets, put_back=put_back
            )
        counts = self.counts(first, stop, surplus)
        whole = Epoch(mix_changed_at, start, add(offsets, *counts), start.put_back)
        return with_carry(
            self.plan_at(whole, self.stretches(offsets, counts)), offsets, start.carry
        )

    def after(self, plan: WindowPlan) -> WindowPlan:
        if not plan.stretches:
            return self.first_of(plan.epoch + 1, plan.mix_changed_at, plan)
        following = self.plan_at(Epoch.of(plan), plan.stretches, plan.next_window_at)
        return with_carry(following, offsets_after_window(plan), plan.carry)

    def going_on(self, start: EpochStart, here: EpochStart) -> WindowPlan:
        """Plan the rest of an epoch from `here` on, after the mix has changed.

        The plan's own window is empty.
        """
        number = start.epoch
        if quotas := self.mix.quotas:  # Each source still owes the rest of its quota.
            owed = zip(quotas, here.offsets, start.offsets, strict=True)
            counts = [[max(quota - (offset - first), 0) for quota, offset, first in owed]]
        else:  # The epoch still owes the rest of its size.
            stop = self.mix.first_draw(number + 1)
            draw = min(self.mix.first_draw(number) + here.drawn - start.drawn, stop)
            counts = self.counts(max(draw, 0), stop, surplus=here.drawn - draw)
        end_offsets = add(here.offsets, *counts)
        following = EpochStart(
            epoch=number + 1,
            drawn=here.drawn + sum(map(sum, counts)),
            offsets=end_offsets,
            put_back=still_put_back(here.put_back, list(self.job.sources), end_offsets),
        )
        empty = self.plan_at(Epoch(following, start, end_offsets, here.put_back), [])
        return empty.model_copy(update={"stretches": self.stretches(here.offsets, counts)})

    def require(self, plan: WindowPlan) -> None:
        """Raise NotKnown until all the blocks that the plan's window draws from have been read."""

    def rest_of_epoch(self, plan: WindowPlan) -> Iterator[WindowPlan]:
        yield plan
        while plan.stretches:
            yield (plan := self.after(plan))

    def sample(self, first: WindowPlan, count: int) -> Iterator[WindowPlan]:
        """Plan windows from all over what the epoch has left."""
        sizes = [
            (max if stretch.mode == "polling" else sum)(each.size for each in stretch.ranges)
            for stretch in first.stretches
        ]
        for number in range(count):
            stretch, start = 0, sum(sizes) * (2 * number + 1) // (2 * count)
            while start >= sizes[stretch]:
                stretch, start = stretch + 1, start - sizes[stretch]
            start -= start % (self.settings.batch.whole_step or 1)
            yield self.plan_at(Epoch.of(first), first.stretches[stretch:], start)

    def plan_at(self, epoch: Epoch, stretches: list[Stretch], start: int = 0) -> WindowPlan:
        """Plan the window at `start` in the first of `stretches`. With none, it is empty."""
        window, following = Window(batch_groups=[]), None
        if stretches:
            left = sum(each.size for stretch in stretches for each in stretch.ranges) - start
            drawn = epoch.start.drawn + sum(epoch.end_offsets) - sum(epoch.start.offsets) - left
            divider = self._divider_at(drawn, self._divider, self.catalog, self.mix.weights)
            window, following = divider.window_at(stretches[0], start)
            window = self._marked(window, is_small=divider is not self._divider)
        return WindowPlan(
            fingerprints=self.fingerprints,
            mix_changed_at=epoch.mix_changed_at,
            epoch_start=epoch.start,
            end_offsets=epoch.end_offsets,
            window=window,
            settings=self.settings.batch,
            stretches=stretches[1:] if following is None else stretches,
            next_window_at=following or 0,
            steering=self.steering,
            put_back=epoch.put_back,
        )

    def counts(self, start: int, stop: int, surplus: int) -> list[list[int]]:
        return self.mix.counts(start, stop, surplus, by_epoch=self._arrangement is not None)

    def stretches(self, offsets: list[int], counts: list[list[int]]) -> list[Stretch]:
        """Lay out the stretches that take these counts from each source, from `offsets` on."""
        mode, stretches = self.job.mix.mode, []
        if counts and (mode != "mix" or self._arrangement):
            counts = [add(*counts)]
        elif goal := self.last_offset_of_phase():
            counts = list(_parted_at(*goal, offsets, counts))
        for by_source in counts:
            pairs = enumerate(zip(offsets, by_source, strict=True))
            if ranges := [Range(n, start, start + size) for n, (start, size) in pairs if size]:
                stretches.append(Stretch(ranges=ranges, mode=mode, arrangement=self._arrangement))
            offsets = add(offsets, by_source)
        return stretches

    def last_offset_of_phase(self) -> tuple[int, int] | None:
        """Return the prepared source whose passes end the phase, if any, and its offset there.

        A window must end at that offset. Its steps are shuffled, so one that reached further would
        hand out examples of the next pass while some of the last are still to come.
        """
        if not ((phase := self.phase) and phase.unit == "draws"):
            return None
        return list(self.job.sources).index(phase.of), self.steering.counted_from + phase.goal

    def size_bytes(self, window: Window) -> int:
        """Estimate a window's size from its sources' mean example."""
        return sum(
            sum(each.size * self._example_bytes[each.source] for each in group.ranges)
            * group.size
            // sum(each.size for each in group.ranges)
            for group in window.batch_groups
            if group.ranges
        )

    def _steer(self, steering: Steering) -> None:
        self.steering = steering
        self.settings = self._readers_settings.in_phase(self.job, steering.phase)
        self.mix = Mix(self.job, self.catalog, steering)
        self._job_in_phase = job = job_in_phase(self.job, steering.phase)
        self._divider = Divider(
            size=window_size(job, self.configs, self.catalog, self.settings, self.mix.weights),
            settings=self.settings.batch,
            reshapes=any(config.per_example or config.regroups for config in self.configs),
        )
        self._check_order()

    def _divider_at(
        self, drawn: int, usual: Divider, catalog: Catalog, weights: list[Fraction]
    ) -> Divider:
        """Return the divider for the window that starts after so many examples."""
        job, changed_at = self._job_in_phase, self.steering.drawn
        if changed_at is None or self._arrangement or job.mix.mode != "mix":
            return usual
        multiple = 1 if job.pack else self.settings.batch.whole_step or 1
        step = step_size(job, catalog, self.settings, weights)
        # A measured stretch has the shares only as a whole, so it should be one window.
        edges = pairwise(self.steering.measured_edges)
        least = sum(stop - start for start, stop in edges if start <= drawn < stop)
        return usual.after_change(drawn - changed_at, step, multiple, least)

    def _marked(self, window: Window, *, is_small: bool) -> Window:
        """Add what the steering means for the window's rows and steps."""
        pack = self._job_in_phase.pack if self.job.phase else None
        return window.model_copy(update={"is_even": is_small, "pack_length": pack and pack.length})

    def _check_order(self) -> None:
        is_by_window = self.settings.order == "laplace" and self._divider.reshapes
        if self._arrangement and not is_by_window and self.mix.longest_epoch > _ARRANGED_MAX:
            raise JobError(
                f"order {self.settings.order!r} arranges a whole epoch in each worker's memory, "
                f"so it may have {_ARRANGED_MAX:,} examples, not {self.mix.longest_epoch:,}; set a "
                'smaller epoch_size or a partition_epoch, or use order = "shuffle"'
            )
        if not self.settings.order.startswith("sorted"):
            return
        for config in self.configs:
            if config.regroups and not config.pack and self.mix.longest_epoch > self._divider.size:
                raise JobError(
                    f"order {self.settings.order!r} cannot be kept across windows, since concat or "
                    f"chunk makes new lengths in each; set batch.window to "
                    f'{self.mix.longest_epoch} or more, or use order = "laplace" or "stored"'
                )


def _parted_at(
    source: int, offset: int, offsets: list[int], counts: list[list[int]]
) -> Iterator[list[int]]:
    """Yield the stretches' counts, with the one in which a source passes `offset` cut in two."""
    lacking = offset - offsets[source]
    for own in counts:
        head = [each * lacking // own[source] for each in own] if 0 < lacking < own[source] else own
        yield from (head, [whole - first for whole, first in zip(own, head, strict=True)])
        lacking -= own[source]


def add(*lists: list[int]) -> list[int]:
    return [sum(each) for each in zip(*lists, strict=True)]
