"""For formats that are read a record at a time: gathers records into pieces, and into columns."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqfeed.errors import DataError
from seqfeed_service.formats.common.header import COLUMNS_MAX
from seqfeed_service.formats.records import PIECE_BYTES, Piece, Reading, Records, select

Raw = TypeVar("Raw")
Row = dict[str, Any]

# What Python needs to hold even an empty record, so that a run of them fills a piece too.
_RECORD_BYTES_MIN = 128
_EMPTY_CELLS_MAX = 1 << 23


class BadRecord(ValueError):
    """This record cannot be used, but the next can be found.

    The message says why, as in "it is not JSON".
    """


def in_runs(sized: Iterable[tuple[int, Raw]], reading: Reading) -> Iterator[tuple[list[Raw], int]]:
    """Gather pairs of a size and a record into pieces. Yield each one's records and size."""
    run: list[Raw] = []
    size_bytes = 0
    for size, raw in sized:
        run.append(raw)
        size_bytes += max(size, _RECORD_BYTES_MIN)
        if size_bytes >= (reading.piece_bytes or PIECE_BYTES):
            yield run, size_bytes
            run, size_bytes = [], 0
    if run:
        yield run, size_bytes


def pieces_of(
    path: str, sized: Iterable[tuple[int, Raw]], parse: Callable[[Raw], Row], reading: Reading
) -> Iterator[Piece]:
    """Yield the pieces of a file, given each record's size in bytes and its raw form.

    `parse` turns a raw record into a dict by column, or raises BadRecord. It is called only when a
    piece is loaded, by which time the file may be closed. Records are numbered 1, 2, 3 and so on.
    To name them by their lines instead, use `in_runs` and `records_of`.
    """
    done = 0
    for run, size_bytes in in_runs(sized, reading):
        numbers = np.arange(done + 1, done + len(run) + 1)
        yield Piece(len(run), size_bytes, partial(records_of, path, run, parse, numbers, reading))
        done += len(run)


def records_of(
    path: str,
    run: list[Raw],
    parse: Callable[[Raw], Row],
    numbers: NDArray[np.int64],
    reading: Reading,
) -> Records:
    rows: list[Row] = []
    bad: dict[int, str] = {}
    for index, raw in enumerate(run):
        try:
            rows.append(parse(raw))
        except BadRecord as fault:
            rows.append({})
            bad[index] = str(fault)
    names = list({name: None for row in rows for name in row})
    selected = select(names, reading)
    empty_cells = len(selected) * len(rows) - sum(map(len, rows))
    if len(selected) > COLUMNS_MAX or empty_cells > _EMPTY_CELLS_MAX:
        raise DataError(
            f"{path}: {len(rows)} records have {len(selected)} different columns among them; "
            "give all records the same columns, or declare the fields that you need"
        )
    columns = {name: [row.get(name) for row in rows] for name in selected}
    return Records(columns, names, numbers, bad)
