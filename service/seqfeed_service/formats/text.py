"""Plain text, a record a line: one file, or a file for each column. Blank lines are records."""

from collections.abc import Iterator, Sequence
from functools import partial

from seqfeed.errors import DataError
from seqfeed_service.formats.common.lines import Lines, read_lines
from seqfeed_service.formats.common.shifts import shift_findings
from seqfeed_service.formats.records import Piece, Reading, Records
from seqfeed_service.job.schema import Source
from seqfeed_service.job.shards import Shard


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    spec = reading.spec
    names = list(spec.files) if isinstance(spec.files, dict) else spec.columns or ["text"]
    readers = [
        (each for each in read_lines(f.path, reading, shard.span) if each.total)
        for f in shard.files
    ]
    held = [next(reader, None) for reader in readers]
    done = 0
    while sides := [lines for lines in held if lines]:
        if len(sides) < len(held):
            is_streamed = isinstance(reading.spec, Source) and reading.spec.streaming
            raise _unequal(shard, done, held, readers, is_streamed)
        count = min(lines.total for lines in sides)
        heads = [lines.only(slice(count)) for lines in sides]
        yield Piece(count, sum(head.size_bytes for head in heads), partial(_load, names, heads))
        done += count
        held = [
            lines.only(slice(count, None)) if lines.total > count else next(reader, None)
            for lines, reader in zip(sides, readers, strict=True)
        ]


def _load(names: list[str], sides: list[Lines]) -> Records:
    columns, bad = {}, dict[int, str]()
    for name, lines in zip(names, sides, strict=True):
        columns[name], own = lines.text()
        bad |= {index: f"column {name!r}: {why}" for index, why in own.items()}
    pairs = zip(names[1:], sides[1:], strict=True)
    findings = [each for name, lines in pairs for each in shift_findings(name, sides[0], lines)]
    return Records(columns, names, sides[0].numbers, bad, findings)


def _unequal(
    shard: Shard,
    done: int,
    held: list[Lines | None],
    readers: Sequence[Iterator[Lines]],
    is_streamed: bool,
) -> DataError:
    counts = [
        done + (lines.total if lines else 0) + sum(more.total for more in reader)
        for lines, reader in zip(held, readers, strict=True)
    ]
    told = " but ".join(
        f"{file.path} has {count} lines" for file, count in zip(shard.files, counts, strict=True)
    )
    late = ". They were streamed, so their pairs so far may have been wrong" * is_streamed
    return DataError(f"line-parallel files must have as many lines each: {told}{late}")
