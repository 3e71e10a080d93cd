"""Windows are taken from the dataset's Arrow table, in a DataLoader's workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import datasets
import numpy as np

from comparison.drivers import dataloader
from comparison.drivers.windows import Allocate, Window, pad_table
from comparison.work import Read


class ArrowWindows:
    def __init__(self, dataset: datasets.Dataset) -> None:
        # Indexing the dataset slices row by row, and so is far slower than Arrow's own take.
        self._table = dataset.data.table.combine_chunks()

    def __len__(self) -> int:
        return len(self._table)

    def pad(self, ids: np.ndarray, allocate: Allocate) -> Window:
        return pad_table(self._table.take(ids), allocate)


@contextmanager
def start(folder: Path, workers: int) -> Iterator[Read]:
    dataset = datasets.Dataset.from_parquet(str(folder / "ids/*"), cache_dir=folder / "datasets")
    yield partial(dataloader.read, ArrowWindows(dataset), workers)
