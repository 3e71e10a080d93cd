"""Parquet, a piece at a time, reading only the wanted columns."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqfeed.errors import DataError
from seqfeed_service.formats.records import PIECE_BYTES, Piece, Reading, Records, select
from seqfeed_service.formats.streams import open_raw, open_stream
from seqfeed_service.job.shards import Shard, compression_of

# Dictionary encoding hides a row's size from the metadata, so the rows of a piece have a bound too.
_PIECE_ROWS_MAX = 16_384


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    path = shard.files[0].path
    with _seekable(path) as file:
        try:
            yield from _pieces(pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False), reading)
        except (pa.ArrowException, OSError) as fault:
            if getattr(fault, "errno", None):
                raise
            raise DataError(f"{path} is cut short, damaged, or not Parquet: {fault}") from None


def _pieces(table: pq.ParquetFile, reading: Reading) -> Iterator[Piece]:
    meta, names = table.metadata, table.schema_arrow.names
    size_bytes = sum(meta.row_group(group).total_byte_size for group in range(meta.num_row_groups))
    rows = min(max(PIECE_BYTES * meta.num_rows // max(size_bytes, 1), 1), _PIECE_ROWS_MAX)
    done = 0
    # With no wanted column here, one is read all the same: the caller reports what is missing.
    for batch in table.iter_batches(rows, columns=select(names, reading) or names[:1]):
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        numbers = np.arange(done + 1, done + len(batch) + 1)
        yield Piece(len(batch), batch.nbytes, partial(Records, columns, names, numbers, {}))
        done += len(batch)


@contextmanager
def _seekable(path: str) -> Iterator[BinaryIO]:
    if not compression_of(path):
        with open_raw(path) as file:
            yield file
        return
    with tempfile.TemporaryFile() as spool:
        with open_stream(path) as stream:
            shutil.copyfileobj(stream, spool)
        yield spool
