"""What unigram sampling and BPE dropout share: tokens taken apart into their smallest pieces.

Both start from the library's own split, and join its symbols anew. So normalising, unknown
characters and special tokens stay the library's work, and the text is always the same. They draw
from a row's seed and a symbol's place in its row, so a row does not depend on those beside it.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, pairwise

import numpy as np

from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.util.arrays import Array, Ints, offsets_of, ranges, run_offsets, sums
from seqfeed_service.util.hashing import GOLDEN

# The arrays of so many tokens stay in the processor's cache.
_TOKENS_AT_ONCE = 8192


class Symbols:
    def __init__(self, by_id: Sequence[Sequence[int]]) -> None:
        """`by_id` has the ids of each token's symbols. A token that stays whole is its own."""
        self.counts = np.fromiter(map(len, by_id), np.int64, len(by_id))
        self._starts = offsets_of(self.counts)
        self._symbols = np.fromiter(chain.from_iterable(by_id), np.int64)

    def of(self, tokens: Ragged) -> tuple[Ints, Ints]:
        """Return all rows' symbols end to end, and how many each row has."""
        ids = tokens.flat()
        counts = self.counts[ids]
        symbols = self._symbols[ranges(self._starts[ids], counts)]
        return symbols, sums(counts, offsets_of(tokens.lengths))


class PairTable:
    """A hash table from two whole numbers to a third, which looks up whole arrays at once."""

    def __init__(self, entries: Mapping[tuple[int, int], int]) -> None:
        self._bits = (8 * len(entries)).bit_length() + 1
        keys = self._keys_of(*np.array(list(entries), np.int64).reshape(-1, 2).T)
        slots = self._slots_of(keys)
        order, steps = slots.argsort(kind="stable"), np.arange(len(keys))
        # In this order, each key takes its own slot or the one after the last that is taken.
        taken = np.maximum.accumulate(slots[order] - steps) + steps
        self._keys = np.full((1 << self._bits) + len(keys) + 1, -1)
        self._values = np.full(len(self._keys), -1, np.int32)
        self._keys[taken] = keys[order]
        self._values[taken] = np.fromiter(entries.values(), np.int32, len(keys))[order]

    def find(self, firsts: Array, seconds: Array) -> Array:
        """Return each pair's value, or -1 where it has none."""
        keys = self._keys_of(firsts, seconds)
        slots = self._slots_of(keys)
        found = self._keys.take(slots)
        missed = np.flatnonzero((found != keys) & (found >= 0))
        while len(missed):
            slots[missed] += 1
            found = self._keys.take(slots[missed])
            missed = missed[(found != keys[missed]) & (found >= 0)]
        return self._values.take(slots)

    @staticmethod
    def _keys_of(firsts: Array, seconds: Array) -> Ints:
        keys: Ints = firsts.astype(np.int64, copy=False) << 32 | seconds
        return keys

    def _slots_of(self, keys: Ints) -> Ints:
        return (keys.view(np.uint64) * GOLDEN >> np.uint64(64 - self._bits)).view(np.int64)


def in_parts(split: Callable[..., Ragged], tokens: Ragged, *by_row: Array | Ragged) -> Ragged:
    """Call `split` on a few rows of `tokens` at a time, with the same rows of each of `by_row`."""
    edges = run_offsets(offsets_of(tokens.lengths)[:-1] // _TOKENS_AT_ONCE).tolist()
    parts = (np.arange(start, stop) for start, stop in pairwise(edges))
    made = [split(tokens.take(rows), *(each.take(rows) for each in by_row)) for rows in parts]
    return Ragged.concat(made or [tokens])
