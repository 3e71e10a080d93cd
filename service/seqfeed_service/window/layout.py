"""Which rows make which batch of a window: sort, cut, group into steps, shuffle."""

from dataclasses import dataclass, field, replace

import numpy as np

from seqfeed_service.basics.arrays import Ints, Mask, offsets_of, order_by, ranges, round_up
from seqfeed_service.basics.keyed import key_of, shuffled
from seqfeed_service.job.settings import Rules
from seqfeed_service.plan.position import Position
from seqfeed_service.window.assemble import Assembled
from seqfeed_service.window.cut import Demand, greedy, split_to_multiple, spread
from seqfeed_service.window.demand import Assessed, assess
from seqfeed_service.window.rows import Rows
from seqfeed_service.window.site import Site
from seqfeed_service.window.sort import sort_keys


@dataclass(frozen=True)
class Layout:
    """Batch b holds the rows `order[starts[b] : starts[b] + sizes[b]]`. Steps are whole."""

    order: Ints
    starts: Ints
    sizes: Ints
    filler: Mask
    shapes: Ints | None = None  # Under `shapes`: each batch's row count and length.
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.starts)

    def batches(self, which: Ints) -> "Layout":
        shapes = None if self.shapes is None else self.shapes[which]
        starts, sizes, filler = self.starts[which], self.sizes[which], self.filler[which]
        return replace(self, starts=starts, sizes=sizes, filler=filler, shapes=shapes)

    def rows(self) -> Ints:
        return self.order.take(ranges(self.starts, self.sizes))

    def totals(self, by_row: Ints) -> Ints:
        """For each batch of a whole window, whose real batches lie end to end; 0 for a filler."""
        real, totals = np.flatnonzero(~self.filler), np.zeros(len(self), np.int64)
        real = real[self.starts[real].argsort()]
        totals[real] = np.add.reduceat(by_row.take(self.order), self.starts[real])
        return totals


def lay_out(site: Site, assembled: Assembled, position: Position) -> tuple[Layout, Mask]:
    """The window as it is cut now, and the rows that earlier cuts have handed out."""
    rows, window = assembled.rows, position.window
    lanes = np.repeat(np.arange(len(assembled.lane_sizes)), assembled.lane_sizes)
    names = [mark.name for mark in position.marks.sources]
    plan = [[(names[r.source], *r[1:]) for r in lane.ranges] + [lane.span] for lane in window.lanes]
    consumed = np.zeros(len(rows), bool)

    def cut_rest(rules: Rules, number: int) -> Layout:
        key = key_of("steps", site.job.seed, plan, number)
        return _cut(site, rows, np.flatnonzero(~consumed), lanes, rules, window.mode, key)

    for number, cut in enumerate(position.cuts):
        layout = cut_rest(cut.rules, number)
        consumed[layout.batches(np.flatnonzero(~layout.filler[: cut.consumed])).rows()] = True
    return cut_rest(position.rules, len(position.cuts)), consumed


def _cut(
    site: Site, rows: Rows, order: Ints, lanes: Ints, rules: Rules, mode: str, key: int
) -> Layout:
    if rules.drop_last and rules.max_rows:
        # The plan drew whole steps. But a transform or a resume may have taken rows.
        sizes = np.bincount(lanes[order])
        order = order[
            ranges(offsets_of(sizes)[:-1], sizes - sizes % (rules.max_rows * rules.per_step))
        ]
    if not len(order):
        return Layout(order, order, order, np.zeros(0, bool))
    walls = offsets_of(np.bincount(lanes[order]))[1:].tolist() if lanes[-1] else [len(order)]
    if rules.sort and (keys := [-each for each in sort_keys(site, rows, rules.sort_by)]):
        keys = [lanes, *keys] if lanes[-1] else keys
        is_whole = len(order) == len(rows)
        order = order_by(*keys) if is_whole else order[order_by(*(key[order] for key in keys))]

    assessed = assess(site, rows, order, rules)
    if rules.shapes:
        layout = _cut_by_steps(assessed, order, rules)
    else:
        layout = _cut_by_batches(assessed.demand, order, walls, rules, dealt=mode == "polling")
    if rules.shuffle:
        steps = shuffled(len(layout) // rules.per_step, key)
        layout = layout.batches(ranges(steps * rules.per_step, np.full(len(steps), rules.per_step)))
    if assessed.over.any():
        name = site.sources[rows.sources[order[assessed.over.argmax()]]].scope.name
        layout.warnings.append(
            f"source {name!r} has rows that are over the batch limit by themselves; each is a "
            "batch of one. Set max_length on the field, or in [concat] for joined rows"
        )
    return layout


def _cut_by_batches(
    demand: Demand, order: Ints, walls: list[int], rules: Rules, *, dealt: bool
) -> Layout:
    balance = rules.balance and not rules.rows_only
    edges = greedy(demand, walls)
    if balance:
        edges = spread(demand, edges, walls)
    if (len(edges) - 1) % rules.per_step:
        edges = split_to_multiple(demand, edges, rules.per_step, anywhere=balance)
        edges = spread(demand, edges, walls) if balance else edges
    starts, sizes = np.array(edges[:-1]), np.diff(edges)
    if dealt:
        lane = np.searchsorted(walls, starts, "right")
        in_turn = order_by(ranges(0, np.bincount(lane)))
        starts, sizes = starts[in_turn], sizes[in_turn]
    # Splitting stops only when every batch is one row, so a filler repeats the last batch.
    count = round_up(len(starts), rules.per_step)
    which = np.minimum(np.arange(count), len(starts) - 1)
    return Layout(order, starts[which], sizes[which], np.arange(count) >= len(starts))


def _cut_by_steps(assessed: Assessed, order: Ints, rules: Rules) -> Layout:
    """All batches of a step have one shape, so whole steps are cut, and then divided evenly."""
    assert assessed.shapes is not None
    caps, per_step = assessed.demand.caps, rules.per_step
    demand = Demand(caps * per_step, assessed.demand.loads / per_step, [])
    edges = greedy(demand, [len(order)])
    edges = spread(demand, edges, [len(order)]) if rules.balance and not rules.rows_only else edges
    firsts, counts = np.array(edges[:-1]), np.diff(edges)
    bounds = firsts[:, None] - (-np.arange(per_step + 1) * counts[:, None] // per_step)
    starts, sizes = bounds[:, :-1].reshape(-1), np.diff(bounds).reshape(-1)
    shapes = np.column_stack(
        [np.minimum.reduceat(caps, firsts), np.maximum.reduceat(assessed.shapes, firsts)]
    )
    filler = sizes == 0
    return Layout(order, starts - filler, sizes + filler, filler, shapes.repeat(per_step, axis=0))
