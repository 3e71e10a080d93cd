"""TFRecord files of `Example` or `SequenceExample`, with both checksums verified.

The format has only lists. A feature is given as one number if it has exactly one in every record
of the file's first piece, so that a short last piece does not turn sequences into numbers.
"""

import struct
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from seqfeed.errors import DataError
from seqfeed_service.formats.common.binary import Scanner, scan
from seqfeed_service.formats.common.libraries import require
from seqfeed_service.formats.common.rowwise import BadRecord, Row, pieces_of
from seqfeed_service.formats.payload import Payload
from seqfeed_service.formats.records import Piece, Reading, Records, Values, is_among
from seqfeed_service.job.shards import Shard

with require("tfrecord", "google-crc32c protobuf"):
    import google_crc32c
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
    from google.protobuf.message import DecodeError

# An Example is a SequenceExample without its second field, and a map is a list of entries.
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Ints"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes" number: 1 type: TYPE_MESSAGE type_name: ".Bytes" oneof_index: 0 }
  field { name: "float32" number: 2 type: TYPE_MESSAGE type_name: ".Floats" oneof_index: 0 }
  field { name: "int64" number: 3 type: TYPE_MESSAGE type_name: ".Ints" oneof_index: 0 } }
message_type { name: "Steps"
  field { name: "step" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".Feature" } }
message_type { name: "NamedFeature"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_MESSAGE type_name: ".Feature" } }
message_type { name: "NamedSteps"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_MESSAGE type_name: ".Steps" } }
message_type { name: "Features" field {
  name: "entry" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".NamedFeature" } }
message_type { name: "Lists" field {
  name: "entry" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".NamedSteps" } }
message_type { name: "Example"
  field { name: "features" number: 1 type: TYPE_MESSAGE type_name: ".Features" }
  field { name: "lists" number: 2 type: TYPE_MESSAGE type_name: ".Lists" } }
"""
_FRAME = struct.Struct("<QI")
_LIST_SUFFIX = "_list"  # For a feature list that has the name of a context feature.

_Record = tuple[bytes, bytes, int | None]  # Content, checksum, and offset if it lies in place.


class _Steps(np.ndarray[Any, Any]):
    """A feature list with one number a step: a sequence, even if it has a single step."""


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    with scan(shard.files[0]) as scanner:
        parse = partial(_parse, reading=reading)
        singles = None
        for piece in pieces_of(scanner.path, _records(scanner), parse, reading):
            singles = singles or cache(partial(_single_columns, piece))
            yield piece._replace(load=partial(_load, piece, singles))


def _records(scanner: Scanner) -> Iterator[tuple[int, _Record]]:
    number = 0
    while frame := scanner.read(_FRAME.size):
        number += 1
        if len(frame) < _FRAME.size:
            raise scanner.cut_short()
        size, checksum = _FRAME.unpack(frame)
        if checksum != _checksum(frame[:8]):
            if number == 1:
                raise scanner.not_a("a TFRecord file", frame)
            raise DataError(
                f"{scanner.path}, record {number}: its length fails its checksum, so the rest "
                "cannot be found; fetch or write the file again"
            )
        offset = scanner.position if scanner.in_place else None
        yield size, (scanner.exactly(size), scanner.exactly(4), offset)


def _checksum(content: bytes) -> int:
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def _example_class() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _parse(record: _Record, reading: Reading) -> Row:
    content, checksum, offset = record
    if _checksum(content) != int.from_bytes(checksum, "little"):
        raise BadRecord("it fails its checksum")
    try:
        example = _example_class().FromString(content)
    except DecodeError:
        raise BadRecord("it is neither an Example nor a SequenceExample") from None
    row: Row = {}
    for entry in example.features.entry:
        row[entry.name] = value = _feature(entry.value)
        if offset and isinstance(value, bytes) and is_among(entry.name, reading.by_range):
            row[entry.name] = Payload(offset + content.index(value), len(value))
    for entry in example.lists.entry:
        name = entry.name + _LIST_SUFFIX * (entry.name in row)
        row[name] = _sequence([_feature(step) for step in entry.value.step])
    if not row:
        raise BadRecord("it holds no features")
    return row


def _feature(feature: Any) -> Any:
    if not (kind := feature.WhichOneof("kind")):
        return None
    values = getattr(feature, kind).value[:]
    if kind != "bytes":
        return np.array(values, kind)
    return values[0] if len(values) == 1 else values or None


def _sequence(steps: list[Any]) -> Any:
    if not steps:
        return np.zeros(0, np.int64)
    forms = {(s.dtype, len(s)) if isinstance(s, np.ndarray) else None for s in steps}
    if len(forms) != 1 or None in forms:
        return [step.tolist() if isinstance(step, np.ndarray) else step for step in steps]
    return np.concatenate(steps).view(_Steps) if len(steps[0]) == 1 else np.stack(steps)


def _is_single(values: Values) -> bool:
    return all(type(v) is np.ndarray and v.shape == (1,) for v in values if v is not None)


def _single_columns(first: Piece) -> set[str]:
    return {name for name, values in first.load().columns.items() if _is_single(values)}


def _load(piece: Piece, singles: Any) -> Records:
    records = piece.load()
    for name, values in records.columns.items():
        if _is_single(values) and (records.numbers[0] == 1 or name in singles()):
            values[:] = [None if value is None else value[0] for value in values]
        else:
            values[:] = [np.asarray(v) if isinstance(v, _Steps) else v for v in values]
    return records
