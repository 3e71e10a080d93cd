"""The field type "kaldi_matrix": a lazy field whose items are the rows of a matrix in an archive.

A value is written as in feats.scp: `raw.ark:17`, or with inclusive ranges of rows and of columns,
as in `raw.ark:17[0:99]` and `raw.ark:17[:,0:12]`. A `[[prepare]]` function may also give an array.
"""

import os
import re
import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from seqfeed.errors import DataError, JobError, printable
from seqfeed_service.audio import kaldi_matrix
from seqfeed_service.audio.archives import check_mark, mark_at
from seqfeed_service.audio.byte_ranges import ByteRange, in_turn, open_range, whole_file
from seqfeed_service.audio.clips import beside, naming_faults, under
from seqfeed_service.columns.types import ColumnType, Unfit
from seqfeed_service.fields.lazy import Cell, DecodeRequest, LazyField, Probed
from seqfeed_service.files.remote import is_url
from seqfeed_service.job.schema import Field
from seqfeed_service.util.activity import activity

_NUMBERS = struct.Struct("<QQIIIII")
_RANGE = r"([0-9]{1,10}:[0-9]{1,10}|:?)"
_RANGES = re.compile(rf"{_RANGE}(?:,{_RANGE})?\]")
_OFFSET = re.compile(r"[0-9]{1,18}")
_OVERSHOOT_MAX = 3  # Kaldi allows as many rows, since a segment's times are rounded.


class _Part(NamedTuple):
    """What the cache's reference holds."""

    offset: int
    size: int  # It is 0 if `tail` is the matrix.
    mark: int
    first_row: int
    rows: int
    first_column: int
    columns: int
    tail: bytes  # The archive's path, or the matrix itself.

    def pack(self) -> bytes:
        return _NUMBERS.pack(*self[:-1]) + self.tail

    @staticmethod
    def unpack(packed: bytes) -> "_Part":
        return _Part._make((*_NUMBERS.unpack_from(packed), packed[_NUMBERS.size :]))

    def path(self, holder: str) -> str:
        return beside(holder, os.fsdecode(self.tail)) if self.size else ""


class MatrixField(LazyField):
    @staticmethod
    def check(where: str, field: Field) -> None:
        if field.dtype and not field.dtype.startswith("float"):
            raise JobError(f"{where}dtype must be a float, as Kaldi's features are")

    def probe(self, cells: Mapping[int, Cell], names: Sequence[str], limit: int) -> Probed:
        parts: dict[int, _Part] = {}
        bad: dict[int, str] = {}
        look_up = lru_cache(whole_file)  # Thousands of matrices share an archive.
        places = (each for cell in cells.values() for each in (cell.holder, cell.value))
        is_remote = any(
            isinstance(each, str) and is_url(each) for each in (self.field.root, *places)
        )
        work = in_turn(lambda cell: self._part(cell, look_up), cells.values(), ahead=is_remote)
        with closing(work) as results:
            for row, result in zip(cells, results, strict=True):
                activity.tick()
                try:
                    parts[row] = result()
                except Unfit as fault:
                    bad[row] = f"field {self.name!r}: {fault}"
                if len(bad) >= limit:
                    break
        for width, _ in Counter(part.columns for part in parts.values()).most_common(1):
            odd = {row: part.columns for row, part in parts.items() if part.columns != width}
            for row, own in odd.items():
                bad[row] = f"field {self.name!r}: it has {own} columns, where most have {width}"
        return Probed({r: (p.rows, p.pack()) for r, p in parts.items() if r not in bad}, bad)

    def type_of(self, contents: Sequence[bytes]) -> ColumnType:
        return self.decoded._replace(item_shape=(_Part.unpack(contents[0]).columns,))

    def settle(self, stored: ColumnType | None) -> None:
        self.decoded = stored or self.decoded

    def decode(self, requests: Sequence[DecodeRequest]) -> None:
        paths = (_Part.unpack(each.content).path(each.holder.files[0].path) for each in requests)
        with closing(in_turn(_decode, requests, ahead=any(map(is_url, paths)))) as results:
            for result in results:
                result()

    def _part(self, cell: Cell, look_up: Callable[[str], ByteRange]) -> _Part:
        if not isinstance(text := cell.value, str):
            return _of_array(text)
        if text.rstrip().endswith("|"):
            raise Unfit("it is a command, which is never run; write its output with copy-feats")
        written, offset, ranges = _parse(text.strip())
        path = beside(cell.holder, written := under(self.field.root, written))
        with naming_faults(printable(path), self.field.root, f":{offset}"):
            matrix = ByteRange(path, offset, max(look_up(path).size - offset, 0))
            with open_range(matrix) as file:
                header = kaldi_matrix.read_header(file)
            if header.size_bytes > matrix.size:
                raise Unfit("is cut short")
            rows = _cut(ranges[0], header.rows, "rows", _OVERSHOOT_MAX)
            columns = _cut(ranges[1], header.columns, "columns", 0)
            mark = mark_at(path, offset)
        return _Part(offset, header.size_bytes, mark, *rows, *columns, os.fsencode(written))


def _parse(text: str) -> tuple[str, int, tuple[str | None, ...]]:
    """Return the path, the offset, and the ranges of rows and of columns as they are written."""
    ranges: tuple[str | None, ...] = (None, None)
    if text.endswith("]"):
        text, _, last = text.rpartition("[")
        if not (text and (found := _RANGES.fullmatch(last))):
            raise Unfit("its range is not written as [first:last] or [first:last,first:last]")
        ranges = found.groups()
    path, _, offset = text.rpartition(":")
    return (path, int(offset), ranges) if path and _OFFSET.fullmatch(offset) else (text, 0, ranges)


def _cut(written: str | None, size: int, what: str, overshoot_max: int) -> tuple[int, int]:
    """Return the first of a range, and how many it has."""
    if written in (None, "", ":"):
        return 0, size
    first, last = map(int, str(written).split(":"))
    if not (first <= last < size + overshoot_max and first < size):
        raise Unfit(f"has {size} {what}, so {written} is no range of them")
    return first, min(last + 1, size) - first


def _of_array(value: Any) -> _Part:
    if value is None:
        raise Unfit("it has no value")
    try:
        values = np.asarray(value)
    except ValueError:
        values = np.zeros(0)
    if values.ndim != 2 or values.dtype.kind not in "fiu" or not values.size:
        raise Unfit("it holds neither a place in an archive nor a matrix")
    return _Part(0, 0, 0, 0, values.shape[0], 0, values.shape[1], kaldi_matrix.as_matrix(values))


def _decode(request: DecodeRequest) -> None:
    part, holder = _Part.unpack(request.content), request.holder.files[0].path
    path, columns = part.path(holder), range(part.first_column, part.first_column + part.columns)
    try:
        if path:
            check_mark(path, part.offset, part.mark)
        with open_range(ByteRange(path, part.offset, part.size) if path else part.tail) as file:
            header = kaldi_matrix.read_header(file)
            for start, target in request.slices:
                if len(target):
                    own = range(part.first_row, part.first_row + part.rows)
                    rows = own[min(start, part.rows - 1) : start + len(target)]
                    target[: len(rows)] = kaldi_matrix.read_rows(file, header, rows, columns)
                    target[len(rows) :] = target[len(rows) - 1]
    except Unfit as fault:
        again = f"touch {holder}" if request.holder.has_lines else "empty the cache"
        raise DataError(
            f"{request.subject}: {printable(path)} {fault}; restore it, or {again} and start the "
            "job again"
        ) from None


FIELD = MatrixField
