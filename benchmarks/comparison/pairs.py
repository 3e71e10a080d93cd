"""What the works on translation pairs share: their size, and how a batch is taken and counted."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from comparison.work import Batch, Tally
from corpus import FIELDS, MAX_TOKENS

CORES = 2  # A peer's threads in all: as many as seqfeed has workers.
PAIRS = 1_000_000
SHARDS = 20


def scaled(pairs: int, scale: float) -> int:
    return max(1, round(pairs * scale / SHARDS)) * SHARDS


def take(batch: Batch) -> int:
    source, _target = batch["src"], batch["trg"]
    return len(source)


def tally(batch: Batch) -> Tally:
    """The pad id is 0, and no token has it."""
    found = {"units": take(batch), "real": 0, "padded": 0}
    for name in FIELDS:
        ids = np.asarray(batch[name])
        if ids.dtype != np.int32 or len(ids) != found["units"] or ids.size > MAX_TOKENS:
            raise ValueError(f"{name} is {ids.dtype} {ids.shape}: not int32 within the budget")
        found["real"] += int(np.count_nonzero(ids))
        found["padded"] += ids.size
        found[name] = int(ids.sum())
    return found


def expected_of_shards(folder: Path) -> Tally:
    table = pq.read_table(folder)
    tokens = {name: pc.list_flatten(table[name]) for name in FIELDS}
    sums = {name: pc.sum(ids).as_py() for name, ids in tokens.items()}
    return {"units": len(table), "real": sum(map(len, tokens.values()))} | sums
