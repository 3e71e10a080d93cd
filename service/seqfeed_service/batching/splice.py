"""The two moves that concat, chunk and pack are made of: joining rows, and slicing them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from seqfeed_service.batching.rows import DrawnSegments, Rows, SlicingFetch
from seqfeed_service.columns.column import Column, Columns, objects, take
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.fields.alignment import sequence
from seqfeed_service.job.schema import ConcatField
from seqfeed_service.util.arrays import Array, Ints, offsets_of, ranges, sums


def joined(
    members: Rows, offsets: Ints, rules: Mapping[str, ConcatField], *, last_leads: bool = False
) -> Rows:
    """Join each run of segments into one row.

    The first segment, or the last with `last_leads`, gives the row its id. It also gives the fields
    that are no sequences, unless `rules` say otherwise.
    """
    counts = np.diff(offsets)

    def leaders(edges: Ints) -> Ints:
        return edges[1:] - 1 if last_leads else edges[:-1]

    def fetch(wanted: Ints, names: Sequence[str]) -> Columns:
        content = members.fetch(ranges(offsets[wanted], counts[wanted]), names)
        edges = offsets_of(counts[wanted])
        return {n: _join(own, edges, leaders(edges), rules.get(n)) for n, own in content.items()}

    segments = members.spelled_out()
    return replace(
        members.take(leaders(offsets)),
        lengths={name: sums(own, offsets) for name, own in members.lengths.items()},
        fetch=fetch,
        segments=replace(segments, offsets=segments.offsets[offsets]),
    )


def sliced(rows: Rows, which: Ints, starts: Ints, counts: Ints, strides: Mapping[str, int]) -> Rows:
    """Make a row of each slice, none of which is empty. Fields without a stride go whole with each.

    `strides` has the field that is cut first, with stride 1, and then its followers.
    """

    def fetch(wanted: Ints, names: Sequence[str]) -> Columns:
        if isinstance(rows.fetch, SlicingFetch):
            slices = {n: (starts[wanted] // s, counts[wanted] // s) for n, s in strides.items()}
            return rows.fetch.slices(which[wanted], names, slices)
        # A long recording is decoded once, however many of its slices are wanted.
        distinct, again = np.unique(which[wanted], return_inverse=True)
        content = take(rows.fetch(distinct, names), again)
        for name in content.keys() & strides:
            own = (each[wanted] // strides[name] for each in (starts, counts))
            content[name] = sequence(content, name).slices(*own)
        return content

    taken = replace(rows, segments=None).take(which)
    lengths = taken.lengths | {name: counts // stride for name, stride in strides.items()}
    segments = _slice_segments(rows.spelled_out(), which, starts, counts, strides, lengths)
    return replace(taken, lengths=lengths, fetch=fetch, segments=segments)


def overlapping(edges: Ints, lows: Ints, highs: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Find the slices that make up each range from `lows` to `highs`, in runs with these edges.

    It returns each slice's run, its start in that run and its length, and then where each range's
    slices start.
    """
    firsts = np.searchsorted(edges, lows, "right") - 1
    met = np.searchsorted(edges, highs, "left") - firsts
    which = ranges(firsts, met)
    starts = np.maximum(lows.repeat(met) - edges[which], 0)
    counts = np.minimum(highs.repeat(met), edges[which + 1]) - edges[which] - starts
    return which, starts, counts, offsets_of(met)


def _join(column: Column, edges: Ints, leaders: Ints, rule: ConcatField | None) -> Column:
    if isinstance(column, Ragged):
        return column.joined(edges)
    if rule and rule.scalar != "first":
        total: Array = np.add.reduceat(column.astype(np.result_type(column, np.int64)), edges[:-1])
        return total / np.diff(edges) if rule.scalar == "mean" else total
    if rule and rule.separator is not None:
        glue = str(rule.separator).encode() if isinstance(column[0], bytes) else str(rule.separator)
        slices = zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True)
        return objects([glue.join(column[start:stop]) for start, stop in slices])
    return column.take(leaders)


def _slice_segments(
    segments: DrawnSegments,
    which: Ints,
    starts: Ints,
    counts: Ints,
    strides: Mapping[str, int],
    lengths: Mapping[str, Ints],
) -> DrawnSegments:
    # With all segments end to end, a slice is a range, and its segments are those that it meets.
    edges = offsets_of(segments.lengths[next(iter(strides))])
    lows = edges[segments.offsets[which]] + starts
    picks, skipped, overlaps, offsets = overlapping(edges, lows, lows + counts)
    own = {}
    for name in segments.lengths:
        own[name] = overlaps // strides[name] if name in strides else np.zeros(len(picks), np.int64)
        if name not in strides:
            own[name][offsets[:-1]] = lengths[name]
    picked = segments.picked(picks, offsets)
    return replace(picked, begins=picked.begins + skipped, lengths=own)
