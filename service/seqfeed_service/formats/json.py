"""A `.json` file: one array of objects, or else JSONL.

The array is never held whole. Its elements are found by their commas and brackets, a chunk of the
file at a time, and each is parsed when its piece is loaded.
"""

import codecs
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from seqfeed.errors import DataError
from seqfeed_service.formats import jsonl
from seqfeed_service.formats.common.json_values import NotJson, parse_json
from seqfeed_service.formats.common.lines import NOT_UTF8, read_utf8, split_lines
from seqfeed_service.formats.common.rowwise import BadRecord, Row, pieces_of
from seqfeed_service.formats.records import TEXT_BYTES_MAX, Piece, Reading, json_arrays
from seqfeed_service.job.shards import Shard
from seqfeed_service.util.arrays import Ints

_BLANKS = b" \t\r\n"
_IS_SIGN = np.isin(np.arange(256), list(b'",[]{}'))
_DEPTH_CHANGE = np.isin(np.arange(256), list(b"[{")) * 1 - np.isin(np.arange(256), list(b"]}"))


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    spec, path = reading.spec, shard.files[0].path
    chunks = read_utf8(path, reading)
    held, start = _look_ahead(chunks, spec.skip_rows)
    if start.startswith(b"["):
        json_arrays.add((shard.format, path))
        elements = enumerate(_elements(path, chain([start[1:]], chunks)), 1)
        sized = ((len(text), (number, text)) for number, text in elements)
        yield from pieces_of(path, sized, partial(_parse, path), reading)
    else:
        json_arrays.discard((shard.format, path))
        lines = split_lines(path, chain(held, chunks), spec.skip_rows)
        yield from jsonl.pieces_of_lines(path, lines, reading)


def _look_ahead(chunks: Iterator[bytes], skip_rows: int) -> tuple[list[bytes], bytes]:
    """Read up to the first value. Return those chunks, and the last one from that value on."""
    held: list[bytes] = []
    for chunk in chunks:
        held.append(chunk)
        *skipped, rest = chunk.split(b"\n", skip_rows)
        skip_rows -= len(skipped)
        start = b"" if skip_rows else rest.removeprefix(codecs.BOM_UTF8).lstrip(_BLANKS)
        if start or sum(map(len, held)) > TEXT_BYTES_MAX:
            return held, start
    return held, b""


def _elements(path: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the text of each element. `chunks` start after the opening bracket."""
    finder, count = _EndFinder(), 0
    pending: list[bytes] = []
    for chunk in chunks:
        start = 0
        for end in finder.ends(chunk).tolist():
            text = b"".join([*pending, chunk[start:end]])
            _check_size(path, count, len(text))
            pending, start, is_last = [], end + 1, chunk[end] != ord(",")
            if count or not is_last or text.strip(_BLANKS):
                yield text
                count += 1
            if is_last:
                _check_ends(path, count, chunk[end], chain([chunk[start:]], chunks))
                return
        pending.append(chunk[start:])
        _check_size(path, count, sum(map(len, pending)))
    raise DataError(
        f"{path} is cut short, or a quote or bracket in record {count + 1} is never closed; "
        "fetch or write it again"
    )


class _EndFinder:
    """Finds the commas between the array's elements, and the bracket after the last."""

    def __init__(self) -> None:
        self._depth = 0  # How many brackets are open within the current element.
        self._is_in_string = self._is_escaped = False

    def ends(self, chunk: bytes) -> Ints:
        if not chunk:
            return np.zeros(0, np.int64)
        if self._is_escaped:
            chunk = b"_" + chunk[1:]
        chunk = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._is_escaped = chunk.endswith(b"\\")
        content = np.frombuffer(chunk, np.uint8)
        offsets = np.flatnonzero(_IS_SIGN[content])
        if not len(offsets):
            return offsets
        signs = content[offsets]
        in_string = np.logical_xor.accumulate(signs == ord('"')) ^ self._is_in_string
        depths = self._depth + np.cumsum(_DEPTH_CHANGE[signs] * ~in_string)
        self._depth, self._is_in_string = int(depths[-1]), bool(in_string[-1])
        ends: Ints = offsets[(depths < 0) | ((depths == 0) & (signs == ord(",")) & ~in_string)]
        return ends


def _check_size(path: str, count: int, size_bytes: int) -> None:
    if size_bytes > TEXT_BYTES_MAX:
        raise DataError(
            f"{path}, record {count + 1} is longer than {TEXT_BYTES_MAX >> 20} MiB, the limit for "
            "one record; check that its quotes and brackets are closed"
        )


def _check_ends(path: str, count: int, bracket: int, rest: Iterable[bytes]) -> None:
    if bracket != ord("]") or any(chunk.strip(_BLANKS) for chunk in rest):
        raise DataError(
            f"{path} does not end with its array, after record {count}; mend its brackets, or if "
            "files were joined with `cat`, name the files instead"
        )


def _parse(path: str, element: tuple[int, bytes]) -> Row:
    number, text = element
    try:
        value = parse_json(text.decode().strip(" \t\r\n"))
    except UnicodeDecodeError:
        raise BadRecord(NOT_UTF8) from None
    except NotJson as fault:
        # Skipping it would take along the records that a lost comma or quote has joined to it.
        why = fault if text.strip(_BLANKS) else "there is a comma too many"
        raise DataError(f"{path}, record {number}: {why}; mend the file") from None
    if not isinstance(value, dict):
        raise BadRecord(f"it holds a JSON {type(value).__name__}, where an object is needed")
    return value
