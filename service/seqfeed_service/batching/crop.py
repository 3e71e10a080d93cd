"""Applies the length limits to a window's rows, by dropping or cropping them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from seqfeed_service.batching.drops import Drops
from seqfeed_service.batching.loss_masks import with_answers
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import DrawnSegments, Rows
from seqfeed_service.columns.column import Columns
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.fields.limits import cropped_lengths, out_of_limits
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.job.chat import LOSS_MASK
from seqfeed_service.util.arrays import Ints, offsets_of


def limited(prepared: PreparedJob, fields: SourceFields, rows: Rows, drops: Drops) -> Rows:
    """Apply the length limits to rows whose lengths have changed since the index filtered them."""
    config = fields.config
    reasons = out_of_limits(
        fields, rows.lengths, np.ones(len(rows), bool), partial(prepared.subject, rows)
    )
    for reason, dropped in reasons.items():
        drops.drop(config.name, f"{reason} after transforms", int(dropped.sum()))
    if reasons:
        rows = rows.take(np.flatnonzero(~np.any(list(reasons.values()), axis=0)))
    rows = with_answers(prepared, fields, rows, drops)
    result = cropped(fields, rows, is_tokenized=True)
    # The index has counted the crops of groups, which come here uncut.
    for name in cropped_lengths(fields, rows.lengths) if config.per_example else ():
        if config.field(name).too_long == "crop":
            drops.crop(config.name, name, int((result.lengths[name] < rows.lengths[name]).sum()))
    return result


def cropped(fields: SourceFields, rows: Rows, *, is_tokenized: bool = False) -> Rows:
    """Cut what `too_long = "crop"` covers. The eos stays, and what refers to it stays valid.

    `is_tokenized` says that online fields are tokens by now, and so are the pairs that link them.
    """
    sides = fields.config.linked
    links_tokens = is_tokenized or not any(fields.encoder(side).field.online for side in sides)
    lengths = cropped_lengths(fields, rows.lengths)
    lengths = {name: own for name, own in lengths.items() if (own < rows.lengths[name]).any()}
    if not lengths:
        return rows

    def fetch(wanted: Ints, names: Sequence[str]) -> Columns:
        content = rows.fetch(wanted, names)
        for name in names:
            field = fields.config.fields.get(name)
            if field is None or not isinstance(column := content[name], Ragged):
                continue  # Online text is cropped once it is tokenized.
            if name in lengths:
                keeps_last = field.stride == 1 and fields.encoder(field.follows or name).back
                content[name] = _crop(column, lengths[name][wanted], bool(keeps_last))
                if keeps_last and field.follows and name == field.follows + LOSS_MASK:
                    content[name] = _with_cut_ends_untrained(column, lengths[name][wanted])
            elif field.type == "word_alignment" and links_tokens:
                for side, linked in enumerate(sides):
                    if linked in lengths:
                        before, after = rows.lengths[linked][wanted], lengths[linked][wanted]
                        has_eos = bool(fields.encoder(linked).back)
                        content[name] = column = _crop_pairs(column, side, before, after, has_eos)
        return content

    segments = rows.segments and _crop_segments(rows.segments, lengths)
    return replace(rows, lengths=rows.lengths | lengths, fetch=fetch, segments=segments)


def _crop(column: Ragged, lengths: Ints, keeps_last: bool) -> Ragged:
    if not keeps_last:
        return column.slices(0, lengths)
    has_items = lengths > 0
    return Ragged.side_by_side([column.slices(0, lengths - has_items), column.lasts(has_items)])


def _with_cut_ends_untrained(mask: Ragged, lengths: Ints) -> Ragged:
    """The eos that a crop keeps ends no answer, and a model should not learn to stop there."""
    is_cut = lengths < mask.lengths
    ends = Ragged.tiled(np.zeros(1, mask.dtype), is_cut)
    return Ragged.side_by_side([mask.slices(0, lengths - is_cut), ends])


def _crop_pairs(pairs: Ragged, side: int, before: Ints, after: Ints, has_eos: bool) -> Ragged:
    """Drop each pair that lost its token on this side. One that pointed at an eos moves with it."""
    items, after = pairs.flat().copy(), after.repeat(pairs.lengths)
    at_eos = has_eos & (items[:, side] == before.repeat(pairs.lengths) - 1)
    valid = at_eos | (items[:, side] < after - has_eos)
    items[at_eos, side] = after[at_eos] - 1
    return Ragged.of(items, pairs.lengths).only(valid)


def _crop_segments(segments: DrawnSegments, lengths: dict[str, Ints]) -> DrawnSegments:
    counts, cropped_segments = np.diff(segments.offsets), {}
    for name, limits in lengths.items():
        edges = offsets_of(segments.lengths[name])
        starts = edges[:-1] - edges[segments.offsets[:-1]].repeat(counts)
        cropped_segments[name] = np.clip(limits.repeat(counts) - starts, 0, segments.lengths[name])
    return replace(segments, lengths=segments.lengths | cropped_segments)
