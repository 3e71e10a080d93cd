"""Estimates how many records a streaming source has, from a few of its units."""

from contextlib import closing

from seqfeed_service.files.streams import bytes_read, reading_ahead
from seqfeed_service.formats.records import Reading, read_shard
from seqfeed_service.job.built_ins import format_named
from seqfeed_service.job.shards import Shard
from seqfeed_service.streaming.units import Units
from seqfeed_service.util.activity import activity
from seqfeed_service.util.hashing import shuffled

_UNITS = 8
_COUNTED_BYTES_MAX = 32 << 20


def estimate_records(units: Units, reading: Reading) -> int:
    """Count records without parsing them. Every worker gets the same estimate."""
    reading = reading._replace(piece_bytes=units.piece_bytes)
    records = stored_bytes = 0
    for tried, unit in enumerate(shuffled(len(units), 0).tolist()):
        if tried >= _UNITS and records:
            break
        for shard in units.shards(unit):
            with reading_ahead({file.path: file for file in shard.files}):
                own_records, own_bytes = _count(shard, reading)
            records, stored_bytes = records + own_records, stored_bytes + own_bytes
    return records * units.stored_bytes // max(stored_bytes, 1)


def _count(shard: Shard, reading: Reading) -> tuple[int, int]:
    """Return a number of records from the shard's start, and the stored bytes that they take."""
    # Only where a file is read from front to back does its offset tell what the records took.
    known = format_named(shard.format)
    is_linear = known.is_linear or (known.has_lines and not known.folders)
    records = read_bytes = 0
    with closing(read_shard(shard, reading)) as pieces:
        for piece in pieces:
            activity.tick()
            records, read_bytes = records + piece.records, read_bytes + piece.size_bytes
            if is_linear and not shard.section and read_bytes > _COUNTED_BYTES_MAX:
                return records, sum(bytes_read(file.path) for file in shard.files)
    return records, shard.size
