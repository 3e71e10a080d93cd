"""Lets a tf.data pipeline start up before the stopwatch, and holds it before its first window.

Tracing, optimising the graph and loading the corpus take seconds, and the other loaders do the
like beforehand. A service's workers run no Python, so the signals are files.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain

import tensorflow as tf

from comparison.drivers.windows import batches
from comparison.work import Batch, Read
from harness import scratch_folder

POLL_S = 0.002


@contextmanager
def start(pipeline: Callable[[tf.data.Dataset], tf.data.Dataset], copies: int) -> Iterator[Read]:
    """`pipeline` turns the numbers of epochs into padded windows, and runs in so many places."""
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
        while len(list(signals.glob("ready*"))) < copies and not first.done():
            time.sleep(POLL_S)

        def read(epochs: int) -> Iterator[Batch]:
            announce(epochs)
            for window in chain([first.result()], windows):
                yield from batches(*window)

        yield read
