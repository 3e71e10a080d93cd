"""`[pack]`: fills rows of one length with documents."""

import bisect
from collections import defaultdict
from dataclasses import replace

import numpy as np

from seqfeed_service.batching.chunk import check_repeats, cut_together
from seqfeed_service.batching.rows import Rows
from seqfeed_service.batching.splice import joined, overlapping, sliced
from seqfeed_service.job.schema import Pack
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.util.arrays import (
    Ints,
    groups,
    offsets_of,
    order_by,
    ranges,
    run_offsets,
    sums,
)
from seqfeed_service.util.hashing import even_order, seed_of, shuffled

# For each slice: its document, its start and its length. Then where each row's slices start.
_Packing = tuple[Ints, Ints, Ints, Ints]


def packed(config: SourceConfig, documents: Rows, pack: Pack) -> Rows:
    strides = cut_together(config, documents, "pack", pack.field, ())
    documents = documents.take(np.flatnonzero(documents.lengths[pack.field]))
    if not len(documents):
        return documents
    packing = _run_on if pack.split else _best_fit
    which, starts, counts, offsets = packing(documents.lengths[pack.field], pack)
    rows = joined(sliced(documents, which, starts, counts, strides), offsets, {})
    if pack.overlap and config.job.evaluate:
        repeated = _repeated(documents.lengths[pack.field], (which, starts, counts, offsets))
        rows = replace(rows, repeated={name: repeated // s for name, s in strides.items()})
    return replace(rows, room={n: np.full(len(rows), pack.length // s) for n, s in strides.items()})


def scattered(config: SourceConfig, rows: Rows, is_even: bool) -> Rows:
    """Shuffle packed rows. If `is_even`, any few in a row have the sources in their shares.

    They tie in length, so one long document would else fill whole batches.
    """
    if not len(rows):
        return rows
    name = list(config.job.sources)[rows.sources[0]]
    seed = seed_of("pack", config.job.seed, name, int(rows.ids[0]), int(rows.passes[0]))
    order = shuffled(len(rows), seed)
    if is_even:
        order = order[order_by(rows.sources[order])][even_order(len(rows), seed)]
    return replace(rows.take(order), draw_order=rows.draw_order)


def _run_on(lengths: Ints, pack: Pack) -> _Packing:
    """Lay all documents end to end, and cut rows from that."""
    edges = offsets_of(lengths)
    return overlapping(edges, *_row_bounds(edges, pack))


def _repeated(lengths: Ints, packing: _Packing) -> Ints:
    """Count how many of each row's first items the row before it holds too."""
    which, starts, counts, offsets = packing
    lows = (offsets_of(lengths)[which] + starts)[offsets[:-1]]
    highs = lows + sums(counts, offsets)
    return np.append(0, np.maximum(highs[:-1] - lows[1:], 0))


def _row_bounds(edges: Ints, pack: Pack) -> tuple[Ints, Ints]:
    total = int(edges[-1])
    rows = max(total - pack.overlap, 1) // (pack.length - pack.overlap)
    check_repeats(edges[-1:], np.array([rows]), pack.length, "pack.overlap")
    if pack.max_segments is None:
        lows = np.arange(0, max(total - pack.overlap, 1), pack.length - pack.overlap)
        return lows, np.minimum(lows + pack.length, total)
    # A row that ends early moves all after it, so this goes row by row.
    ends, bounds, low, high = edges.tolist(), [], 0, 0
    while high < total:
        limit = ends[min(bisect.bisect_right(ends, low) - 1 + pack.max_segments, len(ends) - 1)]
        if limit <= high:  # The overlap alone would use up the row's segments.
            low = ends[bisect.bisect_right(ends, low)]
            continue
        high = min(low + pack.length, limit)
        bounds.append((low, high))
        low = high - pack.overlap if high - low == pack.length else high
    lows, highs = np.array(bounds, np.int64).T
    return lows, highs


def _best_fit(lengths: Ints, pack: Pack) -> _Packing:
    """Fit whole documents into rows.

    One that is too long fills whole rows, and its rest is fitted.
    """
    slices = -(-lengths // pack.length)
    which, starts = np.repeat(np.arange(len(lengths)), slices), ranges(0, slices) * pack.length
    counts = np.minimum(lengths[which] - starts, pack.length)
    bins = _assign_bins(counts, pack.length, pack.max_segments or pack.length)
    first_slices = np.full(int(bins.max()) + 1, len(bins))
    np.minimum.at(first_slices, bins, np.arange(len(bins)))
    order = order_by(first_slices[bins])  # Rows, and the documents in them, keep drawn order.
    return which[order], starts[order], counts[order], run_offsets(bins[order])


def _assign_bins(sizes: Ints, capacity: int, slots_max: int) -> Ints:
    """Give each slice a bin by best fit, longest first.

    Slices of one size are assigned at once, to bins that are alike.
    """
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

    for shortfall, slices in groups(capacity - sizes):
        size = capacity - shortfall
        while len(slices):
            at = bisect.bisect_left(states, (size, 0))
            is_new = at == len(states)
            room, slots = (capacity, slots_max) if is_new else states.pop(at)
            each = min(room // size, slots)
            if is_new:
                numbers = opened + np.arange(-(-len(slices) // each))
                opened += len(numbers)
            else:
                numbers = np.concatenate(waiting.pop((room, slots)))
            fitted = min(len(slices), len(numbers) * each)
            bins[slices[:fitted]] = numbers[np.arange(fitted) // each]
            slices = slices[fitted:]
            full, rest = divmod(fitted, each)
            file(numbers[:full], room - each * size, slots - each)
            file(numbers[full : full + bool(rest)], room - rest * size, slots - rest)
            file(numbers[full + bool(rest) :], room, slots)
    return bins
