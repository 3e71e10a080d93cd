"""tf.data with TensorFlow Text's SentencePiece op, in the trainer or in a service."""

from contextlib import AbstractContextManager
from pathlib import Path

import tensorflow as tf
import tensorflow_text

from comparison.contenders import tf_windows, with_tf
from comparison.lines import MODEL, read_lines
from comparison.work import CORES, Read
from corpus import FIELDS


def windows_of(folder: Path, parallel: int) -> with_tf.Stage:
    """Return the stage that turns windows of line numbers into padded windows."""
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


def local(folder: Path, workers: int) -> AbstractContextManager[Read]:
    build, pairs = windows_of(folder, workers), len(read_lines(folder))
    return with_tf.gated(lambda epochs: build(tf_windows.shuffled_windows(pairs, epochs)), 1)


def service(folder: Path, workers: int) -> AbstractContextManager[Read]:
    build, pairs = windows_of(folder, max(1, CORES // workers)), len(read_lines(folder))
    return with_tf.in_service(build, pairs, workers, "tensorflow_text")
