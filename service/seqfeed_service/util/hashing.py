"""Fingerprints, and randomness as a pure function of a seed.

The stream's order is public, so all of it comes from arithmetic written here and from BLAKE2.
Nothing in this file may change its results: `tests/service/util/test_order.py` pins them.
"""

import hashlib
import math
from collections.abc import Iterable

import msgpack
import numpy as np
from numpy.typing import NDArray

from seqfeed_service.util.arrays import Array, Ints

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# Up to here a whole permutation is cheap, and a Feistel network's halves would be too small.
_WHOLE_MAX = 4096
_ROUNDS = 6
_FINGERPRINT_BYTES = 16


def fingerprint_of(*parts: object, size: int = _FINGERPRINT_BYTES) -> bytes:
    """Hash plain values. Similar inputs give unrelated results, and ("a", "b") is not "ab"."""
    return hashlib.blake2b(msgpack.packb(parts), digest_size=size).digest()


def fingerprints_of(values: Iterable[object]) -> list[bytes]:
    """Return `fingerprint_of(value)` for each value, at half the cost of calling that."""
    new_hash, found = hashlib.blake2b(digest_size=_FINGERPRINT_BYTES).copy, []
    for packed in map(msgpack.Packer().pack, zip(values)):
        hashed = new_hash()
        hashed.update(packed)
        found.append(hashed.digest())
    return found


def seed_of(*parts: object) -> int:
    return int.from_bytes(fingerprint_of(*parts, size=8), "little")


def scramble(seed: int | Array, *numbers: Array) -> NDArray[np.uint64]:
    """Return 64 random bits for each combination of `numbers`, which broadcast together.

    The bits come from SplitMix64's mixer.
    """
    bits = np.asarray(seed, np.uint64)
    for each in numbers:
        bits = bits + (each.astype(np.uint64) + np.uint64(1)) * GOLDEN
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
    return bits


def uniform(seed: int | Array, *numbers: Array) -> NDArray[np.float64]:
    """Return a random float in [0, 1) for each combination of `numbers`."""
    return (scramble(seed, *numbers) >> np.uint64(11)) / float(1 << 53)


def shuffled(size: int, seed: int) -> Ints:
    """Return a whole permutation of `range(size)`."""
    return np.argsort(scramble(seed, np.arange(size)), kind="stable")


def even_order(size: int, seed: int) -> Ints:
    """Return a permutation of `range(size)` in which any run of items is spread evenly over it.

    It goes by the multiples of the golden ratio, from a random start.
    """
    return np.argsort(np.arange(size, dtype=np.uint64) * GOLDEN + np.uint64(seed), kind="stable")


def permute(indices: Ints, size: int, seed: int) -> Ints:
    """Return the items at `indices` of a permutation of `range(size)`.

    A large permutation is never built whole.
    """
    if size <= _WHOLE_MAX:
        return shuffled(size, seed)[indices]
    # A Feistel network on a near-square grid, with tables of random numbers as round functions.
    height = math.isqrt(size - 1) + 1
    width = -(-size // height)
    sides = (width, height)
    bits = scramble(seed, np.arange(_ROUNDS)[:, None], np.arange(height)[None, :])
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

    found = shuffle_grid(indices)
    # The grid has a few cells too many. Walking on from those keeps it a permutation.
    outside = np.flatnonzero(found >= size)
    while len(outside):
        found[outside] = shuffle_grid(found[outside])
        outside = outside[found[outside] >= size]
    return found


def permute_passes(start: int, stop: int, size: int, seed: int) -> Ints:
    """Return the offsets `start` up to `stop` of an endless series of passes.

    Each pass is a permutation of `range(size)` with a seed of its own.
    """
    passes = np.arange(start // size, -(-stop // size))
    seeds = scramble(seed, passes)
    if size <= _WHOLE_MAX:  # A tiny source with a large share makes thousands of passes a window.
        orders = np.argsort(scramble(seeds[:, None], np.arange(size)[None, :]), kind="stable")
        return orders.reshape(-1)[start % size :][: stop - start]
    return np.concatenate(
        [
            permute(np.arange(max(start - n * size, 0), min(stop - n * size, size)), size, own)
            for n, own in zip(passes.tolist(), seeds.tolist(), strict=True)
        ]
    )
