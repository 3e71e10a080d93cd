"""A DataLoader as torch's docs write one: a dataset of examples, a batch sampler and a collate."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from comparison.transform.word_dropout import drop_words
from comparison.work import Batch, Read
from corpus import FIELDS
from numpy_loop import WINDOW, NumpyLoop

Example = dict[str, np.ndarray]


class Examples(torch.utils.data.Dataset):
    def __init__(self, table: pa.Table) -> None:
        columns = [table[name].combine_chunks() for name in FIELDS]
        self._tokens = [column.values.to_numpy() for column in columns]
        self._offsets = [column.offsets.to_numpy() for column in columns]

    def __getitems__(self, ids: np.ndarray) -> list[Example]:
        context = SimpleNamespace(rng=np.random.default_rng(int(torch.randint(2**62, ()))))
        spans = [offsets[ids + end].tolist() for offsets in self._offsets for end in (0, 1)]
        source, target = self._tokens
        return [
            drop_words({"src": source[a:b], "trg": target[c:d]}, context)
            for a, b, c, d in zip(*spans, strict=True)
        ]


class Sampler(NumpyLoop):
    """It can only go by the lengths before the function."""

    def ids(self, epochs: int) -> Iterator[np.ndarray]:
        for _ in range(epochs):
            shuffled = self._rng.permutation(len(self._fields[FIELDS[0]][1]))
            for first in range(0, len(shuffled), WINDOW):
                window, edges = self._sorted(shuffled[first : first + WINDOW])
                batches = [window[start:stop] for start, stop in pairwise(edges)]
                yield from (batches[number] for number in self._rng.permutation(len(batches)))


def collate(examples: list[Example]) -> Batch:
    """Arrays, since tensors this small cost more in shared memory than they do through a pipe."""
    batch = {}
    for name in FIELDS:
        rows = [example[name] for example in examples]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        is_real = np.arange(lengths.max()) < lengths[:, None]
        batch[name] = np.zeros(is_real.shape, np.int32)
        batch[name][is_real] = np.concatenate(rows)
    return batch


@contextmanager
def start(folder: Path, workers: int) -> Iterator[Read]:
    table = pq.read_table(folder / "ids")
    examples, sampler = Examples(table), Sampler(table)
    yield lambda epochs: torch.utils.data.DataLoader(
        examples, batch_sampler=sampler.ids(epochs), num_workers=workers, collate_fn=collate
    )
