"""Fetches some of a window's batches, and pads or collates them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqfeed import codec
from seqfeed.errors import DataError, JobError
from seqfeed_service.basics.arrays import (
    Array,
    Ints,
    groups,
    inverse,
    offsets_of,
    ranges,
    round_up,
    sums,
)
from seqfeed_service.fields import columns
from seqfeed_service.fields.audio.fbank import frame_count
from seqfeed_service.fields.columns import KEY, Column, Columns, shape_of
from seqfeed_service.fields.ragged import Ragged
from seqfeed_service.store.survey import check_dtype, default_dtype
from seqfeed_service.window.labels import count_labels, holds_ignored
from seqfeed_service.window.layout import Layout
from seqfeed_service.window.rows import Rows, Segments
from seqfeed_service.window.site import Site
from seqfeed_service.window.transform import call_on_many, row_transformed

# What one task pads may be so large, or else so many times its real items, but not both.
_PADDED_ITEMS_MAX, _PADDED_RATIO_MAX = 1 << 31, 16


@dataclass(frozen=True)
class Padded:
    """Batches end to end, with the empty rows that `shapes` asks for."""

    heights: Ints
    ids: Ints
    sources: Ints
    lengths: dict[str, Ints]
    sequences: dict[str, tuple[Array, Ints, str]]  # The items, each batch's width, the dtype.
    values: dict[str, Array]
    keys: Array | None
    segments: Segments | None
    collated: list[dict[str, Any] | None] | None
    repeated: dict[str, Ints]
    serials: Ints | None
    label_counts: dict[str, Ints]  # For each batch.
    ignoring: list[str]  # The fields that hold -100 after the user's row transforms.


def pad_batches(
    site: Site, window_rows: Rows, layout: Layout, multiple: int, labels: Sequence[str]
) -> Padded:
    """`layout` has one batch at least. The fields in `labels` have their labels counted."""
    rows = window_rows.take(layout.rows())
    edges = offsets_of(layout.sizes)
    content, keys = _fetch(site, rows)
    owners = rows.sources[edges[:-1]]
    collated = _collate(site, rows, content, edges)
    ids = (
        np.where(layout.filler.repeat(layout.sizes), -1, rows.ids)
        if layout.filler.any()
        else rows.ids
    )
    sources, heights = rows.sources, layout.sizes
    rows = _with_made_fields(site, rows, content)
    segments, repeated, serials = _segments(rows, content, ids), rows.repeated, rows.serials
    counts_by_batch = _count_labels(layout, {n: content[n] for n in labels}, segments, repeated)

    ignoring = [n for n, own in content.items() if site.has_own_row_stage and holds_ignored(own)]

    if layout.shapes is not None:
        heights = layout.shapes[:, 0]
        _check_padding(heights, layout.shapes[:, 1], rows.lengths.values())
        slots = np.full(heights.sum(), len(rows))
        slots[ranges(offsets_of(heights)[:-1], layout.sizes)] = np.arange(len(rows))
        content = {name: _with_empty_row(column).take(slots) for name, column in content.items()}
        keys = None if keys is None else np.append(keys, None)[slots]  # type: ignore[call-overload]
        ids, sources = np.append(ids, -1)[slots], np.append(sources, -1)[slots]
        repeated = {name: np.append(own, 0)[slots] for name, own in repeated.items()}
        serials = None if serials is None else np.append(serials, 0)[slots]
        if segments:
            counts = np.append(np.diff(segments.offsets), 0)[slots]
            segments = segments.picked(np.arange(len(segments.ids)), offsets_of(counts))

    sequences, values = {}, {}
    is_all_collated = collated and all(collated)
    for name, column in () if is_all_collated else content.items():
        dtype = _dtype(site, name, column)
        if not isinstance(column, Ragged):
            values[name] = column.astype(dtype) if dtype else column
            continue
        if layout.shapes is None:
            wanted = column.lengths
            if name in rows.room:
                wanted = np.maximum(wanted, _after_fbank(site, name, rows.room[name]))
            widths = round_up(np.maximum.reduceat(wanted, edges[:-1]), multiple)
            _check_padding(heights, widths, [column.lengths])
        else:
            widths = _after_fbank(site, name, layout.shapes[:, 1])
            if (column.lengths > widths.repeat(heights)).any():
                raise DataError(
                    f"field {name!r} has rows longer than the shape that they were cut for"
                )
        if np.dtype(dtype).itemsize < column.dtype.itemsize or np.dtype(dtype).kind == "f":
            column = column.astype(np.dtype(dtype))
        sequences[name] = _pad(site, name, column, heights, widths, owners), widths, dtype
    lengths = columns.lengths_of(content)
    return Padded(
        heights,
        ids,
        sources,
        lengths,
        sequences,
        values,
        keys,
        segments,
        collated,
        repeated,
        serials,
        counts_by_batch,
        ignoring,
    )


def count_stored_labels(
    window_rows: Rows, layout: Layout, labels: Sequence[str]
) -> dict[str, Ints]:
    """For each batch, where no row transform changes the labels. It fetches no other field."""
    rows = window_rows.take(layout.rows())
    content = rows.fetch(np.arange(len(rows)), [name for name in labels if name in rows.names])
    return _count_labels(layout, content, rows.segments, rows.repeated)


def _count_labels(
    layout: Layout, content: Columns, segments: Segments | None, repeated: dict[str, Ints]
) -> dict[str, Ints]:
    by_row = {n: count_labels(n, own, segments, repeated.get(n)) for n, own in content.items()}
    edges = offsets_of(layout.sizes)
    return {n: sums(own, edges) * ~layout.filler for n, own in by_row.items() if own is not None}


def _check_padding(heights: Ints, widths: Ints, real_lengths: Iterable[Ints]) -> None:
    padded, real = heights.astype(float) @ widths, sum(int(own.sum()) for own in real_lengths)
    if padded > max(_PADDED_ITEMS_MAX, _PADDED_RATIO_MAX * real):
        raise JobError(
            f"padding would make {padded:,.0f} items of {real:,}; lower pack.length, "
            "batch.pad_multiple, batch.shapes or the rows of a batch, or set a smaller batch.window"
        )


def _with_made_fields(site: Site, rows: Rows, content: Columns) -> Rows:
    """A field that a row transform made has its parts where the field that it follows has."""
    if rows.segments is None:
        return rows
    lengths, extents = dict(rows.lengths), dict(rows.segments.lengths)
    repeated, room = dict(rows.repeated), dict(rows.room)
    regrouping = site.job.pack or site.job.chunk
    usual = regrouping.field if regrouping else next(iter(lengths)) if len(lengths) == 1 else None
    for name, made_lengths in columns.lengths_of(content).items():
        field = site.sources[0].scope.field(name)
        if name in rows.lengths or (leader := field.follows or usual) not in rows.lengths:
            continue
        lengths[name] = lengths[leader] // field.stride
        extents[name] = extents[leader] // field.stride
        for table in (repeated, room):
            if leader in table:  # A row of another length is no copy of the one that it follows.
                table[name] = table[leader] // field.stride * (made_lengths == lengths[name])
    segments = replace(rows.segments, lengths=extents)
    return replace(rows, lengths=lengths, segments=segments, repeated=repeated, room=room)


def _fetch(site: Site, rows: Rows) -> tuple[Columns, Array | None]:
    """The output fields, and the example keys if there are any."""
    has_row_stage = site.has_row_stage
    names = [name for name in rows.names if has_row_stage or name == KEY or site.is_output(name)]
    content = rows.fetch(np.arange(len(rows)), names)
    keys = content.pop(KEY, None)
    assert not isinstance(keys, Ragged)
    return (row_transformed(site, rows, content) if has_row_stage else content), keys


def _after_fbank(site: Site, name: str, widths: Ints) -> Ints:
    """Widths that were planned in samples, in the frames that they have become."""
    options = set()
    for source in site.sources:
        if name in source.fields.sample_rates and (args := source.scope.fbank_args(name)):
            options.add((source.fields.sample_rates[name], args.get("snip_edges", True)))
    return np.max([frame_count(widths, *each) for each in options], axis=0) if options else widths


def _dtype(site: Site, name: str, column: Column) -> str:
    """The catalog's, unless a function has made something else of the field."""
    facts = site.catalog.fields[name]
    if not any(s.scope.per_example or s.scope.transforms("row") for s in site.sources):
        return facts.dtype
    shape, field = shape_of(column), site.job.fields.get(name)
    if shape.kind in ("text", "bytes"):
        return ""
    # Taken without the values' range, so that it is the same in every window.
    made = default_dtype(shape._replace(low=0, high=0))
    alike = facts.kind == shape.kind and (
        not shape.dtype or np.dtype(facts.dtype).kind == np.dtype(made).kind
    )
    dtype = (field and field.dtype) or (facts.dtype if alike else made)
    check_dtype(name, dtype, shape, [source.fields.coder(name).pad for source in site.sources])
    return dtype


def _pad(site: Site, name: str, column: Ragged, heights: Ints, widths: Ints, owners: Ints) -> Array:
    pads = {source: site.sources[source].fields.coder(name).pad for source in set(owners.tolist())}
    row_widths = widths.repeat(heights)
    if len(set(pads.values())) == 1:
        return column.padded(row_widths, next(iter(pads.values())))
    pieces, order = [], []
    for source, own in groups(owners.repeat(heights)):
        items = column.take(own).padded(row_widths[own], pads[source])
        pieces.append(Ragged.of(items, row_widths[own]))
        order.append(own)
    return Ragged.concat(pieces).take(inverse(np.concatenate(order))).flat()


def _segments(rows: Rows, content: Columns, ids: Ints) -> Segments | None:
    """Where a row transform changed a joined row's length, its parts' extents are unknown: -1."""
    if (segments := rows.segments) is None:
        return None
    counts, extents = np.diff(segments.offsets), {}
    for name, lengths in columns.lengths_of(content).items():
        same = np.equal(rows.lengths.get(name, -1), lengths)
        extents[name] = np.where(same.repeat(counts), segments.lengths.get(name, -1), -1)
        extents[name][segments.offsets[:-1][counts == 1]] = lengths[counts == 1]
    own_ids = np.where((ids < 0).repeat(counts), -1, segments.ids)
    return Segments(segments.offsets, segments.sources, own_ids, segments.begins, extents)


def _with_empty_row(column: Column) -> Column:
    if isinstance(column, Ragged):
        empty = Ragged.of(np.zeros((0, *column.item_shape), column.dtype), np.zeros(1, np.int64))
        return Ragged.concat([column, empty])
    return np.concatenate([column, np.full(1, None if column.dtype == object else 0, column.dtype)])


def _collate(
    site: Site, rows: Rows, content: Columns, edges: Ints
) -> list[dict[str, Any] | None] | None:
    if not any(by_source := [source.scope.collate for source in site.sources]):
        return None
    calls = [by_source[source] for source in rows.sources[edges[:-1]].tolist()]
    dicts, results = list(columns.as_dicts(content, site.dtypes)), []
    for call, start, stop in zip(calls, edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        subject = f"the batch that starts with {site.subject(rows.sources[start], rows.ids[start])}"
        result = call_on_many(site.functions[call], subject, dicts[start:stop]) if call else None
        try:
            if call and not (isinstance(result, dict) and result):
                raise TypeError(f"it returned {repr(result)[:60]}")
            # A copy, since the function may fill the same arrays again for the next batch.
            results.append(codec.decode([bytes(frame) for frame in codec.encode(result)]))
        except (TypeError, ValueError, OverflowError) as fault:
            raise DataError(
                f"{subject}: {call} must return a dict of arrays or plain values: {fault}"
            ) from None
    return results
