"""TensorFlow reads no Parquet, so the first run stores the corpus as tensors for the workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import tensorflow as tf

from comparison.drivers import tf_gate, tf_service, tf_windows
from comparison.pairs import CORES
from comparison.work import Read
from corpus import FIELDS

TYPES = {"tokens": tf.int16, "starts": tf.int32, "lengths": tf.int32}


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


@contextmanager
def start(folder: Path, workers: int) -> Iterator[Read]:
    corpus, pairs = stored(folder)
    repeated = corpus.flat_map(lambda *whole: tf.data.Dataset.from_tensors(whole).repeat())

    def build(whole: tuple[tf.Tensor, ...], ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        tokens, starts, lengths = whole
        return tf_windows.pad(tokens, tf.gather(starts, ids), tf.gather(lengths, ids))

    with tf_service.running(workers) as distribute:

        def pipeline(epochs: tf.data.Dataset) -> tf.data.Dataset:
            ids = tf_service.own_share(tf_windows.shuffled_windows(pairs, epochs))
            windows = tf.data.Dataset.zip(repeated, ids).map(build, max(1, CORES // workers))
            return windows.apply(distribute)

        with tf_gate.start(pipeline, workers) as read:
            yield read
