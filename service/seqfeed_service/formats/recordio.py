"""MXNet's RecordIO, with the header that `im2rec` and `mx.recordio.pack` put before a payload."""

import struct
from collections.abc import Iterator
from functools import partial

import numpy as np

from seqfeed_service.formats.common.binary import Scanner, scan
from seqfeed_service.formats.common.rowwise import BadRecord, Row, pieces_of
from seqfeed_service.formats.payload import Payload
from seqfeed_service.formats.records import RECORD_BYTES_MAX, Piece, Reading, is_among, too_large
from seqfeed_service.job.shards import Shard

_MAGIC = struct.pack("<I", 0xCED7230A)
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_HEADER = struct.Struct("<IfQ8x")  # How many labels follow, the label if none does, and the id.

_Record = tuple[bytes, int | None]  # The content, and its offset if the file holds it as it is.


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    parse = partial(_parse, by_range=is_among("payload", reading.by_range))
    with scan(shard.files[0]) as scanner:
        yield from pieces_of(scanner.path, _records(scanner), parse, reading)


def _records(scanner: Scanner) -> Iterator[tuple[int, _Record]]:
    """Yield each record with its size.

    The writer splits a record wherever it holds the magic number, and leaves that number out. So
    such a record is joined again here.
    """
    joined: bytearray | None = None
    while frame := scanner.read(8):
        offset = scanner.position
        if len(frame) < 8 or not frame.startswith(_MAGIC):
            raise scanner.not_a("RecordIO", frame) if offset <= 8 else scanner.cut_short()
        flag, size = divmod(int.from_bytes(frame[4:], "little"), 1 << _LENGTH_BITS)
        if flag not in ((_WHOLE, _FIRST) if joined is None else (_MIDDLE, _LAST)):
            raise scanner.cut_short()
        if joined and len(joined) + size > RECORD_BYTES_MAX:
            raise too_large(f"{scanner.path}, at byte {offset}", len(joined) + size)
        content = scanner.exactly(size)
        scanner.exactly(-size % 4)
        if flag == _WHOLE:
            yield size, (content, offset if scanner.in_place else None)
        elif joined is None:
            joined = bytearray(content)
        else:
            joined += _MAGIC + content
            if flag == _LAST:
                yield len(joined), (bytes(joined), None)
                joined = None
    if joined is not None:
        raise scanner.cut_short()


def _parse(record: _Record, by_range: bool) -> Row:
    content, offset = record
    start = _HEADER.size + 4 * int.from_bytes(content[:4], "little")
    if len(content) < start:
        raise BadRecord("it does not start with a label and an id, as mx.recordio.pack writes")
    count, label, id_ = _HEADER.unpack_from(content)
    in_place = by_range and offset is not None
    payload = Payload((offset or 0) + start, len(content) - start) if in_place else content[start:]
    return {
        "label": np.frombuffer(content, "<f4", count, _HEADER.size) if count else np.float32(label),
        "id": id_,
        "payload": payload,
    }
