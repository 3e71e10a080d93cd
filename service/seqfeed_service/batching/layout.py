"""Decides which rows make which batch of a window, from their lengths alone.

It sorts the rows, cuts them into batches, groups those into steps, and shuffles the steps. After a
resume, it first repeats each earlier cut, and takes away the rows that were handed out.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from seqfeed_service.batching.assemble import Assembled
from seqfeed_service.batching.cut import (
    BatchConstraints,
    constraints_of,
    greedy,
    split_to_multiple,
    spread,
)
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows
from seqfeed_service.batching.shapes import Shapes
from seqfeed_service.batching.sort import sort_keys
from seqfeed_service.job.settings import BatchSettings
from seqfeed_service.plan.window_plan import Window, WindowPlan
from seqfeed_service.util.arrays import Ints, Mask, offsets_of, order_by, ranges, round_up
from seqfeed_service.util.hashing import even_order, seed_of, shuffled


@dataclass(frozen=True)
class Layout:
    """Batch b holds the rows `order[starts[b] : starts[b] + sizes[b]]`. Steps are whole."""

    order: Ints
    starts: Ints
    sizes: Ints
    filler: Mask
    heights: Ints | None = None  # Under `shapes`, each batch is filled up to so many rows.
    shapes: Shapes | None = None
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.starts)

    def batches(self, which: Ints) -> "Layout":
        heights = None if self.heights is None else self.heights[which]
        shapes = self.shapes and self.shapes.take(which)
        starts, sizes, filler = self.starts[which], self.sizes[which], self.filler[which]
        return Layout(self.order, starts, sizes, filler, heights, shapes, self.warnings)

    def rows(self) -> Ints:
        return self.order.take(ranges(self.starts, self.sizes))

    def totals(self, by_row: Ints) -> Ints:
        """Add up `by_row` for each batch, with 0 for a filler.

        The layout must be a whole window's, whose real batches lie end to end.
        """
        real, totals = np.flatnonzero(~self.filler), np.zeros(len(self), np.int64)
        real = real[self.starts[real].argsort()]
        totals[real] = np.add.reduceat(by_row.take(self.order), self.starts[real])
        return totals


def lay_out(prepared: PreparedJob, assembled: Assembled, plan: WindowPlan) -> tuple[Layout, Mask]:
    """Return the window as it is cut now, and the rows that earlier cuts have handed out."""
    rows, window = assembled.rows, plan.window
    batch_groups = np.repeat(np.arange(len(assembled.group_sizes)), assembled.group_sizes)
    # Sources are known by name here, so that renumbering them at a resume changes no shuffle.
    names = [each.name for each in plan.fingerprints.sources]
    identity: list[object] = [
        [(names[r.source], r.start, r.stop) for r in group.ranges] + [group.subset]
        for group in window.batch_groups
    ]
    # An epoch of one streamed pass counts its offsets from 0, so the pass has to tell them apart.
    cycles = (plan.cycles.get(names[each.source]) for each in window.ranges)
    identity += [cycle.pass_number for cycle in cycles if cycle]
    handed_out = np.zeros(len(rows), bool)

    def cut_rest(settings: BatchSettings, number: int) -> Layout:
        seed = seed_of("steps", prepared.job.seed, identity, number)
        left = np.flatnonzero(~handed_out)
        if prepared.job.full_steps:
            left = _in_full_steps(rows, left, settings)
        return _cut(prepared, rows, left, batch_groups, settings, window, seed)

    for number, cut in enumerate(plan.earlier_cuts):
        layout = cut_rest(cut.settings, number)
        handed_out[layout.batches(np.flatnonzero(~layout.filler[: cut.consumed])).rows()] = True
    layout = cut_rest(plan.settings, len(plan.earlier_cuts))
    lost = int((~handed_out).sum()) - len(layout.order) if plan.earlier_cuts else 0
    if lost and plan.settings.drop_last:
        layout.warnings.append(
            f"this resume cuts the rest of a window anew, and drop_last leaves out {lost:,} of its "
            "examples; to avoid that, set per_step and save between steps"
        )
    return layout, handed_out


def _in_full_steps(rows: Rows, left: Ints, settings: BatchSettings) -> Ints:
    """Keep the rows that fill whole steps. Those that were drawn last go into the next window."""
    if not len(left):
        return left
    assert settings.max_rows
    field, segments = next(iter(rows.room)), rows.spelled_out()
    left = left[rows.lengths[field][left] == rows.room[field][left]]
    firsts = segments.offsets[left]
    as_drawn = np.lexsort((segments.begins[firsts], segments.draw_order[firsts]))
    count = len(left) - len(left) % (settings.max_rows * settings.per_step)
    return np.sort(left[as_drawn[:count]])


def _cut(
    prepared: PreparedJob,
    rows: Rows,
    order: Ints,
    batch_groups: Ints,
    settings: BatchSettings,
    window: Window,
    seed: int,
) -> Layout:
    if settings.drop_last and settings.max_rows:
        # The plan drew whole steps. But a transform or a resume may have taken rows.
        sizes = np.bincount(batch_groups[order])
        in_whole_steps = sizes - sizes % (settings.max_rows * settings.per_step)
        order = order[ranges(offsets_of(sizes)[:-1], in_whole_steps)]
    if not len(order):
        return Layout(order, order, order, np.zeros(0, bool))
    walls, has_several_groups = [len(order)], batch_groups[-1] > 0
    if has_several_groups:
        walls = offsets_of(np.bincount(batch_groups[order]))[1:].tolist()
    if settings.sort and (keys := [-each for each in sort_keys(prepared, rows, settings.sort_by)]):
        keys = [batch_groups, *keys] if has_several_groups else keys
        is_whole = len(order) == len(rows)
        order = order_by(*keys) if is_whole else order[order_by(*(key[order] for key in keys))]

    constraints = constraints_of(prepared, rows, order, settings)
    if settings.shapes:
        layout = _cut_by_steps(constraints, order, settings)
    else:
        dealt = window.mode == "polling"
        layout = _cut_by_batches(constraints, order, walls, settings, dealt=dealt)
    if settings.shuffle:
        steps = (even_order if window.is_even else shuffled)(len(layout) // settings.per_step, seed)
        sizes = np.full(len(steps), settings.per_step)
        layout = layout.batches(ranges(steps * settings.per_step, sizes))
    if constraints.over.any():
        name = prepared.sources[rows.sources[order[constraints.over.argmax()]]].config.name
        layout.warnings.append(
            f"source {name!r} has rows that are over the batch limit by themselves; each is a "
            "batch of one. Set max_length on the field, or in [concat] for joined rows, to no more "
            "than that limit"
        )
    return layout


def _cut_by_batches(
    constraints: BatchConstraints,
    order: Ints,
    walls: list[int],
    settings: BatchSettings,
    *,
    dealt: bool,
) -> Layout:
    balance = settings.balance and not settings.rows_only
    edges = greedy(constraints, walls)
    if balance:
        edges = spread(constraints, edges, walls)
    if (len(edges) - 1) % settings.per_step:
        edges = split_to_multiple(constraints, edges, settings.per_step, anywhere=balance)
        edges = spread(constraints, edges, walls) if balance else edges
    starts, sizes = np.array(edges[:-1]), np.diff(edges)
    if dealt:
        batch_group = np.searchsorted(walls, starts, "right")
        in_turn = order_by(ranges(0, np.bincount(batch_group)))
        starts, sizes = starts[in_turn], sizes[in_turn]
    # Splitting stops only when every batch is one row, so a filler repeats the last batch.
    count = round_up(len(starts), settings.per_step)
    which = np.minimum(np.arange(count), len(starts) - 1)
    return Layout(order, starts[which], sizes[which], np.arange(count) >= len(starts))


def _cut_by_steps(constraints: BatchConstraints, order: Ints, settings: BatchSettings) -> Layout:
    """Cut whole steps and divide each evenly, since all batches of a step must have one shape."""
    assert constraints.shapes is not None
    caps, per_step = constraints.caps, settings.per_step
    of_steps = replace(
        constraints, caps=caps * per_step, loads=constraints.loads / per_step, budgets=[]
    )
    edges = greedy(of_steps, [len(order)])
    if settings.balance and not settings.rows_only:
        edges = spread(of_steps, edges, [len(order)])
    firsts, counts = np.array(edges[:-1]), np.diff(edges)
    bounds = firsts[:, None] - (-np.arange(per_step + 1) * counts[:, None] // per_step)
    starts, sizes = bounds[:, :-1].reshape(-1), np.diff(bounds).reshape(-1)
    steps = np.arange(len(firsts)).repeat(per_step)
    heights, shapes = np.minimum.reduceat(caps, firsts), constraints.shapes.longest_from(firsts)
    filler = sizes == 0
    return Layout(
        order, starts - filler, sizes + filler, filler, heights[steps], shapes.take(steps)
    )
