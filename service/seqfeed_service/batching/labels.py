"""Counts the labels of each step, which is what `Batch.loss_scale` divides by.

A plain field's count is its length. But an item of a label field may be -100, or outside a loss
mask, and then carries no loss. So such a field must be looked at, in the batches of all ranks.
"""

from collections.abc import Sequence

import numpy as np

from seqfeed.batch import IGNORED
from seqfeed.bundle import Segments
from seqfeed_service.batching.layout import Layout
from seqfeed_service.batching.loss_masks import take_out_masks
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows
from seqfeed_service.columns.column import Column, Columns
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.fields.encoder import is_label_name
from seqfeed_service.prepare.gather import Index
from seqfeed_service.util.arrays import Array, Ints, offsets_of, ranges, sums


def label_fields(prepared: PreparedJob, rows: Rows, indexes: Sequence[Index]) -> list[str]:
    """Return a window's label fields. They depend on the job and the window, never on the ranks.

    `indexes` are those of the window's streamed blocks, which may hold what no sample did.
    """
    indexes = [*indexes, *(source.index for source in prepared.sources)]
    configs = [source.config for source in prepared.sources]
    # Counting after a row transform means running it, and so decoding lazy fields, for all ranks.
    is_costly = prepared.has_own_row_stage and any(config.lazy_fields for config in configs)

    def is_declared(name: str) -> bool:
        types = [index.types[name] for index in indexes if name in index.types]
        is_padded_so = any(each.fields.encoder(name).pad == IGNORED for each in prepared.sources)
        is_masked = name in prepared.loss_masks.values() or name in rows.repeated
        return is_padded_so or is_masked or any(each.low <= IGNORED for each in types)

    def is_likely(name: str) -> bool:
        return not is_costly and (is_label_name(name) or prepared.catalog.fields[name].kind is None)

    def is_made_so(name: str) -> bool:
        if name not in rows.lengths or not any(config.per_example for config in configs):
            return False
        return holds_ignored(rows.fetch(np.arange(len(rows)), [name])[name])

    return [
        name
        for name, facts in prepared.catalog.fields.items()
        if prepared.is_output(name) and facts.kind in ("sequence", None) and len(rows)
        if name not in configs[0].lazy_fields
        and (name in rows.repeated or "float" not in facts.dtype)
        if is_declared(name) or is_likely(name) or is_made_so(name)
    ]


def holds_ignored(column: Column) -> bool:
    if not isinstance(column, Ragged) or column.dtype.kind != "i" or column.item_shape:
        return False
    return bool((column.flat() == IGNORED).any())


def count_labels(
    name: str, column: Column, mask: Array | None, segments: Segments | None, repeated: Ints | None
) -> Ints | None:
    """Count each row's items that `Batch.labels` leaves in. Return None if they are no labels."""
    if not isinstance(column, Ragged) or (column.item_shape and repeated is None):
        return None
    edges = offsets_of(column.lengths)
    counted = np.ones(edges[-1], bool) if column.item_shape else column.flat() != IGNORED
    if mask is not None:
        counted &= mask
    if repeated is not None:
        counted[ranges(edges[:-1], np.minimum(repeated, column.lengths))] = False
    if segments is not None:
        lengths, counts = np.maximum(segments.lengths[name], 0), np.diff(segments.offsets)
        before = offsets_of(lengths)
        starts = before[:-1] - before[segments.offsets[:-1]].repeat(counts)
        counted[(edges[:-1].repeat(counts) + starts)[(starts > 0) & (lengths > 0)]] = False
    return sums(counted.astype(np.int64), edges)


def count_stored_labels(
    prepared: PreparedJob, window_rows: Rows, layout: Layout, labels: Sequence[str]
) -> dict[str, Ints]:
    """Count each batch's labels, where no row transform changes them. It fetches no other field."""
    rows = window_rows.take(layout.rows())
    names = [name for name in rows.names if prepared.loss_masks.get(name, name) in labels]
    masks = take_out_masks(prepared, content := rows.fetch(np.arange(len(rows)), names))
    return count_by_batch(layout, content, masks, rows.segments, rows.repeated)


def count_by_batch(
    layout: Layout,
    content: Columns,
    masks: dict[str, Array],
    segments: Segments | None,
    repeated: dict[str, Ints],
) -> dict[str, Ints]:
    by_row = {
        n: count_labels(n, own, masks.get(n), segments, repeated.get(n))
        for n, own in content.items()
    }
    edges = offsets_of(layout.sizes)
    return {n: sums(own, edges) * ~layout.filler for n, own in by_row.items() if own is not None}
