"""Digests, and randomness as a pure function of a key.

The stream's order is public, so all of it comes from arithmetic written here and from BLAKE2.
Nothing in this file may change its results: `tests/stream/test_order.py` pins them.
"""

import hashlib
import math
from collections.abc import Iterable

import msgpack
import numpy as np
from numpy.typing import NDArray

from seqfeed_service.basics.arrays import Array, Ints

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# Up to here a whole permutation is cheap, and a Feistel network's halves would be too small.
_WHOLE_MAX = 4096
_ROUNDS = 6
_DIGEST_BYTES = 16


def digest(*parts: object, size: int = _DIGEST_BYTES) -> bytes:
    """Of plain values. Neighbouring inputs give unrelated results, and ("a", "b") is not "ab"."""
    return hashlib.blake2b(msgpack.packb(parts), digest_size=size).digest()


def digests(values: Iterable[object]) -> list[bytes]:
    """`digest` of each, at half the cost."""
    new_hash, found = hashlib.blake2b(digest_size=_DIGEST_BYTES).copy, []
    for packed in map(msgpack.Packer().pack, zip(values)):
        hashed = new_hash()
        hashed.update(packed)
        found.append(hashed.digest())
    return found


def key_of(*parts: object) -> int:
    return int.from_bytes(digest(*parts, size=8), "little")


def scramble(key: int | Array, *numbers: Array) -> NDArray[np.uint64]:
    """64 random bits for each combination of numbers, which broadcast: SplitMix64's mixer."""
    bits = np.asarray(key, np.uint64)
    for each in numbers:
        bits = bits + (each.astype(np.uint64) + np.uint64(1)) * _GOLDEN
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
    return bits


def uniform(key: int, *numbers: Array) -> NDArray[np.float64]:
    """In [0, 1)."""
    return (scramble(key, *numbers) >> np.uint64(11)) / float(1 << 53)


def shuffled(size: int, key: int) -> Ints:
    """A whole permutation of `range(size)`."""
    return np.argsort(scramble(key, np.arange(size)), kind="stable")


def permute(places: Ints, size: int, key: int) -> Ints:
    """What stands at `places` in a permutation of `range(size)`, without building all of it."""
    if size <= _WHOLE_MAX:
        return shuffled(size, key)[places]
    # A Feistel network on a near-square grid, with tables of random numbers as round functions.
    height = math.isqrt(size - 1) + 1
    width = -(-size // height)
    sides = (width, height)
    bits = scramble(key, np.arange(_ROUNDS)[:, None], np.arange(height)[None, :])
    tables = [(bits[n] % np.uint64(sides[1 - n % 2])).astype(np.uint32) for n in range(_ROUNDS)]

    def shuffle_grid(cells: Ints) -> Ints:
        rows = cells // width
        moved, fixed = rows.astype(np.uint32), (cells - rows * width).astype(np.uint32)
        for n, table in enumerate(tables):
            moved += table.take(fixed)
            # Unsigned, so this is `moved % side` without a division.
            np.minimum(moved, moved - np.uint32(sides[1 - n % 2]), out=moved)
            moved, fixed = fixed, moved
        return moved.astype(np.int64) * width + fixed

    found = shuffle_grid(places)
    # The grid has a few cells too many. Walking on from those keeps it a permutation.
    outside = np.flatnonzero(found >= size)
    while len(outside):
        found[outside] = shuffle_grid(found[outside])
        outside = outside[found[outside] >= size]
    return found


def permute_passes(start: int, stop: int, size: int, key: int) -> Ints:
    """Places `start` up to `stop` of an endless series of permutations, each with its own key."""
    passes = np.arange(start // size, -(-stop // size))
    keys = scramble(key, passes)
    if size <= _WHOLE_MAX:  # A tiny source with a large share makes thousands of passes a window.
        orders = np.argsort(scramble(keys[:, None], np.arange(size)[None, :]), kind="stable")
        return orders.reshape(-1)[start % size :][: stop - start]
    return np.concatenate(
        [
            permute(np.arange(max(start - n * size, 0), min(stop - n * size, size)), size, own)
            for n, own in zip(passes.tolist(), keys.tolist(), strict=True)
        ]
    )
