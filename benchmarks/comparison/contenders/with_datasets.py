"""Hugging Face datasets: a DataLoader's workers take windows from the dataset's Arrow table."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import datasets
import numpy as np

from comparison.contenders.with_torch import read_windows
from comparison.lines import TSV, Lines
from comparison.windows import Allocate, Window, pad_table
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
def ids(folder: Path, workers: int) -> Iterator[Read]:
    dataset = datasets.Dataset.from_parquet(str(folder / "ids/*"), cache_dir=folder / "datasets")
    yield partial(read_windows, ArrowWindows(dataset), workers)


class ArrowLines(Lines):
    def take(self, ids: np.ndarray) -> list[str]:
        return self._lines.take(ids).to_pylist()


@contextmanager
def text(folder: Path, workers: int) -> Iterator[Read]:
    dataset = datasets.Dataset.from_text(str(folder / TSV), cache_dir=folder / "datasets")
    lines = dataset.data.table["text"].combine_chunks()
    yield partial(read_windows, ArrowLines(folder, workers, lines), workers)
