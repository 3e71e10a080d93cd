"""Comma-separated text, by RFC 4180: a quoted cell may hold delimiters, quotes and line ends.

Every cell is text. Python's parser is used since it tells the line of each record, which Arrow's
does not once a cell holds several lines.
"""

import csv
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from seqfeed.errors import DataError
from seqfeed_service.formats.common.delimited import Delimited, open_delimited
from seqfeed_service.formats.common.header import (
    HEADER_AGAIN,
    column_names,
    stray_value,
    unnamed_columns,
    wrong_count,
)
from seqfeed_service.formats.common.lines import NOT_UTF8, Lines
from seqfeed_service.formats.common.rowwise import in_runs
from seqfeed_service.formats.records import TEXT_BYTES_MAX, Piece, Reading, Records, select
from seqfeed_service.job.shards import Shard

# The parser would end a record at a lone CR. Decoding never gives this surrogate.
_HIDDEN_CR = "\ud80d"

_Row = tuple[int, list[str] | str]  # Its first line, and its cells or why it is bad.


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    path = shard.files[0].path
    table = open_delimited(path, reading, ",")
    spec, delimiter = table.spec, table.delimiter
    table, is_spaced = (table, False) if spec.columns else _look_for_spaces(path, table)
    rows = _Parser(path, table).rows(spaced=is_spaced)
    if not (first := next(rows, None)):
        return
    _, (line, cells) = first
    if isinstance(cells, str) and not spec.columns:
        raise DataError(f"{path}, line {line}: {cells}")
    names = column_names(path, [] if isinstance(cells, str) else cells, spec, delimiter)
    for run, size_bytes in in_runs(chain([first], rows) if spec.columns else rows, reading):
        yield Piece(len(run), size_bytes, partial(_load, run, names, table, reading))


def _look_for_spaces(path: str, table: Delimited) -> tuple[Delimited, bool]:
    """Return the table, still unread, and whether its header is typed as `a, b, c`.

    Such spaces then belong to no cell.
    """
    seen: list[Lines] = []

    def noted(lines: Lines) -> Lines:
        seen.append(lines)
        return lines

    tried = table._replace(lines=map(noted, table.lines))
    _, (_, cells) = next(_Parser(path, tried).rows(), (0, (0, "")))
    later = [cell for cell in cells[1:] if cell] if isinstance(cells, list) else []
    is_spaced = bool(later) and all(cell.startswith(" ") for cell in later)
    return table._replace(lines=chain(seen, table.lines)), is_spaced


class _Parser:
    def __init__(self, path: str, table: Delimited) -> None:
        self._path = path
        self._table = table
        self._start_record(table.spec.skip_rows + 1)

    def rows(self, *, spaced: bool = False) -> Iterator[tuple[int, _Row]]:
        """Yield the size and the content of each row that is not blank."""
        csv.field_size_limit(max(csv.field_size_limit(), TEXT_BYTES_MAX))
        reader = csv.reader(
            self._lines(), delimiter=self._table.delimiter, skipinitialspace=spaced, strict=True
        )
        while True:
            cells: list[str] | str
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as fault:
                cells = (
                    f"its quotes break CSV's rules ({fault}); double each quote in a quoted cell, "
                    'or set format = "tsv" and delimiter if quotes are plain text'
                )
                # Skipping it would take along every record that the open quote has swallowed.
                if self._table.spec.skip_rows + reader.line_num > self._line:
                    raise DataError(f"{self._path}, line {self._line}: {cells}") from None
            if self._is_undecodable:
                cells = NOT_UTF8
            elif self._hides_cr and isinstance(cells, list):
                cells = [cell.replace(_HIDDEN_CR, "\r") for cell in cells]
            if any(map(str.strip, cells)):
                yield self._size_bytes + 32 * len(cells), (self._line, cells)
            self._start_record(self._table.spec.skip_rows + reader.line_num + 1)

    def _start_record(self, line: int) -> None:
        self._line, self._size_bytes = line, 0
        self._is_undecodable = self._hides_cr = False

    def _lines(self) -> Iterator[str]:
        for lines in self._table.lines:
            has_cr = (lines.content[lines.stops] == ord("\r")).tolist()
            for raw, ends_with_cr in zip(lines.raw().to_pylist(), has_cr, strict=True):
                self._size_bytes += len(raw) + 1
                if self._size_bytes > TEXT_BYTES_MAX + 1:
                    raise DataError(
                        f"{self._path}, line {self._line}: the record is longer than "
                        f"{TEXT_BYTES_MAX >> 20} MiB, the limit; check that its quotes are closed"
                    )
                try:
                    line = raw.decode()
                except UnicodeDecodeError:
                    line, self._is_undecodable = raw.decode(errors="replace"), True
                if "\r" in line:
                    line, self._hides_cr = line.replace("\r", _HIDDEN_CR), True
                yield line + ("\r\n" if ends_with_cr else "\n")


def _load(run: list[_Row], names: list[str], table: Delimited, reading: Reading) -> Records:
    delimiter = table.delimiter
    bad: dict[int, str] = {}
    unnamed = unnamed_columns(names)
    for index, (_, cells) in enumerate(run):
        if isinstance(cells, str):
            bad[index] = cells
        elif len(cells) != len(names):
            bad[index] = wrong_count(len(cells), names, delimiter.join(cells), delimiter)
        elif table.has_header and len(names) > 1 and cells == names:
            bad[index] = HEADER_AGAIN
        elif unnamed and (stray := [at for at in unnamed if cells[at].strip()]):
            bad[index] = stray_value(stray[0])
    named = [name for name in names if name]
    column_at = {name: at for at, name in enumerate(names)}
    columns = {
        name: [None if index in bad else row[1][column_at[name]] for index, row in enumerate(run)]
        for name in select(named, reading)
    }
    return Records(columns, named, np.array([line for line, _ in run]), bad)
