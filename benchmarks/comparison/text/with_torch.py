"""The lines are in memory, and the forked workers share them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from comparison.drivers import dataloader
from comparison.text.lines import Lines
from comparison.work import Read


@contextmanager
def start(folder: Path, workers: int) -> Iterator[Read]:
    yield partial(dataloader.read, Lines(folder, workers), workers)
