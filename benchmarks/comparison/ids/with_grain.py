"""Each worker holds the corpus in memory."""

from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from comparison.drivers import grain_processes
from comparison.drivers.windows import Padder
from comparison.work import Read


def load(shards: Path) -> Padder:
    return Padder(pq.read_table(shards))


def start(folder: Path, workers: int) -> AbstractContextManager[Read]:
    pairs = pq.read_table(folder / "ids", columns=[]).num_rows
    return grain_processes.start(partial(load, folder / "ids"), pairs, workers)
