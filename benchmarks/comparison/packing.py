"""Documents from three sources: shuffle, mix, end each with eos, and pack them into full rows.

The sources are drawn from one file, so documents recur. seqfeed must not gain by that. It tokenizes
a shard's repeated words once, so a shard has no document twice unless it needs more than there are.
Its cache goes by content, so each shard is a draw of its own. And it tokenizes a source once
however often it is read, so each weight is the source's share of the documents, which makes an
epoch one pass.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from comparison.work import Batch, Contender, Corpus, Data, Totals, Work

TEXT_TOKENS = 10_000_000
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
tokenizer = "hf:{TOKENIZER}"
pad = {PAD}

[pack]
field = "input_ids"
length = {LENGTH}

[batch]
max_rows = {ROWS}
""" + "".join(
    f'\n[sources.{name}]\nfiles = "{name}/*.{{suffix}}"\nweight = {weight}\n'
    for name, weight in WEIGHTS.items()
)


def make(path: Path, folder: Path, scale: float, *, tokens: int, as_text: bool) -> Data:
    texts, ids = _read_documents(path)
    # Ids are stored without eos, as the text is, but each document is delivered with one.
    lengths = np.array([len(each) + 1 for each in ids])
    sums = np.array([sum(each) + EOS for each in ids])
    column, suffix = ("text", "jsonl") if as_text else ("input_ids", "parquet")
    shards = [folder / name / f"{n}.{suffix}" for name in SHARDS for n in range(SHARDS[name])]
    in_shard = max(2, round(tokens * scale / lengths.mean() / len(shards)))
    rng, count = np.random.default_rng(0), len(texts)
    picks = np.array([rng.choice(count, in_shard, replace=in_shard > count) for _ in shards])
    stored_ids = pa.array(ids, pa.list_(pa.int32()))
    for shard, own in zip(shards, picks, strict=True):
        shard.parent.mkdir(parents=True, exist_ok=True)
        if as_text:
            shard.write_text("".join(json.dumps({column: texts[n]}) + "\n" for n in own))
        else:
            pq.write_table(pa.table({column: stored_ids.take(own)}), shard)
    (folder / "job.toml").write_text(_JOB.format(column=column, suffix=suffix))
    units, form = int(lengths[picks].sum()), "JSONL text" if as_text else "ids"
    title = f"{units / 1e6:.1f}M tokens of {form}, three sources packed to {LENGTH:,}"
    return Data(title, Corpus(folder, {"units": units, "sum": int(sums[picks].sum())}))


def _read_documents(path: Path) -> tuple[list[str], list[list[int]]]:
    """Return the texts of a JSONL file, which may be compressed, and their ids."""
    # These are imported here, since the peers' venv imports this module too.
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    with pa.input_stream(path) as file:
        records = [json.loads(line) for line in file.read().splitlines() if line.strip()]
    texts = [record["text"] for record in records if record.get("text")]
    if not texts:
        raise SystemExit(f'{path} has no line with a "text"')
    # The contenders run offline, and find these in the hub's cache.
    names = ("tokenizer.json", "tokenizer_config.json", "config.json")
    model, *_ = [hf_hub_download(TOKENIZER, name) for name in names]
    encoded = Tokenizer.from_file(model).encode_batch_fast(texts, add_special_tokens=False)
    return texts, [each.ids for each in encoded]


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

FROM_TEXT = _work(
    make=partial(make, tokens=TEXT_TOKENS, as_text=True),
    contenders=(
        _cold("seqfeed", "seqfeed, cold", "with_seqfeed:packing_cold"),
        _cold("zephon", "Zephon", "with_zephon:text", "zephon tokenizers", workers=1),
    ),
)
FROM_IDS = _work(
    make=partial(make, tokens=ID_TOKENS, as_text=False),
    contenders=(
        Contender("seqfeed", "seqfeed", "with_seqfeed:packing", epochs=4),
        Contender("zephon", "Zephon", "with_zephon:ids", "zephon vortex-data", workers=0),
    ),
)
