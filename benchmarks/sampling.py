"""Sampling from all splits, and BPE dropout, beside SentencePiece's own, in seconds of CPU.

python benchmarks/sampling.py TEXT...

Each file has a sentence on each line, and may be gzipped. Both kinds of model are trained on them.
"""

import argparse
import gzip
import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import sentencepiece

from harness import print_table, ratios, spread
from seqfeed_service.tokenizers.sentencepiece import SentencePiece

AMOUNT = 0.1


def timed(count_pieces: Callable[[], int]) -> tuple[float, int]:
    began_s = time.process_time()
    pieces = count_pieces()
    return time.process_time() - began_s, pieces


def compare(kind: str, texts: list[str], size: int, rounds: int) -> None:
    options = {"model_type": kind, "vocab_size": size, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=(model := io.BytesIO()), **options
    )
    library = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    own = SentencePiece(model.getvalue())
    split = own.sample_all if kind == "unigram" else own.encode_with_dropout
    seeds = np.arange(len(texts), dtype=np.uint64)

    def ours() -> int:
        return int(split(pa.array(texts, pa.large_string()), AMOUNT, seeds).lengths.sum())

    def theirs() -> int:
        drawn = {"enable_sampling": True, "alpha": AMOUNT, "nbest_size": -1}
        return sum(map(len, library.encode(texts, num_threads=1, return_type="numpy", **drawn)))

    ours()  # This builds the model's tables, which a worker does once.
    (our_s, our_pieces), (their_s, their_pieces) = (
        zip(*side, strict=True)
        for side in zip(*[(timed(ours), timed(theirs)) for _ in range(rounds)], strict=True)
    )
    rows = {
        "pieces a sentence, unsampled": f"{sum(map(len, library.encode(texts))) / len(texts):.2f}",
        "pieces a sentence, SentencePiece": f"{np.mean(their_pieces) / len(texts):.2f}",
        "pieces a sentence, seqfeed": f"{np.mean(our_pieces) / len(texts):.2f}",
        "seqfeed's rate to SentencePiece's": spread(ratios(their_s, our_s), ".2f"),
    }
    print_table(f"{kind}, {len(texts):,} sentences, {rounds} rounds", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+", type=Path)
    parser.add_argument("--pieces", type=int, default=8000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    contents = (
        gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes()
        for p in options.texts
    )
    texts = [line for content in contents for line in content.decode().splitlines()]
    for kind in ("unigram", "bpe"):
        compare(kind, texts, options.pieces, options.rounds)


if __name__ == "__main__":
    main()
