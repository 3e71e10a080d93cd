"""Length limits, on lengths alone: the index applies them once, a window after its transforms."""

from collections.abc import Callable, Mapping
from math import lcm

import numpy as np

from seqfeed.errors import DataError
from seqfeed_service.basics.arrays import Array, Mask
from seqfeed_service.job.scope import Scope


def measured(scope: Scope, lengths: Mapping[str, object]) -> list[str]:
    """The sequence fields whose lengths are the example's own: no followers, no alignments."""
    fields = {name: scope.field(name) for name in lengths}
    return [name for name, f in fields.items() if not f.follows and f.type != "word_alignment"]


def cropped_lengths(scope: Scope, lengths: Mapping[str, Array]) -> dict[str, Array]:
    """New lengths for the fields that crop, and for their followers."""
    cropped = {}
    for name, field in scope.fields.items():
        if field.max_length and field.too_long == "crop" and name in lengths:
            strides = {n: s for n, s in scope.followers(name).items() if n in lengths}
            limit = field.max_length - field.max_length % lcm(*strides.values())
            cropped[name] = np.minimum(lengths[name].astype(np.int64), limit)
            cropped |= {other: cropped[name] // stride for other, stride in strides.items()}
    return cropped


def out_of_limits(
    scope: Scope, lengths: Mapping[str, Array], among: Mask, name_row: Callable[[int], str]
) -> dict[str, Mask]:
    """The rows to drop, by reason, each under its first. Raises for `too_long = "fail"`."""
    lengths = {**lengths, **cropped_lengths(scope, lengths)}
    reasons: dict[str, Mask] = {}
    for name, field in scope.fields.items():
        if name not in lengths:
            continue
        if field.min_length:
            reasons[f"{name} is too short"] = lengths[name] < field.min_length
        if field.max_length:
            over = reasons[f"{name} is too long"] = among & (lengths[name] > field.max_length)
            if scope.too_long(field) == "fail" and over.any():
                row = int(over.argmax())
                raise DataError(
                    f"{name_row(row)}: field {name!r} has length {lengths[name][row]}, over its "
                    f"max_length of {field.max_length}; raise that, or set too_long to "
                    '"drop" or "crop"'
                )
    if ratio := scope.source.max_length_ratio:
        names = measured(scope, lengths)
        # Sentence weights are sequences too, but no side of a pair.
        tokenized = [name for name in names if scope.field(name).tokenizer]
        if sides := [lengths[name] for name in (tokenized if len(tokenized) > 1 else names)]:
            reasons["length ratio"] = np.max(sides, axis=0) > ratio * np.min(sides, axis=0)
    left = among.copy()
    for reason, rows in reasons.items():
        reasons[reason] = rows & left
        left &= ~rows
    return reasons
