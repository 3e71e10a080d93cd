"""Parquet, a piece at a time, reading only the wanted columns."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, islice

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
from seqfeed_service.job.shards import Section, Shard

_ROWS_TRIED = 16


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    path = shard.files[0].path
    with open_seekable(path) as file, naming_damage(path, "Parquet"):
        table = pq.ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        names = table.schema_arrow.names
        wanted = wanted_columns(path, names, reading)
        groups = [table.metadata.row_group(number) for number in range(table.num_row_groups)]
        own = _groups_in(shard.section or Section(), groups)
        sizes = [
            piece_rows(f"{path}, row group {n + 1}", group.num_rows, group.total_byte_size, reading)
            for n in own
            if (group := groups[n]).num_rows
        ]
        if not sizes:
            return
        before = sum(group.num_rows for group in groups[: own.start])
        # Those sizes are of encoded values, and a dictionary may hide a great deal.
        for head in islice(_batches(table, own, wanted, min(*sizes, _ROWS_TRIED)), 1):
            sizes.append(
                piece_rows(f"{path}, record {before + 1}", len(head), head.nbytes, reading)
            )
        batches = _batches(table, own, wanted, min(sizes))
        yield from batch_pieces(path, batches, names, reading, before)


def _groups_in(section: Section, groups: list[pq.RowGroupMetaData]) -> range:
    """Return the row groups whose first rows lie in the section's share of all rows."""
    *firsts, total = accumulate((group.num_rows for group in groups), initial=0)
    rows = section.of(total)
    return range(bisect_left(firsts, rows.start), bisect_left(firsts, rows.stop))


def _batches(
    table: pq.ParquetFile, groups: range, wanted: list[str], rows: int
) -> Iterator[pa.RecordBatch]:
    # The workers are the parallelism, and Arrow's threads would each keep memory of their own.
    for batch in table.iter_batches(rows, list(groups), wanted, use_threads=False):
        yield batch.select(wanted)  # A name with a dot also finds a part of a struct.
