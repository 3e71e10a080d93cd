"""The top of a TSV or CSV file: Excel's `sep=` line, and the rows that the job skips."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from seqfeed.errors import DataError
from seqfeed_service.formats.common.lines import Lines, read_utf8, split_lines
from seqfeed_service.formats.records import Reading
from seqfeed_service.job.schema import Files

_SEP_LINE = re.compile(r'("?)sep=([^"\r\w])\1', re.IGNORECASE)
_SKIPPED_ROWS_SEEN_MAX = 100


class Delimited(NamedTuple):
    spec: Files  # The job's keys, with the delimiter and `skip_rows` that a `sep=` line implies.
    delimiter: str
    # Whether a header is read or skipped. If none is, a row that holds the columns' names is data.
    has_header: bool
    lines: Iterator[Lines]  # The lines after the skipped rows.


def open_delimited(
    path: str, reading: Reading, default_delimiter: str, span: range | None = None
) -> Delimited:
    spec, runs = reading.spec, split_lines(path, read_utf8(path, reading, span), 0)
    first = next(runs, None)
    seen = min(max(spec.skip_rows, 1), _SKIPPED_ROWS_SEEN_MAX)
    top = [line or "" for line in first.only(slice(seen)).text()[0].to_pylist()] if first else []
    if top and (told := _SEP_LINE.fullmatch(top[0])):
        if not spec.skip_rows and spec.delimiter not in (None, told[2]):
            raise DataError(
                f"{path} starts with {top[0]!r}, but delimiter is {spec.delimiter!r}; leave out "
                "delimiter, or set skip_rows = 1 if that line is wrong"
            )
        update = {"delimiter": spec.delimiter or told[2], "skip_rows": max(spec.skip_rows, 1)}
        spec = spec.model_copy(update=update)
    delimiter = spec.delimiter or default_delimiter
    skipped = [
        [cell.strip('" ').casefold() for cell in line.split(delimiter)]
        for line in top[: spec.skip_rows]
    ]
    has_header = not spec.columns or [name.casefold() for name in spec.columns] in skipped
    lines = (run.after(spec.skip_rows) for run in chain([first] if first else [], runs))
    return Delimited(spec, delimiter, has_header, lines)
