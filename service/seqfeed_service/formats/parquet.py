"""Parquet, a piece at a time, reading only the wanted columns."""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from seqfeed_service.files.streams import open_seekable
from seqfeed_service.formats.common.tables import (
    batch_pieces,
    naming_damage,
    piece_rows,
    wanted_columns,
)
from seqfeed_service.formats.records import Piece, Reading
from seqfeed_service.job.shards import Shard

_ROWS_TRIED = 16


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    path = shard.files[0].path
    with open_seekable(path) as file, naming_damage(path, "Parquet"):
        table = pq.ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        names = table.schema_arrow.names
        wanted = wanted_columns(path, names, reading)
        yield from batch_pieces(path, _batches(path, table, wanted), names)


def _batches(path: str, table: pq.ParquetFile, wanted: list[str]) -> Iterator[pa.RecordBatch]:
    groups = [table.metadata.row_group(number) for number in range(table.num_row_groups)]
    rows = [
        piece_rows(f"{path}, row group {number}", group.num_rows, group.total_byte_size)
        for number, group in enumerate(groups, 1)
        if group.num_rows
    ]
    if not rows:
        return
    # The sizes above are those of encoded values, and a dictionary may hide a great deal.
    for head in islice(_iterate(table, min(*rows, _ROWS_TRIED), wanted), 1):
        rows.append(piece_rows(f"{path}, record 1", len(head), head.nbytes))
    yield from _iterate(table, min(rows), wanted)


def _iterate(table: pq.ParquetFile, rows: int, wanted: list[str]) -> Iterator[pa.RecordBatch]:
    # The workers are the parallelism, and Arrow's threads would each keep memory of their own.
    for batch in table.iter_batches(rows, columns=wanted, use_threads=False):
        yield batch.select(wanted)  # A name with a dot also finds a part of a struct.
