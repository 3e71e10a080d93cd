"""A stream's window plans, each computed from the one before or straight from an epoch's number.

This is pure arithmetic on the job and its catalog. It reads no data, so the coordinator and every
worker arrive at the same plans by themselves.
"""

from collections.abc import Iterator
from typing import NamedTuple

from seqfeed.errors import JobError
from seqfeed_service.job.schema import Job
from seqfeed_service.job.settings import BY_LENGTH, StreamSettings
from seqfeed_service.job.source_config import source_configs
from seqfeed_service.plan.fingerprints import make_fingerprints
from seqfeed_service.plan.mix import Mix
from seqfeed_service.plan.window_plan import (
    Arrangement,
    EpochStart,
    Range,
    Stretch,
    Window,
    WindowPlan,
)
from seqfeed_service.plan.windows import Divider, window_size
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.streaming.ledger import Ledger
from seqfeed_service.streaming.series import Series

_ARRANGED_MAX = 1_000_000_000


class Epoch(NamedTuple):
    """What the plans of one epoch's windows have in common. `WindowPlan` explains the fields."""

    mix_changed_at: EpochStart | None
    start: EpochStart
    end_offsets: list[int]

    @staticmethod
    def of(plan: WindowPlan) -> "Epoch":
        return Epoch(plan.mix_changed_at, plan.epoch_start, plan.end_offsets)


class Stream:
    """The stream of a job whose sources are all prepared. `open_stream` chooses the class."""

    def __init__(
        self, job: Job, catalog: Catalog, settings: StreamSettings, ledger: Ledger
    ) -> None:
        self.job = job
        self.ledger = ledger
        self.series: dict[int, Series] = {}  # Each streaming source has one, under its number.
        self.is_one_pass = self.is_endless = False
        self.settings = settings
        self.warnings = catalog.warnings()
        self.configs = source_configs(job)
        self.mix = Mix(job, catalog)
        self.fingerprints = make_fingerprints(job, self.configs, catalog, settings)
        self._example_bytes = [catalog.sources[name].example_bytes for name in job.sources]
        self._arrangement = None
        if settings.order in BY_LENGTH:
            keys = {"order": settings.order, "sort_by": job.sort_by, "bin": job.laplace_bin}
            self._arrangement = Arrangement.model_validate(keys)
        self._divider = Divider(
            size=window_size(job, self.configs, catalog, settings, self.mix.weights),
            settings=settings.batch,
            reshapes=any(config.per_example or config.regroups for config in self.configs),
        )
        self._check_order()

    def first_of(
        self, epoch: int, mix_changed_at: EpochStart | None, near: WindowPlan | None = None
    ) -> WindowPlan:
        """Plan an epoch's first window. Before `mix_changed_at`, the mix is taken to be today's.

        `near` is any plan of this stream. It is of use only where a source streams.
        """
        known = EpochStart(epoch=0, drawn=0, offsets=[0] * len(self.configs))
        if mix_changed_at and mix_changed_at.epoch <= epoch and not self.job.evaluate:
            known = mix_changed_at
        counted = 0 if self.job.evaluate else epoch  # Every epoch of an evaluation is the first.
        base, first, stop = map(self.mix.first_draw, (known.epoch, counted, counted + 1))
        surplus = known.drawn - base
        offsets = add(known.offsets, *self.counts(base, first, surplus))
        start = EpochStart(epoch=epoch, drawn=first + surplus, offsets=offsets)
        counts = self.counts(first, stop, surplus)
        whole = Epoch(mix_changed_at, start, add(offsets, *counts))
        return self.plan_at(whole, self.stretches(offsets, counts))

    def after(self, plan: WindowPlan) -> WindowPlan:
        if not plan.stretches:
            return self.first_of(plan.epoch + 1, plan.mix_changed_at)
        return self.plan_at(Epoch.of(plan), plan.stretches, plan.next_window_at)

    def going_on(self, start: EpochStart, here: EpochStart) -> WindowPlan:
        """Plan the rest of an epoch from `here` on, after a resume has changed the mix.

        The plan's own window is empty.
        """
        number = start.epoch
        if quotas := self.mix.quotas:  # Each source still owes the rest of its quota.
            owed = zip(quotas, here.offsets, start.offsets, strict=True)
            counts = [[max(quota - (offset - first), 0) for quota, offset, first in owed]]
        else:  # The epoch still owes the rest of its size.
            stop = self.mix.first_draw(number + 1)
            draw = min(self.mix.first_draw(number) + here.drawn - start.drawn, stop)
            counts = self.counts(draw, stop, surplus=here.drawn - draw)
        end_offsets = add(here.offsets, *counts)
        drawn = here.drawn + sum(map(sum, counts))
        following = EpochStart(epoch=number + 1, drawn=drawn, offsets=end_offsets)
        empty = self.plan_at(Epoch(following, start, end_offsets), [])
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
            window, following = self._divider.window_at(stretches[0], start)
        return WindowPlan(
            fingerprints=self.fingerprints,
            mix_changed_at=epoch.mix_changed_at,
            epoch_start=epoch.start,
            end_offsets=epoch.end_offsets,
            window=window,
            settings=self.settings.batch,
            stretches=stretches[1:] if following is None else stretches,
            next_window_at=following or 0,
        )

    def counts(self, start: int, stop: int, surplus: int) -> list[list[int]]:
        return self.mix.counts(start, stop, surplus, by_epoch=self._arrangement is not None)

    def stretches(self, offsets: list[int], counts: list[list[int]]) -> list[Stretch]:
        """Lay out the stretches that take these counts from each source, from `offsets` on."""
        mode, stretches = self.job.mix.mode, []
        if counts and (mode != "mix" or self._arrangement):
            counts = [add(*counts)]
        for by_source in counts:
            pairs = enumerate(zip(offsets, by_source, strict=True))
            if ranges := [Range(n, start, start + size) for n, (start, size) in pairs if size]:
                stretches.append(Stretch(ranges=ranges, mode=mode, arrangement=self._arrangement))
            offsets = add(offsets, by_source)
        return stretches

    def size_bytes(self, window: Window) -> int:
        """Estimate a window's size from its sources' mean example."""
        return sum(
            sum(each.size * self._example_bytes[each.source] for each in group.ranges)
            * group.size
            // sum(each.size for each in group.ranges)
            for group in window.batch_groups
            if group.ranges
        )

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


def add(*lists: list[int]) -> list[int]:
    return [sum(each) for each in zip(*lists, strict=True)]
