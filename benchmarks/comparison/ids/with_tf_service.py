"""TensorFlow reads no Parquet, so the first run stores the corpus as tensors for the workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import tensorflow as tf

from comparison.drivers import tf_service, tf_windows
from comparison.work import Batch, Read
from corpus import FIELDS, MAX_TOKENS

TYPES = {"tokens": tf.int16, "starts": tf.int32, "lengths": tf.int32}
BUCKET_STEP = 1.1  # Each bucket's longest row, over that of the one before.


def stored(folder: Path) -> tuple[tf.data.Dataset, int]:
    """A dataset whose one element is the whole corpus, and the number of its pairs."""
    if not (folder / "lengths.tensor").exists():
        table = pq.read_table(folder / "ids")
        columns = [table[name].combine_chunks() for name in FIELDS]
        tokens = tf_windows.with_padding(np.concatenate([each.values for each in columns]))
        lengths = np.array([each.value_lengths() for each in columns])
        starts = lengths.cumsum().reshape(lengths.shape) - lengths
        for (name, dtype), array in zip(TYPES.items(), (tokens, starts.T, lengths.T), strict=True):
            serialized = tf.io.serialize_tensor(tf.cast(array, dtype))
            tf.io.write_file(f"{folder}/{name}.tensor", serialized)

    def load(_: tf.Tensor) -> tuple[tf.Tensor, ...]:
        tokens, starts, lengths = (
            tf.io.parse_tensor(tf.io.read_file(f"{folder}/{name}.tensor"), dtype)
            for name, dtype in TYPES.items()
        )
        rows = [tf.ensure_shape(each, [None, len(FIELDS)]) for each in (starts, lengths)]
        return tf.ensure_shape(tokens, [None]), *rows

    return tf.data.Dataset.range(1).map(load), pq.read_table(folder / "ids", columns=[]).num_rows


def windows_of(corpus: tf.data.Dataset, pairs: int, epochs: int) -> tf.data.Dataset:
    """The corpus's tokens, and the starts and lengths of a window's rows."""

    def choose(whole: tuple[tf.Tensor, ...], ids: tf.Tensor) -> tuple[tf.Tensor, ...]:
        tokens, starts, lengths = whole
        return tokens, tf.gather(starts, ids), tf.gather(lengths, ids)

    ids = tf_service.own_share(tf_windows.shuffled_windows(pairs, epochs))
    repeated = corpus.flat_map(lambda *whole: tf.data.Dataset.from_tensors(whole).repeat())
    return tf.data.Dataset.zip(repeated, ids).map(choose)


@contextmanager
def start_windows(folder: Path, workers: int) -> Iterator[Read]:
    corpus, pairs = stored(folder)
    with tf_service.running(workers) as distribute:

        def read(epochs: int) -> Iterator[Batch]:
            windows = windows_of(corpus, pairs, epochs).map(tf_windows.pad, tf.data.AUTOTUNE)
            return tf_windows.read_windows(windows.apply(distribute))

        yield read


@contextmanager
def start_buckets(folder: Path, workers: int) -> Iterator[Read]:
    """The way that its docs give for sequences: example by example, into buckets by length."""
    corpus, pairs = stored(folder)
    steps = np.arange(int(np.log(MAX_TOKENS) / np.log(BUCKET_STEP)))
    limits = [*np.unique((BUCKET_STEP**steps).astype(int)).tolist(), MAX_TOKENS]

    def examples(tokens: tf.Tensor, starts: tf.Tensor, lengths: tf.Tensor) -> tf.data.Dataset:
        def example(first: tf.Tensor, end: tf.Tensor) -> dict[str, tf.Tensor]:
            return {name: tokens[first[n] : end[n]] for n, name in enumerate(FIELDS)}

        return tf.data.Dataset.from_tensor_slices((starts, starts + lengths)).map(example)

    def widen(batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return {name: tf.cast(ids, tf.int32) for name, ids in batch.items()}

    with tf_service.running(workers) as distribute:

        def read(epochs: int) -> Iterator[Batch]:
            rows = windows_of(corpus, pairs, epochs).flat_map(examples)
            batches = rows.bucket_by_sequence_length(
                lambda row: tf.maximum(tf.size(row["src"]), tf.size(row["trg"])),
                bucket_boundaries=[limit + 1 for limit in limits[:-1]],
                bucket_batch_sizes=[MAX_TOKENS // limit for limit in limits],
            )
            return (
                batches.map(widen).apply(distribute).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()
            )

        yield read
