"""tf.data: how a pipeline is run and timed, and the pipeline for pairs of ids.

A pipeline starts up before the stopwatch, and is held before its first window. Tracing, optimising
the graph and loading the corpus take seconds, and the other loaders do the like beforehand. A
service's workers run no Python, so the signals are files.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import tensorflow as tf

from comparison.contenders import tf_service, tf_windows
from comparison.windows import batches
from comparison.work import CORES, Batch, Read
from corpus import FIELDS
from harness import scratch_folder, wait_until

TYPES = {"tokens": tf.int16, "starts": tf.int32, "lengths": tf.int32}
Stage = Callable[[tf.data.Dataset], tf.data.Dataset]


@contextmanager
def gated(pipeline: Stage, copies: int) -> Iterator[Read]:
    """`pipeline` turns the numbers of epochs into padded windows, and `copies` of it run."""
    with scratch_folder() as signals, ThreadPoolExecutor(1) as thread:

        def announce(epochs: int) -> None:
            (signals / "next").write_text(f"{epochs:09}")
            (signals / "next").replace(signals / "epochs")

        def wait_for_epochs(_: tf.Tensor) -> tf.Tensor:
            tf.io.write_file(f"{signals}/ready" + tf.as_string(tf.timestamp(), precision=6), "")
            epochs = tf.constant(-1, tf.int64)
            while epochs < 0:
                # A constant path would be read only once, when the graph is optimised.
                path = tf.where(tf.timestamp() > 0, f"{signals}/epochs", "")
                epochs = tf.strings.to_number(tf.io.read_file(path), tf.int64)
            return epochs

        announce(-1)
        epochs = tf.data.Dataset.range(1).map(wait_for_epochs).flat_map(tf.data.Dataset.range)
        # Widened last, so that the service sends half the bytes.
        dataset = pipeline(epochs).map(lambda ids, shapes: (tf.cast(ids, tf.int32), shapes))
        windows = dataset.prefetch(2).as_numpy_iterator()
        first = thread.submit(next, windows)
        wait_until(lambda: len(list(signals.glob("ready*"))) >= copies or first.done())

        def read(epochs: int) -> Iterator[Batch]:
            announce(epochs)
            for window in chain([first.result()], windows):
                yield from batches(*window)

        yield read


@contextmanager
def in_service(build: Stage, pairs: int, workers: int, *op_modules: str) -> Iterator[Read]:
    """Run `build`, which turns windows of ids into padded ones, in a service's workers."""
    with tf_service.running(workers, *op_modules) as distribute:

        def pipeline(epochs: tf.data.Dataset) -> tf.data.Dataset:
            ids = tf_service.own_share(tf_windows.shuffled_windows(pairs, epochs))
            return build(ids).apply(distribute)

        with gated(pipeline, workers) as read:
            yield read


def stored(folder: Path) -> tuple[tf.data.Dataset, int]:
    """Return a dataset whose one element is the whole corpus, and the number of its pairs.

    TensorFlow reads no Parquet, so the first run stores the corpus as tensors for the workers.
    """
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


def ids(folder: Path, workers: int) -> AbstractContextManager[Read]:
    corpus, pairs = stored(folder)
    repeated = corpus.flat_map(lambda *whole: tf.data.Dataset.from_tensors(whole).repeat())

    def pad(whole: tuple[tf.Tensor, ...], ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        tokens, starts, lengths = whole
        return tf_windows.pad(tokens, tf.gather(starts, ids), tf.gather(lengths, ids))

    def build(ids: tf.data.Dataset) -> tf.data.Dataset:
        return tf.data.Dataset.zip(repeated, ids).map(pad, max(1, CORES // workers))

    return in_service(build, pairs, workers)
