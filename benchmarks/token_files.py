"""Packed rows from Megatron's files, beside its own GPTDataset in a DataLoader.

python benchmarks/token_files.py

The ids are random, and the documents' lengths log-normal. It needs `pip install megatron-core`.
"""

import argparse
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

import seqfeed
from harness import (
    SETTLE_S,
    daemon,
    epochs_of,
    prepare,
    print_table,
    ratios,
    scratch_folder,
    spread,
)

TOKENS, MEAN_LENGTH, END = 500_000_000, 700, 50_256
ROWS, LENGTH, STEPS = 16, 2048, 4000


def write_corpus(prefix: Path) -> int:
    random, builder = np.random.default_rng(0), IndexedDatasetBuilder(f"{prefix}.bin", np.uint16)
    lengths = random.lognormal(np.log(MEAN_LENGTH) - 0.5, 1, TOKENS // MEAN_LENGTH).astype(int) + 1
    pool = random.integers(0, END, 1 << 22)
    for length, start in zip(
        lengths.tolist(), random.integers(0, 1 << 21, len(lengths)), strict=True
    ):
        builder.add_document(np.append(pool[start : start + length - 1], END), [length])
    builder.finalize(f"{prefix}.idx")
    return sum(Path(f"{prefix}.{suffix}").stat().st_size for suffix in ("bin", "idx"))


def megatron_dataset(prefix: Path) -> Any:
    """Return it with its fastest settings: no attention mask, and no restart of positions."""
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=LENGTH,
        blend=([str(prefix)], None),
        split="1,0,0",
        path_to_cache=str(prefix.parent / "megatron-cache"),
        tokenizer=SimpleNamespace(eod=END, vocab_size=END + 1, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, [None] * 3, lambda: True, config).build()[0]


def rate(batches: Iterable[torch.Tensor]) -> float:
    began_s = time.perf_counter()
    tokens = sum(batch.numel() for batch in islice(batches, STEPS))
    assert tokens == STEPS * ROWS * LENGTH
    return tokens / (time.perf_counter() - began_s)


def from_seqfeed(address: str) -> Iterator[torch.Tensor]:
    with seqfeed.connect(address) as loader:
        yield from (batch.to_torch()["tokens"] for batch in epochs_of(loader))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with scratch_folder() as folder:
        stored_bytes, rows = write_corpus(folder / "corpus"), {}
        dataset = megatron_dataset(folder / "corpus")
        for streaming in ("false", "true"):
            (job := folder / "tokens.toml").write_text(
                f'sources.corpus = {{ files = "corpus.idx", streaming = {streaming} }}\n'
                f'pack = {{ field = "tokens", length = {LENGTH}, full_steps = true }}\n'
                f"batch.max_rows = {ROWS}\n"
            )
            cache = folder / f"cache-{streaming}"
            prepare_s = prepare(job, cache)[0]
            ours, peers = [], {workers: list[float]() for workers in (0, 1, 2)}
            with daemon(job, cache) as (address, _):
                for _ in range(rounds):
                    ours.append(rate(from_seqfeed(address)))
                    time.sleep(SETTLE_S)
                    for workers, rates in peers.items():
                        loader = torch.utils.data.DataLoader(dataset, ROWS, num_workers=workers)
                        rates.append(rate(batch["tokens"] for batch in loader))
            workers, best = max(peers.items(), key=lambda each: np.median(each[1]))
            cache_bytes = sum(each.stat().st_size for each in cache.rglob("*") if each.is_file())
            rows = {
                "seqfeed, million tokens/s": spread([each / 1e6 for each in ours], ".0f"),
                f"GPTDataset, {workers} workers": spread([each / 1e6 for each in best], ".0f"),
                "seqfeed's rate to it": spread(ratios(ours, best), ".2f"),
                "seqfeed prepare, s": f"{prepare_s:.1f}",
                "the cache, as a share of the data": f"{cache_bytes / stored_bytes:.2%}",
            }
            print_table(f"{stored_bytes:,} bytes, streaming = {streaming}, {rounds} rounds", rows)


if __name__ == "__main__":
    main()
