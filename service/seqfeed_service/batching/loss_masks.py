"""What a window does for the loss masks of chat fields, beyond treating them as followers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from seqfeed.errors import DataError
from seqfeed_service.batching.drops import Drops
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows
from seqfeed_service.columns.column import Columns
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.fields.alignment import sequence
from seqfeed_service.fields.loss_masks import first_trained, untrained
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.util.arrays import Array, Ints


def with_full_masks(prepared: PreparedJob, rows: Rows) -> Rows:
    """Let a source of plain text be mixed with conversations. All of its tokens are trained."""
    lacking = {
        mask: rows.lengths[leader]
        for mask, leader in prepared.loss_masks.items()
        if mask not in rows.names and leader in rows.lengths
    }
    if not lacking:
        return rows

    def fetch(wanted: Ints, names: Sequence[str]) -> Columns:
        made = {
            n: Ragged.tiled(np.ones(1, bool), lacking[n][wanted]) for n in names if n in lacking
        }
        return rows.fetch(wanted, [name for name in names if name not in lacking]) | made

    return replace(rows, lengths=rows.lengths | lacking, names=(*rows.names, *lacking), fetch=fetch)


def with_answers(prepared: PreparedJob, fields: SourceFields, rows: Rows, drops: Drops) -> Rows:
    """Drop the rows of which functions, and the crop that follows, leave nothing to train on."""
    masks = [mask for mask, name in prepared.loss_masks.items() if fields.encoder(name).renderer]
    if not (masks and len(rows)):
        return rows
    content, is_kept = rows.fetch(np.arange(len(rows)), masks), np.ones(len(rows), bool)
    firsts = {mask: first_trained(sequence(content, mask)) for mask in masks}
    for name, is_lacking in untrained(fields, rows.lengths, firsts).items():
        drops.drop_untrained(fields.config.name, name, int((is_kept & is_lacking).sum()), len(rows))
        is_kept &= ~is_lacking
    return rows.take(np.flatnonzero(is_kept))


def take_out_masks(prepared: PreparedJob, content: Columns) -> dict[str, Array]:
    """Remove the masks from `content`. Return each one's items, by the name of its chat field."""
    found = {}
    for name, leader in prepared.loss_masks.items():
        if name not in content or leader not in content:
            content.pop(name, None)
            continue
        if not np.array_equal(
            (mask := sequence(content, name)).lengths, sequence(content, leader).lengths
        ):
            raise DataError(
                f"a row transform changed the length of {leader!r}; let it change {name!r} alike"
            )
        found[leader] = mask.flat().astype(bool, copy=False)
        del content[name]
    return found
