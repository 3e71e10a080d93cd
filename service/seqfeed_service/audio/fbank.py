"""The built-in `fbank`: Kaldi's log mel filterbank, with its defaults and without dither.

All frames of a row go through each step at once, which is several times as fast as
kaldi-native-fbank. The tests hold the two against each other.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pydantic
from numpy.lib.stride_tricks import sliding_window_view

from seqfeed_service.audio.features import check_samples
from seqfeed_service.audio.mel import MelFilters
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
    row: Example, context: "Context", field: str, bins: int = 80, snip_edges: bool = True
) -> Example:
    samples = np.asarray(row[field], np.float32)
    return row | {field: log_mel(samples, context.sample_rate(field), bins, snip_edges)}


def frame_count(samples: Array | int, rate: int, snip_edges: bool) -> Array:
    width, shift = _frame_sizes(rate)
    count = (samples - width) // shift + 1 if snip_edges else (samples + shift // 2) // shift
    return np.asarray(np.maximum(count, 0))


def log_mel(samples: Array, rate: int, bins: int, snip_edges: bool) -> Array:
    """Return features of the shape [frames, bins], from samples in [-1, 1]."""
    width, shift = _frame_sizes(rate)
    energies = np.empty((int(frame_count(len(samples), rate, snip_edges)), bins), np.float32)
    if not len(energies):
        return energies
    if not snip_edges:
        samples = np.pad(samples, (width // 2 - shift // 2, width), "symmetric")
    window, filters = _window(width), _filters(rate, bins)
    frames = sliding_window_view(samples, width)[::shift][: len(energies)]
    # Pre-emphasis is linear, so it is done once for all the frames that share a sample. It would
    # treat a frame's first sample apart, but the window is 0 there.
    emphasized = np.empty_like(samples)
    emphasized[0] = 0
    np.multiply(samples[:-1], _PREEMPHASIS, out=emphasized[1:])
    np.subtract(samples, emphasized, out=emphasized)
    offsets = frames.mean(axis=1, keepdims=True) * (1 - _PREEMPHASIS)
    emphasized = sliding_window_view(emphasized, width)[::shift][: len(energies)]
    buffer = np.zeros((min(len(frames), _FRAMES_AT_ONCE), _fft_size(rate)), np.float32)
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        own = slice(start, start + _FRAMES_AT_ONCE)
        padded = buffer[: len(frames[own])]
        np.multiply(emphasized[own] - offsets[own], window, out=padded[:, :width])
        energies[own] = filters.energies(padded)
    energies *= np.float32(_FULL_SCALE * buffer.shape[1]) ** 2
    np.log(np.maximum(energies, _FLOOR, out=energies), out=energies)
    return energies


@lru_cache
def _filters(rate: int, bins: int) -> MelFilters:
    """Return triangles that are evenly spaced in mel from 20 Hz to half the rate."""

    def mel(hertz: Array) -> Array:
        return np.asarray(1127 * np.log1p(hertz / 700))

    size = _fft_size(rate)
    low, high = mel(np.array([_LOWEST_HZ, rate / 2]))
    centres, step = np.linspace(low, high, bins + 2, retstep=True)
    distances = np.abs(mel(np.arange(size // 2) * rate / size)[:, None] - centres[1:-1])
    return MelFilters(np.maximum(1 - distances / step, 0).astype(np.float32))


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


def _check(job: Job, number: int) -> None:
    check_args(job, number, _Args)
    check_samples(job, number)


def _output_lengths(samples: Array, rate: int | None, args: dict[str, Any]) -> Array:
    assert rate
    return frame_count(samples, rate, args.get("snip_edges", True))


TRANSFORM = BuiltInTransform(
    fbank, "row", augments=False, check=_check, output_lengths=_output_lengths
)
