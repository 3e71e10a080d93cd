"""Splits a text file into lines, many at a time.

Only LF ends a line, and a CR before it is removed. A last line without LF counts. A byte order
mark is removed from the start of any line, since `cat` leaves those of all its inputs.
"""

import codecs
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqfeed.errors import DataError
from seqfeed_service.files.streams import check_not_disguised, open_raw, open_stream
from seqfeed_service.formats.records import PIECE_BYTES, TEXT_BYTES_MAX, Reading

_LF, _CR = 10, 13
NOT_UTF8 = "it is not valid UTF-8; if the file has another encoding, set encoding"
_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # It starts with UTF-16's, so it is tried first.
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_HEAD_BYTES = 1024
_LINE_BYTES_MIN = 16  # Even an empty line takes memory.


class Lines(NamedTuple):
    """Whole lines, as ranges of one buffer that also holds their line ends."""

    content: NDArray[np.uint8]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]  # Where each line's text ends, before its CR and LF.
    numbers: NDArray[np.int64]

    @property
    def total(self) -> int:
        return len(self.numbers)

    @property
    def size_bytes(self) -> int:
        return max(int((self.stops - self.starts).sum()) + self.total, _LINE_BYTES_MIN * self.total)

    def only(self, which: slice | NDArray[np.bool_]) -> "Lines":
        return Lines(self.content, self.starts[which], self.stops[which], self.numbers[which])

    def after(self, number: int) -> "Lines":
        return self.only(slice(int(np.searchsorted(self.numbers, number, "right")), None))

    def raw(self) -> pa.Array:
        """The lines as an array of bytes."""
        # The ranges and the gaps between them make one valid array, of which every other is taken.
        edges = np.column_stack([self.starts, self.stops]).reshape(-1)
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(self.content)]
        ranges = pa.Array.from_buffers(pa.large_binary(), max(len(edges) - 1, 0), buffers)
        return ranges.take(np.arange(0, len(edges), 2))

    def text(self) -> tuple[pa.Array, dict[int, str]]:
        """Return the lines as strings, with null for any that is not text, and why by index."""
        raw = self.raw()
        try:
            return raw.cast(pa.large_string()), {}
        except pa.ArrowInvalid:
            decoded = [_decoded(line) for line in raw.to_pylist()]
        bad = {index: NOT_UTF8 for index, line in enumerate(decoded) if line is None}
        return pa.array(decoded, pa.large_string()), bad

    def without_blanks(self, also_blank: str = "") -> "Lines":
        """Leave out the lines that hold only white space and `also_blank`."""
        blank_bytes = np.zeros(256, bool)
        blank_bytes[list(f" \t\r{also_blank}".encode())] = True
        maybe = (self.starts == self.stops) | blank_bytes[self.content[self.starts]]
        if not maybe.any():
            return self
        pattern = "".join(f"\\x{byte:02x}" for byte in np.flatnonzero(blank_bytes))
        blank = pc.match_substring_regex(self.only(maybe).raw(), f"^[{pattern}]*$")
        maybe[maybe] = blank.to_numpy(zero_copy_only=False)
        return self.only(~maybe)


def read_lines(path: str, reading: Reading, span: range | None = None) -> Iterator[Lines]:
    """Yield the lines after `skip_rows`, a piece at a time. With `span`, those that start in it."""
    return split_lines(path, read_utf8(path, reading, span), reading.spec.skip_rows)


def split_lines(path: str, chunks: Iterator[bytes], skip_rows: int) -> Iterator[Lines]:
    pending: list[bytes] = []
    count = pending_bytes = 0
    for data in _ending_in_lf(path, chunks):
        end = data.rfind(b"\n") + 1
        if pending_bytes + (data.find(b"\n") if end else len(data)) > TEXT_BYTES_MAX:
            raise DataError(
                f"{path}, line {count + 1} is longer than {TEXT_BYTES_MAX >> 20} MiB, the limit "
                "for one record; check that LF ends its lines"
            )
        if end:
            lines = _split(b"".join([*pending, memoryview(data)[:end]]), count)
            yield lines.after(skip_rows)
            count, pending, pending_bytes = count + lines.total, [], 0
        pending.append(data[end:])
        pending_bytes += len(data) - end


def _ending_in_lf(path: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the chunks, with an LF added to the last if it lacks one.

    It looks one chunk ahead, so that pieces are the same with and without the last LF.
    """
    has_lf = has_cr = False
    tail = b""  # Enough of the end to tell a mark that stands alone on the last line.
    data = next(chunks, b"")
    for following in chunks:
        if not has_lf:
            has_lf, has_cr = b"\n" in data, has_cr or b"\r" in data
        yield data
        data, tail = following, data[-4:]
    if not (has_lf or b"\n" in data) and (has_cr or b"\r" in data[:-1]):
        raise DataError(f"{path} has no LF, and seems to end its lines with CR; convert it to LF")
    is_ended = (b"\n" + tail + data[-4:]).endswith((b"\n", b"\n" + codecs.BOM_UTF8))
    yield data if is_ended else data + b"\n"


def read_utf8(path: str, reading: Reading, span: range | None = None) -> Iterator[bytes]:
    """Yield the file's text as UTF-8, about a piece at a time."""
    encoding, piece_bytes = reading.spec.encoding, reading.piece_bytes or PIECE_BYTES
    if span is not None:
        yield from _read_section(path, span, piece_bytes)
        return
    with open_stream(path) as stream:
        chunks: Iterator[bytes] = iter(lambda: stream.read(piece_bytes), b"")
        head, codec = next(chunks, b""), codecs.lookup(encoding).name.removesuffix("-sig")
        _check_mark(path, head, codec)
        chunks = chain([head] if head else [], chunks)
        if codec == "utf-8":
            _check_is_text(path, head)
            yield from chunks
            return
        try:
            yield from (text.encode() for text in codecs.iterdecode(chunks, encoding))
        except UnicodeError as fault:
            raise DataError(f"{path} is not {encoding} text ({fault}); check encoding") from None


def _read_section(path: str, span: range, piece_bytes: int) -> Iterator[bytes]:
    """Yield the lines that start within `span` of a file that is stored as plain UTF-8."""
    with open_raw(path, until=_HEAD_BYTES) as file:
        head = file.read(_HEAD_BYTES)
    _check_mark(path, head, "utf-8")
    _check_is_text(path, head)
    with open_raw(path, until=span.stop) as file:
        if span.start:
            file.seek(span.start - 1)
            file.readline(len(span) + 1)
        data = b"\n"
        while (left := span.stop - file.tell()) > 0 and (data := file.read(min(left, piece_bytes))):
            yield data
        if not data.endswith(b"\n"):
            yield file.readline(TEXT_BYTES_MAX + 1)


def _check_mark(path: str, head: bytes, codec: str) -> None:
    """Refuse a file whose byte order mark tells of another encoding than the job does."""
    marked = next((name for mark, name in _BOMS.items() if head.startswith(mark)), None)
    if marked and not marked.startswith(codec):
        family = marked.removesuffix("-le").removesuffix("-be")
        raise DataError(
            f'{path} is {family.upper()} text; set encoding = "{family}" if it holds records, and '
            "else save it as UTF-8"
        )


def _check_is_text(path: str, head: bytes) -> None:
    check_not_disguised(path, head)
    if head[:_HEAD_BYTES].count(0) > len(head[:_HEAD_BYTES]) // 4:
        raise DataError(f'{path} is full of zero bytes; if it is text, try encoding = "utf-16-le"')


def _split(data: bytes, count: int) -> Lines:
    content = np.frombuffer(data, np.uint8)
    stops = np.flatnonzero(content == _LF)
    starts = np.concatenate([[0], stops[:-1] + 1])
    marked = np.flatnonzero(content[starts] == codecs.BOM_UTF8[0])
    for offset in (1, 2):
        marked = marked[content[starts[marked] + offset] == codecs.BOM_UTF8[offset]]
    starts[marked] += len(codecs.BOM_UTF8)
    stops -= (content[stops - 1] == _CR) & (stops > starts)
    return Lines(content, starts, stops, np.arange(count + 1, count + len(stops) + 1))


def _decoded(line: bytes) -> str | None:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return None
