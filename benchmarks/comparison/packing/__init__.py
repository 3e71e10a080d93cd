"""Documents from three sources: shuffle, mix, end each with eos, and pack them into full rows."""

from functools import partial
from pathlib import Path

import numpy as np

from comparison.packing.documents import LENGTH, PAD, ROWS, Documents
from comparison.work import Batch, Contender, Data, Part, Tally, Work

TEXT_TOKENS = 10_000_000
ID_TOKENS = 80_000_000


def make_text(path: Path, folder: Path, scale: float) -> Data:
    return _data(folder, Documents(path).write_text(folder, TEXT_TOKENS * scale), "JSONL text")


def make_ids(path: Path, folder: Path, scale: float) -> Data:
    return _data(folder, Documents(path).write_ids(folder, ID_TOKENS * scale), "ids")


def _data(folder: Path, expected: Tally, form: str) -> Data:
    title = f"{expected['units'] / 1e6:.1f}M tokens of {form}, three sources packed to {LENGTH:,}"
    return Data(title, {"whole": Part(folder, expected)})


def take(batch: Batch) -> int:
    return int(np.count_nonzero(batch["input_ids"] != PAD))


def tally(batch: Batch) -> Tally:
    ids = batch["input_ids"]
    if ids.dtype != np.int32 or ids.shape[1] != LENGTH or len(ids) > ROWS:
        raise ValueError(f"a batch is {ids.dtype} {ids.shape}: not int32 rows of {LENGTH}")
    real = ids[ids != PAD]
    return {"units": len(real), "real": len(real), "padded": ids.size, "sum": int(real.sum())}


_work = partial(
    Work,
    input="documents",
    unit="tokens",
    cpu_per=100_000_000,
    take=take,
    tally=tally,
    requirements=Path(__file__).with_name("requirements.txt"),
)
_OURS, _ZEPHON = f"{__name__}.with_seqfeed", f"{__name__}.with_zephon"

FROM_TEXT = _work(
    make=make_text,
    contenders=(
        Contender("seqfeed", "seqfeed, cold", f"{_OURS}:start_cold", ours=True, from_launch=True),
        Contender(
            "zephon",
            "Zephon",
            f"{_ZEPHON}:start_text",
            workers=1,
            needs=("zephon", "tokenizers"),
            from_launch=True,
        ),
    ),
)
FROM_IDS = _work(
    make=make_ids,
    contenders=(
        Contender("seqfeed", "seqfeed", f"{_OURS}:start", epochs=4, ours=True),
        Contender(
            "zephon", "Zephon", f"{_ZEPHON}:start_ids", workers=0, needs=("zephon", "vortex-data")
        ),
    ),
)
