"""Finds the examples of which a crop, or their own turns, leave no token to train on."""

from collections.abc import Mapping

import numpy as np

from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.fields.limits import cropped_lengths
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.util.arrays import Array, Ints, Mask, offsets_of
from seqfeed_service.util.findings import Finding

_UNTRAINED = (
    "{found:,} of {among:,} conversations are dropped, since field {subject!r} has no token to "
    "train on; they have no answer that train_on and weight select, or max_length crops all of it"
)


def first_trained(mask: Ragged) -> Ints:
    """Return the position of each row's first trained token, or else the row's length.

    A row's very first token does not count, since nothing predicts it.
    """
    edges = offsets_of(mask.lengths)
    trained = np.append(np.flatnonzero(mask.flat()), edges[-1] + 1)
    return np.minimum(trained[trained.searchsorted(edges[:-1] + 1)] - edges[:-1], mask.lengths)


def untrained(
    fields: SourceFields, lengths: Mapping[str, Array], firsts: Mapping[str, Array]
) -> dict[str, Mask]:
    """Return, for each chat field, the rows that keep no trained token once they are cropped.

    `firsts` has what `first_trained` gives, by the name of the mask.
    """
    cropped, found = cropped_lengths(fields, lengths), {}
    for mask, first in firsts.items():
        name = fields.config.job.loss_masks[mask]
        kept = cropped.get(name, lengths[name]).astype(np.int64)
        # A crop keeps the eos, but that alone is no answer.
        found[name] = first >= kept - (kept < lengths[name]) * len(fields.encoder(name).back)
    return found


def reason_for(name: str) -> str:
    return f"nothing to train on in {name}"


def untrained_finding(name: str, count: int, among: int) -> Finding:
    return Finding(_UNTRAINED, name, count, among)
