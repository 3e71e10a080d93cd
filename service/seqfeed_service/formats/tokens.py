"""A flat array of ids: a `.npy` file, or raw numbers of the type `token_dtype`.

With `document_end`, a record runs up to and including that id. Without it, a record is a row of a
two-dimensional array, or else a run of RUN_IDS. A section has the records that start in it.
"""

import io
import math
import tokenize
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from seqfeed.errors import DataError, JobError
from seqfeed_service.files.compression import compression_of
from seqfeed_service.files.listing import File
from seqfeed_service.files.streams import check_not_disguised, open_raw, open_stream
from seqfeed_service.formats.common.token_files import piece_of
from seqfeed_service.formats.records import (
    PIECE_BYTES,
    RECORD_BYTES_MAX,
    Piece,
    Reading,
    Stored,
    too_large,
)
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import Shard
from seqfeed_service.util.arrays import Array, Ints
from seqfeed_service.util.findings import Finding

RUN_IDS = 1 << 16  # It decides the stream, so it never changes.
_HEAD_BYTES = 16 << 10  # NumPy refuses a longer header by default.
_LLM_C_MAGICS = [each.to_bytes(4, "little") for each in (20240520, 20240801)]
_VOCABULARY_MAX = 1 << 24
_TOO_WIDE = (
    "{found:,} of its ids are negative or above 16 million, as when a file is read with too wide a "
    "type; check token_dtype = {subject!r} and token_offset"
)
_TOO_NARROW = (
    "every second id is tiny, as when a file is read with too narrow a type; check token_dtype = "
    "{subject!r}"
)
_NO_END = "{found:,} files hold no id {subject}, so each is one document; check document_end"


class _Layout(NamedTuple):
    dtype: np.dtype[Any]
    start: int  # The byte at which the first id lies.
    total: int | None  # How many ids a header states.
    run: int  # So many ids make a record, unless there is a `document_end`.


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    (file,), span = shard.files, shard.span
    with open_raw(file.path, span.stop) if span else open_stream(file.path) as stream:
        head = stream.read(_HEAD_BYTES)
        layout = _layout(file.path, head, reading.spec)
        if not compression_of(file.path):
            _check_size(file.path, layout, file.size)
        own = [max(-(-(at - layout.start) // layout.dtype.itemsize), 0) for at in _ends(span)]
        yield from _pieces(_Ids(stream, head, file, layout), range(*own), reading)


def _ends(span: range | None) -> tuple[int, int]:
    return (0, 1 << 62) if span is None else (span.start, span.stop)


class _Ids:
    """Reads a file's ids from front to back. Only a section seeks, so gzip will do."""

    def __init__(self, stream: BinaryIO, head: bytes, file: File, layout: _Layout) -> None:
        self.path, self.layout = file.path, layout
        self._stream, self._held, self._at = stream, head, 0
        self._take(layout.start)

    def seek(self, index: int) -> None:
        self._held, self._at = b"", self.byte_of(index)
        self._stream.seek(self._at)

    def byte_of(self, index: int) -> int:
        return self.layout.start + index * self.layout.dtype.itemsize

    def read(self, count: int) -> Array:
        """Return the next ids, which are fewer only at the file's end."""
        size = count * self.layout.dtype.itemsize
        if len(content := self._take(size)) < size:
            _check_size(self.path, self.layout, self._at)
        return np.frombuffer(content, self.layout.dtype)

    def _take(self, size: int) -> bytes:
        content, self._held = self._held[:size], self._held[size:]
        content += self._stream.read(size - len(content))
        self._at += len(content)
        return content


def _pieces(ids: _Ids, own: range, reading: Reading) -> Iterator[Piece]:
    """Yield the records that start among the ids `own`."""
    layout, end_id = ids.layout, reading.spec.document_end
    at_once = max((reading.piece_bytes or PIECE_BYTES) // layout.dtype.itemsize, 1)
    # The id before the section says whether a record starts with the section's first.
    first = read_to = max(own.start - 1, 0)
    if first:
        ids.seek(first)
    held: list[Array] = []
    done, is_over, has_ended_any = 0, False, False
    while not is_over and first < own.stop:
        held.append(chunk := ids.read(at_once))
        ends = _record_ends(chunk, read_to, end_id, layout.run)
        has_ended_any |= len(ends) > 0
        read_to, is_over = read_to + len(chunk), len(chunk) < at_once
        edges = np.unique(np.concatenate([[first], ends, [read_to][:is_over]]).astype(np.int64))
        longest = int(np.diff(edges, append=read_to).max()) * layout.dtype.itemsize
        if longest > RECORD_BYTES_MAX:
            raise too_large(f"{ids.path}, with document_end = {end_id}", longest)
        if len(edges) == 1:
            continue
        items = np.concatenate(held, dtype=layout.dtype)
        mine = edges[edges.searchsorted(own.start) : edges.searchsorted(own.stop) + 1]
        if len(mine) > 1:
            stored = Stored(ids.byte_of(int(mine[0])), ids.byte_of(int(mine[-1])), layout.dtype.str)
            taken = partial(np.asarray, items[mine[0] - first : mine[-1] - first])
            lacks_end = end_id is not None and not (has_ended_any or own.start)
            found = partial(_findings, layout, end_id if lacks_end else None)
            yield piece_of(stored, np.diff(mine), done, taken, found)
            done += len(mine) - 1
        held, first = [items[edges[-1] - first :]], int(edges[-1])


def _record_ends(chunk: Array, start: int, end_id: int | None, run: int) -> Ints:
    """Return the index after each record that ends in a chunk, which has the ids from `start`."""
    if end_id is None:
        return np.arange(start - start % run + run, start + len(chunk) + 1, run)
    return np.flatnonzero(chunk == end_id) + start + 1


def _layout(path: str, head: bytes, spec: Files) -> _Layout:
    """A file is NumPy's by its first bytes, since some tools give raw files the suffix `.npy`."""
    if head.startswith(npy.MAGIC_PREFIX):
        layout = _npy_layout(path, head)
        if spec.token_offset or (spec.token_dtype or layout.dtype.name) != layout.dtype.name:
            raise JobError(
                f"{path} has NumPy's header, which says {layout.dtype.name}; leave out token_dtype "
                "and token_offset"
            )
    elif spec.token_dtype is None:
        check_not_disguised(path, head)
        raise JobError(f'{path} has no header that tells its type; set token_dtype, as to "uint16"')
    elif head[:4] in _LLM_C_MAGICS and not spec.token_offset:
        raise JobError(f"{path} starts with the header of llm.c; set token_offset = 1024")
    else:
        # Two ids could look like a short magic number, but not like these.
        check_not_disguised(path, head * head.startswith((b"version ", b"\x28\xb5\x2f\xfd")))
        dtype = np.dtype(spec.token_dtype).newbyteorder("<")
        layout = _Layout(dtype, spec.token_offset, None, RUN_IDS)
    if spec.document_end is not None and spec.document_end > np.iinfo(layout.dtype).max:
        raise JobError(f"{path} holds {layout.dtype.name}, so no id is {spec.document_end}")
    return layout


def _npy_layout(path: str, head: bytes) -> _Layout:
    header = io.BytesIO(head)
    try:
        is_first_version = npy.read_magic(header) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_by_column, dtype = read_header(header)
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as fault:
        raise DataError(f"{path} has a damaged header ({str(fault)[:100]})") from None
    if dtype.kind not in "iu" or len(shape) not in (1, 2) or min(shape) < 0:
        raise DataError(
            f"{path} holds {dtype} in the shape {shape}; save the ids as whole numbers, in one "
            "dimension or in rows"
        )
    if is_by_column:
        raise DataError(f"{path} is stored column by column; save numpy.ascontiguousarray of it")
    run = shape[1] if len(shape) == 2 else RUN_IDS
    return _Layout(dtype, header.tell(), math.prod(shape), max(min(run, RECORD_BYTES_MAX + 1), 1))


def _check_size(path: str, layout: _Layout, size_bytes: int) -> None:
    count, rest = divmod(size_bytes - layout.start, layout.dtype.itemsize)
    if layout.total is not None and (count, rest) != (layout.total, 0):
        raise DataError(
            f"{path} is cut short or damaged: it holds {count:,} ids, where its header says "
            f"{layout.total:,}; fetch or write it again"
        )
    if rest or count < 0:
        raise DataError(
            f"{path} has {size_bytes:,} bytes, which is no whole number of {layout.dtype.name} "
            f"after the first {layout.start}; check token_dtype and token_offset, or fetch it again"
        )


def _findings(layout: _Layout, lacking_end: int | None, ids: Array) -> list[Finding]:
    """Notice a wrong `token_dtype`, also where the field has no tokenizer to tell by."""
    found = [Finding(_NO_END, str(lacking_end), 1)] * (lacking_end is not None)
    if layout.total is not None or len(ids) < 2:
        return found
    if ids.min() < 0 or ids.max() > _VOCABULARY_MAX:
        count = np.count_nonzero((ids < 0) | (ids > _VOCABULARY_MAX))
        found.append(Finding(_TOO_WIDE, layout.dtype.name, int(count)))
    low, high = sorted(int(ids[start::2].max()) for start in (0, 1))
    is_split = len(ids) >= 64 and low <= 3 < high
    return [*found, Finding(_TOO_NARROW, layout.dtype.name, len(ids) * is_split, len(ids), 0, 0.5)]
