"""Packs padded batches into the parcels that `seqfeed.parcel` describes."""

from typing import Any

import numpy as np

from seqfeed import codec
from seqfeed.codec import Frame
from seqfeed.parcel import cut, cut_segments
from seqfeed_service.basics.arrays import Array, Ints, narrowed, offsets_of
from seqfeed_service.window.pad import Padded

# A parcel wakes several threads, which costs the trainer as much as dozens of batches do. But it
# must cross the link before the reader gives up on a silent connection.
PARCEL_BYTES = 8 << 20


class Packer:
    """Large arrays go out as views of `padded`, not as copies."""

    def __init__(self, padded: Padded, by_batch: dict[str, Any], common: dict[str, Any]) -> None:
        """`by_batch` has arrays, or dicts of them, with an entry for each batch."""
        self._padded = padded
        self._by_batch = by_batch
        self._common = common
        self._rows = offsets_of(padded.heights)
        self._items = {
            n: offsets_of(padded.heights * w) for n, (_, w, _) in padded.sequences.items()
        }
        self._by_row = {
            "ids": narrowed(padded.ids),
            "sources": narrowed(padded.sources),
            "lengths": {name: narrowed(own) for name, own in padded.lengths.items()},
            "values": padded.values,
            "keys": padded.keys,
            "repeated": padded.repeated,
            "serials": padded.serials,
        }
        self._bytes = self._running_bytes()

    def divide(self, start: int, stop: int) -> list[int]:
        """The edges between parcels of about PARCEL_BYTES, for the batches `start` up to `stop`."""
        count = int(self._bytes[stop] - self._bytes[start]) // PARCEL_BYTES + 1
        marks = np.linspace(self._bytes[start], self._bytes[stop], count + 1)[1:-1]
        return sorted({start, *np.searchsorted(self._bytes, marks).tolist(), stop})

    def pack(self, start: int, stop: int) -> list[Frame]:
        padded, batches = self._padded, slice(start, stop)
        rows = slice(self._rows[start], self._rows[stop])
        sequences = {
            name: (
                items[self._items[name][start] : self._items[name][stop]],
                widths[batches],
                dtype,
            )
            for name, (items, widths, dtype) in padded.sequences.items()
        }
        segments = padded.segments and cut_segments(vars(padded.segments), rows)
        by_batch = self._by_batch | {"rows": padded.heights, "collated": padded.collated}
        content = cut(by_batch, batches) | cut(self._by_row, rows) | self._common
        return codec.encode(content | {"sequences": sequences, "segments": segments})

    def examples(self, start: int, stop: int) -> dict[str, int]:
        """By source, for the coordinator, which does not look inside a parcel."""
        rows, padded = slice(self._rows[start], self._rows[stop]), self._padded
        if parts := padded.segments:
            rows = slice(parts.offsets[rows.start], parts.offsets[rows.stop])
        names, is_real = self._common["source_names"], (parts or padded).ids[rows] >= 0
        if len(names) == 1:
            counts = [int(np.count_nonzero(is_real))]
        else:
            counts = np.bincount((parts or padded).sources[rows][is_real]).tolist()
        return {name: count for name, count in zip(names, counts, strict=False) if count}

    def _running_bytes(self) -> Ints:
        padded = self._padded
        running = self._rows * 16
        for name, (items, _, _) in padded.sequences.items():
            running = running + self._items[name] * items[:1].nbytes
        for values in padded.values.values():
            running = running + offsets_of(_sizes(values))[self._rows]
        if padded.collated:
            sizes = [codec.size_bytes(codec.encode(each)) for each in padded.collated]
            running = running + offsets_of(np.array(sizes))
        return running


def empty_parcel(of_window: dict[str, Any]) -> list[Frame]:
    content = {"rows": np.zeros(0, np.int64), "sequences": {}, "values": {}, "fields": []}
    return codec.encode(content | {"collated": None} | of_window)


def _sizes(values: Array) -> Array:
    if values.dtype != object:
        return np.full(len(values), values.itemsize)
    return np.array([len(value or ()) for value in values.tolist()], np.int64)
