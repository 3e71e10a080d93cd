"""Rows of unequal length, and the few operations that everything else is made of.

A row is an address and a length. So taking, stacking and slicing rows copy nothing, and the tokens
of a plain row move once: from the cache's mapped blocks into its padded batch.

Invariant: every row lies inside one of the arrays in `memory`, which the Ragged keeps alive. Only
this file and `prepare` compute addresses.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from seqfeed_service.util.arrays import Array, Ints, narrowed, offsets_of, stable_order, sums

# Rows of this size or more are copied one by one. Shorter ones of one length are copied together.
_LONG_ROW_BYTES = 4096
_LINE_BYTES = 64  # The size of a line of the processor's cache.
_FETCHED_ROWS = 1024  # So many short rows stay in that cache between being fetched and copied.
_FETCHED_BYTES_MAX = 256  # On longer rows, the processor fetches ahead by itself.


@dataclass(frozen=True)
class Ragged:
    memory: tuple[Array, ...]
    addresses: Ints
    lengths: Ints
    dtype: np.dtype[Any]
    item_shape: tuple[int, ...] = ()  # The shape of one item, such as a frame of features.
    is_flat: bool = False  # The rows lie end to end, and are all that `memory` holds.

    @staticmethod
    def of(items: Array, lengths: Array) -> "Ragged":
        """Make one from all rows' items, which lie end to end."""
        items, offsets = np.ascontiguousarray(items), offsets_of(lengths)
        assert offsets[-1] == len(items)
        addresses = offsets[:-1] * items[:1].nbytes + address_of(items)
        lengths = lengths.astype(np.int64, copy=False)
        return Ragged((items,), addresses, lengths, items.dtype, items.shape[1:], is_flat=True)

    @staticmethod
    def tiled(row: Array, times: Array) -> "Ragged":
        """Make one whose row i holds `row`, repeated `times[i]` times."""
        items = np.tile(row, (int(times.max(initial=0)),) + (1,) * (row.ndim - 1))
        longest = Ragged.of(items, np.array([len(items)]))
        return longest.take(np.zeros(len(times), np.int64)).slices(0, times * np.int64(len(row)))

    @staticmethod
    def concat(raggeds: Sequence["Ragged"]) -> "Ragged":
        """Put them one under the other. Raise ValueError if their items differ in shape."""
        if len(raggeds) == 1:
            return raggeds[0]
        # Empty rows fit any type, and cannot tell theirs.
        telling = [each for each in raggeds if each.lengths.any()] or raggeds[:1]
        if len(shapes := {each.item_shape for each in telling}) > 1:
            raise ValueError(f"its items have different shapes: {sorted(shapes)}")
        dtype = np.result_type(*{each.dtype for each in telling})
        raggeds = [each.astype(dtype) for each in raggeds]
        return Ragged(
            tuple(array for each in raggeds for array in each.memory),
            np.concatenate([each.addresses for each in raggeds]),
            np.concatenate([each.lengths for each in raggeds]),
            dtype,
            shapes.pop(),
        )

    @staticmethod
    def side_by_side(raggeds: Sequence["Ragged"]) -> "Ragged":
        """Make one whose row i joins row i of each of `raggeds`."""
        count, width = len(raggeds[0]), len(raggeds)
        interleaved = np.arange(count * width).reshape(width, count).T.reshape(-1)
        return Ragged.concat(raggeds).take(interleaved).joined(np.arange(count + 1) * width)

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: Array) -> "Ragged":
        addresses, lengths = self.addresses.take(rows), self.lengths.take(rows)
        return replace(self, addresses=addresses, lengths=lengths, is_flat=False)

    def slices(self, starts: Array | int, counts: Array) -> "Ragged":
        """Return `counts` items of each row, from `starts` on."""
        if not np.all((starts >= 0) & (counts >= 0) & (starts + counts <= self.lengths)):
            raise IndexError("a slice reaches outside its row")
        addresses = self.addresses + starts * self._item_bytes
        return replace(self, addresses=addresses, lengths=counts.astype(np.int64), is_flat=False)

    def framed(self, front: Sequence[int], back: Sequence[int]) -> "Ragged":
        """Return each row with these ids before it, and after it."""
        if not (front or back):
            return self
        once = np.ones(len(self), np.int64)
        before, after = (
            [Ragged.tiled(narrowed(np.array(ids, np.int64)), once)] if ids else []
            for ids in (front, back)
        )
        return Ragged.side_by_side([*before, self, *after])

    def lasts(self, wanted: Array) -> "Ragged":
        """Return the last item of each row where `wanted` is true, and leave other rows empty."""
        return self.slices(self.lengths - wanted, wanted)

    def only(self, is_kept: Array) -> "Ragged":
        """Return the rows with just some of their items. `is_kept` has an entry for each item."""
        items = self.flat().compress(is_kept, axis=0)
        return Ragged.of(items, sums(is_kept, offsets_of(self.lengths)))

    def astype(self, dtype: np.dtype[Any]) -> "Ragged":
        return self if dtype == self.dtype else Ragged.of(self.flat().astype(dtype), self.lengths)

    def flat(self) -> Array:
        """Return all rows' items end to end. That may be the very array this was made from."""
        return self.memory[0] if self.is_flat else self._laid_out(self.lengths, None)

    def rows(self) -> list[Array]:
        return list(self.each_row(self.dtype))

    def each_row(self, dtype: np.dtype[Any]) -> Iterator[Array]:
        """Yield a copy of each row, which its receiver may write to."""
        items = self._laid_out(self.lengths, None).astype(dtype, copy=False)
        return (items[start:stop] for start, stop in pairwise(offsets_of(self.lengths).tolist()))

    def joined(self, offsets: Array) -> "Ragged":
        """Join the rows from each offset up to the next into one row."""
        return Ragged.of(self.flat(), sums(self.lengths, offsets))

    def resized(self, keep: Array, lengths: Array) -> "Ragged":
        """Keep the first `keep` items of each row, and repeat the last to reach `lengths`."""
        kept, repeats = self.slices(0, keep), lengths - keep
        if not repeats.any():
            return kept
        tails = kept.lasts(repeats > 0).flat().repeat(repeats[repeats > 0], axis=0)
        return Ragged.side_by_side([kept, Ragged.of(tails, repeats)])

    def padded(self, widths: Ints, pad: float) -> Array:
        """Return all rows end to end, each filled up to its width with `pad`."""
        if (widths < self.lengths).any():
            raise IndexError("a row is longer than its width")
        if self.dtype.kind == "f" or holds(self.dtype, pad):
            return self._laid_out(widths, pad)
        return self.astype(np.result_type(self.dtype, np.min_scalar_type(pad))).padded(widths, pad)

    @property
    def _item_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.item_shape)

    def _laid_out(self, widths: Ints, pad: float | None) -> Array:
        offsets = offsets_of(widths)
        # NumPy fills item by item, which takes several times as long as clearing memory does.
        items = (np.zeros if pad == 0 else np.empty)((offsets[-1], *self.item_shape), self.dtype)
        if pad:
            items.fill(pad)
        offsets *= self._item_bytes
        if self.lengths.any():
            self._copy_to(items.reshape(-1).view(np.uint8), offsets)
        return items

    def _copy_to(self, target: Array, offsets: Ints) -> None:
        # All memory from the lowest row to the highest, as one buffer. Only rows are read from it.
        low = int(self.addresses.min())
        size = int(self.addresses.max()) + int(self.lengths.max()) * self._item_bytes - low
        source = np.frombuffer(pa.foreign_buffer(low, size, self.memory), np.uint8)
        long = -(-_LONG_ROW_BYTES // self._item_bytes)
        classes = np.minimum(self.lengths, long)
        order = stable_order(classes)
        starts, offsets = self.addresses.take(order), offsets.take(order)
        starts -= low
        edges = classes.searchsorted(np.arange(classes.max() + 2), sorter=order)
        for length in np.flatnonzero(np.diff(edges[: long + 1])).tolist():
            if length:
                own = slice(edges[length], edges[length + 1])
                _copy_rows(source, starts[own], target, offsets[own], length * self._item_bytes)
        own = slice(edges[min(long, len(edges) - 1)], None)
        sizes = self.lengths.take(order[own]) * self._item_bytes
        for start, offset, size in np.column_stack([starts[own], offsets[own], sizes]).tolist():
            target[offset : offset + size] = source[start : start + size]


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def holds(dtype: np.dtype[Any], value: float) -> bool:
    """Return whether a dtype can hold a number: exactly, or for floats without overflow."""
    if dtype.kind == "f":
        return not math.isfinite(value) or abs(value) <= float(np.finfo(dtype).max)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(low <= value <= high and value == int(value))


def _copy_rows(source: Array, starts: Ints, target: Array, offsets: Ints, size: int) -> None:
    """Copy rows of `size` bytes each, from `starts` in `source` to `offsets` in `target`."""
    rows, slots = _row_view(source, size), _row_view(target, size)
    lines = [*range(0, size - 1, _LINE_BYTES), size - 1] if size <= _FETCHED_BYTES_MAX else []
    for first in range(0, len(starts), _FETCHED_ROWS):
        own = starts[first : first + _FETCHED_ROWS]
        # Copying waits for memory row by row. Reading single bytes waits for many rows at once.
        for line in lines:
            source[line:].take(own, mode="clip")
        slots[offsets[first : first + _FETCHED_ROWS]] = rows[own]


def _row_view(content: Array, size: int) -> Array:
    """Return a view whose element i is the `size` bytes from i on, so an index moves a row."""
    return np.ndarray((len(content) - size + 1,), f"V{size}", content, 0, (1,))
