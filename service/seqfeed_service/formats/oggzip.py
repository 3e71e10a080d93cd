"""RETURNN's OggZip: `NAME.txt` lists the sequences as Python literals; audio is at `NAME/FILE`."""

import ast
import re
import struct
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import BinaryIO

from seqfeed.errors import DataError
from seqfeed_service.files.compression import compression_of
from seqfeed_service.files.streams import open_seekable
from seqfeed_service.formats.common.rowwise import BadRecord, Row, pieces_of
from seqfeed_service.formats.payload import Payload
from seqfeed_service.formats.records import RECORD_BYTES_MAX, Piece, Reading, is_among, too_large
from seqfeed_service.job.shards import Shard

AUDIO_COLUMN, TAG_COLUMN = "data", "seq_tag"

# Python's parser needs a hundred times the size of its input, so it gets one entry at a time.
_ENTRY = re.compile(
    rb"""\s*+(\{(?:[^{}'"]++|'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")*+\})\s*+,?""", re.DOTALL
)
_START, _END = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\["), re.compile(rb"\s*+\]\s*+\Z")
_ENTRY_BYTES_MAX = 1 << 20
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, struct.error),
    *(EOFError, ValueError, OverflowError, NotImplementedError),
)


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    path = shard.files[0].path
    with open_seekable(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                sequences = _Archive(path, file, archive).sequences(reading)
                yield from pieces_of(path, sequences, _checked, reading)
        except _DAMAGE as fault:
            raise DataError(f"{path} is cut short, damaged, or not a zip file: {fault}") from None


class _Archive:
    def __init__(self, path: str, file: BinaryIO, archive: zipfile.ZipFile) -> None:
        self._path = path
        self._file = file
        self._archive = archive
        self._members = {member.filename: member for member in archive.infolist()}
        if any(member.header_offset < 0 for member in self._members.values()):
            raise ValueError("a member lies before its start")

    def sequences(self, reading: Reading) -> Iterator[tuple[int, Row | BadRecord]]:
        index = self._find_index()
        is_wanted = reading.wanted is None or is_among(AUDIO_COLUMN, reading.wanted)
        by_range = is_among(AUDIO_COLUMN, reading.by_range) and not compression_of(self._path)
        for text in self._entries(index):
            row = _literal(text)
            if isinstance(row, BadRecord) or "file" not in row:
                yield len(text), row
                continue
            name = f"{index.removesuffix('.txt')}/{row['file']}"
            if member := self._members.get(name):
                row[AUDIO_COLUMN] = self._content(member, by_range) if is_wanted else None
                yield len(text) + member.file_size, row
            else:
                yield len(text), BadRecord(f"the archive does not hold its audio, {name}")

    def _find_index(self) -> str:
        """Look for the index at the top, whatever its name, since the archive may be renamed."""
        found = [name for name in self._members if name.endswith(".txt") and "/" not in name]
        own = f"{PurePosixPath(self._path).stem}.txt"
        if len(found) != 1 and own not in found:
            raise DataError(
                f"{self._path} is not RETURNN's OggZip, which has one index such as {own} at its "
                f"top; it has {len(found)}. Unpack it, and name the files that it holds"
            )
        return own if own in found else found[0]

    def _entries(self, name: str) -> Iterator[bytes]:
        index = self._bytes(self._members[name])
        position = 0
        if start := _START.match(index):
            position = start.end()
            while entry := _ENTRY.match(index, position, position + _ENTRY_BYTES_MAX):
                position = entry.end()
                yield entry[1]
        if not (start and _END.match(index, position)):
            raise DataError(
                f"{self._path}: {name} must be a list of flat dicts, each under "
                f"{_ENTRY_BYTES_MAX >> 20} MiB, and is not from byte {position} on"
            )

    def _content(self, member: zipfile.ZipInfo, by_range: bool) -> bytes | Payload:
        if not by_range or member.compress_type != zipfile.ZIP_STORED or _is_encrypted(member):
            return self._bytes(member)
        self._file.seek(member.header_offset)
        magic, *lengths = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
        if magic != b"PK\x03\x04":
            raise ValueError(f"{member.filename} is not where its directory says")
        return Payload(member.header_offset + _LOCAL_HEADER.size + sum(lengths), member.file_size)

    def _bytes(self, member: zipfile.ZipInfo) -> bytes:
        where = f"{self._path}, member {member.filename}"
        if member.file_size > RECORD_BYTES_MAX:
            raise too_large(where, member.file_size)
        # With any other method, zipfile would inflate without bound.
        is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if not is_plain or _is_encrypted(member):
            raise DataError(f"{where} is encrypted, or neither stored nor deflated; zip it again")
        with self._archive.open(member) as file:
            return file.read(member.file_size + 1)


def _is_encrypted(member: zipfile.ZipInfo) -> bool:
    return bool(member.flag_bits & 1)


def _literal(text: bytes) -> Row | BadRecord:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of unknown escapes.
            entry = ast.literal_eval(text.decode())
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        entry = None
    if not isinstance(entry, dict):
        return BadRecord("its entry in the index is not a dict of plain values in UTF-8")
    row = {str(name): value for name, value in entry.items()}
    if tag := row.pop("seq_name", None) or row.get("file"):
        row[TAG_COLUMN] = tag
    return row


def _checked(row: Row | BadRecord) -> Row:
    if isinstance(row, BadRecord):
        raise row
    return row
