"""The built-in `mix_noise`, which adds recorded noise to a row at a random signal-to-noise ratio.

As in Lhotse, that ratio is of the mean squares of the whole row and of the noise that covers it.
"""

import math
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pydantic

from seqfeed.errors import JobError
from seqfeed_service.audio.features import check_certain_rate, check_samples
from seqfeed_service.audio.noise_files import NoiseFiles
from seqfeed_service.columns.types import Example
from seqfeed_service.job.built_ins import BuiltInTransform
from seqfeed_service.job.checks import check_args
from seqfeed_service.job.schema import Fraction, Job, Names, Table, Text
from seqfeed_service.util.arrays import Array

if TYPE_CHECKING:  # A job's check imports this module, and should not load Arrow.
    from seqfeed_service.transforms.functions import Context

_SNR = (10, 20)
_DECIBELS_MAX = 100


def mix_noise(
    row: Example,
    context: "Context",
    field: str,
    files: NoiseFiles,
    snr: Any = _SNR,
    probability: float = 0.5,
) -> Example:
    # `random` alone, since NumPy may change how its other methods use the bits.
    chance, which, where, level = context.rng.random(4).tolist()
    if chance >= probability:
        return row
    samples = np.asarray(row[field], np.float32)
    if not (energy := _energy(samples)):
        return row
    noise = files.samples(len(samples), context.sample_rate(field), which, where)
    if not (noise_energy := _energy(noise)):
        return row
    low, high = _range(snr)
    noise *= np.float32(
        math.sqrt(energy / noise_energy) * 10 ** -((low + level * (high - low)) / 20)
    )
    noise += samples
    return row | {field: noise}


def _energy(samples: Array) -> float:
    # No dot product, since its last bits would depend on how many threads BLAS has.
    return float(np.einsum("i,i", samples, samples))


def _range(snr: Any) -> Any:
    return snr if isinstance(snr, list | tuple) else [snr, snr]


class _Args(Table):
    field: Text
    files: Names
    snr: (
        Annotated[
            list[Annotated[float, pydantic.Field(ge=-_DECIBELS_MAX, le=_DECIBELS_MAX)]],
            pydantic.Field(min_length=2, max_length=2),
            pydantic.BeforeValidator(_range),
        ]
        | None
    ) = None
    probability: Fraction | None = None


def _check(job: Job, number: int) -> None:
    check_args(job, number, _Args)
    low, high = _range(job.transform[number].args.get("snr", _SNR))
    if low > high:
        raise JobError(f"transform[{number}].args.snr is [lowest, highest] in dB; swap the two")
    check_samples(job, number)


TRANSFORM = BuiltInTransform(
    mix_noise,
    "row",
    augments=True,
    check=_check,
    keeps_samples=True,
    check_rates=check_certain_rate,
    file_args=("files",),
    open_files=NoiseFiles,
)
