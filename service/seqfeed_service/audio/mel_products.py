"""Turns samples into the energies of mel bins, frame by frame, by small matrix products.

The Fourier transform of size N = A * B is taken in two stages (Cooley and Tukey, 1965). Sample
n = B * a + b of a frame adds to frequency k = i + A * j. The first stage sums over a, for each b
and i. The second sums over b, for each i and j. The samples are real, so only the i up to A / 2
are needed, and a k above N / 2 stands for N - k. Frames lie side by side as columns, so each stage
is a stack of products. With the window in the first, that takes little over half the time of
NumPy's FFT and the passes around it.

The last bits of a product could depend on how BLAS divides it among threads. So each is kept below
the size from which OpenBLAS does that.
"""

import math

import numpy as np

from seqfeed_service.util.arrays import Array, round_up

_ONE_THREAD_TERMS_MAX = 1 << 18
_FRAMES_AT_ONCE = 144  # So that they stay in the processor's cache.
_LANES = 16
_BINS_AT_ONCE = 12


class MelEnergies:
    def __init__(self, window: Array, shift: int, size: int, weights: Array) -> None:
        """Frames are padded to `size`. `weights` has the shape [size // 2 + 1, bins]."""
        self._shift, self._bins = shift, weights.shape[1]
        fine = math.gcd(size, 1 << (size.bit_length() - 1) // 2)  # This is B.
        coarse = size // fine  # This is A.
        self._width = round_up(len(window), fine)
        window = np.pad(window, (0, self._width - len(window))).reshape(-1, fine)
        a, b, i = np.arange(len(window)), np.arange(fine), np.arange(coarse // 2 + 1)
        # In this order of j the frequencies rise, so that a few bins need only a few of them.
        j = np.column_stack([b, b[::-1]]).reshape(-1)[:fine]
        k = i + coarse * j[:, None]

        first = _turns(np.outer(i, a) / coarse) * window.T[:, None, :]
        self._first = np.concatenate([first.real, first.imag], axis=1).astype(np.float32)
        second = _turns(k.T[:, :, None] * b / size)
        by_part = [(second.real, -second.imag), (second.imag, second.real)]
        parts = [np.stack(each, axis=-1).reshape(len(i), fine, -1) for each in by_part]
        self._second = np.concatenate(parts, axis=1).astype(np.float32)

        frequencies, places = np.unique(np.minimum(k, size - k), return_index=True)
        placed = np.zeros((k.size, self._bins), np.float32)
        placed[places] = weights[frequencies]  # A frequency that comes twice counts once.
        self._bands = []
        for start in range(0, self._bins, _BINS_AT_ONCE):
            bins = slice(start, start + _BINS_AT_ONCE)
            used = np.flatnonzero(placed[:, bins].any(axis=1)).tolist() or [0]
            rows = slice(used[0], used[-1] + 1)
            self._bands.append((bins, rows, placed[rows, bins].T.copy()))
        sizes = [self._first[0].size, self._second[0].size, *(w.size for *_, w in self._bands)]
        fitting = _ONE_THREAD_TERMS_MAX // max(sizes)
        self._frames_at_once = min(fitting // _LANES * _LANES or max(fitting, 2), _FRAMES_AT_ONCE)

    def of(self, samples: Array, offsets: Array) -> Array:
        """Return [frames, bins]. Each offset makes a frame, and is taken off its samples."""
        energies = np.empty((len(offsets), self._bins), np.float32)
        for start in range(0, len(offsets), self._frames_at_once):
            own = slice(start, start + self._frames_at_once)
            frames = self._columns(samples[start * self._shift :], offsets[own])
            energies[own] = self._energies(frames).T[: len(offsets[own])]
        return energies

    def _columns(self, samples: Array, offsets: Array) -> Array:
        """Return frames as columns. More may follow, which fill the processor's vectors."""
        shift, count = self._shift, min(round_up(len(offsets), _LANES), self._frames_at_once)
        hops = _resized(samples, (count + self._width // shift) * shift).reshape(-1, shift).T.copy()
        frames, offsets = np.empty((self._width, count), np.float32), _resized(offsets, count)
        for hop, row in enumerate(range(0, self._width, shift)):
            rows = frames[row : row + shift]
            rows[:] = hops[: len(rows), hop : hop + count]
        frames -= offsets
        return frames

    def _energies(self, frames: Array) -> Array:
        fine, kept, count = len(self._first), len(self._second), frames.shape[1]
        sums = self._first @ frames.reshape(-1, fine, count).swapaxes(0, 1)
        parts = np.empty((2 * fine, kept, count), np.float32)
        np.matmul(self._second, sums.reshape(parts.shape).swapaxes(0, 1), out=parts.swapaxes(0, 1))
        powers, imaginary = np.square(parts, out=parts).reshape(2, -1, count)
        powers += imaginary
        energies = np.empty((self._bins, count), np.float32)
        for bins, rows, weights in self._bands:
            np.matmul(weights, powers[rows], out=energies[bins])
        return energies


def _turns(turns: Array) -> Array:
    return np.asarray(np.exp(-2j * np.pi * turns))


def _resized(values: Array, count: int) -> Array:
    """Return the first so many values, with zeros for those that are lacking."""
    if len(values) >= count:
        return values[:count]
    return np.concatenate([values, np.zeros(count - len(values), np.float32)])
