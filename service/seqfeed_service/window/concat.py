"""`[concat]`: chooses which of one source's examples make a row, and joins them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from seqfeed.errors import DataError, JobError
from seqfeed_service.basics.arrays import (
    Array,
    Ints,
    Mask,
    narrowed,
    offsets_of,
    order_by,
    ranges,
    run_offsets,
)
from seqfeed_service.basics.keyed import key_of, shuffled, uniform
from seqfeed_service.fields.alignment import sequence
from seqfeed_service.fields.columns import KEY, Columns, as_dicts
from seqfeed_service.fields.context import contexts
from seqfeed_service.fields.edits import Edit, inner_parts, plan_edits
from seqfeed_service.fields.functions import Example
from seqfeed_service.fields.harvest import Harvest
from seqfeed_service.fields.limits import measured
from seqfeed_service.fields.ragged import Ragged
from seqfeed_service.fields.source import SourceFields
from seqfeed_service.job.schema import Concat, ConcatField
from seqfeed_service.window.losses import Losses
from seqfeed_service.window.rows import Rows
from seqfeed_service.window.site import Site
from seqfeed_service.window.splice import joined
from seqfeed_service.window.transform import blame, call_on_many, collect


def concatenated(
    site: Site, fields: SourceFields, rows: Rows, concat: Concat, losses: Losses
) -> Rows:
    """By a random choice or the user's, which differs from window to window."""
    key = key_of("concat", site.job.seed, fields.scope.name, int(rows.passes[0]), int(rows.ids[0]))
    choose = _users_choice if concat.choose else _random_choice
    members, counts = choose(site, fields, rows, concat, key)
    if concat.choose:
        losses.drop(fields.scope.name, "not chosen", len(rows) - len(np.unique(members)))
    offsets = offsets_of(counts)
    drawn = order_by(members[offsets[:-1]])  # A row stands where its first part was drawn.
    members = members[ranges(offsets[drawn], counts[drawn])]
    return join(site, fields, rows.take(members), offsets_of(counts[drawn]), concat, losses)


def join(
    site: Site, fields: SourceFields, parts: Rows, offsets: Ints, concat: Concat, losses: Losses
) -> Rows:
    """Each run of parts as one row. With `merge`, a row that the function drops is left out."""
    rules = dict(concat.fields)
    if concat.groups:
        rules[KEY] = ConcatField(separator=concat.delimiter)
    if concat.merge:
        return _merged(site, fields, parts, joined(parts, offsets, rules), concat.merge, losses)
    if concat.fields:
        parts = _edited(site, fields, parts, inner_parts(offsets), concat)
    return joined(parts, offsets, rules)


def _random_choice(
    site: Site, fields: SourceFields, rows: Rows, concat: Concat, key: int
) -> tuple[Ints, Ints]:
    members = shuffled(len(rows), key)
    classes = np.zeros(len(rows), np.int64)
    if concat.same:
        values = rows.fetch(members, [concat.same])[concat.same]
        if isinstance(values, Ragged):
            raise JobError(f"concat.same names {concat.same!r}, a sequence; name a label")
        classes = np.unique(values, return_inverse=True)[1]
        by_class = order_by(classes)
        members, classes = members[by_class], classes[by_class]
    # A run goes on while its coins say so, and is then cut wherever a row is full.
    stops = uniform(key, np.arange(len(rows)), np.ones(1)) >= concat.probability
    stops[run_offsets(classes)[:-1]] = True
    starts = np.flatnonzero(stops)
    ends = np.append(starts[1:], len(rows))
    reach = _reach(fields, rows, members, concat)
    while len(starts):
        starts = np.minimum(reach[starts], ends)
        starts, ends = starts[starts < ends], ends[starts < ends]
        stops[starts] = True
    return members, np.diff(np.append(np.flatnonzero(stops), len(rows)))


def _reach(fields: SourceFields, rows: Rows, members: Ints, concat: Concat) -> Ints:
    """For a row that starts at each member: the first member that it has no room for."""
    count = len(members)
    reach = np.arange(count) + concat.max_segments
    limits = concat.max_length or {}
    if isinstance(limits, int):
        limits = dict.fromkeys(measured(fields.scope, rows.lengths), limits)
    lengths = {name: own[members] for name, own in rows.lengths.items()}
    inner, last = (
        plan_edits(lengths, np.full(count, is_inner), concat, fields) for is_inner in (True, False)
    )
    for name, limit in limits.items():
        before = offsets_of(inner[name].total)[:-1]
        ends = np.maximum.accumulate(before + last[name].total)
        reach = np.minimum(reach, np.searchsorted(ends, before + limit, "right"))
    return np.maximum(reach, np.arange(count) + 1)


def _users_choice(
    site: Site, fields: SourceFields, rows: Rows, concat: Concat, key: int
) -> tuple[Ints, Ints]:
    assert concat.choose
    subject = f"source {fields.scope.name!r}, the window from example {rows.ids[0]}"
    (context,) = contexts(fields, [int(rows.ids[0])], [int(rows.passes[0])], [key])
    chosen = call_on_many(site.functions[concat.choose], subject, _examples(site, rows), context)
    try:
        lists = [np.asarray(each).astype(np.int64, casting="safe") for each in chosen if len(each)]
        members = np.concatenate([np.zeros(0, np.int64), *lists])
        if ((members < 0) | (members >= len(rows))).any():
            raise ValueError(f"an index is not from 0 to {len(rows) - 1}")
    except (TypeError, ValueError) as fault:
        raise DataError(
            f"{subject}: {concat.choose} must return lists of indices: {fault}"
        ) from None
    return members, np.array([len(each) for each in lists], np.int64)


def _examples(site: Site, rows: Rows) -> list[Example]:
    return list(as_dicts({n: c for n, c in rows.fetch_all().items() if n != KEY}, site.dtypes))


def _edited(site: Site, fields: SourceFields, parts: Rows, inner: Mask, concat: Concat) -> Rows:
    edits = plan_edits(parts.lengths, inner, concat, fields)

    def edit(name: str, column: Ragged, wanted: Ints) -> Ragged:
        plan, last = edits[name], concat.fields[name].strip_last if name in concat.fields else None
        label = None if last is None else fields.coder(name).ids("strip_last", last)[-1]
        problem = _problem(column, plan, wanted, inner[wanted], label)
        if problem:
            row = wanted[problem[0]]
            raise DataError(
                f"{site.subject(parts.sources[row], parts.ids[row])}: field {name!r} {problem[1]}"
            )
        column = column.resized(plan.keep[wanted], plan.body[wanted])
        if not plan.separator:
            return column
        separators = Ragged.tiled(_separator(plan.separator, column), inner[wanted])
        return Ragged.side_by_side([column, separators])

    def fetch(wanted: Ints, names: Sequence[str]) -> Columns:
        content = parts.fetch(wanted, names)
        return content | {n: edit(n, sequence(content, n), wanted) for n in names if n in edits}

    return replace(parts, lengths={name: each.total for name, each in edits.items()}, fetch=fetch)


def _problem(
    column: Ragged, plan: Edit, wanted: Ints, inner: Mask, label: int | None
) -> tuple[int, str] | None:
    if (lacking := (plan.keep[wanted] == 0) & (plan.body[wanted] > 0)).any():
        return int(lacking.argmax()), "is empty, so it has no last frame to repeat"
    if label is None:
        return None
    ends_so = np.zeros(len(column), bool)
    lasts = column.lasts(column.lengths > 0).flat()
    ends_so[column.lengths > 0] = (lasts == label).all(axis=tuple(range(1, lasts.ndim)))
    if (wrong := inner & ~ends_so).any():
        return int(wrong.argmax()), f"does not end in {label}, which concat's strip_last removes"
    return None


def _separator(values: list[int], column: Ragged) -> Array:
    row = np.array(values)
    row = row.astype(column.dtype) if column.dtype.kind == "f" else narrowed(row)
    return np.broadcast_to(
        row.reshape(-1, *[1] * len(column.item_shape)), (len(row), *column.item_shape)
    )


def _merged(
    site: Site, fields: SourceFields, parts: Rows, rows: Rows, call: str, losses: Losses
) -> Rows:
    segments = rows.spelled_out()
    examples, edges = _examples(site, parts), segments.offsets.tolist()
    name, ids, passes = fields.scope.name, rows.ids.tolist(), rows.passes.tolist()
    seeds = ((site.job.seed, name, *visit, "merge") for visit in zip(passes, ids, strict=True))
    results = site.functions[call].on_each(
        [examples[start:stop] for start, stop in pairwise(edges)],
        contexts(fields, ids, passes, seeds),
        site.subjects(name, ids),
        partial(blame, site, rows, losses.bad),
    )
    harvest = Harvest(site.catalog.fields)
    harvest.add(results)
    kept, content = collect(site, fields, rows, harvest, losses.bad)
    losses.drop(name, "rows that concat.merge gave up", len(rows) - len(kept))
    if KEY in rows.names and len(kept):
        content |= rows.fetch(kept, [KEY])
    made = rows.take(kept).holding(content)
    # Only the function knows where the parts went, so the row is one sequence: the first part's.
    segments, extents = made.spelled_out(), {}
    for name, lengths in made.lengths.items():
        extents[name] = np.zeros(len(segments.ids), np.int64)
        extents[name][segments.offsets[:-1]] = lengths
    return replace(made, segments=replace(segments, lengths=extents))
