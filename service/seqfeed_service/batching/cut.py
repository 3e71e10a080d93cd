"""Cuts rows, in a given order, into batches.

A batch is a run of rows, so a cut is given by its edges: the index at which each batch starts, and
then the number of rows. No batch crosses a wall, which is the end of a batch group.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows
from seqfeed_service.batching.shapes import Shapes, least_shapes
from seqfeed_service.batching.sort import lengths_for
from seqfeed_service.job.settings import BatchSettings
from seqfeed_service.util.arrays import Ints, Mask, offsets_of, round_up

Floats = NDArray[np.float64]
_RUNT = 0.25  # A batch that is less full than this is a runt.
_UNLIMITED = 1 << 40


@dataclass(frozen=True)
class BatchConstraints:
    """What each row asks of the batch that it is in."""

    caps: Ints  # The most rows that the batch may have; 1 at least.
    loads: Floats  # The share of the limit that each of the batch's rows then takes.
    budgets: Sequence[tuple[Ints, int]]  # Real tokens by row, and the most a batch may have.
    over: Mask  # These rows are over a limit by themselves.
    shapes: Shapes | None  # Under `shapes`, this is the least that each row fits in.

    @cached_property
    def spent(self) -> list[tuple[Ints, int]]:
        return [(offsets_of(tokens), limit) for tokens, limit in self.budgets]

    def fills(self, starts: Ints, stops: Ints) -> Floats:
        """Return how full each batch is, where 1 is its limit. The batches must lie end to end."""
        first = starts[0]
        fills: Floats = np.maximum.reduceat(self.loads[first : stops[-1]], starts - first)
        fills *= stops - starts
        for spent, limit in self.spent:
            fills = np.maximum(fills, (spent[stops] - spent[starts]) / limit)
        return fills


def constraints_of(
    prepared: PreparedJob, rows: Rows, order: Ints, settings: BatchSettings
) -> BatchConstraints:
    """Work out what the job's limits mean for each of the rows in `order`."""
    fields = prepared.job.fields
    counted = [
        name
        for name in rows.lengths
        if prepared.is_output(name)
        and not (name in fields and fields[name].type == "word_alignment")
    ]
    padded = {name: own.take(order) for name, own in rows.padded_lengths().items()}
    if settings.pad_multiple > 1:
        padded = {name: round_up(own, settings.pad_multiple) for name, own in padded.items()}
    longest = np.ones(len(order), np.int64)
    for name in counted:
        np.maximum(longest, padded[name], out=longest)
    shapes = None
    if settings.shapes:
        shapes = least_shapes(prepared, rows, order, padded, longest, settings.shapes)
        padded |= {name: shapes.of(name) for name in padded if shapes.covers(name)}
        sizes = [shapes.of(name) for name in counted] or list(shapes.lengths.values())
        longest = np.maximum.reduce(sizes)

    # Each limit allows `room // size` rows.
    limits: list[tuple[int | Ints, int | Ints]] = []
    if settings.max_rows:
        limits.append((settings.max_rows, 1))
    if isinstance(settings.max_tokens, dict):
        for name, tokens in settings.max_tokens.items():
            limits.append((tokens, np.maximum(lengths_for(padded, name, "batch.max_tokens"), 1)))
    elif settings.max_tokens:
        limits.append((settings.max_tokens, longest))
    if settings.fit:
        lengths, counts = zip(*settings.fit, strict=True)
        limits.append((np.array([*counts, 0])[np.searchsorted(lengths, longest)], 1))
    caps, loads = np.full(len(order), _UNLIMITED), np.zeros(len(order))
    for room, size in limits:
        np.minimum(caps, room // size, out=caps)
        np.maximum(loads, size / np.maximum(room, 1), out=loads)

    by_field = settings.max_unpadded_tokens or {}
    if isinstance(by_field, int):
        by_field = dict.fromkeys(counted[:1], by_field)
    budgets = [
        (lengths_for(rows.lengths, name, "batch.max_unpadded_tokens")[order], limit)
        for name, limit in by_field.items()
    ]
    over = caps == 0
    for tokens_by_row, limit in budgets:
        over |= tokens_by_row > limit
    return BatchConstraints(np.maximum(caps, 1), loads, budgets, over, shapes)


def greedy(constraints: BatchConstraints, walls: Sequence[int]) -> list[int]:
    """Return the edges of batches that are each as full as the limits allow.

    A batch also ends at each wall, which is the end of a batch group.
    """
    caps, edges = constraints.caps, [0]
    # Where no later row is more demanding, as when sorted, the first row tells the batch's size.
    settles = caps == np.minimum.accumulate(caps[::-1])[::-1]
    for wall in walls:
        while (start := edges[-1]) < wall:
            stop = min(start + caps.item(start), wall)
            for spent, limit in constraints.spent:
                reach = int(spent.searchsorted(spent[start] + limit, "right")) - 1
                stop = min(stop, max(reach, start + 1))
            if not settles.item(start):
                stop = start + _fitting(caps[start:stop])
            edges.append(stop)
    return edges


def spread(constraints: BatchConstraints, edges: list[int], walls: Sequence[int]) -> list[int]:
    """Let each batch under a quarter full share a neighbour's rows, where that helps."""
    edges, fixed = list(edges), {0, *walls}
    array = np.array(edges)
    for runt in np.flatnonzero(constraints.fills(array[:-1], array[1:]) < _RUNT).tolist():
        for edge in (runt, runt + 1):
            pair = np.array(edges[runt : runt + 2])
            if edges[edge] not in fixed and constraints.fills(pair[:1], pair[1:])[0] < _RUNT:
                edges[edge] = _fairest_edge(constraints, edges[edge - 1], edges[edge + 1])
    return edges


def split_to_multiple(
    constraints: BatchConstraints, edges: list[int], multiple: int, *, anywhere: bool
) -> list[int]:
    """Split batches until their count is a multiple, or every one has a single row.

    It splits those that leave the fullest halves: of all, or else of the last steps.
    """
    count = len(edges) - 1
    wanted = min(round_up(count, multiple), edges[-1]) - count
    if not wanted:
        return edges
    first = 0 if anywhere else count - count % multiple
    while edges[-1] - edges[first] < count - first + wanted:
        first -= multiple

    def edges_within(batch: int, splits: int) -> Ints:
        size = edges[batch + 1] - edges[batch]
        return edges[batch] - (-np.arange(splits + 1) * size // splits)

    # Halves are judged for all batches at once; thirds and so on, only when it comes to them.
    starts, stops = np.array(edges[first:-1]), np.array(edges[first + 1 :])
    halves = np.column_stack([starts, np.minimum((starts + stops + 1) // 2, stops - 1)]).reshape(-1)
    fills = constraints.fills(halves, np.append(halves[1:], stops[-1])).reshape(-1, 2).min(axis=1)
    heap = [(-fills[n], -first - n) for n in np.flatnonzero(stops - starts > 1).tolist()]
    heapq.heapify(heap)
    splits: dict[int, int] = {}
    for _ in range(wanted):
        batch = -heapq.heappop(heap)[1]
        splits[batch] = splits.get(batch, 1) + 1
        if splits[batch] < edges[batch + 1] - edges[batch]:
            more = edges_within(batch, splits[batch] + 1)
            heapq.heappush(heap, (-constraints.fills(more[:-1], more[1:]).min(), -batch))
    added = [edge for batch, n in splits.items() for edge in edges_within(batch, n)[1:-1].tolist()]
    return sorted(edges + added)


def _fitting(caps: Ints) -> int:
    """Count how many rows from the front fit in one batch."""
    return int(np.count_nonzero(np.minimum.accumulate(caps) > np.arange(len(caps))))


def _fairest_edge(constraints: BatchConstraints, start: int, stop: int) -> int:
    """Find where to divide these rows into two valid batches, with the emptier at its fullest."""
    sizes = np.arange(1, stop - start)

    def sweep(rows: Ints) -> Floats:
        """Return the fill of the first n of `rows` for each n, or -1 where that is over a limit."""
        fills = np.maximum.accumulate(constraints.loads[rows]) * sizes
        valid = np.minimum.accumulate(constraints.caps[rows]) >= sizes
        for tokens, limit in constraints.budgets:
            spent = tokens[rows].cumsum()
            fills = np.maximum(fills, spent / limit)
            valid &= (spent <= limit) | (sizes == 1)
        return np.where(valid, fills, -1)

    fills = np.minimum(sweep(start - 1 + sizes), sweep(stop - sizes)[::-1])
    return start + 1 + int(fills.argmax())
