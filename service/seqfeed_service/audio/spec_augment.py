"""The built-in `spec_augment`: the masks of SpecAugment (Park et al., 2019), without its warp."""

from typing import TYPE_CHECKING, Annotated

import numpy as np
import pydantic

from seqfeed.errors import JobError
from seqfeed_service.audio.features import holds_samples, real_frames_key
from seqfeed_service.columns.types import Example
from seqfeed_service.job.built_ins import BuiltInTransform
from seqfeed_service.job.checks import check_args
from seqfeed_service.job.schema import Fraction, Job, Table, Text

if TYPE_CHECKING:  # A job's check imports this module, and should not load Arrow.
    from seqfeed_service.transforms.functions import Context


def spec_augment(
    row: Example,
    context: "Context",
    field: str,
    frequency_masks: int = 2,
    frequency_width: int = 27,
    time_masks: int = 2,
    time_width: int = 100,
    time_fraction: float = 0.2,
) -> Example:
    """Set random bands and times to the row's mean, which is what 0 is to normalised features."""
    whole = np.array(row[field])
    features = whole[: row.get(real_frames_key(field))]
    if not len(features):
        return row
    if features.ndim != 2:
        raise ValueError(f"field {field!r} must hold frames of features; put fbank before this")

    def mask(size: int, width_max: int) -> slice:
        # `random` alone, since NumPy may change how its other methods use the bits.
        width = int(context.rng.random() * (min(width_max, size) + 1))
        start = int(context.rng.random() * (size - width + 1))
        return slice(start, start + width)

    (frames, bins), mean = features.shape, features.mean()
    for _ in range(frequency_masks):
        features[:, mask(bins, frequency_width)] = mean
    for _ in range(time_masks):
        features[mask(frames, min(time_width, int(time_fraction * frames)))] = mean
    return row | {field: whole}


_Few = Annotated[int, pydantic.Field(ge=0, le=100_000)]


class _Args(Table):
    field: Text
    frequency_masks: _Few | None = None
    frequency_width: _Few | None = None
    time_masks: _Few | None = None
    time_width: _Few | None = None
    time_fraction: Fraction | None = None


def _check(job: Job, number: int) -> None:
    check_args(job, number, _Args)
    where, name = f"transform[{number}].args.field", job.transform[number].args["field"]
    for has_samples, may_differ in holds_samples(job, number):
        if has_samples and not may_differ:
            raise JobError(f"{where}: spec_augment masks features, so put fbank before it")
        if name in job.fields and job.fields[name].tokenizer and not may_differ:
            raise JobError(f"{where}: spec_augment masks features, but {name!r} holds tokens")


TRANSFORM = BuiltInTransform(spec_augment, "row", augments=True, check=_check)
