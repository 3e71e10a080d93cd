"""Pairs of ids, with a Python function on every example before they are sorted, cut and padded."""

import shutil
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from comparison import pairs
from comparison.transform import word_dropout
from comparison.work import Contender, Data, Part, Work
from corpus import Corpora
from numpy_loop import WINDOW

# It follows the job's [batch]. With a transform, the default window would be smaller.
TRANSFORM = f'window = {WINDOW}\n[[transform]]\ncall = "word_dropout:drop_words"\n'


def make(corpora: Path, folder: Path, scale: float) -> Data:
    count = pairs.scaled(pairs.PAIRS, scale)
    job = Corpora(corpora).write_ids(folder, count, pairs.SHARDS)
    job.write_text(job.read_text() + TRANSFORM)
    shutil.copy(word_dropout.__file__, folder)
    stored = pairs.expected_of_shards(folder / "ids")
    sources = len(pc.list_flatten(pq.read_table(folder / "ids", columns=["src"])["src"]))
    expected = {
        "units": count,
        "trg": stored["trg"],
        "real": stored["real"] - word_dropout.DROPPED * (sources - count),
        "src": stored["src"] * (1 - word_dropout.DROPPED),
    }
    title = f"{count:,} pairs of ids, with word dropout in Python on each"
    return Data(title, {"whole": Part(folder, expected)})


def _peer(name: str, label: str, start: str) -> Contender:
    return Contender(name, label, f"{__name__}.{start}", needs=("torch",))


WORK = Work(
    input="corpora",
    make=make,
    unit="pairs",
    cpu_per=1_000_000,
    take=pairs.take,
    tally=pairs.tally,
    tolerance={"real": 0.01, "src": 0.02},  # Each side draws its own random numbers.
    contenders=(
        Contender("seqfeed", "seqfeed", "comparison.ids.with_seqfeed:start", ours=True),
        _peer("torch", "DataLoader of examples", "with_torch_items:start"),
        _peer("torch-windows", "DataLoader of whole windows", "with_torch_windows:start"),
        # As seqfeed must, so that an example's draws do not depend on its neighbours.
        _peer(
            "torch-seeded",
            "Whole windows, a generator an example",
            "with_torch_windows:start_seeding_each",
        ),
    ),
)
