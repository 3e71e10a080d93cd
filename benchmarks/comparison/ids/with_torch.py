"""The corpus is in memory, and the forked workers share it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from comparison.drivers import dataloader
from comparison.drivers.windows import Padder
from comparison.work import Read


@contextmanager
def start(folder: Path, workers: int) -> Iterator[Read]:
    yield partial(dataloader.read, Padder(pq.read_table(folder / "ids")), workers)
