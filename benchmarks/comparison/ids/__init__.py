"""Pairs of token ids in Parquet shards: shuffle, sort, cut by the token budget, and pad."""

from pathlib import Path

from comparison import pairs
from comparison.work import Contender, Data, Part, Work
from corpus import Corpora


def make(corpora: Path, folder: Path, scale: float) -> Data:
    count = pairs.scaled(pairs.PAIRS, scale)
    Corpora(corpora).write_ids(folder, count, pairs.SHARDS)
    whole = Part(folder, pairs.expected_of_shards(folder / "ids"))
    return Data(f"{count:,} pairs of ids in {pairs.SHARDS} Parquet shards", {"whole": whole})


WORK = Work(
    input="corpora",
    make=make,
    unit="pairs",
    cpu_per=1_000_000,
    take=pairs.take,
    tally=pairs.tally,
    contenders=(
        Contender("seqfeed", "seqfeed", f"{__name__}.with_seqfeed:start", epochs=10, ours=True),
        Contender("loop", "NumPy loop", f"{__name__}.with_loop:start", workers=0, epochs=10),
    ),
)
