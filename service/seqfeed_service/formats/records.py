"""What a format's reader is given and what it yields, and how columns are found by name.

A reader is a function `read(shard, reading)` in a module of this package, with a line in the table
`job.built_ins.FORMATS`. It works in two steps:

1. It goes through the shard from front to back, and yields a `Piece` for each run of records. This
   step only finds where records end and counts them, so it should be cheap.

2. Whoever wants a piece's content calls its `load`, which parses those records into `Records`. A
   worker passes over the pieces that other workers prepare, and never loads them.

The `Reading` says how the job wants the file read, and which of its columns are of use. Most
readers need not build pieces themselves. Given each raw record with its size, and a function that
parses one into a dict, `common.rowwise.pieces_of` does the rest. `recordio.py` is a short example.

A record that is bad by itself goes into `Records.bad`, so that the job may skip it. If the next
record cannot be found, the reader raises a DataError. A reader never sees a shard whose files are
all empty.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqfeed.errors import DataError
from seqfeed_service.files.remote import without_query
from seqfeed_service.files.streams import is_empty
from seqfeed_service.formats.common.header import other_delimiter
from seqfeed_service.job.built_ins import FORMATS, format_module, format_named
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import Shard
from seqfeed_service.util.activity import activity
from seqfeed_service.util.findings import Finding
from seqfeed_service.util.messages import hint, quoted

# A piece holds about this much of a file once decompressed, and one record at least.
PIECE_BYTES = 4 << 20
RECORD_BYTES_MAX = 256 << 20
TEXT_BYTES_MAX = 64 << 20  # Parsing and tokenizing need many times the size of the text.
NESTING_MAX = 64

# One column: an Arrow array or a list of Python values. A record without a value has null or None.
Values = Any

# The format and path of each file that was read as a JSON array, and so is not numbered by line.
json_arrays: set[tuple[str, str]] = set()


class Reading(NamedTuple):
    """What the caller asks of a reader.

    A job may spell a column in another case than the file does, so match names with `select` or
    `is_wanted`. A wanted column that the file lacks is no error here, since the caller reports it.
    """

    spec: Files  # The job's keys for these files, such as `delimiter` and `skip_rows`.
    # The columns that the caller will use, or None for all. A reader may leave out the others.
    wanted: Sequence[str] | None
    # Columns with heavy values. Where such a value lies in the file as it is, a reader may give a
    # `Payload`, which says where, instead of the bytes. Giving the bytes is always right too.
    by_range: Sequence[str] = ()
    # A streaming source asks for smaller pieces, so that it can start at once. 0 means PIECE_BYTES.
    piece_bytes: int = 0
    # The user's own formats, by "module:function". Each takes a file, its name and its path.
    functions: Mapping[str, Callable[..., Generator[Any]]] = {}


class Records(NamedTuple):
    """The parsed content of one piece, column by column.

    `numbers` and every column have one entry for each record of the piece, bad ones included.
    """

    columns: dict[str, Values]  # The wanted columns at least, under the file's own names.
    names: list[str]  # Every column that these records have, wanted or not.
    numbers: NDArray[np.int64]  # Each record's line or number in the file, from 1, for messages.
    # Why a record cannot be used, as in "it is not JSON", by its index in the piece. Such a record
    # still takes an id, so that skipping it does not renumber the others.
    bad: dict[int, str]
    findings: Sequence[Finding] = ()  # What is allowed but looks like a mistake, for a warning.
    # For a column, why it has no value at an index. The record is bad if a field takes that column.
    lacking: Mapping[str, Mapping[int, str]] = {}
    # The records that the file itself marks to be left out, by index, with the reason to count.
    dropped: Mapping[int, str] = {}


class Stored(NamedTuple):
    """The bytes of a shard's first file that hold some records' ids, end to end."""

    start: int
    stop: int
    dtype: str


class Piece(NamedTuple):
    """Consecutive records of a shard, which are counted but perhaps not yet parsed.

    Blocks are made of whole pieces, by their sizes, and blocks can decide a stream's order. So a
    file's pieces and their sizes must be the same on every machine and in every release. They may
    depend on its content and on the `Reading`, but never on its path, its compression or on timing.
    """

    records: int  # How many there are, bad ones included.
    size_bytes: int  # About how large they are once decompressed. See `Reading.piece_bytes`.
    # It parses the records. It may be called never, or more than once, and must still work after
    # the reader has moved on or closed the file.
    load: Callable[[], Records]
    stored: Stored | None = None  # Only a format with `holds_ids` gives this.


def read_shard(shard: Shard, reading: Reading) -> Generator[Piece]:
    """Yield the shard's pieces from its format's reader, leaving out those without records.

    It raises DataError for a file that cannot be read further, and OSError for a fault of storage.
    """
    if all(map(is_empty, shard.files)):
        return
    pieces = format_module(shard.format).read(shard, reading)
    if library := format_named(shard.format).library:
        pieces = _noting(f"the {library} reader on {without_query(shard.files[0].path)}", pieces)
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


def name_record(shard: Shard, number: int | str) -> str:
    """Say where a record is, for a message. The text ends with the number."""
    is_array = (shard.format, shard.files[0].path) in json_arrays
    unit = "line" if shard.has_lines and not is_array else "record"
    numbered = shard.files[:1] if format_named(shard.format).folders else shard.files
    files = " and ".join(without_query(file.path) for file in numbered)
    # Without an index, those before a section were not counted.
    if shard.span and shard.span.start and (shard.has_lines or shard.format == "tokens"):
        files += f", counting {unit}s from byte {shard.span.start:,}"
    return f"{files}, {unit} {number}"


def as_list(values: Values) -> list[Any]:
    return values if isinstance(values, list) else list(values.to_pylist())


def too_large(where: str, size_bytes: int) -> DataError:
    return DataError(
        f"{where}: {size_bytes:,} bytes are past the limit of {RECORD_BYTES_MAX >> 20} MiB for one "
        "record; the file is damaged, or its records need splitting"
    )


def is_among(name: str, wanted: Sequence[str]) -> bool:
    """Return whether `find_column` could give the file's column `name` for one of `wanted`."""
    return any(name.strip().casefold() == each.strip().casefold() for each in wanted)


def is_wanted(name: str, wanted: Sequence[str] | None) -> bool:
    """Do as `is_among`, but also for a column that a wanted path leads into. None wants all."""
    return wanted is None or any(find_root(each, [name])[0] is not None for each in wanted)


def find_column(name: str, names: Sequence[str]) -> str | None:
    """Return the column called `name`, or else the only one that differs in case and spacing."""
    if name in names:
        return name
    alike = [each for each in names if each.strip().casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def find_root(path: str, names: Sequence[str]) -> tuple[str | None, str | None]:
    """Return the column with the longest name that `path` starts with, and the rest of the path."""
    start = path
    while (found := find_column(start, names)) is None and "." in start:
        start = start.rpartition(".")[0]
    return found, None if start == path else path[len(start) + 1 :]


def select(names: Sequence[str], reading: Reading) -> list[str]:
    """Return the file's own names for the wanted columns that it has, in the file's order."""
    if reading.wanted is None:
        return list(names)
    found = {find_root(name, names)[0] for name in reading.wanted}
    return [name for name in names if name in found]


def no_column(name: str, shard: Shard, names: Sequence[str], spec: Files) -> str:
    """Return the message for a column that is not among `names`, with the likely cause."""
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
    elif own := format_named(shard.format).advice:
        advice += own
    elif other := next(_other_formats(shard, names), None):
        advice += other
    else:
        advice += "name one of those, with `column` if the field is called otherwise"
    files = " and ".join(file.path for file in shard.files)
    advice = advice.replace("?;", "?")
    return f"{files}: there is no column {name!r}, only {quoted(names)}; {advice}"


def _other_formats(shard: Shard, names: Sequence[str]) -> Iterator[str]:
    for name, known in FORMATS.items():
        for column in known.signs.keys() & names if name != shard.format else ():
            yield f'if these are {known.signs[column]}, set format = "{name}"'
