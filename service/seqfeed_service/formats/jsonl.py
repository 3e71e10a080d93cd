"""A JSON object on each line.

Arrow's own JSON reader is not used: it turns strings that look like dates into timestamps, and
one bad line costs it the whole block.
"""

from collections.abc import Iterator
from functools import partial

from seqfeed.errors import DataError
from seqfeed_service.formats.common.json_values import parse_json
from seqfeed_service.formats.common.lines import NOT_UTF8, Lines, read_lines
from seqfeed_service.formats.common.rowwise import BadRecord, Row, records_of
from seqfeed_service.formats.records import Piece, Reading, Records
from seqfeed_service.job.shards import Shard

_ADVICE = "; JSONL has one whole object on each line"


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    path = shard.files[0].path
    return pieces_of_lines(path, read_lines(path, reading, shard.span), reading)


def pieces_of_lines(path: str, runs: Iterator[Lines], reading: Reading) -> Iterator[Piece]:
    has_begun = False
    for every_line in runs:
        lines = every_line.without_blanks()
        if lines.total and not has_begun:
            has_begun = True
            _check_is_lines(path, lines.only(slice(1)).raw()[0].as_py().strip())
        yield Piece(lines.total, every_line.size_bytes, partial(_load, path, lines, reading))


def _check_is_lines(path: str, first_line: bytes) -> None:
    """Refuse one JSON value over many lines. Skipping its bad lines would leave just the last."""
    if first_line == b"{":
        raise DataError(
            f"{path} is one JSON value over several lines{_ADVICE}. If it holds the records "
            "under a key, take them out, as with `jq -c '.data[]'`"
        )
    if first_line.startswith(b"[") and not first_line.endswith(b"]"):
        raise DataError(f'{path} is one JSON value over several lines; set format = "json"')


def _load(path: str, lines: Lines, reading: Reading) -> Records:
    return records_of(path, lines.text()[0].to_pylist(), _parse, lines.numbers, reading)


def _parse(line: str | None) -> Row:
    if line is None:
        raise BadRecord(NOT_UTF8)
    value = parse_json(line, _ADVICE)
    if not isinstance(value, dict):
        other = '; for one array of objects, set format = "json"' * isinstance(value, list)
        raise BadRecord(f"it holds a JSON {type(value).__name__}{_ADVICE}{other}")
    return value
