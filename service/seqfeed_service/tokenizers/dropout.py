"""BPE dropout (Provilkov et al., 2020): each merge is passed over with some probability.

Neither library's own can be seeded. Both keep a queue of each word's merges, and here all words go
through theirs at once. In a round, each word takes the best of its merges that are not dropped, and
a word that has none is done.
"""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.tokenizers.symbols import PairTable, Symbols, in_parts
from seqfeed_service.util.arrays import Array, Ints, narrowed, offsets_of, ranges, run_offsets, sums
from seqfeed_service.util.hashing import scramble, uniform

# A word costs the square of its length, so a longer one is taken as several.
_WORD_TOKENS_MAX = 32
_GONE, _NONE = np.iinfo(np.int32).max, np.iinfo(np.int64).max


class Merge(NamedTuple):
    left: int
    right: int
    merged: int
    rank: int  # The lowest goes first.


class Dropout:
    def __init__(
        self, symbols: Sequence[Sequence[int]], merges: Sequence[Merge], *, drops_for_good: bool
    ) -> None:
        """SentencePiece drops a merge for good. `tokenizers` draws again in each round."""
        self._symbols, self._drops_for_good = Symbols(symbols), drops_for_good
        self.widths = self._symbols.counts  # It says how many symbols each id stands for.
        self._numbers = PairTable({merge[:2]: number for number, merge in enumerate(merges)})
        table = np.array(merges, np.int64).reshape(-1, 4).T.copy()
        self._lefts, self._rights, self._merged, self._ranks = table

    def split(self, tokens: Ragged, words: Ragged, dropout: float, seeds: Array) -> Ragged:
        """Split each row anew. `words` has a number for each token, which changes with the word."""
        return in_parts(partial(self._split, dropout=dropout), tokens, words, seeds)

    def _split(self, tokens: Ragged, words: Ragged, seeds: Array, dropout: float) -> Ragged:
        symbols, lengths = self._symbols.of(tokens)
        own_seeds = scramble(seeds.repeat(lengths), ranges(0, lengths))
        word_of = _short_words(words).repeat(self._symbols.counts[tokens.flat()])
        # Each symbol knows its neighbours. Past a word's ends lies `nowhere`, which has no merges.
        nowhere, places = len(symbols), np.arange(len(symbols) + 1)
        after, before, bounds = places + 1, places - 1, run_offsets(word_of)
        after[bounds[1:] - 1] = before[bounds[:-1]] = nowhere
        symbols = np.append(symbols, _GONE)

        def offered(at: Ints) -> Ints:
            """Return those of these places that can merge to the right, and each merge's number."""
            numbers = self._numbers.find(symbols[at], symbols[after[at]])
            found = np.stack([at, numbers]).compress(numbers >= 0, axis=1)
            if self._drops_for_good:
                return found.compress(uniform(own_seeds[found[0]], found[1]) >= dropout, axis=1)
            return found

        queue = offered(places[:-1])
        for round_ in count():
            at, numbers = queue
            keys = self._ranks[numbers] << 32 | at  # Of equal ranks, the left one goes first.
            if not self._drops_for_good:
                keys[uniform(own_seeds[at], numbers, np.array([round_])) < dropout] = _NONE
            owners, best = word_of[at], np.full(len(bounds), _NONE)
            np.minimum.at(best, owners, keys)
            goes_on = best[owners] != _NONE
            if not goes_on.any():
                break
            is_first = keys == best[owners]
            at, numbers = queue.compress(is_first & goes_on, axis=1)
            # An earlier merge may have taken one of the two symbols. That still uses up a round.
            holds = (symbols[at] == self._lefts[numbers]) & (
                symbols[after[at]] == self._rights[numbers]
            )
            at = at[holds]
            symbols[at], symbols[after[at]] = self._merged[numbers[holds]], _GONE
            after[at] = after[after[at]]
            before[after[at]] = at
            changed = np.concatenate([at, before[at]])
            waiting = queue.compress(goes_on & ~is_first, axis=1)
            queue = np.hstack([waiting, offered(changed[changed != nowhere])])
        is_left = symbols != _GONE
        return Ragged.of(narrowed(symbols[is_left]), sums(is_left, offsets_of(lengths)))


def _short_words(words: Ragged) -> Array:
    """Number the words through all rows, so that none has too many tokens."""
    rows = np.arange(len(words)).repeat(words.lengths)
    sizes = np.diff(run_offsets(rows << 32 | words.flat()))
    return np.cumsum(ranges(0, sizes) % _WORD_TOKENS_MAX == 0)
