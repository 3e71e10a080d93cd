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


def _peer(name: str, label: str, package: str, epochs: int, workers: int = 2) -> Contender:
    start = f"{__name__}.with_{name.replace('-', '_')}:start"
    return Contender(name, label, start, workers, epochs, needs=(package,))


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
        _peer("torch", "torch DataLoader", "torch", epochs=4),
        _peer("datasets", "Hugging Face datasets", "datasets", epochs=2),
        _peer("grain", "Grain", "grain", epochs=4),
        _peer("tf-service", "tf.data service", "tensorflow-cpu", epochs=2, workers=1),
    ),
)
