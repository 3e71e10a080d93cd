"""The tokenizer at its fastest, on strings that are in memory already. It does nothing else."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from comparison.text.lines import encode_fields, load_model, read_lines, split
from comparison.work import Read

PAIRS_A_CALL = 20_000


@contextmanager
def start(folder: Path, workers: int) -> Iterator[Read]:
    model, lines = load_model(folder), read_lines(folder)
    calls = [split(lines[n : n + PAIRS_A_CALL]) for n in range(0, len(lines), PAIRS_A_CALL)]
    del lines
    yield lambda epochs: (encode_fields(model, fields, workers) for fields in calls * epochs)
