"""A shard of MosaicML Streaming.

It starts with its number of samples, their byte offsets, and its columns as JSON. A sample has the
sizes of those values that have no fixed one, and then the values. Images come as their file's
bytes. A pickle is never loaded, since that would run its code.
"""

import json
import math
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from seqfeed.errors import DataError, JobError
from seqfeed_service.formats.common.binary import Scanner, scan
from seqfeed_service.formats.common.json_values import parse_json
from seqfeed_service.formats.common.lines import NOT_UTF8
from seqfeed_service.formats.common.rowwise import BadRecord, Row, pieces_of
from seqfeed_service.formats.common.token_files import COLUMN
from seqfeed_service.formats.records import Piece, Reading, select
from seqfeed_service.job.shards import Shard
from seqfeed_service.util.arrays import Array

Decode = Callable[[bytes], Any]
_KIND = "a shard of MosaicML Streaming"
# An array that states its own type does so with its bits, plus 0, 1 or 2 for these kinds.
_DTYPES = {
    bits + number: f"{kind}{bits}"
    for number, kind in enumerate(("uint", "int", "float"))
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}
_DECODERS: dict[str, Decode] = {
    **dict.fromkeys(("bytes", "jpeg", "png"), bytes),
    **dict.fromkeys(("str_float", "str_decimal"), float),
    "str": bytes.decode,
    "str_int": int,
    "json": lambda content: parse_json(content.decode()),
}


class _Column(NamedTuple):
    name: str
    size: int | None
    decode: Decode | None  # It is None for a column that is not wanted.


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    with scan(shard.files[0]) as scanner:
        head = scanner.read(8)
        count, first = struct.unpack("<II", head.ljust(8, b"\0"))
        if first <= 8 + 4 * count:
            raise scanner.not_a(_KIND, head)
        offsets = np.append(first, np.frombuffer(scanner.exactly(4 * count), "<u4"))
        columns = _columns(scanner, scanner.exactly(first - scanner.position), head, reading)
        sizes: list[Any] = np.diff(offsets.astype(np.int64)).tolist()
        samples = ((size, scanner.exactly(size)) for size in sizes)
        yield from pieces_of(scanner.path, samples, partial(_parse, columns), reading)
        if scanner.read(1):
            raise DataError(f"{scanner.path} goes on after its last sample; write it again")


def _columns(scanner: Scanner, content: bytes, head: bytes, reading: Reading) -> list[_Column]:
    try:
        table = json.loads(content)
        keys = ("column_names", "column_encodings", "column_sizes")
        listed = list(zip(*(table[key] for key in keys), strict=True))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise scanner.not_a(_KIND, head) from None
    for name, encoding, size in listed:
        if not (isinstance(name, str) and isinstance(encoding, str)) or not _is_size(size):
            raise scanner.not_a(_KIND, head)
    wanted = select([name for name, _, _ in listed], reading)
    return [
        _Column(name, size, _decoder(scanner.path, name, how, reading) if name in wanted else None)
        for name, how, size in listed
    ]


def _is_size(size: object) -> bool:
    return size is None or (type(size) is int and size >= 0)


def _decoder(path: str, name: str, encoding: str, reading: Reading) -> Decode:
    kind, dtype, shape = [*encoding.split(":", 2), "", ""][:3]
    if name == COLUMN and encoding == "bytes" and reading.spec.token_dtype:
        return partial(np.frombuffer, dtype=reading.spec.token_dtype)
    if encoding in _DECODERS:
        return _DECODERS[encoding]
    if encoding == "int" or encoding in _DTYPES.values():
        return partial(_number, "int64" if encoding == "int" else encoding)
    if kind == "ndarray" and (not dtype or dtype in _DTYPES.values()):
        return partial(_array, dtype, shape)
    raise JobError(
        f"{path}: the column {name!r} is stored as {encoding!r}, which is not read; declare the "
        "fields that you need, and leave it out"
    )


def _parse(columns: list[_Column], sample: bytes) -> Row:
    count = sum(column.size is None for column in columns)
    if len(sample) < 4 * count:
        raise BadRecord("it is too short for the sizes of its values")
    stated = iter(struct.unpack_from(f"<{count}I", sample))
    sizes = [next(stated) if column.size is None else column.size for column in columns]
    if 4 * count + sum(sizes) != len(sample):
        raise BadRecord("the sizes of its values do not add up to its own")
    row, start = {}, 4 * count
    for (name, _, decode), size in zip(columns, sizes, strict=True):
        try:
            row[name] = decode and decode(sample[start : start + size])
        except UnicodeDecodeError:
            raise BadRecord(f"its column {name!r}: {NOT_UTF8}") from None
        except (ValueError, KeyError, IndexError) as fault:
            raise BadRecord(f"its column {name!r} is damaged ({str(fault)[:100]})") from None
        start += size
    return row


def _number(dtype: str, content: bytes) -> Any:
    return np.frombuffer(content, dtype).item()


def _array(dtype: str, fixed_shape: str, content: bytes) -> Array:
    """Decode an array. What its column does not fix, be it the type or the shape, comes first."""
    if not dtype:
        dtype, content = _DTYPES[content[0]], content[1:]
    if fixed_shape:
        shape = [int(each) for each in fixed_shape.split(",")]
    else:
        dimensions, width = content[0] >> 2, 1 << (content[0] & 3)
        shape = np.frombuffer(content, f"<u{width}", dimensions, 1).tolist()
        content = content[1 + dimensions * width :]
    items = np.frombuffer(content, dtype)
    if math.prod(shape) != len(items):
        raise ValueError(f"it has {len(items)} items for the shape {shape}")
    return items.reshape(shape)
