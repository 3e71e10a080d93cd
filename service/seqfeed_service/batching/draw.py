"""Finds the examples that stand at a plan's offsets, and gives them as Rows from the cache."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqfeed_service.batching.lazy import decoded
from seqfeed_service.batching.loss_masks import with_full_masks
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows
from seqfeed_service.columns.column import Columns
from seqfeed_service.job.settings import StreamSettings
from seqfeed_service.plan.passes import Passes
from seqfeed_service.plan.put_back import NO_SLICES, PutBack, Slices
from seqfeed_service.plan.steering import Steering
from seqfeed_service.plan.window_plan import BatchGroup, Range, WindowPlan
from seqfeed_service.prepare.gather import Index
from seqfeed_service.prepare.index import lengths_in
from seqfeed_service.streaming.window import Streamed
from seqfeed_service.util.arrays import Array, Ints, constant, groups, narrowed, pick, ranges
from seqfeed_service.util.hashing import seed_of


class Visits(NamedTuple):
    """Examples of one source, in drawn order."""

    source: int
    listed_in: Index
    kept: Ints  # These are their numbers in that index.
    passes: Ints
    draw_order: NDArray[np.float64]  # It says how they fall among the other sources' examples.
    slices: Slices = NO_SLICES  # Of some that were put back, only these are left.


class MixedVisits(NamedTuple):
    """Examples of several sources, in one order."""

    sources: Array
    kept: Array
    passes: Array
    indexes: dict[int, Index]  # These are by source.

    @staticmethod
    def of(drawn: Sequence[Visits]) -> "MixedVisits":
        """Lay them out one source after the other."""
        numbers, indexes, kept, passes, *_ = zip(*drawn, strict=True)
        sources, by_source = (
            np.repeat(numbers, list(map(len, kept))),
            zip(numbers, indexes, strict=True),
        )
        return MixedVisits(sources, np.concatenate(kept), np.concatenate(passes), dict(by_source))

    def take(self, which: Ints | slice) -> "MixedVisits":
        sources, kept, passes = (narrowed(each[which]) for each in self[:3])
        return MixedVisits(sources, kept, passes, self.indexes)

    def by_source(self) -> list[Visits]:
        kept, passes = self.kept.astype(np.int64), self.passes.astype(np.int64)
        return [
            Visits(n, self.indexes[n], kept[own], passes[own], own.astype(float))
            for n, own in groups(self.sources)
        ]


def in_drawn_order(drawn: Sequence[Visits]) -> Ints:
    """Return the order that mixes `MixedVisits.of(drawn)` as it was drawn."""
    return np.argsort(np.concatenate([each.draw_order for each in drawn]), kind="stable")


def draw(
    prepared: PreparedJob,
    settings: StreamSettings,
    plan: WindowPlan,
    group: BatchGroup,
    streamed: Mapping[int, Streamed],
) -> list[Visits]:
    """Return each source's examples, with a draw order that spreads them evenly over the group."""
    drawn = []
    for each in group.ranges:
        own = streamed.get(each.source)
        put_back = plan.put_back.get(prepared.sources[each.source].config.name)
        found = own[:3] if own else draw_prepared(prepared, settings, plan.steering, put_back, each)
        slices = put_back.slices(each.start, each.stop) if put_back else NO_SLICES
        drawn.append(Visits(each.source, *found, np.arange(0.5, each.size) / each.size, slices))
    if group.keep == sum(each.size for each in group.ranges):
        return drawn
    return MixedVisits.of(drawn).take(in_drawn_order(drawn)[: group.keep]).by_source()


def cached(prepared: PreparedJob, visits: Visits) -> Rows:
    """Return the examples as they were prepared. For `concat.groups`, return the members."""
    source, (_, index, kept, passes, draw_order, _) = prepared.sources[visits.source], visits
    if source.config.grouped:
        _, firsts, counts = index.groups(kept)
        kept = ranges(firsts, counts)
        passes, draw_order = passes.repeat(counts), draw_order.repeat(counts)
    extents = index.extents(kept)

    def fetch(wanted: Ints, names: Sequence[str]) -> Columns:
        return index.gather(kept.take(wanted), extents.take(wanted, axis=0), names)

    rows = Rows(
        constant(visits.source, len(kept)),
        index.ids(kept),
        passes,
        draw_order,
        lengths_in(extents, index.sequences),
        tuple(index.types),
        fetch,
    )
    rows = with_full_masks(prepared, rows)
    return decoded(prepared, rows, index, kept) if source.fields.lazy and len(rows) else rows


def _passes_of(
    prepared: PreparedJob, settings: StreamSettings, steering: Steering, number: int
) -> Passes:
    source = prepared.sources[number]
    name, span = source.config.name, source.config.source.shuffle_span
    return Passes(
        size=prepared.catalog.sources[name].kept,
        way=settings.draw(prepared.job, name),
        seed=seed_of("shuffle", prepared.job.seed, name),
        added=steering.added.get(name, ()),
        spans=(source.index.kept_edges, span) if span else None,
    )


def draw_prepared(
    prepared: PreparedJob,
    settings: StreamSettings,
    steering: Steering,
    put_back: PutBack | None,
    offsets: Range,
) -> tuple[Index, Ints, Ints]:
    """Return the source's index, the numbers of the examples at these offsets, and their passes."""
    number, start, stop = offsets
    source, series = prepared.sources[number], _passes_of(prepared, settings, steering, number)
    if put_back is None or start >= put_back.stop:
        return source.index, *series.at(start, stop)
    wanted = put_back.drawn_from(start, stop)
    kept, passes = series.at(int(wanted[0]), int(wanted[-1]) + 1)
    return source.index, kept[wanted - wanted[0]], pick(passes, wanted - wanted[0])
