"""The built-in `spec_augment`: the masks of SpecAugment (Park et al., 2019), without its warp."""

import numpy as np

from seqfeed_service.fields.context import Context
from seqfeed_service.fields.functions import Example


def spec_augment(
    row: Example,
    context: Context,
    field: str,
    frequency_masks: int = 2,
    frequency_width: int = 27,
    time_masks: int = 2,
    time_width: int = 100,
    time_fraction: float = 0.2,
) -> Example:
    """Masked values become the row's mean, which is what 0 is to normalised features."""
    features = np.array(row[field])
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
    return row | {field: features}
