"""Pairs of raw text in one gzip TSV: tokenize, then shuffle, sort, cut and pad."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np

from comparison import pairs
from comparison.text.lines import MODEL, encode, load_model, read_lines
from comparison.work import Batch, Contender, Data, Part, Tally, Work
from corpus import FIELDS, Corpora

# The peers that tokenize as they go get a window for each core. More would only take longer.
PART = 200_000


def make(corpora: Path, folder: Path, scale: float) -> Data:
    source, parts = Corpora(corpora), {}
    for name, size in (("whole", pairs.PAIRS), ("part", PART)):
        source.write_text(folder / name, pairs.scaled(size, scale))
        shutil.copyfile(source.model, folder / name / MODEL)
        parts[name] = Part(folder / name, _expected(folder / name))
    return Data(f"{parts['whole'].expected['units']:,} pairs of text in one gzip TSV", parts)


def _expected(folder: Path) -> Tally:
    counts, total = Counter(read_lines(folder)), Counter()
    for name, rows in encode(load_model(folder), list(counts), threads=1).items():
        for ids, count in zip(rows, counts.values(), strict=True):
            total.update({"real": len(ids) * count, name: int(ids.sum()) * count})
    return {"units": counts.total(), **total}


def tally(batch: Batch) -> Tally:
    if not isinstance(batch["src"], list):
        return pairs.tally(batch)
    tokens = {name: np.concatenate(batch[name]) for name in FIELDS}  # The tokenizer pads nothing.
    sums = {name: int(ids.sum()) for name, ids in tokens.items()}
    return {"units": pairs.take(batch), "real": sum(map(len, tokens.values()))} | sums


def _peer(name: str, label: str, start: str, *needs: str, workers: int = 2) -> Contender:
    return Contender(name, label, f"{__name__}.{start}", workers, part="part", needs=needs)


_TF = ("tensorflow-cpu", "tensorflow-text")
WORK = Work(
    input="corpora",
    make=make,
    unit="pairs",
    cpu_per=1_000_000,
    take=pairs.take,
    tally=tally,
    contenders=(
        Contender(
            "seqfeed",
            "seqfeed, later epochs",
            f"{__name__}.with_seqfeed:start_warm",
            epochs=5,
            ours=True,
        ),
        Contender(
            "seqfeed-cold",
            "seqfeed, cold first epoch",
            f"{__name__}.with_seqfeed:start_cold",
            ours=True,
            from_launch=True,
        ),
        Contender("sentencepiece", "SentencePiece alone", f"{__name__}.with_sentencepiece:start"),
        _peer("torch", "torch DataLoader", "with_torch:start", "torch"),
        _peer("datasets", "Hugging Face datasets", "with_datasets:start", "datasets"),
        _peer("grain", "Grain", "with_grain:start", "grain"),
        _peer("tf", "tf.data", "with_tf:start_local", *_TF),
        _peer("tf-service", "tf.data service", "with_tf:start_service", *_TF, workers=1),
    ),
)
