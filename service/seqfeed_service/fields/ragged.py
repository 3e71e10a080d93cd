"""Rows of unequal length, and the few operations that everything else is made of.

A row is held as one value of an Arrow binary array, since Arrow's `take` is the fastest way to
copy many short runs. `take` and `concat` here copy nothing: they only note what to take, so that
gathering, sorting and padding a window move its tokens as few times as possible.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeed_service.basics.arrays import Array, Ints, offsets_of, ranges, sums

# From this mean length on, a slice for each run beats an index for each item.
_LONG_RUN = 128


@dataclass(frozen=True)
class Ragged:
    chunks: tuple[pa.Array, ...]
    index: Ints | None  # Into the chunks laid end to end. None: all of them, in order.
    lengths: Ints
    dtype: np.dtype[Any]
    item_shape: tuple[int, ...] = ()  # Of one item, such as a frame of features.

    @staticmethod
    def of(items: Array, lengths: Array) -> "Ragged":
        """From all rows' items end to end."""
        items, lengths = np.ascontiguousarray(items), lengths.astype(np.int64, copy=False)
        item_bytes = items.itemsize * math.prod(items.shape[1:])
        chunk = binary_array(offsets_of(lengths) * item_bytes, items)
        return Ragged((chunk,), None, lengths, items.dtype, items.shape[1:])

    @staticmethod
    def tiled(row: Array, times: Array) -> "Ragged":
        """Rows that each hold `row` so many times."""
        items = np.tile(row, (int(times.sum()),) + (1,) * (row.ndim - 1))
        return Ragged.of(items, times.astype(np.int64) * len(row))

    @staticmethod
    def concat(raggeds: Sequence["Ragged"]) -> "Ragged":
        """One under the other. Raises ValueError if their items differ in shape."""
        if len(raggeds) == 1:
            return raggeds[0]
        # Empty rows fit any type, and cannot tell theirs.
        telling = [each for each in raggeds if each.lengths.any()] or raggeds[:1]
        if len(shapes := {each.item_shape for each in telling}) > 1:
            raise ValueError(f"its items have different shapes: {sorted(shapes)}")
        dtype = np.result_type(*{each.dtype for each in telling})
        raggeds = [each.astype(dtype) for each in raggeds]
        index = None
        if any(each.index is not None for each in raggeds):
            bases = offsets_of(np.array([sum(map(len, each.chunks)) for each in raggeds]))
            index = np.concatenate([each._index() + bases[n] for n, each in enumerate(raggeds)])
        chunks = tuple(chunk for each in raggeds for chunk in each.chunks)
        lengths = np.concatenate([each.lengths for each in raggeds])
        return Ragged(chunks, index, lengths, dtype, shapes.pop())

    @staticmethod
    def side_by_side(raggeds: Sequence["Ragged"]) -> "Ragged":
        """Row i is row i of each, joined."""
        count, width = len(raggeds[0]), len(raggeds)
        interleaved = np.arange(count * width).reshape(width, count).T.reshape(-1)
        return Ragged.concat(raggeds).take(interleaved).joined(np.arange(count + 1) * width)

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: Array) -> "Ragged":
        index = rows if self.index is None else self.index[rows]
        return replace(self, index=index, lengths=self.lengths[rows])

    def astype(self, dtype: np.dtype[Any]) -> "Ragged":
        return self if dtype == self.dtype else Ragged.of(self.flat().astype(dtype), self.lengths)

    def flat(self) -> Array:
        """All rows' items end to end. It may be a view of what this was made from."""
        whole = self.chunks[0] if len(self.chunks) == 1 else pa.concat_arrays(self.chunks)
        return self._items(whole if self.index is None else _take(whole, self.index))

    def compact(self) -> "Ragged":
        return Ragged.of(self.flat(), self.lengths)

    def rows(self) -> list[Array]:
        """Each row as an array that its receiver may write to."""
        items, edges = self.flat().copy(), offsets_of(self.lengths).tolist()
        return [items[start:stop] for start, stop in itertools.pairwise(edges)]

    def joined(self, offsets: Array) -> "Ragged":
        """Each run of rows as one row."""
        return Ragged.of(self.flat(), sums(self.lengths, offsets))

    def slices(self, starts: Array | int, counts: Array, rows: Array | None = None) -> "Ragged":
        """`counts` items from `starts` on, of each row or of `rows`, which may repeat."""
        items, firsts = self.flat(), offsets_of(self.lengths)[:-1]
        firsts = (firsts if rows is None else firsts[rows]) + starts
        if len(counts) and counts.mean() >= _LONG_RUN:
            spans = zip(firsts.tolist(), (firsts + counts).tolist(), strict=True)
            return Ragged.of(np.concatenate([items[start:stop] for start, stop in spans]), counts)
        return Ragged.of(items[ranges(firsts, counts)], counts)

    def resized(self, keep: Array, lengths: Array) -> "Ragged":
        """The first `keep` items of each row, the last of those repeated to reach `lengths`."""
        kept = self.slices(0, keep)
        repeats = lengths - keep
        if not repeats.any():
            return kept
        lasts = np.repeat(offsets_of(keep)[1:] - 1, repeats)
        return Ragged.side_by_side([kept, Ragged.of(kept.flat()[lasts], repeats)])

    def padded(self, widths: Ints, pad: float) -> Array:
        """All rows end to end, each filled up to its width."""
        missing = widths - self.lengths
        if not missing.any():
            return self.flat()
        if self.dtype.kind != "f" and not holds(self.dtype, pad):
            return self.astype(np.result_type(self.dtype, np.min_scalar_type(pad))).padded(
                widths, pad
            )
        # One run of padding for each length that is needed, so never more than the result holds.
        needed = np.zeros(int(missing.max()) + 1, np.int64)
        needed[missing] = 1
        runs = Ragged.tiled(np.full((1, *self.item_shape), pad, self.dtype), np.flatnonzero(needed))
        whole = pa.concat_arrays([*self.chunks, *runs.chunks])
        picks = np.empty((len(self), 2), np.int64)
        picks[:, 0] = self._index()
        picks[:, 1] = (needed.cumsum() + (len(whole) - len(runs) - 1))[missing]
        return self._items(_take(whole, picks.reshape(-1)))

    def _index(self) -> Ints:
        return np.arange(len(self)) if self.index is None else self.index

    def _items(self, chunk: pa.Array) -> Array:
        count = chunk.total_values_length // (self.dtype.itemsize * math.prod(self.item_shape))
        if not count:
            return np.zeros((0, *self.item_shape), self.dtype)
        return np.ndarray((count, *self.item_shape), self.dtype, chunk.buffers()[2])


def binary_array(byte_offsets: Ints, items: Array) -> pa.Array:
    """An Arrow array that shares the memory of both."""
    buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(items.reshape(-1).view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(byte_offsets) - 1, buffers)


def holds(dtype: np.dtype[Any], value: float) -> bool:
    """Whether a dtype can stand for a number: exactly, or for floats without overflow."""
    if dtype.kind == "f":
        return not math.isfinite(value) or abs(value) <= float(np.finfo(dtype).max)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(low <= value <= high and value == int(value))


def _take(array: pa.Array, index: Ints) -> pa.Array:
    return pc.take(array, index, boundscheck=False)
