"""Arrow IPC, as a file (Feather 2) or as a stream (what Hugging Face's `save_to_disk` writes)."""

from collections.abc import Iterator

import pyarrow as pa

from seqfeed_service.files.streams import local_copy
from seqfeed_service.formats.common.tables import batch_pieces, naming_damage, wanted_columns
from seqfeed_service.formats.records import Piece, Reading
from seqfeed_service.job.shards import Shard

_FILE_MAGIC = b"ARROW1"


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    path = shard.files[0].path
    # Mapped, since one record batch may be the whole file.
    with local_copy(path) as local, naming_damage(path, "Arrow"), pa.memory_map(local) as file:
        names = _open(file, [])[0].names
        wanted = wanted_columns(path, names, reading)
        batches = _open(file, [names.index(name) for name in wanted])[1]
        yield from batch_pieces(path, batches, names, reading)


def _open(file: pa.NativeFile, columns: list[int]) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Return the schema and batches of the columns with these indices, or else of all."""
    options = pa.ipc.IpcReadOptions(included_fields=columns, use_threads=False)
    is_file = file.read_at(len(_FILE_MAGIC), 0) == _FILE_MAGIC
    file.seek(0)
    if not is_file:
        stream = pa.ipc.open_stream(file, options=options)
        return stream.schema, iter(stream)
    reader = pa.ipc.open_file(file, options=options)
    return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
