"""WebDataset: a tar archive in which neighbouring members with one stem are one sample.

A name is split at the first dot after its last slash: `a/b.seg.png` is the column `seg.png` of the
sample `a/b`. The last extension says how a member is decoded; one that is not known gives bytes.
"""

import gzip
import io
import math
import tarfile
import warnings
import zlib
from collections.abc import Callable, Iterator
from tokenize import TokenError
from typing import Any, NamedTuple

import msgpack
import numpy as np

from seqfeed.errors import DataError
from seqfeed_service.formats.common.binary import Scanner, scan
from seqfeed_service.formats.common.json_values import parse_json
from seqfeed_service.formats.common.rowwise import BadRecord, Row, pieces_of
from seqfeed_service.formats.common.tar import members
from seqfeed_service.formats.payload import Payload
from seqfeed_service.formats.records import (
    RECORD_BYTES_MAX,
    TEXT_BYTES_MAX,
    Piece,
    Reading,
    is_among,
    is_wanted,
    too_large,
)
from seqfeed_service.job.shards import Shard

KEY_COLUMN = "__key__"


class _Sample(NamedTuple):
    key: str
    contents: dict[str, bytes | Payload | BadRecord | None]  # None if the column is not wanted.


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    with scan(shard.files[0]) as scanner:
        yield from pieces_of(scanner.path, _samples(scanner, reading), _parse, reading)


def _samples(scanner: Scanner, reading: Reading) -> Iterator[tuple[int, _Sample]]:
    sample, start, held_bytes = None, 0, 0
    seen: set[str] = set()
    for member in members(scanner):
        folder, slash, name = member.name.removeprefix("./").rpartition("/")
        stem, _, column = name.partition(".")
        if member.isdir() or not (stem and column):  # Also what macOS adds, such as `._a.png`.
            continue
        key, column = folder + slash + stem, column.lower()
        if sample is None or key != sample.key:
            if sample is not None:
                yield member.offset - start, sample
            if key in seen:
                raise DataError(
                    f"{scanner.path}: the members of sample {key!r} are not side by side "
                    f"({member.name} comes later); write the archive with `tar --sort=name`"
                )
            seen.add(key)
            sample, start, held_bytes = _Sample(key, {}), member.offset, 0
        if column in sample.contents:
            raise DataError(f"{scanner.path} holds {member.name} twice; write the archive again")
        sample.contents[column] = content = _content(scanner, member, column, reading)
        held_bytes += tarfile.BLOCKSIZE + (len(content) if isinstance(content, bytes) else 0)
        if held_bytes > RECORD_BYTES_MAX:
            raise too_large(f"{scanner.path}, sample {key!r}", held_bytes)
    if sample is not None:
        yield scanner.position - start, sample


def _content(
    scanner: Scanner, member: tarfile.TarInfo, column: str, reading: Reading
) -> bytes | Payload | BadRecord | None:
    if not is_wanted(column, reading.wanted):
        return None
    if not member.isreg() or member.issparse():
        return BadRecord(
            f"{member.name} is a link or other special file; write the archive with "
            "`tar --dereference --hard-dereference`"
        )
    if scanner.in_place and is_among(column, reading.by_range) and not column.endswith(".gz"):
        return Payload(member.offset_data, member.size)
    return scanner.exactly(member.size)


def _parse(sample: _Sample) -> Row:
    row: Row = {KEY_COLUMN: sample.key}
    for column, content in sample.contents.items():
        if isinstance(content, BadRecord):
            raise content
        try:
            row[column] = _decode(column, content) if isinstance(content, bytes) else content
        except (ValueError, TypeError, OSError, EOFError, zlib.error) as fault:
            why = str(fault)[:200] or type(fault).__name__
            raise BadRecord(f"{sample.key}.{column} cannot be decoded: {why}") from None
    return row


def _decode(column: str, content: bytes) -> Any:
    inner, _, extension = column.rpartition(".")
    if extension == "gz":
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as file:
            content = file.read(TEXT_BYTES_MAX + 1)
        if len(content) > TEXT_BYTES_MAX:
            raise ValueError(f"it inflates past the limit of {TEXT_BYTES_MAX >> 20} MiB")
        extension = inner.rpartition(".")[2]
    return _DECODERS.get(extension, bytes)(content)


def _text(content: bytes) -> str:
    if len(content) > TEXT_BYTES_MAX:
        raise ValueError(f"it is past the limit of {TEXT_BYTES_MAX >> 20} MiB for text")
    return content.decode("utf-8-sig")


def _integer(content: bytes) -> int:
    """Parse a whole number. NumPy and pandas write the class 3 as 3.0, so that is one too."""
    text = _text(content)
    try:
        return int(text)
    except ValueError:
        if not ((number := float(text)).is_integer() and abs(number) < 2**53):
            raise
        return int(number)


def _array(content: bytes) -> Any:
    """Parse a `.npy` file. `np.load` would allocate whatever the header claims."""
    file, npy = io.BytesIO(content), np.lib.format
    is_old = npy.read_magic(file) == (1, 0)
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of Python 2's headers.
            header = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(file)
    except (SyntaxError, TokenError):
        raise ValueError("its header is damaged") from None
    shape, is_fortran, dtype = header
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype}, where numbers are needed")
    if math.prod(shape) * dtype.itemsize != len(content) - file.tell():
        raise ValueError("its size is not what its header says")
    items = np.frombuffer(content, dtype, offset=file.tell()).astype(dtype.newbyteorder("="))
    return items.reshape(shape, order="F" if is_fortran else "C")[()]


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("txt", "text", "transcript"), _text),
    **dict.fromkeys(("cls", "cls2", "index", "inx"), _integer),
    **dict.fromkeys(("json", "jsn"), lambda content: parse_json(_text(content))),
    **dict.fromkeys(("mp", "msg", "msgpack"), msgpack.unpackb),
    "npy": _array,
}
