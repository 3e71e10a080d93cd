"""The stages that call the user's Python on each example or row."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice, repeat
from typing import Any

import numpy as np

from seqfeed.errors import DataError, JobError
from seqfeed_service.batching.drops import Drops
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows
from seqfeed_service.columns.builder import ColumnBuilder
from seqfeed_service.columns.column import EXAMPLE_KEY, Column, Columns, as_dicts
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import Example, Unfit
from seqfeed_service.columns.values import as_column
from seqfeed_service.fields.bad_records import BadRecords
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.fields.source_fields import Convert, SourceFields
from seqfeed_service.job.built_ins import Stage
from seqfeed_service.transforms.functions import Raised, UserFunction, contexts
from seqfeed_service.util.arrays import Ints, groups
from seqfeed_service.util.hashing import scramble, seed_of
from seqfeed_service.util.messages import quoted

_EXAMPLES_AT_ONCE = 2048  # The objects of so many stay in the processor's cache.
_BROKEN = re.compile("[\ud800-\udfff]")


def transformed(prepared: PreparedJob, fields: SourceFields, rows: Rows, drops: Drops) -> Rows:
    """Run one source's example transforms, and tokenize its online fields."""
    errors, bad_before = drops.bad, drops.bad.count
    content = rows.fetch_all()
    keys = content.pop(EXAMPLE_KEY, None)
    visits = np.stack([rows.ids, rows.passes])
    examples, builder = as_dicts(content, prepared.dtypes), ColumnBuilder(prepared.catalog.fields)
    for first in range(0, len(rows), _EXAMPLES_AT_ONCE):
        some = islice(examples, _EXAMPLES_AT_ONCE)
        own = visits[:, first : first + _EXAMPLES_AT_ONCE]
        on_fault = partial(blame, prepared, rows, errors, first=first)
        builder.add(_call(prepared, fields, "example", some, own, on_fault))
    made_rows, content = collect(prepared, fields, rows, builder, errors)
    bad = errors.count - bad_before
    drops.drop(fields.config.name, "bad after a transform", bad)
    drops.drop(fields.config.name, "by a transform", len(rows) - len(made_rows) - bad)
    if keys is not None and len(made_rows):
        content[EXAMPLE_KEY] = keys.take(made_rows)
    return rows.take(made_rows).holding(content)


def blame(
    prepared: PreparedJob, rows: Rows, errors: BadRecords, at: int, fault: Raised, first: int = 0
) -> None:
    errors.add([f"{prepared.subject(rows, first + at)}: {fault}"])


def collect(
    prepared: PreparedJob,
    fields: SourceFields,
    rows: Rows,
    builder: ColumnBuilder,
    errors: BadRecords,
) -> tuple[Ints, Columns]:
    """Return which of a function's results are good, and their fields as columns."""
    kept = np.array(builder.kept, np.int64)
    if not len(kept):
        return kept, {}
    values: dict[str, tuple[Any, Convert]] = {}
    for name in prepared.catalog.fields:
        encoder, own = fields.encoder(name), builder.values(name)
        if isinstance(own, Ragged):
            values[name] = own, as_column
            continue
        if name not in rows.names and all(value is None for value in own):
            if fields.config.transforms("row"):
                continue
            raise _unsupplied(name, fields, rows.names)
        if encoder.field.sampling or encoder.field.dropout:
            own = _sampled(prepared, fields, encoder, (rows.passes[kept], rows.ids[kept]), own)
        values[name] = own, partial(_convert, encoder)
    made = fields.make(values, np.arange(len(kept)), errors.room, raw=False)
    bad = [(prepared.subject(rows, kept[at]), why) for at, why in sorted(made.bad.items())]
    errors.add([f"{subject}, after its functions: {why}" for subject, why in bad])
    return kept[made.rows], made.columns


def row_transformed(prepared: PreparedJob, rows: Rows, content: Columns) -> Columns:
    """Run the row transforms on rows that are already cut, and return the output fields."""
    begins = rows.spelled_out().begins[rows.spelled_out().offsets[:-1]]
    visits = np.stack([rows.ids, rows.passes, begins])
    # A lazy field's dtype is for what the batch holds, which may be features by then.
    lazy = prepared.sources[0].fields.lazy
    dtypes = prepared.dtypes | {name: each.decoded.dtype for name, each in lazy.items()}
    results = list(as_dicts(content, dtypes))

    def fail(own: Ints, number: int, fault: Raised) -> None:
        skips = prepared.job.on_error == "skip"
        advice = "\nA row that is already cut cannot be skipped." if skips else ""
        raise DataError(f"{prepared.subject(rows, own[number])}: {fault}{advice}") from None

    by_source = list(groups(rows.sources))
    for source, own in by_source:
        fields, examples = prepared.sources[source].fields, [results[row] for row in own.tolist()]
        made = _call(prepared, fields, "row", examples, visits[:, own], partial(fail, own))
        for row, result in zip(own.tolist(), made, strict=True):
            if result is None:
                raise DataError(
                    f'{prepared.subject(rows, row)}: a transform at stage "row" returned '
                    "None, but cannot drop a row"
                )
            results[row] = result

    output: Columns = {}
    for name in filter(prepared.is_sent, prepared.catalog.fields):
        values = [result.get(name) for result in results]
        if lacking := [row for row, value in enumerate(values) if value is None]:
            raise _unsupplied(name, prepared.sources[rows.sources[lacking[0]]].fields, rows.names)
        try:
            if len(by_source) > 1:
                # Each source may have its own tokenizer and special tokens.
                for source, own in by_source:
                    if (encoder := prepared.sources[source].fields.encoder(name)).tokenizer:
                        _tokenize(encoder, values, own.tolist())
            output[name] = _convert(prepared.sources[rows.sources[0]].fields.encoder(name), values)
        except Unfit as fault:
            raise DataError(f"field {name!r}, after the row transforms: {fault}") from None
    return output


def call_on_many(function: UserFunction, subject: str, *arguments: object) -> Any:
    """Call `choose` or `collate`. No one example is to blame for a fault, so none is skipped."""
    try:
        return function(subject, *arguments)
    except Raised as fault:
        raise DataError(f"{subject}: {fault}") from None


def _call(
    prepared: PreparedJob,
    fields: SourceFields,
    stage: Stage,
    examples: Iterable[Example | None],
    visits: Ints,
    on_fault: Callable[[int, Raised], None],
) -> Sequence[Example | None]:
    """Run a source's transforms of one stage. A column of `visits` starts with an id and a pass."""
    config, listed = fields.config, visits.tolist()
    ids, passes = listed[:2]
    subjects, seed, name = prepared.subjects(config.name, ids), prepared.job.seed, config.name
    for number, function in prepared.bind(config.transforms(stage)):
        seeds = zip(repeat(seed), repeat(name), zip(*listed, strict=True), repeat(number))
        own = contexts(fields, ids, passes, seeds)
        examples = function.on_each(examples, own, subjects, on_fault)
        if not prepared.job.fields:
            names = set[str]().union(*filter(None, examples))
            if added := names - prepared.catalog.fields.keys():
                raise JobError(
                    f"{function.call} adds {quoted(added)}, which no batch would carry; declare "
                    "every field that you want under [fields]"
                )
    return list(examples)


def _convert(encoder: FieldEncoder, values: list[Any]) -> Column:
    """Make a column. Text is tokenized or parsed, and numbers already have their special tokens."""
    is_text = {issubclass(each, str) for each in set(map(type, values))}
    if False not in is_text:
        return encoder.encode(values)
    if not (encoder.tokenizer and True in is_text):
        return as_column(values)
    values = list(values)
    _tokenize(encoder, values, range(len(values)))
    return as_column(values)


def _tokenize(encoder: FieldEncoder, values: list[Any], rows: Iterable[int]) -> None:
    """Tokenize, in place, those of `rows` that hold text."""
    if texts := {row: values[row] for row in rows if isinstance(values[row], str)}:
        column = encoder.encode(list(texts.values()))
        assert isinstance(column, Ragged)
        for row, tokens in zip(texts, column.rows(), strict=True):
            values[row] = tokens


def _sampled(
    prepared: PreparedJob,
    fields: SourceFields,
    encoder: FieldEncoder,
    visits: tuple[Ints, Ints],
    texts: list[Any],
) -> list[Any]:
    """Tokenize each text with a sampled segmentation. `visits` are the passes and the ids.

    What is no text, or is not valid Unicode, stays as it is, for `SourceFields.make` to judge.
    """
    seed = seed_of("sampling", prepared.job.seed, fields.config.name, encoder.name)
    rows = [
        row for row, each in enumerate(texts) if isinstance(each, str) and not _BROKEN.search(each)
    ]
    values = list(texts)
    if rows:
        tokens = encoder.sampled([texts[row] for row in rows], scramble(seed, *visits)[rows])
        for row, own in zip(rows, tokens.each_row(np.dtype(np.int32)), strict=True):
            values[row] = own
    return values


def _unsupplied(name: str, fields: SourceFields, has: Sequence[str]) -> JobError:
    if name in has:
        return JobError(f"source {fields.config.name!r}: a row transform must return {name!r} too")
    others = quoted(set(has) - {EXAMPLE_KEY})
    return JobError(
        f"source {fields.config.name!r} has no column {fields.encoder(name).column!r}, and no "
        f"function supplied the field {name!r}; its other fields are {others}"
    )
