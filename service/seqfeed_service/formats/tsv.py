"""Tab-separated text. Nothing is quoted or escaped, and every cell is text."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeed.errors import DataError
from seqfeed_service.formats.common.delimited import Delimited, open_delimited
from seqfeed_service.formats.common.header import (
    HEADER_AGAIN,
    column_names,
    stray_value,
    unnamed_columns,
    wrong_count,
)
from seqfeed_service.formats.common.lines import Lines, read_lines
from seqfeed_service.formats.common.quoting import csv_advice, quoting_findings
from seqfeed_service.formats.records import Piece, Reading, Records, name_record, select
from seqfeed_service.job.shards import Shard

_TOP = range(16 << 10)  # A later section looks for the header in the lines that start here.


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    path, span = shard.files[0].path, shard.span
    is_later = bool(span and span.start)
    table = open_delimited(path, reading, "\t", _TOP if is_later else span)
    names = None
    for every_line in table.lines:
        lines = every_line.without_blanks(table.delimiter)
        if names is None and lines.total:
            names = _names(shard._replace(section=None), lines, table)
            lines = lines if table.spec.columns else lines.only(slice(1, None))
        if names and not is_later:
            load = partial(_load, lines, names, table, reading)
            yield Piece(lines.total, every_line.size_bytes, load)
    for every_line in read_lines(path, reading, span) if is_later else ():
        if names is None:
            raise DataError(f"{path} starts with nothing but blank lines; remove them")
        lines = every_line.without_blanks(table.delimiter)
        yield Piece(
            lines.total, every_line.size_bytes, partial(_load, lines, names, table, reading)
        )


def _names(shard: Shard, lines: Lines, table: Delimited) -> list[str]:
    """Return the columns' names, given the file's first lines that are not blank."""
    path, spec, delimiter = shard.files[0].path, table.spec, table.delimiter
    first, bad = lines.only(slice(1)).text()
    if bad and not spec.columns:
        raise DataError(f"{name_record(shard, int(lines.numbers[0]))}: {bad[0]}")
    names = column_names(path, (first[0].as_py() or "").split(delimiter), spec, delimiter)
    if all(name[:1] == name[-1:] == '"' for name in names if name):
        advice = csv_advice(delimiter)
        raise DataError(f"{path} has its cells in quotes, which TSV takes for text; {advice}")
    return names


def _load(lines: Lines, names: list[str], table: Delimited, reading: Reading) -> Records:
    delimiter = table.delimiter
    text, bad = lines.text()
    rows = pc.split_pattern(text, delimiter)
    offsets = rows.offsets.to_numpy()
    counts = np.diff(offsets)
    wrong = counts != len(names)
    for index in np.flatnonzero(wrong).tolist():
        if index not in bad:
            line = text[index].as_py()
            bad[index] = wrong_count(int(counts[index]), names, line, delimiter)
            if any(cell[:1] == '"' and cell.count('"') % 2 for cell in line.split(delimiter)):
                bad[index] += f"; if its cells are quoted, {csv_advice(delimiter)}"

    def cells(column: int) -> pa.Array:
        return rows.values.take(pa.array(offsets[:-1] + column, mask=wrong))

    if table.has_header and len(names) > 1:
        again = pc.indices_nonzero(pc.equal(text, delimiter.join(names)))
        bad |= dict.fromkeys(again.to_pylist(), HEADER_AGAIN)
    for unnamed in unnamed_columns(names):
        filled = pc.not_equal(pc.utf8_trim_whitespace(cells(unnamed)), "")
        bad = dict.fromkeys(pc.indices_nonzero(filled).to_pylist(), stray_value(unnamed)) | bad
    named = [name for name in names if name]
    columns = {name: cells(names.index(name)) for name in select(named, reading)}
    findings = [f for name in columns for f in quoting_findings(name, columns[name], delimiter)]
    return Records(columns, named, lines.numbers, bad, findings)
