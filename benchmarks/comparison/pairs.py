"""The three works on translation pairs. Each shuffles, sorts, cuts by the token budget, and pads.

`IDS` starts from token ids in Parquet shards, and `TEXT` from raw text in one gzip TSV. `TRANSFORM`
is `IDS` with a Python function on every example before sorting.
"""

import shutil
from collections.abc import Mapping
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from comparison import word_dropout
from comparison.lines import MODEL, encode, load_model, split
from comparison.work import CORES, Batch, Contender, Corpus, Data, Totals, Work
from corpus import FIELDS, MAX_TOKENS, Corpora
from numpy_loop import WINDOW
from texts import distinct_lines

PAIRS = 1_000_000
TEXT_PAIRS = 400_000
# The peers that tokenize as they go get a window for each core. More would only take longer.
SMALL_PAIRS = 200_000
SHARDS = 20
# It follows the job's [batch]. With a transform, the default window would be smaller.
_DROP_WORDS = f'window = {WINDOW}\n[[transform]]\ncall = "word_dropout:drop_words"\n'


def make_ids(corpora: Path, folder: Path, scale: float) -> Data:
    count = _scaled(PAIRS, scale)
    Corpora(corpora).write_ids(folder, count, SHARDS)
    whole = Corpus(folder, _unpadded_totals(count, _tokens_in(folder)))
    return Data(f"{count:,} pairs of ids in {SHARDS} Parquet shards", whole)


def make_transform(corpora: Path, folder: Path, scale: float) -> Data:
    count = _scaled(PAIRS, scale)
    job = Corpora(corpora).write_ids(folder, count, SHARDS)
    job.write_text(job.read_text() + _DROP_WORDS)
    batched = job.read_text().replace('drop_words"', 'drop_words_at_once"\nbatched = true')
    (folder / "batched.toml").write_text(batched)
    shutil.copy(word_dropout.__file__, folder)
    tokens = _tokens_in(folder)
    expected = _unpadded_totals(count, tokens)
    expected["real"] -= word_dropout.DROPPED * (len(tokens["src"]) - count)  # Each eos stays.
    expected["src"] *= 1 - word_dropout.DROPPED
    title = f"{count:,} pairs of ids, with word dropout in Python on each"
    return Data(title, Corpus(folder, expected))


def make_text(corpora: Path, folder: Path, scale: float) -> Data:
    source = Corpora(corpora)
    lines = distinct_lines(chain(*source.texts), 2 * _scaled(TEXT_PAIRS, scale))
    pairs = [f"{first}\t{second}" for first, second in zip(lines[::2], lines[1::2], strict=False)]
    whole = _write_text(source, folder / "whole", pairs)
    small = _write_text(source, folder / "small", pairs[: _scaled(SMALL_PAIRS, scale)])
    return Data(f"{len(pairs):,} pairs of distinct lines in one gzip TSV", whole, small)


def _write_text(source: Corpora, folder: Path, pairs: list[str]) -> Corpus:
    source.write_lines(folder, pairs)
    shutil.copyfile(source.model, folder / MODEL)
    rows = encode(load_model(folder), split(pairs), threads=CORES)
    tokens = {name: np.concatenate(own) for name, own in rows.items()}
    return Corpus(folder, _unpadded_totals(len(pairs), tokens))


def _scaled(pairs: int, scale: float) -> int:
    return max(1, round(pairs * scale / SHARDS)) * SHARDS


def _tokens_in(folder: Path) -> dict[str, np.ndarray]:
    table = pq.read_table(folder / "ids")
    return {name: pc.list_flatten(table[name]).to_numpy() for name in FIELDS}


def _unpadded_totals(pairs: int, tokens: Mapping[str, np.ndarray]) -> dict[str, float]:
    sums = {name: int(ids.sum()) for name, ids in tokens.items()}
    return {"units": pairs, "real": sum(map(len, tokens.values()))} | sums


def take(batch: Batch) -> int:
    source, _target = batch["src"], batch["trg"]
    return len(source)


def totals(batch: Batch) -> Totals:
    found = {"units": take(batch), "real": 0, "padded": 0}
    for name in FIELDS:
        ids = np.asarray(batch[name])
        if ids.dtype != np.int32 or len(ids) != found["units"] or ids.size > MAX_TOKENS:
            raise ValueError(f"{name} is {ids.dtype} {ids.shape}: not int32 within the budget")
        found["real"] += int(np.count_nonzero(ids))  # The pad id is 0, and no token has it.
        found["padded"] += ids.size
        found[name] = int(ids.sum())
    return found


def text_totals(batch: Batch) -> Totals:
    if isinstance(batch["src"], list):  # SentencePiece alone pads nothing.
        return _unpadded_totals(take(batch), {name: np.concatenate(batch[name]) for name in FIELDS})
    return totals(batch)


_work = partial(Work, input="corpora", unit="pairs", cpu_per=1_000_000, take=take, totals=totals)
_small = partial(Contender, small=True)
_torch = partial(Contender, packages="torch")
_TF, _TF_TEXT = "tensorflow-cpu", "tensorflow-cpu tensorflow-text"

IDS = _work(
    make=make_ids,
    contenders=(
        Contender("seqfeed", "seqfeed", "with_seqfeed:ids", epochs=10),
        Contender("release", "seqfeed 0.1", "with_seqfeed:ids", epochs=10, commit="5737001"),
        Contender("loop", "NumPy loop", "in_trainer:loop", workers=0, epochs=10),
        Contender("torch", "torch DataLoader", "with_torch:ids", "torch", epochs=4),
        Contender("datasets", "Hugging Face datasets", "with_datasets:ids", "datasets", epochs=2),
        Contender("grain", "Grain", "with_grain:ids", "grain", epochs=4),
        Contender("tf-service", "tf.data service", "with_tf:ids", _TF, workers=1, epochs=2),
    ),
)
TEXT = _work(
    make=make_text,
    totals=text_totals,
    contenders=(
        Contender("seqfeed", "seqfeed, later epochs", "with_seqfeed:text", epochs=15),
        Contender(
            "seqfeed-cold", "seqfeed, cold first epoch", "with_seqfeed:text_cold", from_launch=True
        ),
        Contender("sentencepiece", "SentencePiece alone", "in_trainer:tokenizer"),
        _small("torch", "torch DataLoader", "with_torch:text", "torch"),
        _small("datasets", "Hugging Face datasets", "with_datasets:text", "datasets"),
        _small("grain", "Grain", "with_grain:text", "grain"),
        _small("tf", "tf.data", "with_tf_text:local", _TF_TEXT),
        _small("tf-service", "tf.data service", "with_tf_text:service", _TF_TEXT, workers=1),
    ),
)
TRANSFORM = _work(
    make=make_transform,
    tolerance={"real": 0.01, "src": 0.02},  # Each side draws its own random numbers.
    contenders=(
        Contender("seqfeed-batched", "seqfeed, batched", "with_seqfeed:batched", epochs=4),
        Contender("seqfeed", "seqfeed, on each example", "with_seqfeed:ids"),
        _torch("torch", "DataLoader of examples", "with_torch:examples"),
        _torch("torch-windows", "DataLoader of whole windows", "with_torch:windows"),
        _torch("torch-seeded", "Whole windows, a generator an example", "with_torch:seeded"),
    ),
)
