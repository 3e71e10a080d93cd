"""Pairs of token ids in Parquet shards: shuffle, sort, cut by the token budget, and pad."""

from pathlib import Path

from comparison import pairs
from comparison.work import Contender, Data, Part, Work
from corpus import Corpora

PART = 400_000  # For the peer that goes example by example.


def make(corpora: Path, folder: Path, scale: float) -> Data:
    count = pairs.scaled(pairs.PAIRS, scale)
    parts = {}
    for name, size in (("whole", count), ("part", pairs.scaled(PART, scale))):
        Corpora(corpora).write_ids(folder / name, size, pairs.SHARDS)
        parts[name] = Part(folder / name, pairs.expected_of_shards(folder / name / "ids"))
    return Data(f"{count:,} pairs of ids in {pairs.SHARDS} Parquet shards", parts)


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
        Contender(
            "torch", "torch DataLoader", f"{__name__}.with_torch:start", epochs=5, needs=("torch",)
        ),
        Contender(
            "datasets",
            "Hugging Face datasets",
            f"{__name__}.with_datasets:start",
            epochs=4,
            needs=("datasets",),
        ),
        Contender("grain", "Grain", f"{__name__}.with_grain:start", epochs=5, needs=("grain",)),
        Contender(
            "tf-service",
            "tf.data service, whole windows",
            f"{__name__}.with_tf_service:start_windows",
            epochs=3,
            needs=("tensorflow-cpu",),
        ),
        Contender(
            "tf-buckets",
            "tf.data service, its own buckets",
            f"{__name__}.with_tf_service:start_buckets",
            part="part",
            needs=("tensorflow-cpu",),
        ),
    ),
)
