"""Documents from three sources: shuffle, mix, end each with eos, and pack them into full rows.

It is two comparisons, each on a part of its own: from raw text, and from ids.
"""

from pathlib import Path

import numpy as np

from comparison.packing.documents import LENGTH, PAD, ROWS, Documents
from comparison.work import Batch, Contender, Data, Part, Tally, Work

TEXT_TOKENS = 10_000_000
ID_TOKENS = 80_000_000


def make(path: Path, folder: Path, scale: float) -> Data:
    documents = Documents(path)
    text = Part(folder / "text", documents.write_text(folder / "text", TEXT_TOKENS * scale))
    ids = Part(folder / "ids", documents.write_ids(folder / "ids", ID_TOKENS * scale))
    title = (
        f"Three sources packed into rows of {LENGTH:,}: {text.expected['units'] / 1e6:.1f}M tokens "
        f"of JSONL text, and {ids.expected['units'] / 1e6:.1f}M as ids"
    )
    return Data(title, {"text": text, "ids": ids})


def take(batch: Batch) -> int:
    return int(np.count_nonzero(batch["input_ids"] != PAD))


def tally(batch: Batch) -> Tally:
    ids = batch["input_ids"]
    if ids.dtype != np.int32 or ids.shape[1] != LENGTH or len(ids) > ROWS:
        raise ValueError(f"a batch is {ids.dtype} {ids.shape}: not int32 rows of {LENGTH}")
    real = ids[ids != PAD]
    return {"units": len(real), "real": len(real), "padded": ids.size, "sum": int(real.sum())}


WORK = Work(
    input="documents",
    make=make,
    unit="tokens",
    cpu_per=100_000_000,
    take=take,
    tally=tally,
    requirements=Path(__file__).with_name("requirements.txt"),
    contenders=(
        Contender(
            "seqfeed-text",
            "seqfeed from text, cold",
            f"{__name__}.with_seqfeed:start_cold",
            part="text",
            ours=True,
            from_launch=True,
        ),
        Contender(
            "zephon-text",
            "Zephon from text",
            f"{__name__}.with_zephon:start_text",
            part="text",
            needs=("zephon", "tokenizers"),
            from_launch=True,
        ),
        Contender(
            "seqfeed-ids",
            "seqfeed from ids",
            f"{__name__}.with_seqfeed:start",
            epochs=4,
            part="ids",
            ours=True,
        ),
        Contender(
            "zephon-ids",
            "Zephon from ids",
            f"{__name__}.with_zephon:start_ids",
            workers=0,
            part="ids",
            needs=("zephon", "vortex-data"),
        ),
    ),
)
