"""The built-in `whisper_fbank`: Whisper's log-mel features, of a row that is padded to 30 seconds.

Frames that hold only padding all have one value, so only the others are computed. The tests hold
the result against transformers' WhisperFeatureExtractor.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from seqfeed.errors import JobError
from seqfeed_service.audio.features import check_certain_rate, check_samples, real_frames_key
from seqfeed_service.audio.mel_products import MelEnergies
from seqfeed_service.columns.types import Example
from seqfeed_service.job.built_ins import BuiltInTransform
from seqfeed_service.job.checks import check_args
from seqfeed_service.job.schema import Job, Table, Text
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.util.arrays import Array

if TYPE_CHECKING:  # A job's check imports this module, and should not load Arrow.
    from seqfeed_service.transforms.functions import Context

_RATE = 16_000
_SAMPLES = 30 * _RATE
_WIDTH, _SHIFT = 400, 160
_FRAMES = _SAMPLES // _SHIFT
_BINS = 80
_LOG_FLOOR, _LOG_RANGE = -10, 8  # These are powers of ten.
# Slaney's mel scale is linear up to this knee, and logarithmic above it.
_KNEE_HZ, _KNEE_MEL, _LOG_PER_MEL = 1000, 15, np.log(6.4) / 27


def whisper_fbank(row: Example, context: "Context", field: str, bins: int = _BINS) -> Example:
    samples = np.asarray(row[field], np.float32)
    if len(samples) > _SAMPLES:
        raise ValueError(
            f"the row lasts {len(samples) / _RATE:.7g} s, and Whisper takes 30 s; to leave out "
            f"such clips, set fields.{field}.max_seconds = 30, and keep concat, chunk and "
            "pack within that"
        )
    return row | {
        field: _log_mel(samples, bins),
        real_frames_key(field): _real_frames(len(samples)),
    }


def _log_mel(samples: Array, bins: int) -> Array:
    """Return features of the shape [3000, bins]. Frame n is centred on sample n * 160."""
    heard = min(_real_frames(len(samples) + _WIDTH // 2), _FRAMES)
    silence = min(2 * _WIDTH, _SAMPLES - len(samples))
    samples = np.pad(np.pad(samples, (0, silence)), _WIDTH // 2, "reflect")
    logs = _energies(bins).of(samples, np.zeros(heard, np.float32))
    np.log10(np.maximum(logs, 10.0**_LOG_FLOOR), out=logs)
    features = np.empty((_FRAMES, bins), np.float32)
    lowest = max(logs.max() - _LOG_RANGE, np.float32(_LOG_FLOOR))
    features[:heard] = (np.maximum(logs, lowest) + 4) / 4
    features[heard:] = (lowest + 4) / 4
    return features


def _real_frames(samples: Any) -> Any:
    """Count the frames whose centres lie within so many samples."""
    return -(-samples // _SHIFT)


@lru_cache
def _energies(bins: int) -> MelEnergies:
    """The filters are triangles of equal area, evenly spaced in mel up to half the rate."""
    mels = np.linspace(0, _KNEE_MEL + np.log(_RATE / 2 / _KNEE_HZ) / _LOG_PER_MEL, bins + 2)
    above = np.exp((mels - _KNEE_MEL) * _LOG_PER_MEL)
    edges = _KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, above)
    hertz = np.fft.rfftfreq(_WIDTH, 1 / _RATE)
    triangles = [
        np.interp(hertz, corners, [0, 2 / (corners[2] - corners[0]), 0])
        for corners in sliding_window_view(edges, 3)
    ]
    return MelEnergies(np.hanning(_WIDTH + 1)[:-1], _SHIFT, _WIDTH, np.array(triangles).T)


class _Args(Table):
    field: Text
    bins: Literal[80, 128] = 80


def _check(job: Job, number: int) -> None:
    check_args(job, number, _Args)
    check_samples(job, number)
    args = job.transform[number].args
    if isinstance(args.get("bins"), float):
        raise JobError(f"transform[{number}].args.bins: input should be 80 or 128")
    field = job.fields.get(args["field"])
    if field and field.sample_rate not in (None, _RATE):
        raise _other_rate(args["field"])


def _check_rates(config: SourceConfig, name: str, rates: Sequence[int]) -> None:
    if list(rates) != [_RATE]:
        raise _other_rate(name)
    check_certain_rate(config, name, rates)


def _other_rate(name: str) -> JobError:
    return JobError(
        f"whisper_fbank needs audio at {_RATE} Hz; set fields.{name}.sample_rate = {_RATE}, and "
        "other rates are resampled"
    )


def _output_lengths(samples: Array, rate: int | None, args: dict[str, Any]) -> Array:
    return np.full(len(samples), _FRAMES)


TRANSFORM = BuiltInTransform(
    whisper_fbank,
    "row",
    augments=False,
    check=_check,
    output_lengths=_output_lengths,
    real_lengths=_real_frames,
    row_bytes_min=_FRAMES * _BINS * 4,
    check_rates=_check_rates,
)
