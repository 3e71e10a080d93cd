"""Divides any number of draws among sources in proportion to their weights."""

import heapq
import math
from collections.abc import Sequence
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache


class Shares:
    """`counts(n)` adds up to n, never falls as n grows, and is exact where the shares are whole.

    So the draws between two places are a difference, and rounding carries over by itself. The
    sources are the leaves of a Huffman tree, and each node rounds once. Every two levels at least
    halve the weight, so a count is within 2 of its share however many sources there are.
    """

    def __init__(self, weights: Sequence[int | Fraction]) -> None:
        scale = math.lcm(*(weight.denominator for weight in weights))
        self._size = len(weights)
        heap = [(int(weight * scale), node) for node, weight in enumerate(weights) if weight]
        heapq.heapify(heap)
        self._forks: list[tuple[int, int, int, int]] = []
        while len(heap) > 1:
            (light, left), (heavy, right) = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(heap, (light + heavy, self._size + len(self._forks)))
            self._forks.append((left, right, light, light + heavy))
        self._root = heap[0][1]

    def counts(self, draws: int) -> list[int]:
        counts = [0] * (self._size + len(self._forks))
        counts[self._root] = draws
        for fork in reversed(range(len(self._forks))):
            left, right, light, both = self._forks[fork]
            here = counts[self._size + fork]
            counts[left] = (2 * here * light + both) // (2 * both)
            counts[right] = here - counts[left]
        return counts[: self._size]


@lru_cache(maxsize=64)
def shares_of(weights: tuple[int, ...]) -> Shares:
    return Shares(weights)


def as_typed(number: float) -> Fraction:
    """The decimal that the user wrote: 0.41 is 41/100, not the float just below it."""
    return Fraction(repr(number))


def tempered(size: int, temperature: float) -> Fraction:
    """size ** (1 / temperature), in decimal arithmetic, which is the same on every machine."""
    context = Context(prec=24)
    return Fraction(context.power(Decimal(size), context.divide(1, Decimal(repr(temperature)))))
