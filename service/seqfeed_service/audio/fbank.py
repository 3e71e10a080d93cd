"""The built-in `fbank`: Kaldi's log mel filterbank, with its defaults and without dither.

All frames of a row go through each step at once, which is several times as fast as
kaldi-native-fbank. The tests hold the two against each other.

With `fast`, matrix products take the place of the FFT. They round differently, and a job's values
may never change, so they are not the default.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pydantic
from numpy.lib.stride_tricks import sliding_window_view

from seqfeed_service.audio.features import check_one_rate, check_samples
from seqfeed_service.audio.mel import MelFilters
from seqfeed_service.audio.mel_products import MelEnergies
from seqfeed_service.columns.types import Example
from seqfeed_service.job.built_ins import BuiltInTransform
from seqfeed_service.job.checks import check_args
from seqfeed_service.job.schema import Job, Table, Text
from seqfeed_service.util.arrays import Array

if TYPE_CHECKING:  # A job's check imports this module, and should not load Arrow.
    from seqfeed_service.transforms.functions import Context

_WINDOW_MS, _SHIFT_MS = 25, 10
_PREEMPHASIS = np.float32(0.97)
_LOWEST_HZ = 20
_FULL_SCALE = 32768  # Kaldi reads 16-bit samples as whole numbers.
_FLOOR = np.finfo(np.float32).eps
_FRAMES_AT_ONCE = 256  # So that they stay in the processor's cache.


def fbank(
    row: Example,
    context: "Context",
    field: str,
    bins: int = 80,
    snip_edges: bool = True,
    fast: bool = False,
) -> Example:
    samples = np.asarray(row[field], np.float32)
    return row | {field: log_mel(samples, context.sample_rate(field), bins, snip_edges, fast)}


def frame_count(samples: Array | int, rate: int, snip_edges: bool) -> Array:
    width, shift = _frame_sizes(rate)
    count = (samples - width) // shift + 1 if snip_edges else (samples + shift // 2) // shift
    return np.asarray(np.maximum(count, 0))


def log_mel(samples: Array, rate: int, bins: int, snip_edges: bool, fast: bool = False) -> Array:
    """Return features of the shape [frames, bins], from samples in [-1, 1]."""
    width, shift = _frame_sizes(rate)
    if not (count := int(frame_count(len(samples), rate, snip_edges))):
        return np.empty((0, bins), np.float32)
    if not snip_edges:
        samples = np.pad(samples, (width // 2 - shift // 2, width), "symmetric")
    frames = sliding_window_view(samples, width)[::shift][:count]
    # Pre-emphasis is linear, so it is done once for all the frames that share a sample. It would
    # treat a frame's first sample apart, but the window is 0 there.
    emphasized = np.empty_like(samples)
    emphasized[0] = 0
    np.multiply(samples[:-1], _PREEMPHASIS, out=emphasized[1:])
    np.subtract(samples, emphasized, out=emphasized)
    means = np.einsum("ij->i", frames) / width if fast else frames.mean(axis=1)
    offsets = means * (1 - _PREEMPHASIS)
    if fast:
        energies = _by_products(rate, bins).of(emphasized, offsets)
    else:
        energies = _by_fft(emphasized, offsets, rate, bins)
    np.log(np.maximum(energies, _FLOOR, out=energies), out=energies)
    return energies


def _by_fft(samples: Array, offsets: Array, rate: int, bins: int) -> Array:
    """Return [frames, bins]. Each offset makes a frame, and is taken off its samples."""
    (width, shift), filters = _frame_sizes(rate), _filters(rate, bins)
    frames = sliding_window_view(samples, width)[::shift][: len(offsets)]
    energies = np.empty((len(frames), bins), np.float32)
    buffer = np.zeros((min(len(frames), _FRAMES_AT_ONCE), _fft_size(rate)), np.float32)
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        own = slice(start, start + _FRAMES_AT_ONCE)
        padded = buffer[: len(frames[own])]
        np.multiply(frames[own] - offsets[own, None], _window(width), out=padded[:, :width])
        energies[own] = filters.energies(padded)
    energies *= np.float32(_FULL_SCALE * buffer.shape[1]) ** 2
    return energies


@lru_cache
def _by_products(rate: int, bins: int) -> MelEnergies:
    (width, shift), weights = _frame_sizes(rate), np.pad(_weights(rate, bins), ((0, 1), (0, 0)))
    return MelEnergies(_window(width) * _FULL_SCALE, shift, _fft_size(rate), weights)


@lru_cache
def _filters(rate: int, bins: int) -> MelFilters:
    return MelFilters(_weights(rate, bins))


def _weights(rate: int, bins: int) -> Array:
    """Return triangles that are evenly spaced in mel from 20 Hz to half the rate."""

    def mel(hertz: Array) -> Array:
        return np.asarray(1127 * np.log1p(hertz / 700))

    size = _fft_size(rate)
    low, high = mel(np.array([_LOWEST_HZ, rate / 2]))
    centres, step = np.linspace(low, high, bins + 2, retstep=True)
    distances = np.abs(mel(np.arange(size // 2) * rate / size)[:, None] - centres[1:-1])
    return np.asarray(np.maximum(1 - distances / step, 0), np.float32)


@lru_cache
def _window(width: int) -> Array:
    """Return Povey's window, which is Kaldi's default."""
    return np.asarray(np.hanning(width) ** 0.85, np.float32)


def _fft_size(rate: int) -> int:
    return 1 << (_frame_sizes(rate)[0] - 1).bit_length()


def _frame_sizes(rate: int) -> tuple[int, int]:
    return rate * _WINDOW_MS // 1000, rate * _SHIFT_MS // 1000


class _Args(Table):
    field: Text
    bins: Annotated[int, pydantic.Field(ge=3, le=1024)] = 80
    snip_edges: bool = True
    fast: bool = False


def _check(job: Job, number: int) -> None:
    check_args(job, number, _Args)
    check_samples(job, number)


def _output_lengths(samples: Array, rate: int | None, args: dict[str, Any]) -> Array:
    assert rate
    return frame_count(samples, rate, args.get("snip_edges", True))


TRANSFORM = BuiltInTransform(
    fbank,
    "row",
    augments=False,
    check=_check,
    output_lengths=_output_lengths,
    check_rates=check_one_rate,
)
