"""Workers run the function on each example of a window, then sort, cut and pad it in NumPy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from comparison.drivers import dataloader
from comparison.drivers.windows import Allocate, Window, pad_rows
from comparison.transform.word_dropout import drop_words
from comparison.work import Read
from corpus import FIELDS


class Transformed:
    def __init__(self, table: pa.Table, *, seeds_each: bool) -> None:
        self._seeds_each = seeds_each
        columns = [table[name].combine_chunks() for name in FIELDS]
        self._tokens = [column.values.to_numpy() for column in columns]
        self._offsets = [column.offsets.to_numpy() for column in columns]

    def __len__(self) -> int:
        return len(self._offsets[0]) - 1

    def pad(self, ids: np.ndarray, allocate: Allocate) -> Window:
        seed = int(torch.randint(2**62, ()))  # The DataLoader seeds torch's own in each worker.
        contexts: Iterable[SimpleNamespace] = repeat(_context(seed), len(ids))
        if self._seeds_each:
            contexts = map(_context, (ids + seed).tolist())
        spans = [offsets[ids + end].tolist() for offsets in self._offsets for end in (0, 1)]
        (source, target), sources, targets = self._tokens, [], []
        for a, b, c, d, context in zip(*spans, contexts, strict=True):
            example = drop_words({"src": source[a:b], "trg": target[c:d]}, context)
            sources.append(example["src"])
            targets.append(example["trg"])
        return pad_rows({"src": sources, "trg": targets}, allocate)


def _context(seed: int) -> SimpleNamespace:
    return SimpleNamespace(rng=np.random.default_rng(seed))


@contextmanager
def start(folder: Path, workers: int, *, seeds_each: bool = False) -> Iterator[Read]:
    source = Transformed(pq.read_table(folder / "ids"), seeds_each=seeds_each)
    yield partial(dataloader.read, source, workers)


start_seeding_each = partial(start, seeds_each=True)
