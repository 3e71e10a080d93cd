"""tf.data with TensorFlow Text's SentencePiece op, in the trainer or in a service."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import tensorflow as tf
import tensorflow_text

from comparison.drivers import tf_gate, tf_service, tf_windows
from comparison.pairs import CORES
from comparison.text.lines import MODEL, read_lines
from comparison.work import Read
from corpus import FIELDS


def windows_of(folder: Path, parallel: int) -> Callable[[tf.data.Dataset], tf.data.Dataset]:
    """From windows of ids to padded windows."""
    lines = tf.constant(read_lines(folder))
    tokenizer = tensorflow_text.SentencepieceTokenizer((folder / MODEL).read_bytes(), add_eos=True)

    def build(ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rows = tokenizer.tokenize(tf.strings.split(tf.gather(lines, ids), "\t").values)
        starts, lengths = (
            tf.reshape(tf.cast(each, tf.int32), [-1, len(FIELDS)])
            for each in (rows.row_starts(), rows.row_lengths())
        )
        return tf_windows.pad(tf_windows.with_padding(rows.values), starts, lengths)

    return lambda ids: ids.map(build, parallel)


def start_local(folder: Path, workers: int) -> AbstractContextManager[Read]:
    build, pairs = windows_of(folder, workers), len(read_lines(folder))
    return tf_gate.start(lambda epochs: build(tf_windows.shuffled_windows(pairs, epochs)), 1)


@contextmanager
def start_service(folder: Path, workers: int) -> Iterator[Read]:
    build, pairs = windows_of(folder, max(1, CORES // workers)), len(read_lines(folder))
    with tf_service.running(workers, "tensorflow_text") as distribute:

        def pipeline(epochs: tf.data.Dataset) -> tf.data.Dataset:
            ids = tf_service.own_share(tf_windows.shuffled_windows(pairs, epochs))
            return build(ids).apply(distribute)

        with tf_gate.start(pipeline, workers) as read:
            yield read
