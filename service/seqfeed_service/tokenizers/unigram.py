"""Draws from all splits of a unigram model, as SentencePiece does with `nbest_size = -1`.

The library's own sampler gives other ids in each process, even when seeded. This is the same method
(Kudo, 2018), with all words going through each step at once:

1. An edge is a piece that matches at some place. Places that no edge crosses part the text into
   words, which do not depend on each other.
2. From each word's end backwards, a place sums up the odds of all splits of what follows it.
3. Each place draws one of its edges by those odds. Those are followed from the word's start.
"""

from collections.abc import Sequence
from functools import partial
from itertools import count, pairwise

import numpy as np

from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.tokenizers.symbols import PairTable, Symbols, in_parts
from seqfeed_service.util.arrays import (
    Array,
    Ints,
    Mask,
    narrowed,
    offsets_of,
    ranges,
    run_offsets,
    stable_order,
    sums,
)
from seqfeed_service.util.hashing import scramble, uniform


class UnigramSampler:
    def __init__(self, symbols: Sequence[Sequence[int]], scores: Array) -> None:
        """It takes each id's symbols, and its logarithm of odds."""
        self._symbols, self._scores = Symbols(symbols), scores
        # In this trie a piece's node is its id, and the other nodes are numbered after those.
        nodes = {tuple(own): id_ for id_, own in enumerate(symbols)}
        for own in symbols:
            for length in range(2, len(own)):
                nodes.setdefault(tuple(own[:length]), len(nodes))
        longer = {own: node for own, node in nodes.items() if len(own) > 1}
        self._trie = PairTable({(nodes[own[:-1]], own[-1]): node for own, node in longer.items()})

    def sample(self, tokens: Ragged, strength: float, seeds: Array) -> Ragged:
        """Split each row of `tokens` anew."""
        return in_parts(partial(self._sample, strength=strength), tokens, seeds)

    def _sample(self, tokens: Ragged, seeds: Array, strength: float) -> Ragged:
        symbols, lengths = self._symbols.of(tokens)
        if not len(symbols):
            return tokens
        places = ranges(0, lengths)
        starts, ids, reach = self._edges(symbols, lengths.repeat(lengths) - places)
        stops = starts + self._symbols.counts[ids]
        is_bound = np.r_[True, np.maximum.accumulate(reach) == np.arange(1, len(symbols) + 1)]
        odds = _with_all_that_follows(strength * self._scores[ids], starts, stops, is_bound)

        # The highest of these is a draw by the odds, which is known as the Gumbel-max trick.
        own_seeds = scramble(seeds.repeat(lengths), places)
        with np.errstate(divide="ignore"):
            odds -= np.log(-np.log(uniform(own_seeds[starts], ids)))
        highest = np.full(len(symbols), -np.inf)
        np.maximum.at(highest, starts, odds)
        drawn, won = symbols.copy(), np.flatnonzero(odds == highest[starts])
        drawn[starts[won]] = ids[won]

        is_used, at = np.zeros(len(symbols), bool), np.flatnonzero(is_bound[:-1])
        while len(at):
            is_used[at] = True
            at += self._symbols.counts[drawn[at]]
            at = at[~is_bound[at]]
        return Ragged.of(narrowed(drawn[is_used]), sums(is_used, offsets_of(lengths)))

    def _edges(self, symbols: Ints, room: Ints) -> tuple[Ints, Ints, Ints]:
        """Return each edge's start and piece, and for each place the stop of its longest edge.

        `room` is how many symbols a place's row has from there on.
        """
        at, nodes = np.arange(len(symbols)), symbols
        starts, ids, reach = [at], [nodes], at + 1
        for length in count(2):
            going = np.flatnonzero((nodes >= 0) & (room[at] >= length))
            if not len(going):
                break
            at = at[going]
            nodes = self._trie.find(nodes[going], symbols[at + (length - 1)])
            pieces = np.flatnonzero((nodes >= 0) & (nodes < len(self._scores)))
            starts.append(at[pieces])
            ids.append(nodes[pieces])
            reach[starts[-1]] = starts[-1] + length
        return np.concatenate(starts), np.concatenate(ids), reach


def _with_all_that_follows(odds: Array, starts: Ints, stops: Ints, is_bound: Mask) -> Array:
    """Add to each edge's logarithm of odds that of all splits from its stop to the word's end."""
    bounds = np.flatnonzero(is_bound)
    to_end = (bounds[1:].repeat(np.diff(bounds)) - np.arange(bounds[-1]))[starts]
    order = stable_order(to_end)
    following = np.where(is_bound, 0.0, -np.inf)
    for first, last in pairwise(run_offsets(to_end[order]).tolist()):
        own = order[first:last]
        odds[own] += following[stops[own]]
        own = own[~is_bound[starts[own]]]
        np.logaddexp.at(following, starts[own], odds[own])
    return odds
