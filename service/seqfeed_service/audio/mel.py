"""Sums the powers of frequencies into mel bins.

It uses no matrix product, since the last bits of one would depend on how many threads BLAS has.
"""

import numpy as np

from seqfeed_service.util.arrays import Array


class MelFilters:
    def __init__(self, weights: Array) -> None:
        """`weights` has the shape [frequencies, bins], and each of its columns is a triangle."""
        last, self.bins = len(weights) - 1, weights.shape[1]
        firsts, widths = (weights > 0).argmax(axis=0), (weights > 0).sum(axis=0)
        weights = np.pad(weights, ((0, widths.max()), (0, 0)))
        # Tap n holds the nth frequency of each triangle, and its weight. It leaves out the
        # triangles before the first that has an nth frequency.
        self._taps = []
        for tap in range(widths.max()):
            own = np.arange((widths > tap).argmax(), self.bins)
            frequencies = firsts[own] + tap
            self._taps.append((np.minimum(frequencies, last), weights[frequencies, own, None]))

    def energies(self, frames: Array) -> Array:
        """Return [frames, bins] from windowed frames, divided by the square of a frame's size."""
        # With its default norm NumPy goes through float64, at a quarter of the speed.
        squares = np.fft.rfft(frames, norm="forward").view(np.float32)
        squares *= squares
        powers = np.ascontiguousarray((squares[:, 0::2] + squares[:, 1::2]).T)
        sums, scratch = np.zeros((2, self.bins, len(frames)), np.float32)
        for frequencies, weights in self._taps:
            terms = powers.take(frequencies, 0, scratch[: len(frequencies)], mode="clip")
            terms *= weights
            sums[self.bins - len(terms) :] += terms
        return sums.T
