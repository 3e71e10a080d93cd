"""A NumPy generator for each of many seeds.

Each draws as `default_rng(int.from_bytes(fingerprint_of(seed)))` does. But NumPy's SeedSequence
takes longer than most transforms do, so its hash, which NumPy promises to keep, is done here for
all seeds at once.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence
from numpy.random.bit_generator import ISpawnableSeedSequence

from seqfeed_service.util.arrays import Array
from seqfeed_service.util.hashing import fingerprints_of

_POOL_WORDS = 4
_STATE_WORDS = 4  # PCG64 asks for so many words of 64 bits.
_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_Wide = tuple[Array, Array]  # These are the upper and lower halves of numbers of 128 bits.


class Generators:
    def __init__(self, seeds: Iterable[object]) -> None:
        """The seeds are plain values, and are not looked at until a generator is wanted."""
        self._seeds = seeds

    def __getitem__(self, number: int) -> Generator:
        entropies, states = self._hashed
        return Generator(PCG64(_Hashed(entropies[number], states[number])))  # type: ignore[arg-type]

    def first_draws(self) -> Array:
        """Return what each generator's first `random()` gives, without making the generators."""
        words = self._hashed[1].T
        start, stream = (words[0], words[1]), (words[2], words[3])
        increment = stream[0] << 1 | stream[1] >> 63, stream[1] << 1 | 1
        # Seeding takes two steps from 0, and adds the start between them. Drawing takes a third.
        high, low = _step(_step(_added(increment, start), increment), increment)
        folded, turn = high ^ low, high >> 58
        draws: Array = ((folded >> turn | folded << (-turn & 63)) >> 11) / float(1 << 53)
        return draws

    @cached_property
    def _hashed(self) -> tuple[list[bytes], Array]:
        entropies = fingerprints_of(self._seeds)
        words = np.frombuffer(b"".join(entropies), ">u4").reshape(-1, _POOL_WORDS)
        return entropies, _states(words)


class _Hashed(ISpawnableSeedSequence):
    """A seed sequence that has PCG64's state ready, and leaves all else to NumPy's own."""

    def __init__(self, entropy: bytes, state: Array) -> None:
        self._entropy = entropy
        self._state = state

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        if n_words == _STATE_WORDS and dtype is np.uint64:
            return self._state
        return self._real.generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> list[Any]:
        return self._real.spawn(n_children)

    @cached_property
    def _real(self) -> SeedSequence:
        return SeedSequence(int.from_bytes(self._entropy))


def _step(state: _Wide, increment: _Wide) -> _Wide:
    """Return PCG64's next state, which is this one times the multiplier, plus the increment."""
    (high, low), (by_high, by_low) = state, divmod(_MULTIPLIER, 1 << 64)
    # NumPy has no upper half of a product, so that is put together from those of 32-bit halves.
    (a, b), (c, d) = (low >> 32, low & 0xFFFFFFFF), divmod(by_low, 1 << 32)
    middle = a * d + (b * d >> 32)
    carry = a * c + (middle >> 32) + ((middle & 0xFFFFFFFF) + b * c >> 32)
    return _added((high * by_low + low * by_high + carry, low * by_low), increment)


def _added(one: _Wide, other: _Wide) -> _Wide:
    low = one[1] + other[1]
    return one[0] + other[0] + (low < one[1]), low


def _states(entropy: Array) -> Array:
    """Return each seed's PCG64 state. A row of `entropy` has its most significant word first."""
    take_in, give_out = _hasher(0x43B0D7E5, 0x931E8875), _hasher(0x8B51F9DD, 0x58F38DED)
    pool = [take_in(word) for word in entropy.T[::-1].astype(np.uint32)]
    for source, target in permutations(range(_POOL_WORDS), 2):
        mixed = pool[target] * 0xCA01F9DD - take_in(pool[source]) * 0x4973F715
        pool[target] = mixed ^ mixed >> 16
    halves = np.column_stack([give_out(word) for word in pool * 2]).astype(np.uint64)
    states: Array = halves[:, ::2] | halves[:, 1::2] << 32
    return states


def _hasher(multiplier: int, factor: int) -> Callable[[Array], Array]:
    """Return SeedSequence's hash function, whose multiplier moves on with each call."""

    def hashed(words: Array) -> Array:
        nonlocal multiplier
        before, multiplier = multiplier, multiplier * factor & 0xFFFFFFFF
        words = (words ^ before) * multiplier
        words ^= words >> 16
        return words

    return hashed
