"""The contenders that run in the trainer's own process, and need no other library."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from comparison.lines import encode, load_model, read_lines, split
from comparison.work import Read
from harness import epochs_of
from numpy_loop import NumpyLoop

PAIRS_A_CALL = 20_000


@contextmanager
def loop(folder: Path, _workers: int) -> Iterator[Read]:
    yield partial(epochs_of, NumpyLoop(pq.read_table(folder / "ids")))


@contextmanager
def tokenizer(folder: Path, workers: int) -> Iterator[Read]:
    """Run SentencePiece at its fastest, on strings that are in memory, and do nothing else."""
    model, lines = load_model(folder), read_lines(folder)
    calls = [split(lines[n : n + PAIRS_A_CALL]) for n in range(0, len(lines), PAIRS_A_CALL)]
    del lines
    yield lambda epochs: (encode(model, fields, workers) for fields in calls * epochs)
