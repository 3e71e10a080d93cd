"""One contender, in a process of its own, reads packed rows from gzip JSONL shards.

python benchmarks/streaming_trial.py CONTENDER FOLDER MODEL first|pass

It prints when its first batch came and when it ended, in seconds since the epoch, and the tokens
that it read. Peers run this in their own venv, so each contender imports what it needs by itself.
"""

import gzip
import json
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

LENGTH, ROWS, CORES = 2048, 8, 2
EOS, PAD = 0, 1
DOCUMENTS_AT_ONCE = 64


def encoder(model: Path, threads: int) -> Any:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(model_file=str(model))
    return lambda texts: processor.encode(texts, return_type="numpy", num_threads=threads)


def with_seqfeed(folder: Path, _model: Path) -> Iterator[int]:
    import seqfeed

    with seqfeed.local(folder / "job.toml", workers=CORES) as loader:
        if (state := folder / "state.json").exists():
            loader.load_state_dict(json.loads(state.read_text()))
        for batch in loader:
            assert batch["text"].shape[1] <= LENGTH
            yield int(batch.lengths["text"].sum())


def with_tokenizer(folder: Path, model: Path) -> Iterator[int]:
    """The tokenizer alone. Its first batch is empty, and marks that all the text is in memory."""
    encode, paths = encoder(model, CORES), sorted(folder.glob("data/*.gz"))
    shards = [[json.loads(line)["text"] for line in gzip.open(path)] for path in paths]  # noqa: SIM115
    yield 0
    for texts in shards:
        yield sum(map(len, encode(texts))) + len(texts)


def with_loop(folder: Path, model: Path) -> Iterator[int]:
    """The least that any loader does: two threads each decompress, parse and tokenize shards."""
    encode = encoder(model, 1)

    def tokens(path: Path) -> int:
        lines = gzip.decompress(path.read_bytes()).splitlines()
        return sum(map(len, encode([json.loads(line)["text"] for line in lines]))) + len(lines)

    yield 0
    with ThreadPoolExecutor(CORES) as threads:
        yield from threads.map(tokens, sorted(folder.glob("data/*.gz")))


def with_datasets(folder: Path, model: Path) -> Iterator[int]:
    """Hugging Face's streaming, with its default shuffle buffer and a packer written in NumPy."""
    import datasets
    import numpy as np

    encode, files = encoder(model, CORES), sorted(map(str, folder.glob("data/*.gz")))
    stream = datasets.load_dataset("json", data_files=files, split="train", streaming=True)
    rest, size = np.zeros(0, np.int32), ROWS * LENGTH
    for documents in stream.shuffle(seed=0).iter(DOCUMENTS_AT_ONCE):
        ids = [np.append(each, np.int32(EOS)) for each in encode(documents["text"])]
        rest = np.concatenate([rest, *ids])
        while len(rest) >= size:
            batch, rest = rest[:size].reshape(ROWS, LENGTH), rest[size:]
            yield batch.size
    yield len(rest)


def with_zephon(folder: Path, model: Path) -> Iterator[int]:
    """Zephon needs an index of the shards. It is built here, unless an earlier trial has."""
    import numpy as np
    from zephon import Pipeline
    from zephon.build_index import build_index
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    encode = encoder(model, 1)

    class Tokenizer:
        eos_token_id = EOS

        def __call__(self, texts: list[str], **_options: object) -> dict[str, Any]:
            return {"input_ids": [each.tolist() for each in encode(texts)]}

    if not (folder / "data/index.json").exists():
        build_index("jsonl", folder / "data", progress=False)
    source = Dataset.from_path("web", str(folder / "data"), fmt="jsonl")
    options = {"shuffle_within_shard": True, "exhausted_policy": "redistribute"}
    pipeline = (
        Pipeline(StaticMixtureWorkSource([source], {"web": 1.0}, seed=0, **options))
        .fetch(CORES, DOCUMENTS_AT_ONCE)
        .tokenize(
            Tokenizer(),
            field="text",
            add_attention_mask=False,
            special_tokens="eos",
            return_tensors="np",
            parallelism=CORES,
        )
        .pack_flat(
            LENGTH,
            algorithm="wrap",
            max_sequences_per_bin=LENGTH,
            pad_token_id=PAD,
            emit_positions=False,
            parallelism=1,
        )
        .batch(ROWS, drop_last=False)
        .options(runner="threads")
    )
    for batch in pipeline:
        yield batch.to_training(dtype=np.int32)["input_ids"].size


def main(contender: str, folder: str, model: str, extent: str) -> None:
    batches = globals()[f"with_{contender}"](Path(folder), Path(model))
    tokens, first_s = next(batches), time.time()
    if extent == "pass":
        tokens += sum(batches)
    print(json.dumps([first_s, time.time(), tokens]), flush=True)
    batches.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
