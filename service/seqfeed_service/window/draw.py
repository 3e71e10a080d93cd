"""From places in a source's series of passes to its examples in the cache."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqfeed_service.basics.arrays import Array, Ints, constant, groups, offsets_of, ranges
from seqfeed_service.basics.keyed import key_of, permute_passes
from seqfeed_service.fields.columns import Columns
from seqfeed_service.job.settings import Settings
from seqfeed_service.plan.position import Lane, Range
from seqfeed_service.plan.spans import permute_by_spans
from seqfeed_service.store.index import lengths_in
from seqfeed_service.window.audio import decoded
from seqfeed_service.window.rows import Rows
from seqfeed_service.window.site import Site


class Visits(NamedTuple):
    """Examples of one source, in drawn order."""

    source: int
    kept: Ints  # Their numbers among the source's kept examples.
    passes: Ints
    places: NDArray[np.float64]


def draw(site: Site, settings: Settings, lane: Lane) -> list[Visits]:
    """Each source's examples are spread evenly over the lane."""
    drawn = [_draw_range(site, settings, each) for each in lane.ranges]
    if lane.keep == sum(each.size for each in lane.ranges):
        return drawn
    sources, kept, passes, places = merged(drawn)
    first = np.argsort(places, kind="stable")[: lane.keep]
    return by_source(sources[first], kept[first], passes[first])


def merged(drawn: Sequence[Visits]) -> tuple[Ints, Ints, Ints, NDArray[np.float64]]:
    """The sources, kept numbers, passes and places of all, one source after the other."""
    sources = np.repeat([each.source for each in drawn], [len(each.kept) for each in drawn])
    _, kept, passes, places = zip(*drawn, strict=True)
    return sources, np.concatenate(kept), np.concatenate(passes), np.concatenate(places)


def by_source(sources: Array, kept: Array, passes: Array) -> list[Visits]:
    """Visits in the order given."""
    return [
        Visits(source, kept[own].astype(np.int64), passes[own].astype(np.int64), own.astype(float))
        for source, own in groups(sources)
    ]


def cached(site: Site, visits: Visits) -> Rows:
    """The examples as prepared. For fixed groups, the members, each with its group's place."""
    source, (_, kept, passes, places) = site.sources[visits.source], visits
    if source.scope.grouped:
        _, firsts, counts = source.groups(kept)
        kept, passes, places = ranges(firsts, counts), passes.repeat(counts), places.repeat(counts)

    spans = source.spans(kept)
    lengths = lengths_in(spans, source.sequences)

    def fetch(wanted: Ints, names: Sequence[str]) -> Columns:
        return source.gather(kept.take(wanted), spans.take(wanted, axis=0), names)

    sources = constant(visits.source, len(kept))
    names = tuple(source.shapes)
    rows = Rows(sources, source.ids(kept), passes, places, lengths, names, fetch)
    return decoded(site, rows, kept) if source.scope.audio and len(rows) else rows


def group_offsets(site: Site, visits: Visits, members: Rows) -> tuple[Ints, Ints]:
    """Where each group starts among the members that are left, and its id."""
    lines = site.sources[visits.source].groups(visits.kept)[0]
    counts = np.bincount(np.searchsorted(visits.places, members.places), minlength=len(lines))
    return offsets_of(counts[counts > 0]), lines[counts > 0]


def _draw_range(site: Site, settings: Settings, span: Range) -> Visits:
    name = site.sources[span.source].scope.name
    size, way = site.catalog.sources[name].kept, settings.draw(site.job, name)
    first_pass, skipped = divmod(span.start, size)
    passes = constant(first_pass, span.size)
    if skipped + span.size > size:
        passes = np.arange(span.start, span.stop) // size
    if way == "shuffle":
        key, source = key_of("shuffle", site.job.seed, name), site.sources[span.source]
        if blocks := source.scope.source.shuffle_span:
            kept = permute_by_spans(span.start, span.stop, source.kept_edges, blocks, key)
        else:
            kept = permute_passes(span.start, span.stop, size, key)
    else:
        kept = np.arange(span.start, span.stop) % size
        kept = size - 1 - kept if way == "reverse" else kept
    return Visits(span.source, kept, passes, np.arange(0.5, span.size) / span.size)
