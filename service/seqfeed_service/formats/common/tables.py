"""Pieces of Arrow's record batches, for the formats that it reads."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa

from seqfeed.errors import DataError
from seqfeed_service.formats.common.arrow_layouts import plain
from seqfeed_service.formats.records import (
    PIECE_BYTES,
    RECORD_BYTES_MAX,
    Piece,
    Reading,
    Records,
    select,
    too_large,
)
from seqfeed_service.util.arrays import Ints

# Dictionary and run encoding hide a row's size, so the rows of a piece have a bound too.
_PIECE_ROWS_MAX = 16_384
_ROW_BYTES_MIN = 16


def piece_rows(where: str, rows: int, size_bytes: int, reading: Reading) -> int:
    """Return how many rows make a piece, if `rows` of them take `size_bytes`."""
    if rows and size_bytes // rows > RECORD_BYTES_MAX:
        raise too_large(where, size_bytes // rows)
    piece_bytes = reading.piece_bytes or PIECE_BYTES
    return min(max(piece_bytes * rows // max(size_bytes, 1), 1), _PIECE_ROWS_MAX)


def wanted_columns(path: str, names: list[str], reading: Reading) -> list[str]:
    """Return the columns to read.

    If the file has no wanted column, its first is read, and the caller reports what is missing.
    """
    wanted = select(names, reading) or names[:1]
    if twice := [name for name, times in Counter(names).items() if times > 1 and name in wanted]:
        raise DataError(f"{path} has two columns called {twice[0]!r}; rename one")
    return wanted


def batch_pieces(
    path: str, batches: Iterable[pa.RecordBatch], names: list[str], reading: Reading, done: int = 0
) -> Iterator[Piece]:
    """Yield the pieces of batches that follow `done` records of their file."""
    for batch in batches:
        batch.validate(full=True)  # What comes later trusts its offsets and its UTF-8.
        size_bytes = batch.nbytes
        rows = piece_rows(f"{path}, record {done + 1}", len(batch), size_bytes, reading)
        row_bytes = max(size_bytes // max(len(batch), 1), _ROW_BYTES_MIN)
        for start in range(0, len(batch), rows):
            run = batch.slice(start, rows)
            numbers = np.arange(done + 1, done + len(run) + 1)
            load = partial(_load, run, names, numbers)
            yield Piece(len(run), len(run) * row_bytes, load)
            done += len(run)


def _load(batch: pa.RecordBatch, names: list[str], numbers: Ints) -> Records:
    columns = dict(zip(batch.schema.names, map(plain, batch.columns), strict=True))
    return Records(columns, names, numbers, {})


@contextmanager
def naming_damage(path: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as fault:
        if getattr(fault, "errno", None):
            raise
        raise DataError(f"{path} is cut short, damaged, or not {kind}: {fault}") from None
