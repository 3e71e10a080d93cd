"""Preparing conversations, beside `datasets.map` with `apply_chat_template` on the same cores.

python benchmarks/conversations.py CONVERSATIONS...

Each file is a JSON array, perhaps gzipped, of records with `messages`, with ShareGPT's
`conversations`, or with Alpaca's columns. It needs `pip install datasets transformers`.
"""

import argparse
import gzip
import json
import os
import time
from pathlib import Path
from typing import Any

import datasets
from transformers import PreTrainedTokenizerFast

from harness import prepare, print_table, ratios, scratch_folder, spread

ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
WORKERS, SHARDS = 2, 4


def turns_of(record: dict[str, Any]) -> list[dict[str, str]]:
    if "messages" in record:
        return [{key: turn[key] for key in ("role", "content")} for turn in record["messages"]]
    if "instruction" in record:
        texts = {"user": record["instruction"] + record["input"], "assistant": record["output"]}
        return [{"role": role, "content": text} for role, text in texts.items()]
    turns = record["conversations"] + [record.get("chosen")] * ("chosen" in record)
    return [{"role": ROLES.get(t["from"], t["from"]), "content": t["value"]} for t in turns]


def write_shards(folder: Path, paths: list[Path], copies: int) -> tuple[list[str], int]:
    """Repeat all conversations in turn, so that a copy is megabytes away from the last."""
    contents = (
        gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in paths
    )
    lines = [json.dumps({"messages": turns_of(r)}) + "\n" for c in contents for r in json.loads(c)]
    for shard in range(SHARDS):
        (folder / f"{shard}.jsonl").write_text("".join(lines) * (copies // SHARDS))
    return sorted(map(str, folder.glob("*.jsonl"))), len(lines) * (copies // SHARDS) * SHARDS


def map_s(files: list[str], model: str, cache: Path, *, batched: bool) -> tuple[float, int]:
    """Return the seconds and the tokens. The peer makes no mask, and its imports do not count."""
    tokenizer = PreTrainedTokenizerFast.from_pretrained(model)

    def tokenize(messages: Any) -> dict[str, Any]:
        return {"input_ids": tokenizer.apply_chat_template(messages, return_dict=False)}

    began_s = time.perf_counter()
    data = datasets.load_dataset("json", data_files=files, split="train", cache_dir=str(cache))
    columns = {"input_columns": "messages", "remove_columns": "messages"}
    made = data.map(tokenize, batched=batched, num_proc=WORKERS, **columns)
    took_s = time.perf_counter() - began_s
    return took_s, sum(len(chunk.flatten()) for chunk in made.data["input_ids"].chunks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversations", nargs="+", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--copies", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    datasets.disable_progress_bars()
    with scratch_folder() as folder:
        files, count = write_shards(folder, options.conversations, options.copies)
        (job := folder / "chat.toml").write_text(
            f'fields.input_ids = {{ tokenizer = "hf:{options.model}", chat = "messages" }}\n'
            'sources.chat.files = "*.jsonl"\nbatch.max_tokens = 8192\n'
        )
        ours, peers = [], {False: list[float](), True: list[float]()}
        for number in range(options.rounds):
            took_s, printed = prepare(job, folder / f"cache{number}", WORKERS)
            ours.append(took_s)
            for batched, times_s in peers.items():
                cache = folder / f"peer{number}{batched}"
                took_s, tokens = map_s(files, options.model, cache, batched=batched)
                times_s.append(took_s)
                assert f" {tokens:,} tokens of input_ids" in printed
        rows = {"seqfeed prepare, from its launch, s": spread(ours, ".1f")}
        for batched, times_s in peers.items():
            rows[f"datasets.map, batched={batched}, s"] = spread(times_s, ".1f")
            rows[f"seqfeed's rate to it, batched={batched}"] = spread(ratios(times_s, ours), ".2f")
        print_table(f"{count:,} conversations, {tokens:,} tokens, {options.rounds} rounds", rows)


if __name__ == "__main__":
    main()
