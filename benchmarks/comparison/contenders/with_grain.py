"""Grain, with worker processes that each hold the corpus, and send windows in shared memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import grain
import numpy as np
import pyarrow.parquet as pq

from comparison.lines import Lines, read_lines
from comparison.windows import Padder, Source, Window, batches, build, windows_in
from comparison.work import Batch, Read
from harness import scratch_folder, wait_until

_source: Source  # Each worker loads its own, which is quicker than having it pickled.


def ids(folder: Path, workers: int) -> AbstractContextManager[Read]:
    pairs = pq.read_table(folder / "ids", columns=[]).num_rows
    return _start(partial(_load_ids, folder / "ids"), pairs, workers)


def text(folder: Path, workers: int) -> AbstractContextManager[Read]:
    return _start(partial(Lines, folder, workers), len(read_lines(folder)), workers)


def _load_ids(shards: Path) -> Padder:
    return Padder(pq.read_table(shards))


@contextmanager
def _start(load: Callable[[], Source], pairs: int, workers: int) -> Iterator[Read]:
    """Workers take seconds to spawn. Like seqfeed's they are up before the stopwatch, and idle."""
    with scratch_folder() as signals:
        dataset = grain.MapDataset.range(2**31).map(_build)
        dataset = dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
        options = grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=2)
        with closing(iter(dataset.mp_prefetch(options, partial(_join, load, signals)))) as windows:
            windows.start_prefetch()
            for number in range(workers):
                wait_until((signals / str(number)).exists)

            def read(epochs: int) -> Iterator[Batch]:
                (signals / "go").touch()
                for buffer, shapes in islice(windows, epochs * windows_in(pairs)):
                    yield from batches(np.asarray(buffer), shapes)

            yield read


def _join(load: Callable[[], Source], signals: Path, number: int, _workers: int) -> None:
    global _source
    try:
        _source = load()
    finally:  # A failure then reaches the trainer through Grain.
        (signals / str(number)).touch()
    wait_until((signals / "go").exists)


def _build(number: int) -> Window:
    return build(_source, number, partial(np.empty, dtype=np.int32))
