"""A format of the user's own: `format = "module:function"`.

The function gets the decompressed file, and yields its records as dicts or as Arrow's record
batches. It may yield an exception in place of a bad record, and go on.
"""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqfeed.errors import DataError
from seqfeed_service.files.remote import without_query
from seqfeed_service.files.streams import open_stream
from seqfeed_service.formats.common.rowwise import BadRecord, Row, in_runs, records_of
from seqfeed_service.formats.common.tables import batch_pieces, wanted_columns
from seqfeed_service.formats.records import NESTING_MAX, Piece, Reading
from seqfeed_service.job.shards import Shard

_NUMBER_BYTES = 8


class FileContext(NamedTuple):
    """The function's second argument. The names of cache entries cover all that it tells."""

    name: str  # The file's name, without its folder.
    source: str


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    path, done = shard.files[0].path, 0
    function = reading.functions[shard.format]
    with open_stream(path) as file, closing(function(file, name_of(shard), path)) as yielded:
        for are_batches, items in groupby(yielded, _is_batch):
            for piece in (_of_batches if are_batches else _of_dicts)(path, items, reading, done):
                yield piece
                done += piece.records


def name_of(shard: Shard) -> str:
    return posixpath.basename(without_query(shard.files[0].path))


def _is_batch(item: object) -> bool:
    return isinstance(item, pa.RecordBatch | pa.Table)


def _of_batches(path: str, tables: Iterator[Any], reading: Reading, done: int) -> Iterator[Piece]:
    for table in tables:
        names = table.schema.names
        own = table.select(wanted_columns(path, names, reading))
        batches = own.to_batches() if isinstance(own, pa.Table) else [own]
        try:
            yield from batch_pieces(path, batches, names, reading, done)
        except pa.ArrowInvalid as fault:
            raise DataError(f"{path}, record {done + 1} or later: {fault}") from None
        done += len(table)


def _of_dicts(path: str, items: Iterator[Any], reading: Reading, done: int) -> Iterator[Piece]:
    for run, size_bytes in in_runs(map(_kept, items), reading):
        numbers = np.arange(done + 1, done + len(run) + 1)
        yield Piece(len(run), size_bytes, partial(records_of, path, run, _parse, numbers, reading))
        done += len(run)


def _kept(item: object) -> tuple[int, Row | str]:
    """Return a record's size and a copy of it, or else why it is bad."""
    if isinstance(item, Exception):
        return 0, str(item) or type(item).__name__
    if not isinstance(item, Mapping) or not all(isinstance(key, str) for key in item):
        return 0, f"its format yields a {type(item).__name__}, where a dict by column is needed"
    try:
        return _copied(dict(item), NESTING_MAX)
    except BadRecord as fault:
        return 0, str(fault)


def _copied(value: Any, depth_left: int) -> tuple[int, Any]:
    """Return about how many bytes a value has, and a copy. A function may fill one list anew."""
    if isinstance(value, str | bytes):
        return len(value), value
    if isinstance(value, np.ndarray):
        return value.nbytes, value.copy()
    if isinstance(value, bytearray | memoryview):
        return len(content := bytes(value)), content
    if not isinstance(value, dict | list | tuple):
        return _NUMBER_BYTES, value
    if not depth_left:
        raise BadRecord(f"it is nested more than {NESTING_MAX} deep, which is the limit")
    if isinstance(value, dict):
        size_bytes, inner = _copied(list(value.values()), depth_left)
        return size_bytes, dict(zip(value, inner, strict=True))
    if set(map(type, value)) <= {int, float}:
        return _NUMBER_BYTES * len(value), list(value)
    sizes, copies = zip(*(_copied(each, depth_left - 1) for each in value), strict=True)
    return sum(sizes), list(copies)


def _parse(kept: Row | str) -> Row:
    if isinstance(kept, str):
        raise BadRecord(kept)
    return kept
