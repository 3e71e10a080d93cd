from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from pathlib import Path

import pyarrow.parquet as pq

from comparison.work import Read
from numpy_loop import NumpyLoop


@contextmanager
def start(folder: Path, _workers: int) -> Iterator[Read]:
    loop = NumpyLoop(pq.read_table(folder / "ids"))
    yield lambda epochs: chain.from_iterable(repeat(loop, epochs))
