"""Index arithmetic on whole arrays."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
LENGTH_MAX = (1 << 31) - 1  # A batch gives its rows' lengths as int32.


def offsets_of(counts: Array) -> Ints:
    """Return where each run starts when the runs lie end to end, and then their total."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def ranges(starts: Array | int, counts: Array) -> Ints:
    """Return `arange(start, start + count)` for each pair, joined end to end."""
    offsets = offsets_of(counts)
    numbers: Ints = np.repeat(starts - offsets[:-1], counts)
    numbers += np.arange(offsets[-1])
    return numbers


def sums(values: Array, offsets: Array) -> Ints:
    """Return the sum of each run of whole numbers. Unlike `reduceat`, it takes empty runs."""
    return np.diff(offsets_of(values)[offsets])


def counts_before(counts: Array, lengths: Ints) -> Ints:
    """Return, for each item of runs with these lengths, the sum of `counts` before it there."""
    running = offsets_of(counts)
    return running[:-1] - running[offsets_of(lengths)[:-1]].repeat(lengths)


def stable_order(keys: Array) -> Ints:
    """Return the order that sorts whole numbers, none negative. Ties keep their order."""
    bits, key_bits = len(keys).bit_length(), int(keys.max(initial=0)).bit_length()
    if key_bits <= 16:  # For keys this narrow, NumPy's stable sort is a radix sort.
        return keys.astype(np.uint8 if key_bits <= 8 else np.uint16).argsort(kind="stable")
    if key_bits + bits > 63:
        return keys.argsort(kind="stable")
    # NumPy's plain sort uses SIMD and its argsort does not, so each key carries its own index.
    packed = keys.astype(np.int64)
    packed <<= bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def order_by(*keys: Array) -> Ints:
    """Return the stable, rising order by several integer keys. The first counts most."""
    if not len(keys[0]):
        return np.zeros(0, np.int64)
    combined, combinations = np.zeros(len(keys[0]), np.int64), 1
    for key in keys:
        low = int(key.min())
        width = int(key.max()) - low + 1
        combinations *= width
        if combinations >= 1 << 62:
            return np.lexsort(keys[::-1])
        combined *= width
        combined += key
        combined -= low
    return stable_order(combined)


def constant(value: int, count: int) -> Ints:
    """Return a read-only array of one value. It takes no memory, even after `pick`."""
    return np.broadcast_to(np.int64(value), count)


def pick(values: Array, rows: Ints) -> Array:
    if len(values) and values.strides == (0,):
        return constant(values[0], len(rows))
    return values.take(rows)


def inverse(order: Array) -> Ints:
    undo = np.empty(len(order), np.int64)
    undo[order] = np.arange(len(order))
    return undo


def run_offsets(values: Array) -> Ints:
    """Return where each run of equal values starts, and then the number of values."""
    changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    return np.concatenate([[0], changes, [len(values)]]) if len(values) else np.zeros(1, np.int64)


def groups(owners: Array) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct owner in rising order, with the indices at which it stands."""
    order = stable_order(owners)
    ordered = owners.take(order)
    for start, stop in pairwise(run_offsets(ordered).tolist()):
        yield int(ordered[start]), order[start:stop]


def narrowed(values: Array) -> Array:
    """Return whole numbers in the smallest of uint16, int32 and int64 that holds them all."""
    low, high = (int(values.min()), int(values.max())) if values.size else (0, 0)
    for dtype in (np.uint16, np.int32, np.int64):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return values.astype(dtype, copy=False)
    return values


def round_up(value: Any, multiple: Any) -> Any:
    return -(-value // multiple) * multiple
