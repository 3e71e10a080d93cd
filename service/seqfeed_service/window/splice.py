"""The two moves that concat, chunk and pack are made of: joining rows, and slicing them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from seqfeed_service.basics.arrays import Array, Ints, offsets_of, ranges, sums
from seqfeed_service.fields.alignment import sequence
from seqfeed_service.fields.columns import Column, Columns, objects, take
from seqfeed_service.fields.ragged import Ragged
from seqfeed_service.job.schema import ConcatField
from seqfeed_service.window.rows import Rows, Segments, SlicingFetch


def joined(parts: Rows, offsets: Ints, rules: Mapping[str, ConcatField]) -> Rows:
    """Each run of parts as one row. What is no sequence is the first part's, or as `rules` say."""
    counts = np.diff(offsets)

    def fetch(wanted: Ints, names: Sequence[str]) -> Columns:
        content = parts.fetch(ranges(offsets[wanted], counts[wanted]), names)
        edges = offsets_of(counts[wanted])
        return {name: _join(column, edges, rules.get(name)) for name, column in content.items()}

    segments = parts.spelled_out()
    return replace(
        parts.take(offsets[:-1]),
        lengths={name: sums(own, offsets) for name, own in parts.lengths.items()},
        fetch=fetch,
        segments=replace(segments, offsets=segments.offsets[offsets]),
    )


def sliced(rows: Rows, which: Ints, starts: Ints, counts: Ints, strides: Mapping[str, int]) -> Rows:
    """A row for each slice, none of them empty. Fields without a stride go whole with each.

    `strides` has the field that is cut first, with stride 1, and then its followers.
    """

    def fetch(wanted: Ints, names: Sequence[str]) -> Columns:
        if isinstance(rows.fetch, SlicingFetch):
            spans = {
                name: (starts[wanted] // s, counts[wanted] // s) for name, s in strides.items()
            }
            return rows.fetch.slices(which[wanted], names, spans)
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


def _join(column: Column, edges: Ints, rule: ConcatField | None) -> Column:
    if isinstance(column, Ragged):
        return column.joined(edges)
    if rule and rule.scalar != "first":
        total: Array = np.add.reduceat(column.astype(np.result_type(column, np.int64)), edges[:-1])
        return total / np.diff(edges) if rule.scalar == "mean" else total
    if rule and rule.separator is not None:
        glue = str(rule.separator).encode() if isinstance(column[0], bytes) else str(rule.separator)
        spans = zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True)
        return objects([glue.join(column[start:stop]) for start, stop in spans])
    return column.take(edges[:-1])


def _slice_segments(
    segments: Segments,
    which: Ints,
    starts: Ints,
    counts: Ints,
    strides: Mapping[str, int],
    lengths: Mapping[str, Ints],
) -> Segments:
    # With all segments end to end, a slice is a span, and its segments are those that it meets.
    edges = offsets_of(segments.lengths[next(iter(strides))])
    lows = edges[segments.offsets[which]] + starts
    highs = lows + counts
    firsts = np.searchsorted(edges, lows, "right") - 1
    met = np.searchsorted(edges, highs, "left") - firsts
    picks, offsets = ranges(firsts, met), offsets_of(met)
    skipped = np.maximum(lows.repeat(met) - edges[picks], 0)
    overlaps = np.minimum(highs.repeat(met), edges[picks + 1]) - edges[picks] - skipped
    own = {}
    for name in segments.lengths:
        own[name] = overlaps // strides[name] if name in strides else np.zeros(len(picks), np.int64)
        if name not in strides:
            own[name][offsets[:-1]] = lengths[name]
    picked = segments.picked(picks, offsets)
    return replace(picked, begins=picked.begins + skipped, lengths=own)
