"""`[pack]`: fills rows of one length with documents."""

import bisect
from collections import defaultdict
from dataclasses import replace

import numpy as np

from seqfeed_service.basics.arrays import (
    Ints,
    groups,
    offsets_of,
    order_by,
    ranges,
    run_offsets,
    sums,
)
from seqfeed_service.basics.keyed import key_of, shuffled
from seqfeed_service.job.schema import Pack
from seqfeed_service.job.scope import Scope
from seqfeed_service.window.chunk import check_repeats, cut_together
from seqfeed_service.window.rows import Rows
from seqfeed_service.window.splice import joined, sliced

# For each slice: its document, its start and its length. Then where each row's slices start.
_Plan = tuple[Ints, Ints, Ints, Ints]


def packed(scope: Scope, documents: Rows, pack: Pack) -> Rows:
    strides = cut_together(scope, documents, "pack", pack.field, ())
    documents = documents.take(np.flatnonzero(documents.lengths[pack.field]))
    if not len(documents):
        return documents
    plan = _run_on if pack.split else _best_fit
    which, starts, counts, offsets = plan(documents.lengths[pack.field], pack)
    rows = joined(sliced(documents, which, starts, counts, strides), offsets, {})
    if pack.overlap and scope.job.evaluate:
        repeated = _repeated(documents.lengths[pack.field], (which, starts, counts, offsets))
        rows = replace(rows, repeated={name: repeated // s for name, s in strides.items()})
    return replace(rows, room={n: np.full(len(rows), pack.length // s) for n, s in strides.items()})


def scattered(scope: Scope, rows: Rows) -> Rows:
    """Shuffled. Packed rows tie in length, so one long document would else fill whole batches."""
    if not len(rows):
        return rows
    name = list(scope.job.sources)[rows.sources[0]]
    key = key_of("pack", scope.job.seed, name, int(rows.ids[0]), int(rows.passes[0]))
    return replace(rows.take(shuffled(len(rows), key)), places=rows.places)


def _run_on(lengths: Ints, pack: Pack) -> _Plan:
    """Rows are spans of all documents laid end to end."""
    edges = offsets_of(lengths)
    lows, highs = _spans(edges, pack)
    firsts = np.searchsorted(edges, lows, "right") - 1
    met = np.searchsorted(edges, highs, "left") - firsts
    which = ranges(firsts, met)
    starts = np.maximum(lows.repeat(met) - edges[which], 0)
    counts = np.minimum(highs.repeat(met) - edges[which], lengths[which]) - starts
    return which, starts, counts, offsets_of(met)


def _repeated(lengths: Ints, plan: _Plan) -> Ints:
    """How many of each row's first items the row before it holds too."""
    which, starts, counts, offsets = plan
    lows = (offsets_of(lengths)[which] + starts)[offsets[:-1]]
    highs = lows + sums(counts, offsets)
    return np.append(0, np.maximum(highs[:-1] - lows[1:], 0))


def _spans(edges: Ints, pack: Pack) -> tuple[Ints, Ints]:
    total = int(edges[-1])
    rows = max(total - pack.overlap, 1) // (pack.length - pack.overlap)
    check_repeats(edges[-1:], np.array([rows]), pack.length, "pack.overlap")
    if pack.max_segments is None:
        lows = np.arange(0, max(total - pack.overlap, 1), pack.length - pack.overlap)
        return lows, np.minimum(lows + pack.length, total)
    # A row that ends early moves all after it, so this goes row by row.
    ends, spans, low, high = edges.tolist(), [], 0, 0
    while high < total:
        limit = ends[min(bisect.bisect_right(ends, low) - 1 + pack.max_segments, len(ends) - 1)]
        if limit <= high:  # The overlap alone would use up the row's segments.
            low = ends[bisect.bisect_right(ends, low)]
            continue
        high = min(low + pack.length, limit)
        spans.append((low, high))
        low = high - pack.overlap if high - low == pack.length else high
    lows, highs = np.array(spans, np.int64).T
    return lows, highs


def _best_fit(lengths: Ints, pack: Pack) -> _Plan:
    """A document longer than a row fills whole rows first, and its rest is placed as usual."""
    pieces = -(-lengths // pack.length)
    which, starts = np.repeat(np.arange(len(lengths)), pieces), ranges(0, pieces) * pack.length
    counts = np.minimum(lengths[which] - starts, pack.length)
    bins = _assign_bins(counts, pack.length, pack.max_segments or pack.length)
    first_pieces = np.full(int(bins.max()) + 1, len(bins))
    np.minimum.at(first_pieces, bins, np.arange(len(bins)))
    order = order_by(first_pieces[bins])  # Rows, and the documents in them, keep drawn order.
    return which[order], starts[order], counts[order], run_offsets(bins[order])


def _assign_bins(sizes: Ints, capacity: int, slots_max: int) -> Ints:
    """Best fit, longest first. Pieces of one size are placed at once, in bins that are alike."""
    bins = np.empty(len(sizes), np.int64)
    states: list[tuple[int, int]] = []  # Sorted: the room, and the slots, that some bins have left.
    waiting: dict[tuple[int, int], list[Ints]] = defaultdict(list)
    opened = 0

    def file(numbers: Ints, room: int, slots: int) -> None:
        state = (room, min(slots, room))
        if len(numbers) and all(state):
            if not waiting[state]:
                bisect.insort(states, state)
            waiting[state].append(numbers)

    for shortfall, pieces in groups(capacity - sizes):
        size = capacity - shortfall
        while len(pieces):
            at = bisect.bisect_left(states, (size, 0))
            is_new = at == len(states)
            room, slots = (capacity, slots_max) if is_new else states.pop(at)
            each = min(room // size, slots)
            if is_new:
                numbers = opened + np.arange(-(-len(pieces) // each))
                opened += len(numbers)
            else:
                numbers = np.concatenate(waiting.pop((room, slots)))
            placed = min(len(pieces), len(numbers) * each)
            bins[pieces[:placed]] = numbers[np.arange(placed) // each]
            pieces = pieces[placed:]
            full, rest = divmod(placed, each)
            file(numbers[:full], room - each * size, slots - each)
            file(numbers[full : full + bool(rest)], room - rest * size, slots - rest)
            file(numbers[full + bool(rest) :], room, slots)
    return bins
