"""Works out, from lengths alone, how `[concat]` changes each segment before they are joined."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from seqfeed.errors import JobError
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.job.schema import Concat, ConcatField
from seqfeed_service.util.arrays import Ints, Mask, round_up

_NO_EDITS = ConcatField.model_construct()


class Edit(NamedTuple):
    """One field's edit, with an entry for each segment.

    A segment keeps its first `keep` items, repeats the last of them until it has `body`, and may
    then get the separator, which makes `total`.
    """

    keep: Ints
    body: Ints
    total: Ints
    separator: list[int]


def plan_edits(
    lengths: Mapping[str, Ints], inner: Mask, concat: Concat, fields: SourceFields
) -> dict[str, Edit]:
    """Return each field's edit, such that followers stay aligned in every segment.

    `inner` is true for every segment but the last of its row.
    """
    edits = {}
    for name, own in lengths.items():
        rule = concat.fields.get(name, _NO_EDITS)
        separator = fields.encoder(name).ids("concat's separator", rule.separator)
        keep = np.maximum(own - (inner & (rule.strip_last is not None)), 0)
        body = np.where(inner, round_up(keep, rule.multiple_of), keep)
        edits[name] = Edit(keep, body, body + inner * len(separator), separator)

    for leader in lengths:
        strides = {n: s for n, s in fields.config.followers(leader).items() if n in lengths}
        if not strides:
            continue
        # A follower with edits of its own sets the length; otherwise the followed field does.
        if edited := [name for name in strides if name in concat.fields]:
            total = edits[edited[0]].total * strides[edited[0]]
        else:
            total = round_up(edits[leader].total, np.lcm.reduce(list(strides.values())))
        for name, stride in {leader: 1, **strides}.items():
            if (total % stride).any():
                raise JobError(f"concat.fields leaves {leader!r} no multiple of {name!r}'s stride")
            edit = edits[name]
            body = np.maximum(total // stride - inner * len(edit.separator), 0)
            edits[name] = Edit(np.minimum(edit.keep, body), body, total // stride, edit.separator)
    for mask, leader in fields.config.job.loss_masks.items():
        if mask in edits:  # No model is trained on a separator.
            edits[mask] = edits[leader]._replace(separator=[0] * len(edits[leader].separator))
    return edits


def inner_segments(offsets: Ints) -> Mask:
    inner = np.ones(offsets[-1], bool)
    inner[offsets[1:] - 1] = False
    return inner
