"""Documents: shuffle, end each with eos, and pack them into full rows.

`FROM_TEXT` streams one source of distinct texts from a cold start. `FROM_IDS` mixes three sources
that are drawn from one file. seqfeed's cache goes by content, so each shard is a draw of its own.
Each weight is the source's share of the documents, which makes an epoch one pass.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from comparison.work import Batch, Contender, Corpus, Data, Totals, Work
from texts import distinct_texts, megabytes, read_documents

TEXT_BYTES, TEXT_SHARDS = 80_000_000, 20
ID_TOKENS = 80_000_000
TOKENIZER = "openai-community/gpt2"
EOS = 50256
PAD = EOS + 1  # No token has it.
LENGTH = 2048
ROWS = 16
SHARDS = {"large": 10, "middle": 6, "small": 4}  # All hold as many documents.
WEIGHTS = {name: count / sum(SHARDS.values()) for name, count in SHARDS.items()}

_JOB = f"""
[fields.input_ids]
column = "{{column}}"
tokenizer = {{tokenizer}}
pad = {PAD}

[pack]
field = "input_ids"
length = {LENGTH}

[batch]
max_rows = {ROWS}
"""


def make_text(documents: Path, folder: Path, scale: float) -> Data:
    texts = distinct_texts(documents, TEXT_BYTES * scale)
    (folder / "web").mkdir()
    for shard in range(TEXT_SHARDS):
        lines = (json.dumps({"text": text}) + "\n" for text in texts[shard::TEXT_SHARDS])
        (folder / f"web/{shard}.jsonl").write_text("".join(lines))
    source = '[sources.web]\nfiles = "web/*.jsonl"\nstreaming = true\n'
    _write_job(folder, "text", source)
    title = f"{megabytes(texts):.0f} MB of distinct text in JSONL, streamed and packed"
    return Data(title, Corpus(folder, _expected(_encoded(texts))))


def make_ids(documents: Path, folder: Path, scale: float) -> Data:
    ids = _encoded(read_documents(documents))
    shards = [folder / name / f"{n}.parquet" for name in SHARDS for n in range(SHARDS[name])]
    in_shard = max(2, round(ID_TOKENS * scale / np.mean(list(map(len, ids))) / len(shards)))
    rng, count = np.random.default_rng(0), len(ids)
    picks = np.array([rng.choice(count, in_shard, replace=in_shard > count) for _ in shards])
    stored = pa.array(ids, pa.list_(pa.int32()))
    for shard, own in zip(shards, picks, strict=True):
        shard.parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"input_ids": stored.take(own)}), shard)
    sources = (
        f'[sources.{name}]\nfiles = "{name}/*.parquet"\nweight = {weight}\n'
        for name, weight in WEIGHTS.items()
    )
    _write_job(folder, "input_ids", "".join(sources))
    expected = _expected([ids[number] for number in picks.flat])
    title = f"{expected['units'] / 1e6:.1f}M tokens of ids, three sources packed to {LENGTH:,}"
    return Data(title, Corpus(folder, expected))


def _tokenizer_file() -> str:
    """Download it, with the files that name its eos. The contenders run offline."""
    from huggingface_hub import hf_hub_download  # The peers' venv imports this module too.

    names = ("tokenizer.json", "tokenizer_config.json", "config.json")
    path, *_ = [hf_hub_download(TOKENIZER, name) for name in names]
    return path


def _write_job(folder: Path, column: str, sources: str) -> None:
    job = _JOB.format(column=column, tokenizer=json.dumps(_tokenizer_file()))
    (folder / "job.toml").write_text(job + sources)


def _encoded(texts: list[str]) -> list[np.ndarray]:
    from tokenizers import Tokenizer

    model = Tokenizer.from_file(_tokenizer_file())
    encode = partial(model.encode_batch_fast, add_special_tokens=False)
    runs = (encode(texts[first : first + 256]) for first in range(0, len(texts), 256))
    return [np.array(each.ids, np.int32) for run in runs for each in run]


def _expected(documents: list[np.ndarray]) -> Totals:
    """Ids are stored without eos, as the text is, but each document is delivered with one."""
    return {
        "units": sum(len(each) + 1 for each in documents),
        "sum": sum(int(each.sum()) + EOS for each in documents),
    }


def take(batch: Batch) -> int:
    return int(np.count_nonzero(batch["input_ids"] != PAD))


def totals(batch: Batch) -> Totals:
    ids = batch["input_ids"]
    if ids.dtype != np.int32 or ids.shape[1] != LENGTH or len(ids) > ROWS:
        raise ValueError(f"a batch is {ids.dtype} {ids.shape}: not int32 rows of {LENGTH}")
    real = ids[ids != PAD]
    return {"units": len(real), "real": len(real), "padded": ids.size, "sum": int(real.sum())}


_work = partial(Work, "documents", unit="tokens", cpu_per=100_000_000, take=take, totals=totals)
_cold = partial(Contender, from_launch=True)
_FAST = "zephon tokenizers fastokens"

FROM_TEXT = _work(
    make=make_text,
    contenders=(
        _cold("seqfeed", "seqfeed, cold", "with_seqfeed:packing_cold"),
        _cold("zephon", "Zephon", "with_zephon:text", "zephon tokenizers", workers=1),
        _cold("zephon-fast", "Zephon, given fastokens", "with_zephon:fast", _FAST, workers=1),
    ),
)
FROM_IDS = _work(
    make=make_ids,
    contenders=(
        Contender("seqfeed", "seqfeed", "with_seqfeed:packing", epochs=4),
        Contender("zephon", "Zephon", "with_zephon:ids", "zephon vortex-data", workers=0),
    ),
)
