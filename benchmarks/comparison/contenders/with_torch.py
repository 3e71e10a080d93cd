"""torch's DataLoader on pairs. The corpus is in memory, and the forked workers share it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise, repeat
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from comparison.lines import Lines
from comparison.windows import (
    Allocate,
    Padder,
    Source,
    Window,
    batches,
    build,
    pad_rows,
    windows_in,
)
from comparison.word_dropout import drop_words
from comparison.work import Batch, Read
from corpus import FIELDS
from numpy_loop import NumpyLoop

Example = dict[str, np.ndarray]


class Windows(torch.utils.data.Dataset):
    """Whole windows, which the workers pad straight into shared memory."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __getitem__(self, number: int) -> tuple[torch.Tensor, np.ndarray]:
        buffer = torch.empty(0, dtype=torch.int32)

        def allocate(size: int) -> np.ndarray:
            if torch.utils.data.get_worker_info() is None:
                return buffer.resize_(size).numpy()
            # As torch's own collate function does, to save a copy on the way to the trainer.
            return buffer.set_(torch.UntypedStorage._new_shared(size * buffer.itemsize)).numpy()

        _, shapes = build(self._source, number, allocate)
        return buffer, shapes


def read_windows(source: Source, workers: int, epochs: int) -> Iterator[Batch]:
    numbers = range(epochs * windows_in(len(source)))
    loader = torch.utils.data.DataLoader(
        Windows(source), batch_size=None, sampler=numbers, num_workers=workers, collate_fn=tuple
    )
    for buffer, shapes in loader:
        yield from batches(buffer.numpy(), shapes)


@contextmanager
def ids(folder: Path, workers: int) -> Iterator[Read]:
    yield partial(read_windows, Padder(pq.read_table(folder / "ids")), workers)


@contextmanager
def text(folder: Path, workers: int) -> Iterator[Read]:
    yield partial(read_windows, Lines(folder, workers), workers)


class Transformed(torch.utils.data.Dataset):
    """Pairs with word dropout, as a `Source` of whole windows or as a dataset of examples."""

    def __init__(self, table: pa.Table, *, seeds_each: bool = False) -> None:
        self._seeds_each = seeds_each
        columns = [table[name].combine_chunks() for name in FIELDS]
        self._tokens = [column.values.to_numpy() for column in columns]
        self._offsets = [column.offsets.to_numpy() for column in columns]

    def __len__(self) -> int:
        return len(self._offsets[0]) - 1

    def __getitems__(self, ids: np.ndarray) -> list[Example]:
        (source, target), context = self._tokens, _context(_seed())
        return [
            drop_words({"src": source[a:b], "trg": target[c:d]}, context)
            for a, b, c, d in zip(*self._edges(ids), strict=True)
        ]

    def pad(self, ids: np.ndarray, allocate: Allocate) -> Window:
        seed = _seed()
        contexts: Iterable[SimpleNamespace] = repeat(_context(seed), len(ids))
        if self._seeds_each:
            contexts = map(_context, (ids + seed).tolist())
        (source, target), sources, targets = self._tokens, [], []
        for a, b, c, d, context in zip(*self._edges(ids), contexts, strict=True):
            example = drop_words({"src": source[a:b], "trg": target[c:d]}, context)
            sources.append(example["src"])
            targets.append(example["trg"])
        return pad_rows({"src": sources, "trg": targets}, allocate)

    def _edges(self, ids: np.ndarray) -> list[list[int]]:
        """Return where the sources start, where they stop, and then the same for the targets."""
        return [offsets[ids + end].tolist() for offsets in self._offsets for end in (0, 1)]


def _seed() -> int:
    return int(torch.randint(2**62, ()))  # The DataLoader seeds torch's generator in each worker.


def _context(seed: int) -> SimpleNamespace:
    return SimpleNamespace(rng=np.random.default_rng(seed))


@contextmanager
def windows(folder: Path, workers: int, *, seeds_each: bool = False) -> Iterator[Read]:
    """Run the function on each example of a window, then sort, cut and pad it in NumPy."""
    source = Transformed(pq.read_table(folder / "ids"), seeds_each=seeds_each)
    yield partial(read_windows, source, workers)


# It seeds a generator for each example, as seqfeed must, so that no draw depends on a neighbour.
seeded = partial(windows, seeds_each=True)


class Sampler(NumpyLoop):
    """A batch sampler, which can only go by the lengths before the function."""

    def ids(self, epochs: int) -> Iterator[np.ndarray]:
        for _ in range(epochs):
            for window, edges in map(self._sorted, self._windows()):
                cut = [window[start:stop] for start, stop in pairwise(edges)]
                yield from (cut[number] for number in self._rng.permutation(len(cut)))


def collate(examples: list[Example]) -> Batch:
    """Return arrays, since tensors this small cost more in shared memory than through a pipe."""
    batch = {}
    for name in FIELDS:
        rows = [example[name] for example in examples]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        is_real = np.arange(lengths.max()) < lengths[:, None]
        batch[name] = np.zeros(is_real.shape, np.int32)
        batch[name][is_real] = np.concatenate(rows)
    return batch


@contextmanager
def examples(folder: Path, workers: int) -> Iterator[Read]:
    """Use a dataset of examples, a batch sampler and a collate function, as torch's docs do."""
    table = pq.read_table(folder / "ids")
    dataset, sampler = Transformed(table), Sampler(table)
    yield lambda epochs: torch.utils.data.DataLoader(
        dataset, batch_sampler=sampler.ids(epochs), num_workers=workers, collate_fn=collate
    )
