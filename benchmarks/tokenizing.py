"""A cold prepare of JSONL, beside `tokenizers` alone on the same cores.

python benchmarks/tokenizing.py DOCUMENTS [--megabytes 200] [--tokenizers NAME...]

DOCUMENTS is JSONL with a `text` in each line. `texts.py` says what is added to it.
"""

import argparse
import json
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from harness import prepare, print_table, ratios, scratch_folder, spread
from texts import distinct_texts, megabytes

TOKENIZERS = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM3-3B",  # It has Llama 3's tokenizer.
]
SHARDS = 8
# Preparing so much starts the processes and loads the tokenizer, and is taken off as start-up.
START_UP_SHARE = 0.04
LIBRARY_SHARE = 0.1  # `tokenizers` is slow, so it gets only a sample.


def write_job(folder: Path, texts: Sequence[str]) -> Path:
    folder.mkdir()
    for shard in range(SHARDS):
        lines = (json.dumps({"text": text}) + "\n" for text in texts[shard::SHARDS])
        (folder / f"{shard}.jsonl").write_text("".join(lines))
    return folder / "job.toml"


def cold_prepare_s(job: Path, tokenizer: str) -> float:
    field = f'fields.text = {{ tokenizer = "{tokenizer}", eos = false }}'
    job.write_text(f'{field}\nsources.all.files = "*.jsonl"\nbatch.max_rows = 1\n')
    shutil.rmtree(job.parent / "cache", ignore_errors=True)
    return prepare(job, job.parent / "cache")[0]


def library_s(tokenizer: str, texts: Sequence[str]) -> float:
    """It has the texts in memory, takes all cores, and never turns its ids into Python's."""
    model, began_s = Tokenizer.from_file(tokenizer), time.perf_counter()
    for first in range(0, len(texts), 256):
        model.encode_batch_fast(texts[first : first + 256], add_special_tokens=False)
    return time.perf_counter() - began_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", type=Path)
    parser.add_argument("--megabytes", type=float, default=200)
    parser.add_argument("--tokenizers", nargs="+", default=TOKENIZERS, metavar="NAME")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    texts = distinct_texts(options.documents, options.megabytes * 1e6)
    few, sample = (texts[: round(len(texts) * share)] for share in (START_UP_SHARE, LIBRARY_SHARE))
    with scratch_folder() as folder:
        whole, start = write_job(folder / "whole", texts), write_job(folder / "start", few)
        for name in options.tokenizers:
            path = hf_hub_download(name, "tokenizer.json")
            launched, running, theirs = [], [], []
            for _ in range(options.rounds):
                start_s, whole_s = cold_prepare_s(start, path), cold_prepare_s(whole, path)
                launched.append(megabytes(texts) / whole_s)
                running.append((megabytes(texts) - megabytes(few)) / (whole_s - start_s))
                theirs.append(megabytes(sample) / library_s(path, sample))
            rows = {
                "tokenizers alone, MB/s": spread(theirs, ".1f"),
                "seqfeed from its launch, MB/s": spread(launched, ".1f"),
                "seqfeed, start-up aside, MB/s": spread(running, ".1f"),
                "ratio from its launch": spread(ratios(launched, theirs), ".1f"),
                "ratio, start-up aside": spread(ratios(running, theirs), ".1f"),
            }
            print_table(f"{name}, {len(texts):,} texts of {megabytes(texts):.0f} MB", rows)


if __name__ == "__main__":
    main()
