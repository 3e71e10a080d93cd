"""Windows are taken from the dataset's Arrow table, and tokenized in a DataLoader's workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import datasets
import numpy as np

from comparison.drivers import dataloader
from comparison.text.lines import TSV, Lines
from comparison.work import Read


class ArrowLines(Lines):
    def take(self, ids: np.ndarray) -> list[str]:
        return self._lines.take(ids).to_pylist()


@contextmanager
def start(folder: Path, workers: int) -> Iterator[Read]:
    dataset = datasets.Dataset.from_text(str(folder / TSV), cache_dir=folder / "datasets")
    lines = dataset.data.table["text"].combine_chunks()
    yield partial(dataloader.read, ArrowLines(folder, workers, lines), workers)
