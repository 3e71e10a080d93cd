"""Zephon, iterated directly as its README advises, with the fastest settings that were found.

It is given less to do than seqfeed, where that is faster: it shuffles shards and the documents
within each, not a whole source, and its rows do not say where documents meet.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from zephon import Pipeline
from zephon.build_index import build_index
from zephon.io import Dataset
from zephon.work import StaticMixtureWorkSource

from comparison.packing import EOS, LENGTH, PAD, ROWS, TOKENIZER, WEIGHTS
from comparison.work import Batch, Read

FETCHED_AT_ONCE = 1024


class IdsOnly:
    """A tokenizer. `tokenizer_id` uses transformers, which is slow to import and finds offsets."""

    eos_token_id = EOS

    def __init__(self) -> None:
        from tokenizers import Tokenizer

        self._model = Tokenizer.from_pretrained(TOKENIZER)

    def __call__(self, texts: list[str], **_options: object) -> dict[str, list[list[int]]]:
        encoded = self._model.encode_batch_fast(texts, add_special_tokens=False)
        return {"input_ids": [each.ids for each in encoded]}


class FastIdsOnly(IdsOnly):
    """The same, with the library that seqfeed tokenizes with."""

    def __init__(self) -> None:
        from fastokens import Tokenizer

        super().__init__()
        self._fast = Tokenizer.from_json_str(self._model.to_str())

    def __deepcopy__(self, _memo: object) -> "FastIdsOnly":
        return self  # Zephon copies its operators, and this library's objects cannot be copied.

    def __call__(self, texts: list[str], **_options: object) -> dict[str, list[list[int]]]:
        return {"input_ids": [each.ids for each in self._fast.encode_batch(texts)]}


@contextmanager
def text(folder: Path, workers: int, make_tokenizer: type[IdsOnly] = IdsOnly) -> Iterator[Read]:
    tokenizer = make_tokenizer()

    def tokenize(pipeline: Pipeline) -> Pipeline:
        return pipeline.tokenize(
            tokenizer,
            field="text",
            add_attention_mask=False,
            special_tokens="eos",
            return_tensors="np",
            parallelism=max(workers, 1),
        )

    yield _reader(folder, "jsonl", {"web": 1.0}, workers, tokenize)


fast = partial(text, make_tokenizer=FastIdsOnly)


@contextmanager
def ids(folder: Path, workers: int) -> Iterator[Read]:
    """Zephon's guide prefers binary shards to Parquet. Like seqfeed's cache, they come untimed."""
    if not (folder / "vortex").exists():
        for path in sorted(folder.glob("*/*.parquet")):
            _convert(path, folder / "vortex" / path.relative_to(folder).with_suffix(".vortex"))
    yield _reader(folder / "vortex", "vortex", WEIGHTS, workers, lambda pipeline: pipeline)


def _convert(source: Path, target: Path) -> None:
    import vortex

    rows = pq.read_table(source)["input_ids"].to_numpy()
    ended = pa.array([np.append(row, np.int32(EOS)) for row in rows])
    target.parent.mkdir(parents=True, exist_ok=True)
    vortex.io.write(pa.table({"input_ids": ended}), str(target))


def _reader(
    folder: Path,
    form: str,
    weights: dict[str, float],
    workers: int,
    encode: Callable[[Pipeline], Pipeline],
) -> Read:
    for name in weights:
        if not (folder / name / "index.json").exists():
            build_index(form, folder / name, progress=False)
    datasets = [Dataset.from_path(name, str(folder / name), fmt=form) for name in weights]

    def read(epochs: int) -> Iterator[Batch]:
        for epoch in range(epochs):
            work = StaticMixtureWorkSource(
                datasets,
                weights,
                seed=epoch,
                shuffle_within_shard=True,
                exhausted_policy="redistribute",  # Each document once.
            )
            pipeline = (
                encode(Pipeline(work).fetch(max(workers, 1), FETCHED_AT_ONCE))
                # With a cap that no row reaches, the last row is padded and not dropped.
                .pack_flat(
                    LENGTH,
                    algorithm="wrap",
                    max_sequences_per_bin=LENGTH,
                    pad_token_id=PAD,
                    emit_positions=False,
                    parallelism=1,
                )
                .batch(ROWS, drop_last=False)
                .options(runner="threads" if workers else "inline")
            )
            for batch in pipeline:
                yield batch.to_training(dtype=np.int32)

    return read
