"""The loop to beat: shuffle, sort, cut and pad in the trainer's own process, all in NumPy.

It holds the corpus in memory, sorts in seqfeed's own order, and gives the same int32 batches.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from corpus import FIELDS, MAX_TOKENS

WINDOW = 100_000


class NumpyLoop:
    def __init__(self, table: pa.Table, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)
        self._fields = {}
        for name in FIELDS:
            column = table[name].combine_chunks()
            offsets = column.offsets.to_numpy().astype(np.int64)
            lengths = np.diff(offsets).astype(np.int16)
            longest = int(lengths.max())
            tokens = np.append(column.values.to_numpy(), np.zeros(longest, np.int32))
            self._fields[name] = (
                # Each row of this view starts one token later, so a batch is one fancy index.
                sliding_window_view(tokens.astype(np.uint16), longest),
                offsets[:-1],
                lengths,
                # Row n is n ones and then zeros: times a batch, it widens and pads in one pass.
                np.tri(longest + 1, longest, -1, np.int32),
            )

    def __len__(self) -> int:
        """Return the number of pairs."""
        return len(self._fields[FIELDS[0]][1])

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        """Yield the batches of one epoch."""
        for window in self._windows():
            yield from self._batches(window)

    def _windows(self) -> list[np.ndarray]:
        return np.split(self._rng.permutation(len(self)), range(WINDOW, len(self), WINDOW))

    def _sorted(self, window: np.ndarray) -> tuple[np.ndarray, list[int]]:
        """Return the window in order, and the edges between its batches."""
        source, target = (self._fields[name][2][window] for name in FIELDS)
        longest = np.maximum(source, target)
        order = np.lexsort(((source - target) * (longest % 2 * 2 - 1), -longest))  # Radix sorts.
        window, longest = window[order], longest[order]
        edges = [0]
        while edges[-1] < len(window):
            edges.append(edges[-1] + MAX_TOKENS // int(longest[edges[-1]]))
        return window, edges

    def _cut(self, window: np.ndarray) -> tuple[list[int], list[tuple]]:
        window, edges = self._sorted(window)
        fields = []
        for name, (rows, starts, lengths, masks) in self._fields.items():
            own = lengths[window].astype(np.intp)
            widths = np.maximum.reduceat(own, edges[:-1]).tolist()
            fields.append((name, rows, starts[window], own, widths, masks))
        return edges, fields

    def _batches(self, window: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        edges, fields = self._cut(window)
        for number in self._rng.permutation(len(edges) - 1).tolist():
            at = slice(edges[number], edges[number + 1])
            yield {
                name: rows[starts[at], : widths[number]] * masks[lengths[at], : widths[number]]
                for name, rows, starts, lengths, widths, masks in fields
            }
