"""Fetches some of a window's batches, runs the row transforms on them, and pads them.

This is where the tokens of a plain row are copied, for the only time: from a mapped block of the
cache into the array that is sent.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from seqfeed.bundle import Bundle, PaddedField, Segments
from seqfeed.errors import DataError, JobError
from seqfeed_service.batching.collate import collate
from seqfeed_service.batching.labels import count_by_batch, holds_ignored
from seqfeed_service.batching.layout import Layout
from seqfeed_service.batching.loss_masks import take_out_masks
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows
from seqfeed_service.batching.transform import row_transformed
from seqfeed_service.columns.column import EXAMPLE_KEY, Column, Columns, lengths_of, type_of
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.prepare.inference import check_dtype, default_dtype
from seqfeed_service.util.arrays import (
    Array,
    Ints,
    groups,
    inverse,
    narrowed,
    offsets_of,
    ranges,
    round_up,
)

# What one task pads may exceed this size, or this multiple of its real items, but not both.
_PADDED_ITEMS_MAX, _PADDED_RATIO_MAX = 1 << 31, 16


def pad_batches(
    prepared: PreparedJob, window_rows: Rows, layout: Layout, multiple: int, labels: Sequence[str]
) -> tuple[Bundle, dict[str, Ints]]:
    """Return the layout's batches, and how many labels each has in the fields `labels`.

    The layout has one batch at least. The bundle still lacks the totals of its steps.
    """
    rows, edges = window_rows.take(layout.rows()), offsets_of(layout.sizes)
    content, keys = _fetch(prepared, rows)
    collated = collate(prepared, rows, content, edges)
    masks = take_out_masks(prepared, content)
    ids = rows.ids
    if layout.filler.any():
        ids = np.where(layout.filler.repeat(layout.sizes), -1, ids)
    rows = _with_made_fields(prepared, rows, content)
    lengths, already_padded = _lengths(prepared, rows, content)
    segments = _segments(rows, lengths, ids)
    counted = {name: content[name] for name in labels}
    label_counts = count_by_batch(layout, counted, masks, segments, rows.repeated)
    made = content.items() if prepared.has_own_row_stage else ()
    bundle = Bundle(
        rows=layout.sizes,
        filler=layout.filler,
        collated=collated,
        ids=ids,
        lengths=lengths,
        sources=rows.sources,
        keys=keys,
        repeated=rows.repeated,
        serials=rows.serials,
        segments=segments,
        loss_masks=masks,
        fields=list(filter(prepared.is_output, prepared.catalog.fields)),
        source_names=list(prepared.job.sources),
        uncounted=[name for name, own in made if name not in label_counts and holds_ignored(own)],
    )
    if layout.shapes and layout.heights is not None:
        for widths in layout.shapes.lengths.values():
            _check_padding(layout.heights, widths, rows.lengths.values())
        bundle, content = _with_empty_rows(bundle, content, layout.heights)

    sequences, values = {}, {}
    for name, column in () if collated and all(collated) else content.items():
        dtype = _dtype(prepared, name, column)
        if not isinstance(column, Ragged):
            values[name] = column.astype(dtype) if dtype else column
            continue
        own_multiple = 1 if name in already_padded else multiple
        widths = _widths(prepared, name, column.lengths, rows, layout, own_multiple)
        if np.dtype(dtype).itemsize < column.dtype.itemsize or np.dtype(dtype).kind == "f":
            column = column.astype(np.dtype(dtype))
        items = _pad(prepared, name, column, bundle.rows, widths, rows.sources[edges[:-1]])
        sequences[name] = PaddedField(items, widths, dtype)
    bundle = replace(
        bundle,
        sequences=sequences,
        values=values,
        ids=narrowed(bundle.ids),
        sources=narrowed(bundle.sources),
        lengths={name: narrowed(own) for name, own in bundle.lengths.items()},
    )
    return bundle, label_counts


def _fetch(prepared: PreparedJob, rows: Rows) -> tuple[Columns, Array | None]:
    """Return the output fields, and the example keys if there are any."""
    has_row_stage = prepared.has_row_stage
    names = [n for n in rows.names if has_row_stage or n == EXAMPLE_KEY or prepared.is_sent(n)]
    content = rows.fetch(np.arange(len(rows)), names)
    keys = content.pop(EXAMPLE_KEY, None)
    assert not isinstance(keys, Ragged)
    return (row_transformed(prepared, rows, content) if has_row_stage else content), keys


def _with_made_fields(prepared: PreparedJob, rows: Rows, content: Columns) -> Rows:
    """Give each field that a row transform made the segments of the field that it follows."""
    if rows.segments is None:
        return rows
    lengths, extents = dict(rows.lengths), dict(rows.segments.lengths)
    repeated, room = dict(rows.repeated), dict(rows.room)
    regrouping = prepared.job.pack or prepared.job.chunk
    usual = regrouping.field if regrouping else next(iter(lengths)) if len(lengths) == 1 else None
    for name, made_lengths in lengths_of(content).items():
        field = prepared.sources[0].config.field(name)
        if name in rows.lengths or (leader := field.follows or usual) not in rows.lengths:
            continue
        lengths[name] = lengths[leader] // field.stride
        extents[name] = extents[leader] // field.stride
        for table in (repeated, room):
            if leader in table:  # A row of another length is no copy of the one that it follows.
                table[name] = table[leader] // field.stride * (made_lengths == lengths[name])
    segments = replace(rows.segments, lengths=extents)
    return replace(rows, lengths=lengths, segments=segments, repeated=repeated, room=room)


def _lengths(
    prepared: PreparedJob, rows: Rows, content: Columns
) -> tuple[dict[str, Ints], set[str]]:
    """Return each sequence field's real lengths, and the fields that a built-in has padded."""
    made = lengths_of(content)
    real = {name: prepared.real_lengths(name, rows, own) for name, own in made.items()}
    padded = {name: own for name, own in real.items() if own is not None}
    return made | padded, set(padded)


def _segments(rows: Rows, by_field: dict[str, Ints], ids: Ints) -> Segments | None:
    """Return the rows' segments.

    Their lengths are -1 where a row transform resized a joined row.
    """
    if (segments := rows.segments) is None:
        return None
    counts, extents = np.diff(segments.offsets), {}
    for name, lengths in by_field.items():
        same = np.equal(rows.lengths.get(name, -1), lengths)
        extents[name] = np.where(same.repeat(counts), segments.lengths.get(name, -1), -1)
        extents[name][segments.offsets[:-1][counts == 1]] = lengths[counts == 1]
    own_ids = np.where((ids < 0).repeat(counts), -1, segments.ids)
    return Segments(segments.offsets, segments.sources, own_ids, segments.begins, extents)


def _with_empty_rows(bundle: Bundle, content: Columns, heights: Ints) -> tuple[Bundle, Columns]:
    """Fill each batch up to its height under `shapes`, with rows that hold nothing."""
    count = len(bundle.ids)
    slots = np.full(heights.sum(), count)  # An empty row is a copy of one that is added last.
    slots[ranges(offsets_of(heights)[:-1], bundle.rows)] = np.arange(count)
    if segments := bundle.segments:
        offsets = offsets_of(np.append(np.diff(segments.offsets), 0)[slots])
        segments = replace(segments, offsets=offsets)
    bundle = replace(
        bundle,
        rows=heights,
        ids=np.append(bundle.ids, -1)[slots],
        sources=np.append(bundle.sources, -1)[slots],
        lengths={name: np.append(own, 0)[slots] for name, own in bundle.lengths.items()},
        keys=None if bundle.keys is None else _with_empty_row(bundle.keys).take(slots),
        repeated={name: np.append(own, 0)[slots] for name, own in bundle.repeated.items()},
        serials=None if bundle.serials is None else np.append(bundle.serials, 0)[slots],
        segments=segments,
    )
    return bundle, {name: _with_empty_row(own).take(slots) for name, own in content.items()}


def _with_empty_row(column: Column) -> Column:
    if isinstance(column, Ragged):
        empty = Ragged.of(np.zeros((0, *column.item_shape), column.dtype), np.zeros(1, np.int64))
        return Ragged.concat([column, empty])
    return np.concatenate([column, np.full(1, None if column.dtype == object else 0, column.dtype)])


def _dtype(prepared: PreparedJob, name: str, column: Column) -> str:
    """Return the catalog's dtype, unless a function has made something else of the field."""
    facts = prepared.catalog.fields[name]
    if not any(s.config.per_example or s.config.transforms("row") for s in prepared.sources):
        return facts.dtype
    shape, field = type_of(column), prepared.job.fields.get(name)
    if shape.kind in ("text", "bytes"):
        return ""
    # It is chosen without the values' range, so that it is the same in every window.
    made = default_dtype(shape._replace(low=0, high=0))
    alike = facts.kind == shape.kind and (
        not shape.dtype or np.dtype(facts.dtype).kind == np.dtype(made).kind
    )
    dtype = (field and field.dtype) or (facts.dtype if alike else made)
    pads = [source.fields.encoder(name).pad for source in prepared.sources]
    check_dtype(name, dtype, shape, pads)
    return dtype


def _widths(
    prepared: PreparedJob, name: str, lengths: Ints, rows: Rows, layout: Layout, multiple: int
) -> Ints:
    """Return the length that each batch is padded to in this field."""
    if layout.shapes and layout.heights is not None:
        widths = prepared.output_lengths(name, layout.shapes.of(name))
        if (lengths > widths.repeat(layout.heights)).any():
            is_alignment = name in prepared.sources[0].config.alignments
            advice = "; make batch.shapes a table by field, with more room for this one's pairs"
            raise DataError(
                f"field {name!r} has rows longer than the shape that they were cut for, up to "
                f"{lengths.max():,}{advice * is_alignment}"
            )
        return widths
    wanted = lengths
    if name in rows.room:
        wanted = np.maximum(wanted, prepared.output_lengths(name, rows.room[name]))
    widths = round_up(np.maximum.reduceat(wanted, offsets_of(layout.sizes)[:-1]), multiple)
    _check_padding(layout.sizes, widths, [lengths])
    return np.asarray(widths)


def _check_padding(heights: Ints, widths: Ints, real_lengths: Iterable[Ints]) -> None:
    padded, real = heights.astype(float) @ widths, sum(int(own.sum()) for own in real_lengths)
    if padded > max(_PADDED_ITEMS_MAX, _PADDED_RATIO_MAX * real):
        raise JobError(
            f"padding would make {padded:,.0f} items of {real:,}; lower pack.length, "
            "batch.pad_multiple, batch.shapes or the rows of a batch, or set a smaller batch.window"
        )


def _pad(
    prepared: PreparedJob, name: str, column: Ragged, heights: Ints, widths: Ints, owners: Ints
) -> Array:
    pads = {n: prepared.sources[n].fields.encoder(name).pad for n in set(owners.tolist())}
    row_widths = widths.repeat(heights)
    if len(set(pads.values())) == 1:
        return column.padded(row_widths, next(iter(pads.values())))
    by_source, order = [], []
    for source, own in groups(owners.repeat(heights)):
        items = column.take(own).padded(row_widths[own], pads[source])
        by_source.append(Ragged.of(items, row_widths[own]))
        order.append(own)
    return Ragged.concat(by_source).take(inverse(np.concatenate(order))).flat()
