"""Applies the length limits, from lengths alone.

The index applies them once, and a window applies them again after its transforms.
"""

from collections.abc import Callable, Iterable, Mapping
from math import lcm

import numpy as np

from seqfeed.errors import DataError
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.util.arrays import Array, Mask


def measured(config: SourceConfig, sequences: Iterable[str]) -> list[str]:
    """Return the sequence fields that have lengths of their own: no followers or alignments."""
    fields = {name: config.field(name) for name in sequences}
    return [name for name, f in fields.items() if not f.follows and f.type != "word_alignment"]


def cropped_lengths(fields: SourceFields, lengths: Mapping[str, Array]) -> dict[str, Array]:
    """Return new lengths for the fields that crop, and for their followers."""
    config, cropped = fields.config, {}
    for name, field in config.fields.items():
        if field.max_length and field.too_long == "crop" and name in lengths:
            strides = {n: s for n, s in config.followers(name).items() if n in lengths}
            limit = field.max_length + _uncounted(fields, name)
            limit -= limit % lcm(*strides.values())
            cropped[name] = np.minimum(lengths[name].astype(np.int64), limit)
            cropped |= {other: cropped[name] // stride for other, stride in strides.items()}
    return cropped


def out_of_limits(
    fields: SourceFields, lengths: Mapping[str, Array], among: Mask, name_row: Callable[[int], str]
) -> dict[str, Mask]:
    """Return the rows to drop for each reason.

    A row counts only under its first reason. It raises a DataError for a long row whose field has
    `too_long = "fail"`.
    """
    config, lengths = fields.config, {**lengths, **cropped_lengths(fields, lengths)}
    if not config.source.count_special:
        lengths = {n: own.astype(np.int64) - _uncounted(fields, n) for n, own in lengths.items()}
    reasons: dict[str, Mask] = {}
    for name, field in config.fields.items():
        if name not in lengths:
            continue
        if field.min_length:
            reasons[f"{name} is too short"] = lengths[name] < field.min_length
        if field.max_length:
            over = reasons[f"{name} is too long"] = among & (lengths[name] > field.max_length)
            if config.too_long(field) == "fail" and over.any():
                row = int(over.argmax())
                rate = field.sample_rate
                seconds = f", or max_seconds of {field.max_length / rate:g}" if rate else ""
                raise DataError(
                    f"{name_row(row)}: field {name!r} has length {lengths[name][row]}, over its "
                    f"max_length of {field.max_length}{seconds}; raise that, or set too_long to "
                    '"drop" or "crop"' + " in the evaluation's own job file" * config.job.evaluate
                )
    if ratio := config.source.max_length_ratio:
        names = measured(config, lengths)
        # Sentence weights are sequences too, but no side of a pair.
        tokenized = [name for name in names if config.field(name).tokenizer]
        if sides := [lengths[name] for name in (tokenized if len(tokenized) > 1 else names)]:
            reasons["length ratio"] = np.max(sides, axis=0) > ratio * np.min(sides, axis=0)
    left = among.copy()
    for reason, rows in reasons.items():
        reasons[reason] = rows & left
        left &= ~rows
    return reasons


def _uncounted(fields: SourceFields, name: str) -> int:
    """Return how many of a row's items the limits leave out. A follower has one for each."""
    if fields.config.source.count_special:
        return 0
    field = fields.config.field(name)
    encoder = fields.encoder(field.follows if field.follows and field.stride == 1 else name)
    return len(encoder.front) + len(encoder.back)
