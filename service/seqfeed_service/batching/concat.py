"""`[concat]`: chooses which of one source's examples make a row, and joins them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from seqfeed.errors import DataError, JobError
from seqfeed_service.batching.drops import Drops
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows
from seqfeed_service.batching.splice import joined
from seqfeed_service.batching.transform import blame, call_on_many, collect
from seqfeed_service.columns.builder import ColumnBuilder
from seqfeed_service.columns.column import EXAMPLE_KEY, Columns, as_dicts
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import Example
from seqfeed_service.columns.values import as_arrow, as_text
from seqfeed_service.fields.alignment import sequence
from seqfeed_service.fields.edits import Edit, inner_segments, plan_edits
from seqfeed_service.fields.limits import measured
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.job.schema import RAW, Concat, ConcatField, as_listed
from seqfeed_service.job.source_config import raw_text_of
from seqfeed_service.tokenizers.word_spans import count_words
from seqfeed_service.transforms.functions import contexts
from seqfeed_service.util.arrays import (
    Array,
    Ints,
    Mask,
    counts_before,
    narrowed,
    offsets_of,
    order_by,
    ranges,
    run_offsets,
)
from seqfeed_service.util.hashing import seed_of, shuffled, uniform


def concatenated(
    prepared: PreparedJob, fields: SourceFields, rows: Rows, concat: Concat, drops: Drops
) -> Rows:
    """Join examples into rows, chosen anew in each window, at random or by a user's function."""
    first_visit = int(rows.passes[0]), int(rows.ids[0])
    seed = seed_of("concat", prepared.job.seed, fields.config.name, *first_visit)
    choose = _users_choice if concat.choose else _random_choice
    members, counts = choose(prepared, fields, rows, concat, seed)
    if concat.choose:
        drops.drop(fields.config.name, "not chosen", len(rows) - len(np.unique(members)))
    offsets = offsets_of(counts)
    drawn = order_by(members[offsets[:-1]])  # A row stands where its first segment was drawn.
    members = members[ranges(offsets[drawn], counts[drawn])]
    return join(prepared, fields, rows.take(members), offsets_of(counts[drawn]), concat, drops)


def join(
    prepared: PreparedJob,
    fields: SourceFields,
    members: Rows,
    offsets: Ints,
    concat: Concat,
    drops: Drops,
) -> Rows:
    """Join each run of segments into one row. A row that `merge` drops is left out."""
    rules = dict(concat.fields)
    if concat.groups:
        rules[EXAMPLE_KEY] = ConcatField(separator=concat.delimiter)
    for owner in filter(None, map(raw_text_of, members.names)):
        rule = rules.get(owner)
        rules[owner + RAW] = ConcatField(
            separator=" ".join(["", *map(str, as_listed(rule and rule.separator)), ""])
        )
    last_leads = bool(concat.context)
    if concat.merge:
        rows = joined(members, offsets, rules, last_leads=last_leads)
        return _merged(prepared, fields, members, rows, concat.merge, drops)
    inner = inner_segments(offsets)
    _warn_of_lost_text(prepared, fields.config.name, members, rules, concat, drops)
    if fields.config.alignments:
        members = _with_pairs_shifted(fields, members, inner, concat)
    if concat.fields:
        members = _edited(prepared, fields, members, inner, concat)
    return joined(members, offsets, rules, last_leads=last_leads)


def _warn_of_lost_text(
    prepared: PreparedJob,
    source: str,
    members: Rows,
    rules: Mapping[str, ConcatField],
    concat: Concat,
    drops: Drops,
) -> None:
    """Beside a sequence, text may be a label. In a job with none, it is what was to be joined."""
    if measured(prepared.sources[members.sources[0]].config, members.lengths):
        return
    for name, facts in prepared.catalog.fields.items():
        is_joined = name in rules and rules[name].separator is not None
        if (
            facts.kind == "text"
            and prepared.is_output(name)
            and not is_joined
            and name != concat.same
        ):
            text = (
                f"source {source!r}: concat keeps the text of field {name!r} of one part only; to "
                f'join it, set concat.fields.{name}.separator = " "'
            )
            drops.warnings.append((f"concat: {name}", text))


def labels_of(rows: Rows, wanted: Ints, same: str) -> Array:
    values = rows.fetch(wanted, [same])[same]
    if isinstance(values, Ragged):
        raise JobError(f"concat.same names {same!r}, a sequence; name a label")
    return values


def length_limits(fields: SourceFields, rows: Rows, concat: Concat) -> dict[str, int]:
    limits = concat.max_length or {}
    if isinstance(limits, int):
        limits = dict.fromkeys(measured(fields.config, rows.lengths), limits)
    return limits


def _random_choice(
    prepared: PreparedJob, fields: SourceFields, rows: Rows, concat: Concat, seed: int
) -> tuple[Ints, Ints]:
    members = shuffled(len(rows), seed)
    classes = np.zeros(len(rows), np.int64)
    if concat.same:
        classes = np.unique(labels_of(rows, members, concat.same), return_inverse=True)[1]
        by_class = order_by(classes)
        members, classes = members[by_class], classes[by_class]
    # A run goes on while its coins say so, and is then cut wherever a row is full.
    stops = uniform(seed, np.arange(len(rows)), np.ones(1)) >= concat.probability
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
    """Return, for a row that starts at each member, the first member that it has no room for."""
    count = len(members)
    reach = np.arange(count) + concat.max_segments
    lengths = {name: own[members] for name, own in rows.lengths.items()}
    inner, last = (
        plan_edits(lengths, np.full(count, is_inner), concat, fields) for is_inner in (True, False)
    )
    for name, limit in length_limits(fields, rows, concat).items():
        before = offsets_of(inner[name].total)[:-1]
        ends = np.maximum.accumulate(before + last[name].total)
        reach = np.minimum(reach, np.searchsorted(ends, before + limit, "right"))
    return np.maximum(reach, np.arange(count) + 1)


def _users_choice(
    prepared: PreparedJob, fields: SourceFields, rows: Rows, concat: Concat, seed: int
) -> tuple[Ints, Ints]:
    assert concat.choose
    subject = f"source {fields.config.name!r}, the window from example {rows.ids[0]}"
    (context,) = contexts(fields, [int(rows.ids[0])], [int(rows.passes[0])], [seed])
    choose = prepared.functions[concat.choose]
    chosen = call_on_many(choose, subject, _examples(prepared, rows), context)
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


def _examples(prepared: PreparedJob, rows: Rows) -> list[Example]:
    content = {name: column for name, column in rows.fetch_all().items() if name != EXAMPLE_KEY}
    return list(as_dicts(content, prepared.dtypes))


def _with_pairs_shifted(fields: SourceFields, members: Rows, inner: Mask, concat: Concat) -> Rows:
    """Make each segment's word alignments index the row that it is to be a part of."""
    config, edits = fields.config, plan_edits(members.lengths, inner, concat, fields)

    def extents(side: str, wanted: Ints) -> tuple[Ints, Ints]:
        """Return how many of each segment's items stay, and how many it has in its row."""
        if side in edits:
            return edits[side].keep[wanted], edits[side].total[wanted]
        texts = members.fetch(wanted, [side])[side]
        words = count_words(as_text(as_arrow(np.asarray(texts).tolist())))
        return words, words + len(str(concat.fields[side].separator).split())

    def fetch(wanted: Ints, names: Sequence[str]) -> Columns:
        content = members.fetch(wanted, names)
        counts = np.diff(np.flatnonzero(~inner[wanted]), prepend=-1)  # Whole rows are fetched.
        for name in (each for each in config.alignments if each in names):
            pairs = sequence(content, name)
            keeps, totals = np.stack([extents(side, wanted) for side in config.linked], axis=2)
            starts = np.column_stack([counts_before(own, counts) for own in totals.T])
            stays = (pairs.flat() < keeps.repeat(pairs.lengths, axis=0)).all(axis=1)
            shifted = narrowed(pairs.flat() + starts.repeat(pairs.lengths, axis=0))
            content[name] = Ragged.of(shifted, pairs.lengths).only(stays)
        return content

    return replace(members, fetch=fetch)


def _edited(
    prepared: PreparedJob, fields: SourceFields, members: Rows, inner: Mask, concat: Concat
) -> Rows:
    edits = plan_edits(members.lengths, inner, concat, fields)

    def edit(name: str, column: Ragged, wanted: Ints) -> Ragged:
        planned = edits[name]
        last = concat.fields[name].strip_last if name in concat.fields else None
        label = None if last is None else fields.encoder(name).ids("strip_last", last)[-1]
        if problem := _problem(column, planned, wanted, inner[wanted], label):
            at, why = problem
            raise DataError(f"{prepared.subject(members, wanted[at])}: field {name!r} {why}")
        column = column.resized(planned.keep[wanted], planned.body[wanted])
        if not planned.separator:
            return column
        separators = Ragged.tiled(_separator(planned.separator, column), inner[wanted])
        return Ragged.side_by_side([column, separators])

    def fetch(wanted: Ints, names: Sequence[str]) -> Columns:
        content = members.fetch(wanted, names)
        edited = [n for n in names if n in edits and n not in fields.config.alignments]
        return content | {name: edit(name, sequence(content, name), wanted) for name in edited}

    return replace(members, lengths={name: each.total for name, each in edits.items()}, fetch=fetch)


def _problem(
    column: Ragged, planned: Edit, wanted: Ints, inner: Mask, label: int | None
) -> tuple[int, str] | None:
    if (lacking := (planned.keep[wanted] == 0) & (planned.body[wanted] > 0)).any():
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
    shape = column.item_shape
    return np.broadcast_to(row.reshape(-1, *[1] * len(shape)), (len(row), *shape))


def _merged(
    prepared: PreparedJob, fields: SourceFields, members: Rows, rows: Rows, call: str, drops: Drops
) -> Rows:
    segments = rows.spelled_out()
    examples, edges = _examples(prepared, members), segments.offsets.tolist()
    name, ids, passes = fields.config.name, rows.ids.tolist(), rows.passes.tolist()
    seeds = ((prepared.job.seed, name, *visit, "merge") for visit in zip(passes, ids, strict=True))
    results = prepared.functions[call].on_each(
        [examples[start:stop] for start, stop in pairwise(edges)],
        contexts(fields, ids, passes, seeds),
        prepared.subjects(name, ids),
        partial(blame, prepared, rows, drops.bad),
    )
    builder = ColumnBuilder(prepared.catalog.fields)
    builder.add(results)
    kept = np.array(builder.kept, np.int64)
    kept, content = collect(prepared, fields, rows, kept, builder.columns(), drops.bad)
    drops.drop(name, "rows that concat.merge gave up", len(rows) - len(kept))
    if EXAMPLE_KEY in rows.names and len(kept):
        content |= rows.fetch(kept, [EXAMPLE_KEY])
    # Only the function knows where the segments went.
    return as_one_sequence(rows.take(kept).holding(content))


def as_one_sequence(rows: Rows) -> Rows:
    """Give each row's first segment all of the row, so that its positions do not restart."""
    segments, extents = rows.spelled_out(), {}
    for name, lengths in rows.lengths.items():
        extents[name] = np.zeros(len(segments.ids), np.int64)
        extents[name][segments.offsets[:-1]] = lengths
    return replace(rows, segments=replace(segments, lengths=extents))
