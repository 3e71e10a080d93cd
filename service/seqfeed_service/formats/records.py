"""What every format's `read(shard, reading)` yields, and how columns are found by name."""

import importlib
from collections.abc import Callable, Generator, Iterator, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqfeed.errors import DataError
from seqfeed_service.basics.activity import activity
from seqfeed_service.basics.findings import Finding
from seqfeed_service.formats.header import other_delimiter
from seqfeed_service.formats.streams import is_empty
from seqfeed_service.job.messages import hint, listing
from seqfeed_service.job.remote import without_query
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import LINE_FORMATS, Shard

# A piece holds about this much of a file once decompressed, and one record at least.
PIECE_BYTES = 4 << 20
RECORD_BYTES_MAX = 256 << 20
TEXT_BYTES_MAX = 64 << 20  # Parsing and tokenizing need many times the size of the text.
NESTING_MAX = 64

Values = Any  # An Arrow array, or a list of Python values; null or None where there is none.

# The `.json` files that were found to hold an array, whose records are not numbered by line.
json_arrays: set[str] = set()
# A damaged file can crash the C libraries that read these.
_LIBRARIES = {"parquet": "Parquet", "arrow": "Arrow", "hdf": "HDF", "lmdb": "LMDB"}


class Reading(NamedTuple):
    spec: Files
    wanted: Sequence[str] | None  # Columns that may be left out if not here. None wants them all.
    by_range: Sequence[str] = ()  # Columns to give as a `Payload`, where the format can.


class Records(NamedTuple):
    columns: dict[str, Values]
    names: list[str]  # Every column that the file has, wanted or not.
    numbers: NDArray[np.int64]  # Each record's line, or its number in the file, from 1.
    bad: dict[int, str]  # Why the record at an index cannot be used. It still takes an id.
    findings: Sequence[Finding] = ()


class Piece(NamedTuple):
    """Consecutive records, counted but perhaps not parsed: a worker skips those that others take.

    Where pieces end must depend on the file's content alone.
    """

    records: int
    size_bytes: int
    load: Callable[[], Records]  # Stays valid after the reader has moved on.


def read_shard(shard: Shard, reading: Reading) -> Generator[Piece]:
    """Raises DataError for a file that cannot be read on, and OSError for a fault of storage."""
    if all(map(is_empty, shard.files)):
        return
    module = importlib.import_module(f"seqfeed_service.formats.{shard.format}")
    pieces = module.read(shard, reading)
    if shard.format in _LIBRARIES:
        path = without_query(shard.files[0].path)
        pieces = _noting(f"the {_LIBRARIES[shard.format]} reader on {path}", pieces)
    yield from (piece for piece in pieces if piece.records)


def _noting(what: str, pieces: Iterator[Piece]) -> Iterator[Piece]:
    """While each piece is read, leave a note that outlives a crash."""
    done = 0
    while True:
        activity.doing(f"{what}, at record {done + 1} or later")
        try:
            piece = next(pieces, None)
        finally:
            activity.doing("")
        if piece is None:
            return
        yield piece
        done += piece.records


def place(shard: Shard, number: int | str) -> str:
    """Where a record is, for a message. It ends with the number."""
    is_array = shard.format == "json" and shard.files[0].path in json_arrays
    unit = "line" if shard.format in LINE_FORMATS and not is_array else "record"
    return f"{' and '.join(without_query(file.path) for file in shard.files)}, {unit} {number}"


def too_large(where: str, size_bytes: int) -> DataError:
    return DataError(
        f"{where}: {size_bytes:,} bytes are past the limit of {RECORD_BYTES_MAX >> 20} MiB for one "
        "record; the file is damaged, or its records need splitting"
    )


def is_among(name: str, wanted: Sequence[str]) -> bool:
    """Whether `find_column` could give the file's column `name` for one of `wanted`."""
    return any(name.strip().casefold() == each.strip().casefold() for each in wanted)


def find_column(name: str, names: Sequence[str]) -> str | None:
    """The column called `name`, or else the only one that differs just in case and spacing."""
    if name in names:
        return name
    alike = [each for each in names if each.strip().casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def select(names: Sequence[str], reading: Reading) -> list[str]:
    """The file's names for the wanted columns that it has."""
    if reading.wanted is None:
        return list(names)
    found = {find_column(name, names) for name in reading.wanted}
    return [name for name in names if name in found]


def no_column(name: str, shard: Shard, records: Records, spec: Files) -> str:
    """The message for a column that is not there, with the likely cause."""
    names = records.names
    advice = f"{hint(name, names)}; " if get_close_matches(name, names) else ""
    if shard.format in ("tsv", "csv") and not spec.columns:
        other = other_delimiter(names[0], spec.delimiter or "", 2) if len(names) == 1 else None
        advice += (
            f"if they are separated by {other!r}, set delimiter"
            if other
            else "its first row is taken as the header: if it has none, set columns, and if a "
            "title comes first, set skip_rows"
        )
    elif shard.format == "webdataset" and any("." in each for each in names):
        advice += "a member's column is all that follows the first dot in its name"
    else:
        advice += "name one of those, with `column` if the field is called otherwise"
    files = " and ".join(file.path for file in shard.files)
    return (
        f"{files}: there is no column {name!r}, only {listing(names)}; {advice.replace('?;', '?')}"
    )
