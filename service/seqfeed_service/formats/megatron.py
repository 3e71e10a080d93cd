"""Megatron's indexed dataset: a `.bin` of ids, and an `.idx` that says where they lie.

The index has a header and then three arrays: each sequence's length, each sequence's byte offset,
and each document's first sequence. A record is one document, with its sequences joined. The index
may be gigabytes, so it is read a range at a time, and each range is checked before it is used.
"""

import struct
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import numpy as np

from seqfeed.errors import DataError
from seqfeed_service.files.listing import File
from seqfeed_service.files.remote import is_url
from seqfeed_service.files.streams import check_not_disguised, open_raw
from seqfeed_service.formats.common.token_files import DOCUMENT_BYTES_MIN, piece_of
from seqfeed_service.formats.records import (
    PIECE_BYTES,
    RECORD_BYTES_MAX,
    Piece,
    Reading,
    Stored,
    too_large,
)
from seqfeed_service.job.shards import Section, Shard
from seqfeed_service.util.arrays import Array, Ints, offsets_of

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
_DTYPES = {1: "<u1", 2: "<i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}  # 6 and 7 are floats.
_DOCUMENTS_AT_ONCE = 1 << 16
_SEQUENCES_AT_ONCE_MAX = 1 << 24


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    data, index_file = shard.files
    with open_raw(index_file.path, until=_HEADER.size) as opened:
        index = _Index(opened, index_file, data)
        own = (shard.section or Section()).of(index.documents)
        with open_raw(data.path, until=index.start_of(own.stop)) as file:
            for first in own[::_DOCUMENTS_AT_ONCE]:
                edges = index.edges(first, min(first + _DOCUMENTS_AT_ONCE, own.stop))
                for start, stop in _runs(edges, reading.piece_bytes or PIECE_BYTES):
                    stored = Stored(int(edges[start]), int(edges[stop]), index.dtype.str)
                    lengths = np.diff(edges[start : stop + 1]) // index.dtype.itemsize
                    yield _piece(file, data.path, stored, lengths, first + start)


def _piece(file: BinaryIO, path: str, stored: Stored, lengths: Ints, done: int) -> Piece:
    """A local piece is read only if it is loaded. A remote one is read now, as others are."""
    if not is_url(path):
        return piece_of(stored, lengths, done, partial(_read_later, path, stored))
    ids = _ids(file, path, stored)
    return piece_of(stored, lengths, done, lambda: ids)


def _read_later(path: str, stored: Stored) -> Array:
    with open_raw(path) as file:
        return _ids(file, path, stored)


def _ids(file: BinaryIO, path: str, stored: Stored) -> Array:
    file.seek(stored.start)
    if len(content := file.read(stored.stop - stored.start)) < stored.stop - stored.start:
        raise DataError(f"{path} is cut short; fetch or write it again")
    return np.frombuffer(content, stored.dtype)


def _runs(edges: Ints, piece_bytes: int) -> Iterator[tuple[int, int]]:
    """Divide documents with these byte edges into pieces."""
    running = offsets_of(np.maximum(np.diff(edges), DOCUMENT_BYTES_MIN))
    start, count = 0, len(edges) - 1
    while start < count:
        stop = min(int(running.searchsorted(running[start] + piece_bytes)), count)
        yield start, stop
        start = stop


class _Index:
    def __init__(self, opened: BinaryIO, file: File, data: File) -> None:
        self._opened, self._path, self._data = opened, file.path, data
        head = opened.read(_HEADER.size)
        if len(head) < _HEADER.size or not head.startswith(_MAGIC):
            check_not_disguised(file.path, head)
            raise DataError(f"{file.path} is damaged, or not Megatron's index; check format")
        _, version, code, sequences, entries = _HEADER.unpack(head)
        self._sequences: int = sequences
        if version != 1 or code not in _DTYPES:
            raise self._damaged(f"it has version {version} and type {code}, which holds no ids")
        self.dtype = np.dtype(_DTYPES[code])
        self._offsets_at = _HEADER.size + 4 * sequences
        self._firsts_at = self._offsets_at + 8 * sequences
        size = self._firsts_at + 8 * entries
        if file.size not in (size, size + sequences):  # A multimodal one has a byte for each.
            raise self._damaged(f"it has {file.size:,} bytes, where its header needs {size:,}")
        # A writer that never ended a document has meant each sequence as one.
        self._has_documents = entries > 1
        self.documents: int = entries - 1 if self._has_documents else sequences
        if self._firsts(0, 0)[0] or self._firsts(self.documents, self.documents)[0] != sequences:
            raise self._damaged("its documents do not cover its sequences")
        if (end := int(self._sequence_edges(max(sequences - 1, 0), sequences)[-1])) != data.size:
            raise DataError(
                f"{data.path} has {data.size:,} bytes, where {file.path} says {end:,}; fetch or "
                "write both again"
            )

    def start_of(self, document: int) -> int:
        first = int(self._firsts(document, document)[0])
        return int(self._sequence_edges(first, first)[0])

    def edges(self, first: int, stop: int) -> Ints:
        """Return the byte at which each of these documents starts, and where the last one ends."""
        firsts = self._firsts(first, stop)
        if firsts[-1] - firsts[0] > _SEQUENCES_AT_ONCE_MAX:
            raise DataError(
                f"{self._path}: {stop - first:,} documents have {firsts[-1] - firsts[0]:,} "
                f"sequences, past the limit of {_SEQUENCES_AT_ONCE_MAX:,}; end documents sooner"
            )
        edges: Ints = self._sequence_edges(int(firsts[0]), int(firsts[-1]))[firsts - firsts[0]]
        if (sizes := np.diff(edges)).max() > RECORD_BYTES_MAX:
            raise too_large(f"{self._path}, record {first + sizes.argmax() + 1}", int(sizes.max()))
        return edges

    def _firsts(self, first: int, last: int) -> Ints:
        if not self._has_documents:
            return np.arange(first, last + 1)
        firsts = self._array(self._firsts_at + 8 * first, last + 1 - first, "<i8")
        if firsts.min() < 0 or firsts.max() > self._sequences or (np.diff(firsts) < 0).any():
            raise self._damaged("its documents are out of order")
        return firsts

    def _sequence_edges(self, first: int, stop: int) -> Ints:
        """Return where these sequences start, and where the last one ends."""
        lengths = self._array(_HEADER.size + 4 * first, stop - first, "<i4")
        # The next one's offset is read too, so that no gap can hide between two ranges.
        count = min(stop + 1, self._sequences) - first
        offsets = self._array(self._offsets_at + 8 * first, count, "<i8")
        start = offsets[0] if count else self._data.size * bool(self._sequences)
        edges: Ints = offsets_of(lengths * self.dtype.itemsize) + start
        is_sound = (lengths >= 0).all() and np.array_equal(edges[:count], offsets)
        if not is_sound or start < 0 or start % self.dtype.itemsize or (start and not first):
            raise self._damaged("its sequences do not lie end to end")
        if stop < self._sequences and not start <= edges[-1] <= self._data.size:
            raise self._damaged("it points past the end of its .bin")
        return edges

    def _array(self, start: int, count: int, dtype: str) -> Ints:
        stored = Stored(start, start + count * np.dtype(dtype).itemsize, dtype)
        return _ids(self._opened, self._path, stored).astype(np.int64)

    def _damaged(self, why: str) -> DataError:
        return DataError(f"{self._path} is cut short or damaged: {why}; fetch or write it again")
