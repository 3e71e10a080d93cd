"""Counts the labels of each step, which is what `Batch.loss_scale` divides by.

A plain field's count is its length. But an item of a label field may be -100, and then carries no
loss, so its items must be looked at, in the batches of all ranks.
"""

import numpy as np

from seqfeed.batch import IGNORED
from seqfeed_service.basics.arrays import Ints, offsets_of, ranges, sums
from seqfeed_service.fields.coder import is_label_name
from seqfeed_service.fields.columns import Column
from seqfeed_service.fields.ragged import Ragged
from seqfeed_service.window.rows import Rows, Segments
from seqfeed_service.window.site import Site


def label_fields(site: Site, rows: Rows) -> list[str]:
    """Those of a whole window. They depend on the job and the window, never on the ranks."""
    scopes = [source.scope for source in site.sources]
    # Counting after a row transform means running it for all ranks, and so decoding their audio.
    is_costly = site.has_own_row_stage and any(scope.audio for scope in scopes)

    def is_declared(name: str) -> bool:
        shapes = [source.shapes[name] for source in site.sources if name in source.shapes]
        is_padded_so = any(source.fields.coder(name).pad == IGNORED for source in site.sources)
        return is_padded_so or name in rows.repeated or any(s.low <= IGNORED for s in shapes)

    def is_likely(name: str) -> bool:
        return not is_costly and (is_label_name(name) or site.catalog.fields[name].kind is None)

    def is_made_so(name: str) -> bool:
        if name not in rows.lengths or not any(scope.per_example for scope in scopes):
            return False
        return holds_ignored(rows.fetch(np.arange(len(rows)), [name])[name])

    return [
        name
        for name, facts in site.catalog.fields.items()
        if site.is_output(name) and facts.kind in ("sequence", None) and len(rows)
        if name not in scopes[0].audio and (name in rows.repeated or "float" not in facts.dtype)
        if is_declared(name) or is_likely(name) or is_made_so(name)
    ]


def holds_ignored(column: Column) -> bool:
    if not isinstance(column, Ragged) or column.dtype.kind != "i" or column.item_shape:
        return False
    return bool((column.flat() == IGNORED).any())


def count_labels(
    name: str, column: Column, segments: Segments | None, repeated: Ints | None
) -> Ints | None:
    """For each row, the items that `Batch.labels` leaves in. None if they cannot be labels."""
    if not isinstance(column, Ragged) or (column.item_shape and repeated is None):
        return None
    edges = offsets_of(column.lengths)
    counted = np.ones(edges[-1], bool) if column.item_shape else column.flat() != IGNORED
    if repeated is not None:
        counted[ranges(edges[:-1], np.minimum(repeated, column.lengths))] = False
    if segments is not None:
        lengths, parts = np.maximum(segments.lengths[name], 0), np.diff(segments.offsets)
        before = offsets_of(lengths)
        starts = before[:-1] - before[segments.offsets[:-1]].repeat(parts)
        counted[(edges[:-1].repeat(parts) + starts)[(starts > 0) & (lengths > 0)]] = False
    return sums(counted.astype(np.int64), edges)
