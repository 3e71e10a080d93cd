"""Three sources of any size, drawn from one file of documents.

Documents recur, and seqfeed must not gain by that. It tokenizes a shard's repeated words once, so a
shard has no document twice unless it needs more than there are. Its cache goes by content, so each
shard is a draw of its own. And it tokenizes a source once however often it is read, so each weight
is the source's share of the documents, which makes an epoch one pass.
"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from comparison.work import Tally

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


class Documents:
    def __init__(self, path: Path) -> None:
        """`path` is JSONL with a "text" in each line. It may be compressed."""
        # Here, since the peers' venv imports this module too.
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        with pa.input_stream(path) as file:
            records = [json.loads(line) for line in file.read().splitlines() if line.strip()]
        self._texts = [record["text"] for record in records if record.get("text")]
        if not self._texts:
            raise SystemExit(f'{path} has no line with a "text"')
        # The contenders run offline, and find these in the hub's cache.
        names = ("tokenizer.json", "tokenizer_config.json", "config.json")
        model, *_ = [hf_hub_download(TOKENIZER, name) for name in names]
        encoded = Tokenizer.from_file(model).encode_batch_fast(
            self._texts, add_special_tokens=False
        )
        self._ids = pa.array([each.ids for each in encoded], pa.list_(pa.int32()))
        self._lengths = np.array([len(each) + 1 for each in encoded])
        self._sums = np.array([sum(each.ids) + EOS for each in encoded])

    def write_text(self, folder: Path, tokens: float) -> Tally:
        def write(path: Path, picks: np.ndarray) -> None:
            path.write_text("".join(json.dumps({"text": self._texts[n]}) + "\n" for n in picks))

        return self._write(folder, tokens, "text", "jsonl", write)

    def write_ids(self, folder: Path, tokens: float) -> Tally:
        """They are stored without eos, as the text is."""

        def write(path: Path, picks: np.ndarray) -> None:
            pq.write_table(pa.table({"input_ids": self._ids.take(picks)}), path)

        return self._write(folder, tokens, "input_ids", "parquet", write)

    def _write(
        self,
        folder: Path,
        tokens: float,
        column: str,
        suffix: str,
        write: Callable[[Path, np.ndarray], None],
    ) -> Tally:
        paths = [
            folder / name / f"{number}.{suffix}"
            for name, count in SHARDS.items()
            for number in range(count)
        ]
        in_shard = max(2, round(tokens / self._lengths.mean() / len(paths)))
        rng, count = np.random.default_rng(0), len(self._texts)
        picks = np.array([rng.choice(count, in_shard, replace=in_shard > count) for _ in paths])
        for path, own in zip(paths, picks, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            write(path, own)
        (folder / "job.toml").write_text(_JOB.format(column=column, suffix=suffix))
        return {"units": int(self._lengths[picks].sum()), "sum": int(self._sums[picks].sum())}
