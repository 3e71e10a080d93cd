"""Shuffles, sorts, cuts and pads whole windows in TensorFlow's ops, which its service can run."""

import tensorflow as tf

from comparison.windows import windows_in
from corpus import MAX_TOKENS
from numpy_loop import WINDOW


def shuffled_windows(pairs: int, epochs: tf.data.Dataset) -> tf.data.Dataset:
    def of_epoch(epoch: tf.Tensor) -> tf.data.Dataset:
        order = tf.random.experimental.stateless_shuffle(tf.range(pairs), seed=[epoch, epoch])
        numbers = tf.data.Dataset.range(windows_in(pairs))
        return numbers.map(lambda number: order[number * WINDOW : (number + 1) * WINDOW])

    return epochs.flat_map(of_epoch)


def with_padding(tokens: tf.Tensor) -> tf.Tensor:
    return tf.pad(tokens, [[0, MAX_TOKENS]])


def pad(tokens: tf.Tensor, starts: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`starts` and `lengths` are [rows, fields], into tokens that went through `with_padding`."""
    longest = tf.reduce_max(lengths, axis=1)
    difference = (lengths[:, 0] - lengths[:, 1]) * (longest % 2 * 2 - 1)
    order = tf.argsort(difference - longest * 2 * MAX_TOKENS, stable=True)
    starts, lengths, longest = (tf.gather(each, order) for each in (starts, lengths, longest))

    rows, edge, edges = tf.size(order), 0, tf.TensorArray(tf.int32, 0, dynamic_size=True)
    while edge < rows:
        edges = edges.write(edges.size(), edge)
        edge += MAX_TOKENS // longest[edge]
    firsts = edges.stack()
    sizes = tf.concat([firsts[1:], [rows]], 0) - firsts
    widths = tf.math.segment_max(lengths, tf.repeat(tf.range(tf.size(sizes)), sizes))

    shuffled = tf.random.shuffle(tf.range(tf.size(sizes)))
    firsts, sizes, widths = (tf.gather(each, shuffled) for each in (firsts, sizes, widths))
    # Batch by batch and field by field, each row is a run of tokens and then a run of zeros.
    begins = tf.reshape(2 * firsts[:, None] + [0, 1], [-1])
    cells = tf.ragged.range(begins, begins + 2 * tf.repeat(sizes, 2) - 1, 2).values
    starts, lengths = (tf.gather(tf.reshape(each, [-1]), cells) for each in (starts, lengths))
    padding = tf.repeat(tf.reshape(widths, [-1]), tf.repeat(sizes, 2)) - lengths
    zeros = tf.fill(tf.shape(starts), tf.size(tokens) - MAX_TOKENS)
    begins = tf.reshape(tf.stack([starts, zeros], 1), [-1])
    ends = begins + tf.reshape(tf.stack([lengths, padding], 1), [-1])
    buffer = tf.gather(tokens, tf.ragged.range(begins, ends).values)
    return buffer, tf.concat([sizes[:, None], widths], 1)
