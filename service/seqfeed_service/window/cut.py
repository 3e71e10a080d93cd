"""Cuts rows, in a given order, into batches. Batches are runs, told by the edges between them."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from seqfeed_service.basics.arrays import Ints, offsets_of, round_up

Floats = NDArray[np.float64]
_RUNT = 0.25


@dataclass(frozen=True)
class Demand:
    """What each row asks of the batch that it is in."""

    caps: Ints  # The most rows that the batch may have; 1 at least.
    loads: Floats  # The share of the limit that each of the batch's rows then takes.
    budgets: Sequence[tuple[Ints, int]]  # Real tokens by row, and the most a batch may have.

    @cached_property
    def spent(self) -> list[tuple[Ints, int]]:
        return [(offsets_of(tokens), limit) for tokens, limit in self.budgets]

    def fills(self, starts: Ints, stops: Ints) -> Floats:
        """How full batches are, 1 being at their limit. They lie end to end."""
        first = starts[0]
        fills: Floats = np.maximum.reduceat(self.loads[first : stops[-1]], starts - first)
        fills *= stops - starts
        for spent, limit in self.spent:
            fills = np.maximum(fills, (spent[stops] - spent[starts]) / limit)
        return fills


def greedy(demand: Demand, walls: Sequence[int]) -> list[int]:
    """A row that would take a batch over a limit starts the next. So does the row after a wall."""
    caps, edges = demand.caps, [0]
    # Where no later row is more demanding, as when sorted, the first row tells the batch's size.
    settles = caps == np.minimum.accumulate(caps[::-1])[::-1]
    for wall in walls:
        while (start := edges[-1]) < wall:
            stop = min(start + caps.item(start), wall)
            for spent, limit in demand.spent:
                stop = min(
                    stop, max(int(spent.searchsorted(spent[start] + limit, "right")) - 1, start + 1)
                )
            if not settles.item(start):
                stop = start + _fitting(caps[start:stop])
            edges.append(stop)
    return edges


def spread(demand: Demand, edges: list[int], walls: Sequence[int]) -> list[int]:
    """Let each batch under a quarter full share a neighbour's rows, where that helps."""
    edges, fixed = list(edges), {0, *walls}
    array = np.array(edges)
    for runt in np.flatnonzero(demand.fills(array[:-1], array[1:]) < _RUNT).tolist():
        for edge in (runt, runt + 1):
            pair = np.array(edges[runt : runt + 2])
            if edges[edge] not in fixed and demand.fills(pair[:1], pair[1:])[0] < _RUNT:
                edges[edge] = _fairest_edge(demand, edges[edge - 1], edges[edge + 1])
    return edges


def split_to_multiple(
    demand: Demand, edges: list[int], multiple: int, *, anywhere: bool
) -> list[int]:
    """Split batches until their count is a multiple, or every one has a single row.

    It splits those that leave the fullest pieces: of all, or else of the last steps.
    """
    count = len(edges) - 1
    wanted = min(round_up(count, multiple), edges[-1]) - count
    if not wanted:
        return edges
    first = 0 if anywhere else count - count % multiple
    while edges[-1] - edges[first] < count - first + wanted:
        first -= multiple

    def pieces_of(batch: int, pieces: int) -> Ints:
        size = edges[batch + 1] - edges[batch]
        return edges[batch] - (-np.arange(pieces + 1) * size // pieces)

    # Halves are judged for all batches at once; thirds and so on, only when it comes to them.
    starts, stops = np.array(edges[first:-1]), np.array(edges[first + 1 :])
    halves = np.column_stack([starts, np.minimum((starts + stops + 1) // 2, stops - 1)]).reshape(-1)
    fills = demand.fills(halves, np.append(halves[1:], stops[-1])).reshape(-1, 2).min(axis=1)
    heap = [(-fills[n], -first - n) for n in np.flatnonzero(stops - starts > 1).tolist()]
    heapq.heapify(heap)
    pieces: dict[int, int] = {}
    for _ in range(wanted):
        batch = -heapq.heappop(heap)[1]
        pieces[batch] = pieces.get(batch, 1) + 1
        if pieces[batch] < edges[batch + 1] - edges[batch]:
            more = pieces_of(batch, pieces[batch] + 1)
            heapq.heappush(heap, (-demand.fills(more[:-1], more[1:]).min(), -batch))
    added = [edge for batch, n in pieces.items() for edge in pieces_of(batch, n)[1:-1].tolist()]
    return sorted(edges + added)


def _fitting(caps: Ints) -> int:
    """How many rows from the front fit in one batch."""
    return int(np.count_nonzero(np.minimum.accumulate(caps) > np.arange(len(caps))))


def _fairest_edge(demand: Demand, start: int, stop: int) -> int:
    """Where to divide these rows so that both batches are valid, and the emptier is fullest."""
    sizes = np.arange(1, stop - start)

    def sweep(rows: Ints) -> Floats:
        """The fill of the first n of `rows`, for each n; -1 where that is over a limit."""
        fills = np.maximum.accumulate(demand.loads[rows]) * sizes
        valid = np.minimum.accumulate(demand.caps[rows]) >= sizes
        for tokens, limit in demand.budgets:
            spent = tokens[rows].cumsum()
            fills = np.maximum(fills, spent / limit)
            valid &= (spent <= limit) | (sizes == 1)
        return np.where(valid, fills, -1)

    fills = np.minimum(sweep(start - 1 + sizes), sweep(stop - sizes)[::-1])
    return start + 1 + int(fills.argmax())
