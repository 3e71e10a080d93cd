"""The main job beside what one would write by hand: streaming ids, and preparing raw text.

python benchmarks/translation.py CORPORA
"""

import argparse
import gzip
import shutil
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import sentencepiece

import seqfeed
from corpus import FIELDS, Corpora
from harness import daemon, prepare, print_table, ratios, scratch_folder, spread, timed
from numpy_loop import NumpyLoop

PAIRS = 1_000_000
SHARDS = 20
EPOCHS = 10
Loader = Iterable[Mapping[str, np.ndarray]]


def consume(loader: Loader) -> None:
    """A trainer that takes no time: it only takes hold of each array."""
    pairs = 0
    for _ in range(EPOCHS):
        for batch in loader:
            source, _target = batch["src"], batch["trg"]
            pairs += len(source)
    assert pairs == EPOCHS * PAIRS


def inspect(loader: Loader) -> tuple[float, int]:
    """An epoch's share of padding, and the sum of its ids. The pad id is 0."""
    real = padded = total = 0
    for batch in loader:
        for name in FIELDS:
            assert batch[name].dtype == np.int32
            real += np.count_nonzero(batch[name])
            padded += batch[name].size
            total += int(batch[name].sum())
    return 1 - real / padded, total


def stream_ids(corpora: Corpora, folder: Path, rounds: int) -> None:
    job = corpora.write_ids(folder, PAIRS, SHARDS)
    loop, ours, theirs = NumpyLoop(folder / "ids"), [], []
    with daemon(job, folder / "cache") as (address, _):

        def read_from_daemon() -> None:
            # A new reader each time: nothing is built ahead, and no work runs beside the loop's.
            with seqfeed.connect(address) as loader:
                consume(loader)

        with seqfeed.connect(address) as loader:
            (padding, total), (loop_padding, loop_total) = inspect(loader), inspect(loop)
        assert total == loop_total, "the two must deliver the same tokens"
        for _ in range(rounds):
            ours.append(timed(read_from_daemon))
            theirs.append(timed(partial(consume, loop)))

    rates = [[EPOCHS * PAIRS / each.wall_s for each in side] for side in (ours, theirs)]
    cpu = [[each.cpu_s for each in side] for side in (ours, theirs)]
    print_table(
        f"{PAIRS:,} pairs of ids in {SHARDS} Parquet shards, {EPOCHS} epochs, {rounds} rounds",
        {
            "seqfeed, pairs/s": spread(rates[0], ",.0f"),
            "NumPy loop, pairs/s": spread(rates[1], ",.0f"),
            "rate, seqfeed / loop": spread(ratios(*rates), ".2f"),
            "trainer's CPU, seqfeed / loop": spread(ratios(*cpu), ".2f"),
            "padding": f"{padding:.2%} (the loop: {loop_padding:.2%})",
        },
    )


def prepare_text(corpora: Corpora, folder: Path, rounds: int) -> None:
    job = corpora.write_text(folder, PAIRS)
    cells = gzip.decompress((folder / "text.tsv.gz").read_bytes()).decode().replace("\n", "\t")
    texts = cells.split("\t")[:-1]
    model = sentencepiece.SentencePieceProcessor(model_file=str(corpora.model))

    def tokenize() -> None:
        """Its fastest way, from strings that are in memory already."""
        for first in range(0, len(texts), 20_000):
            model.encode(texts[first : first + 20_000], return_type="numpy", num_threads=2)

    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(PAIRS / timed(partial(prepare, job, folder / "cold")).wall_s)
        shutil.rmtree(folder / "cold")
        theirs.append(PAIRS / timed(tokenize).wall_s)
    print_table(
        f"{PAIRS:,} pairs of text in one gzip TSV, from a cold cache, {rounds} rounds",
        {
            "seqfeed prepare, pairs/s": spread(ours, ",.0f"),
            "SentencePiece alone, pairs/s": spread(theirs, ",.0f"),
            "rate, seqfeed / SentencePiece": spread(ratios(ours, theirs), ".2f"),
        },
    )


def main() -> None:
    parts = {"stream": stream_ids, "prepare": prepare_text}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help=Corpora.__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    for name in [args.only] if args.only else parts:
        with scratch_folder() as folder:
            parts[name](Corpora(args.corpora), folder, args.rounds)


if __name__ == "__main__":
    main()
