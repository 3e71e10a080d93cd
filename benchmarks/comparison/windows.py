"""Builds padded windows by the NumPy loop's own method, and takes them apart again.

Every peer pays for each element that it moves, so the fastest way to use it is with a whole window
as the element: workers sort, cut and pad it into one buffer, and the trainer takes views.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np
import pyarrow as pa

from numpy_loop import WINDOW, NumpyLoop

# A buffer with the batches end to end, and each batch's shape: its rows, then each field's width.
Window = tuple[np.ndarray, np.ndarray]
Allocate = Callable[[int], np.ndarray]


class Source(Protocol):
    def __len__(self) -> int:
        """Return the number of pairs."""

    def pad(self, ids: np.ndarray, allocate: Allocate) -> Window: ...


class Padder(NumpyLoop):
    """The `Source` of a table of ids."""

    def pad(self, ids: np.ndarray, allocate: Allocate) -> Window:
        edges, fields = self._cut(ids)
        edges[-1] = len(ids)
        shapes = np.column_stack([np.diff(edges), *(widths for *_, widths, _ in fields)])
        buffer = allocate(int(shapes[:, 0] @ shapes[:, 1:].sum(axis=1)))
        order, end = self._rng.permutation(len(shapes)), 0
        for number in order.tolist():
            first, last = edges[number], edges[number + 1]
            for _, rows, starts, lengths, widths, masks in fields:
                width = widths[number]
                begin, end = end, end + (last - first) * width
                np.multiply(
                    rows[starts[first:last], :width],
                    masks[lengths[first:last], :width],
                    out=buffer[begin:end].reshape(-1, width),
                )
        return buffer, shapes[order]


def pad_table(table: pa.Table, allocate: Allocate) -> Window:
    return Padder(table).pad(np.arange(len(table)), allocate)


def pad_rows(rows: Mapping[str, Sequence[np.ndarray]], allocate: Allocate) -> Window:
    columns = {}
    for name, arrays in rows.items():
        offsets = np.zeros(len(arrays) + 1, np.int32)
        np.cumsum(np.fromiter(map(len, arrays), np.int32, len(arrays)), out=offsets[1:])
        columns[name] = pa.ListArray.from_arrays(offsets, np.concatenate(arrays))
    return pad_table(pa.table(columns), allocate)


def windows_in(pairs: int) -> int:
    return -(-pairs // WINDOW)


def build(source: Source, number: int, allocate: Allocate) -> Window:
    """Windows are numbered across epochs, so workers never pause between two."""
    epoch, index = divmod(number, windows_in(len(source)))
    return source.pad(_shuffled(len(source), epoch)[index * WINDOW :][:WINDOW], allocate)


def batches(buffer: np.ndarray, shapes: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    end = 0
    for rows, source_width, target_width in shapes.tolist():
        begin, middle = end, end + rows * source_width
        end = middle + rows * target_width
        yield {
            "src": buffer[begin:middle].reshape(rows, source_width),
            "trg": buffer[middle:end].reshape(rows, target_width),
        }


@lru_cache(maxsize=1)
def _shuffled(pairs: int, epoch: int) -> np.ndarray:
    return np.random.default_rng(epoch).permutation(pairs)
