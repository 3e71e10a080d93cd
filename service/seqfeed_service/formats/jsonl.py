"""A JSON object on each line.

Arrow's own JSON reader is not used: it turns strings that look like dates into timestamps, and
one bad line costs it the whole block.
"""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from seqfeed_service.formats.lines import Lines, read_lines
from seqfeed_service.formats.records import Piece, Reading, Records, select
from seqfeed_service.job.shards import Shard


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    for every_line in read_lines(shard.files[0].path, reading.spec):
        lines = every_line.without_blanks()
        yield Piece(lines.total, lines.size_bytes, partial(_load, lines, reading))


def _load(lines: Lines, reading: Reading) -> Records:
    text, bad = lines.text()
    objects: list[dict[str, Any]] = []
    for index, line in enumerate(text.to_pylist()):
        try:
            objects.append({} if line is None else _parse(line))
        except ValueError as fault:
            objects.append({})
            bad[index] = str(fault)
    names = list({name: None for each in objects for name in each})
    columns = {name: [each.get(name) for each in objects] for name in select(names, reading)}
    return Records(columns, names, lines.numbers, bad)


def _parse(line: str) -> dict[str, Any]:
    try:
        value = json.loads(line)
    except json.JSONDecodeError as fault:
        raise ValueError(
            f"it is not JSON ({fault.msg}, at character {fault.pos + 1}); "
            "JSONL has one whole object on each line"
        ) from None
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    if not isinstance(value, dict):
        raise ValueError(f"it holds a JSON {type(value).__name__}, where an object is needed")
    return value
