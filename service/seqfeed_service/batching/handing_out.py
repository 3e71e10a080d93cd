"""Traces each of a window's draws to the batches that hand it out.

Two things rest on that: the tally of what each round holds of each source, and what goes back to a
source when the window is left in the middle.

An example counts in the batch that has its first slice. One that a stage has dropped goes with the
example that was drawn before it, so every draw is either used up or put back, and never both.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from seqfeed_service.batching.assemble import Assembled
from seqfeed_service.batching.layout import Layout
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.plan.put_back import NO_SLICES, Slices
from seqfeed_service.util.arrays import Array, Ints, Mask, groups, offsets_of, order_by, run_offsets

_EARLIER = -1  # This stands for the batches of earlier cuts.


class Counted(NamedTuple):
    """Things to add up by batch and source: one entry for each, or one `amounts` of each."""

    batches: Ints
    sources: Ints
    amounts: Ints | None = None


class _Draws(NamedTuple):
    """One source's draws, in drawn order."""

    segments: Ints  # These are the source's segments.
    numbers: Ints  # This says which draw each of those comes from.
    batches: Ints  # Each draw is used up in this one. Past the last, it never is.
    has_rows: Mask
    is_new: Mask  # It is false where an earlier window has handed out the first slice.


class HandingOut:
    def __init__(
        self, prepared: PreparedJob, assembled: Assembled, layout: Layout, earlier: Mask
    ) -> None:
        """`earlier` marks the rows that earlier cuts have handed out."""
        self._prepared = prepared
        self._assembled = assembled
        self._total = len(layout)
        # What `full_steps` leaves over comes again. What `drop_last` does is used up at the end.
        self._last = self._total if prepared.job.full_steps else self._total - 1
        rows = assembled.rows
        self._segments = rows.spelled_out()
        by_row = np.where(earlier, _EARLIER, self._total)
        real = np.flatnonzero(~layout.filler)
        by_row[layout.batches(real).rows()] = real.repeat(layout.sizes[real])
        self._batches = by_row.repeat(np.diff(rows.segments.offsets)) if rows.segments else by_row

    def tokens(self, field: str) -> Counted:
        return Counted(self._batches, self._segments.sources, self._segments.lengths[field])

    def examples_and_draws(self) -> tuple[Counted, Counted]:
        rows, drawn = self._assembled.rows, self._assembled.drawn.values()
        is_plain = not rows.segments and len(rows) == sum(each.size for each in drawn)
        if is_plain and self._batches.max(initial=0) < self._total:
            plain = Counted(self._batches, rows.sources)
            return plain, plain
        by_source = self._draws.items()
        sources = _joined(np.full(len(own.batches), number) for number, own in by_source)
        batches = _joined(own.batches for _, own in by_source)
        has_rows = _joined(own.has_rows for _, own in by_source)
        is_new = _joined(own.is_new for _, own in by_source)
        return (
            Counted(batches, sources, is_new * has_rows),
            Counted(np.minimum(batches, self._last), sources, is_new),
        )

    def left(self, source: int, consumed: int) -> tuple[Mask, Slices]:
        """Return which of a source's draws are left after so many batches, and their slices."""
        own, drawn = self._draws[source], self._assembled.drawn[source]
        is_left = np.minimum(own.batches, self._last) >= consumed
        config = self._prepared.sources[source].config
        if not (config.sliced_field and len(own.segments)):
            return is_left, NO_SLICES
        starts = self._segments.begins[own.segments]
        stops = starts + self._segments.lengths[config.sliced_field][own.segments]
        is_out = self._batches[own.segments] < consumed
        is_begun = np.zeros(len(is_left), bool)
        is_begun[own.numbers[is_out]] = is_begun[drawn.slices.examples] = True
        is_begun &= own.has_rows
        chosen = is_begun[own.numbers]
        slices = _slices_left(
            own.numbers[chosen], starts[chosen], stops[chosen], is_out[chosen], config.overlap
        )
        is_left[is_begun] = False
        is_left[slices.examples] = True
        return is_left, slices

    @cached_property
    def _draws(self) -> Mapping[int, _Draws]:
        by_source, none = dict(groups(self._segments.sources)), np.zeros(0, np.int64)
        return {n: self._draws_of(n, by_source.get(n, none)) for n in self._assembled.drawn}

    def _draws_of(self, source: int, segments: Ints) -> _Draws:
        drawn = self._assembled.drawn[source]
        numbers = np.searchsorted(drawn.draw_order, self._segments.draw_order[segments])
        own = self._batches[segments]
        in_order = order_by(numbers, self._segments.begins[segments], own)
        firsts = in_order[run_offsets(numbers[in_order])[:-1]]
        has_rows = np.zeros(drawn.size, bool)
        has_rows[numbers[firsts]] = True
        batches = np.full(drawn.size, self._total - 1)
        if len(firsts):
            batches = own[firsts][np.maximum(offsets_of(has_rows)[1:] - 1, 0)]
        # `drop_last` has kept these from the window.
        batches[len(drawn.draw_order) :] = self._total
        is_new = np.ones(drawn.size, bool)
        is_new[drawn.slices.examples] = False
        is_new[drawn.slices.examples[drawn.slices.starts == 0]] = True
        return _Draws(segments, numbers, batches, has_rows, is_new)


def _joined(arrays: Iterable[Array]) -> Ints:
    return np.concatenate([np.zeros(0, np.int64), *arrays])


def _slices_left(examples: Ints, starts: Ints, stops: Ints, is_out: Mask, overlap: int) -> Slices:
    """Join the slices that are not out, so that cutting them again gives the same overlaps."""
    order = order_by(examples, starts, -stops, ~is_out * 1)
    examples, starts, stops, is_out = examples[order], starts[order], stops[order], is_out[order]
    # A slice that lies within another is only the overlap between two rows.
    ends = examples * (int(stops.max(initial=0)) + 1) + stops
    is_kept = ~is_out & (ends > np.maximum.accumulate(np.append(-1, ends))[:-1])
    examples, starts, stops = examples[is_kept], starts[is_kept], stops[is_kept]
    if not len(examples):
        return NO_SLICES
    follows = (examples[1:] == examples[:-1]) & (starts[1:] == stops[:-1] - overlap)
    firsts, lasts = np.append(True, ~follows), np.append(~follows, True)
    return Slices(examples[firsts], starts[firsts], stops[lasts] - starts[firsts])
