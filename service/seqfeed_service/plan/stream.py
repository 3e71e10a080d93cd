"""A stream's windows, each computed from the one before or straight from an epoch's number."""

from collections.abc import Iterator

from seqfeed.errors import JobError
from seqfeed_service.job.schema import Job
from seqfeed_service.job.scope import scopes
from seqfeed_service.job.settings import BY_LENGTH, Settings
from seqfeed_service.plan.marks import make_marks
from seqfeed_service.plan.mix import Mix
from seqfeed_service.plan.position import Arrangement, Leg, Position, Range, Start, Window
from seqfeed_service.plan.sizing import example_bytes, part_count, whole_step, window_size
from seqfeed_service.plan.windows import Divider
from seqfeed_service.store.catalog import Catalog

_ARRANGED_MAX = 1_000_000_000


class Stream:
    def __init__(self, job: Job, catalog: Catalog, settings: Settings) -> None:
        self.job = job
        self.settings = settings
        self.warnings = catalog.warnings()
        self.scopes = scopes(job)
        self.mix = Mix(job, catalog)
        self.marks = make_marks(job, self.scopes, catalog, settings)
        self._example_bytes = [example_bytes(catalog.sources[name]) for name in job.sources]
        self._arrangement = None
        if settings.order in BY_LENGTH:
            keys = {"order": settings.order, "sort_by": job.sort_by, "bin": job.laplace_bin}
            self._arrangement = Arrangement.model_validate(keys)
        self._divider = Divider(
            size=window_size(job, self.scopes, catalog, settings, self.mix.weights),
            whole_step=whole_step(settings),
            balance=settings.rules.balance,
            drop_last=settings.rules.drop_last,
            reshapes=any(scope.per_example or scope.regroups for scope in self.scopes),
        )
        self._check_order()

    def first_of(self, epoch: int, origin: Start | None) -> Position:
        """The epoch's first window. Before `origin`, it is as if the job had always been so."""
        base = origin if origin and origin.epoch <= epoch and not self.job.evaluate else None
        base = base or Start(epoch=0, drawn=0, places=[0] * len(self.scopes))
        counted = 0 if self.job.evaluate else epoch  # Every epoch of an evaluation is the first.
        first, here, end = map(self.mix.epoch_start, (base.epoch, counted, counted + 1))
        lead = base.drawn - first
        places = add(base.places, *self.stretches(first, here, lead))
        start = Start(epoch=epoch, drawn=here + lead, places=places)
        stretches = self.stretches(here, end, lead)
        ends = add(places, *stretches)
        return self.position(origin, start, ends, self.legs(places, stretches))

    def after(self, position: Position) -> Position:
        if not position.legs:
            return self.first_of(position.epoch + 1, position.origin)
        return self.position(
            position.origin, position.start, position.ends, position.legs, position.offset
        )

    def epoch_from(self, position: Position) -> Iterator[Position]:
        yield position
        while position.legs:
            yield (position := self.after(position))

    def spread(self, first: Position, count: int) -> Iterator[Position]:
        """Windows from all over what the epoch has left, as a sample of it."""
        extents = [
            (max if leg.mode == "polling" else sum)(each.size for each in leg.ranges)
            for leg in first.legs
        ]
        for number in range(count):
            leg, offset = 0, sum(extents) * (2 * number + 1) // (2 * count)
            while offset >= extents[leg]:
                leg, offset = leg + 1, offset - extents[leg]
            offset -= offset % (self._divider.whole_step or 1)
            yield self.position(first.origin, first.start, first.ends, first.legs[leg:], offset)

    def position(
        self, origin: Start | None, start: Start, ends: list[int], legs: list[Leg], offset: int = 0
    ) -> Position:
        """Of the window at `offset` in the first of `legs`. With no legs, it is empty."""
        window, following = Window(lanes=[]), None
        if legs:
            window, following = self._divider.window_at(legs[0], offset)
        return Position(
            marks=self.marks,
            origin=origin,
            start=start,
            ends=ends,
            window=window,
            rules=self.settings.rules,
            legs=legs[1:] if following is None else legs,
            offset=following or 0,
        )

    def stretches(self, start: int, stop: int, lead: int) -> list[list[int]]:
        return self.mix.stretches(start, stop, lead, by_epoch=self._arrangement is not None)

    def legs(self, places: list[int], stretches: list[list[int]]) -> list[Leg]:
        mode, legs = self.job.mix.mode, []
        if stretches and (mode != "mix" or self._arrangement):
            stretches = [add(*stretches)]
        for counts in stretches:
            pairs = enumerate(zip(places, counts, strict=True))
            if ranges := [Range(n, place, place + count) for n, (place, count) in pairs if count]:
                legs.append(Leg(ranges=ranges, mode=mode, arrangement=self._arrangement))
            places = add(places, counts)
        return legs

    def size_bytes(self, window: Window) -> int:
        """Roughly."""
        return sum(
            sum(each.size * self._example_bytes[each.source] for each in lane.ranges)
            * lane.size
            // sum(each.size for each in lane.ranges)
            for lane in window.lanes
            if lane.ranges
        )

    def parts(self, window: Window) -> int:
        examples = sum(lane.size for lane in window.lanes)
        return part_count(self.scopes, examples, self.size_bytes(window))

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
        for scope in self.scopes:
            if scope.regroups and not scope.pack and self.mix.longest_epoch > self._divider.size:
                raise JobError(
                    f"order {self.settings.order!r} cannot be kept across windows, since concat or "
                    f"chunk makes new lengths in each; set batch.window to "
                    f'{self.mix.longest_epoch} or more, or use order = "laplace" or "stored"'
                )


def add(*lists: list[int]) -> list[int]:
    return [sum(each) for each in zip(*lists, strict=True)]
