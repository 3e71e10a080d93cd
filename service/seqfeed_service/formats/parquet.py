"""Parquet, a piece at a time, reading only the wanted columns."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from seqfeed_service.formats.records import Piece, Reading, select
from seqfeed_service.formats.streams import open_seekable
from seqfeed_service.formats.tables import naming_damage, piece_rows, pieces_of
from seqfeed_service.job.shards import Shard


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    path = shard.files[0].path
    with open_seekable(path) as file, naming_damage(path, "Parquet"):
        table = pq.ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        names = table.schema_arrow.names
        # With no wanted column here, one is read all the same: the caller reports what is missing.
        wanted = select(names, reading) or names[:1]
        yield from pieces_of(path, _batches(path, table, wanted), names)


def _batches(path: str, table: pq.ParquetFile, wanted: list[str]) -> Iterator[pa.RecordBatch]:
    groups = [table.metadata.row_group(number) for number in range(table.num_row_groups)]
    rows = [
        piece_rows(f"{path}, row group {number}", group.num_rows, group.total_byte_size)
        for number, group in enumerate(groups, 1)
        if group.num_rows
    ]
    if rows:
        # The workers are the parallelism, and Arrow's threads would each keep memory of their own.
        yield from table.iter_batches(min(rows), columns=wanted, use_threads=False)
