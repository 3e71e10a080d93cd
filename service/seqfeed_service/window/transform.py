"""The stages that call the user's Python on each example or row."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from seqfeed.errors import DataError, JobError
from seqfeed_service.basics.arrays import Ints
from seqfeed_service.basics.keyed import key_of, uniform
from seqfeed_service.fields.coder import Coder
from seqfeed_service.fields.columns import KEY, Column, Columns, Unfit, as_dicts
from seqfeed_service.fields.functions import Context, Example, Raised, UserFunction
from seqfeed_service.fields.ragged import Ragged
from seqfeed_service.fields.source import BadRecords, Convert, SourceFields
from seqfeed_service.fields.values import as_column
from seqfeed_service.job.messages import listing
from seqfeed_service.window.rows import Rows
from seqfeed_service.window.site import Site

Bound = Sequence[tuple[int, UserFunction]]


def transformed(site: Site, fields: SourceFields, rows: Rows, errors: BadRecords) -> Rows:
    """One source's examples after its example transforms, with online fields tokenized."""
    content = rows.fetch_all()
    keys = content.pop(KEY, None)
    functions = site.bind(fields.scope.transforms("example"))
    results: list[Example | None] = []
    visits = zip(rows.ids.tolist(), rows.passes.tolist(), strict=True)
    for example, (id_, pass_number) in zip(as_dicts(content, site.dtypes), visits, strict=True):
        subject = site.subject(rows.sources[0], id_)
        try:
            results.append(_call(site, fields, functions, example, (id_, pass_number), subject))
        except Raised as fault:
            errors.add([f"{subject}: {fault}"])
            results.append(None)
    made = collect(site, fields, rows, results, errors)
    made_rows, content = made
    if keys is not None and len(made_rows):
        content[KEY] = keys.take(made_rows)
    return rows.take(made_rows).holding(content)


def collect(
    site: Site,
    fields: SourceFields,
    rows: Rows,
    results: Sequence[Example | None],
    errors: BadRecords,
) -> tuple[Ints, Columns]:
    """Which of a function's results are good, and their fields as columns."""
    scope = fields.scope
    kept = np.array([row for row, each in enumerate(results) if each is not None], np.int64)
    if not len(kept):
        return kept, {}
    values: dict[str, tuple[Any, Convert]] = {}
    for name in site.catalog.fields:
        coder = fields.coder(name)
        own = [None if each is None else each.get(name) for each in results]
        if name not in rows.names and all(value is None for value in own):
            if scope.transforms("row"):
                continue
            raise _unsupplied(name, fields, rows.names)
        if coder.field.sampling:
            own = _sampled(site, fields, coder, rows, own)
        values[name] = own, partial(_convert, coder)
    made = fields.make(values, kept, errors.room, raw=False)
    errors.add(
        [
            f"{site.subject(rows.sources[row], rows.ids[row])}, after its functions: {why}"
            for row, why in sorted(made.bad.items())
        ]
    )
    return made.rows, made.columns


def row_transformed(site: Site, rows: Rows, content: Columns) -> Columns:
    """The output fields of rows that are already cut, after their sources' row transforms."""
    bound = [site.bind(source.scope.transforms("row")) for source in site.sources]
    begins = rows.spelled_out().begins[rows.spelled_out().offsets[:-1]].tolist()
    results = []
    visits = zip(
        rows.sources.tolist(), rows.ids.tolist(), rows.passes.tolist(), begins, strict=True
    )
    # An audio field's dtype is for what the batch holds, which may be features by then.
    dtypes = site.dtypes | dict.fromkeys(site.sources[0].scope.audio, "float32")
    for row, (source, *visit) in zip(as_dicts(content, dtypes), visits, strict=True):
        subject, fields = site.subject(source, visit[0]), site.sources[source].fields
        try:
            result = _call(site, fields, bound[source], row, tuple(visit), subject)
        except Raised as fault:
            why = "\nA row that is already cut cannot be skipped." * (site.job.on_error == "skip")
            raise DataError(f"{subject}: {fault}{why}") from None
        if result is None:
            raise DataError(
                f'{subject}: a transform at stage "row" returned None, but cannot drop a row'
            )
        results.append(result)

    output: Columns = {}
    for name in filter(site.is_output, site.catalog.fields):
        values = [result.get(name) for result in results]
        if lacking := [row for row, value in enumerate(values) if value is None]:
            raise _unsupplied(name, site.sources[rows.sources[lacking[0]]].fields, rows.names)
        try:
            output[name] = _convert(site.sources[rows.sources[0]].fields.coder(name), values)
        except Unfit as fault:
            raise DataError(f"field {name!r}, after the row transforms: {fault}") from None
    return output


def call_on_many(function: UserFunction, subject: str, *arguments: object) -> Any:
    """For `choose` and `collate`, where no one example is to blame."""
    try:
        return function(subject, *arguments)
    except Raised as fault:
        raise DataError(f"{subject}: {fault}") from None


def _call(
    site: Site,
    fields: SourceFields,
    functions: Bound,
    example: Example,
    visit: tuple[int, ...],
    subject: str,
) -> Example | None:
    result: Example | None = example
    for number, function in functions:
        context = Context(
            fields, visit[0], visit[1], (site.job.seed, fields.scope.name, visit, number)
        )
        if (result := function.on_example(subject, result, context)) is None:
            break
        if not site.job.fields and (added := result.keys() - site.catalog.fields.keys()):
            raise JobError(
                f"{function.call} adds {listing(added)}, which no batch would carry; declare every "
                "field that you want under [fields]"
            )
    return result


def _convert(coder: Coder, values: list[Any]) -> Column:
    """Text is tokenized or parsed. Numbers already have their special tokens."""
    is_text = np.fromiter((isinstance(value, str) for value in values), bool, len(values))
    if is_text.all():
        return coder.encode(values)
    if not (coder.tokenizer and is_text.any()):
        return as_column(values)
    encoded: Callable[[], Any] = iter(
        _rows(coder.encode([v for v in values if isinstance(v, str)]))
    ).__next__
    return as_column([encoded() if isinstance(value, str) else value for value in values])


def _rows(column: Column) -> list[Any]:
    assert isinstance(column, Ragged)
    return column.rows()


def _sampled(
    site: Site, fields: SourceFields, coder: Coder, rows: Rows, texts: list[Any]
) -> list[Any]:
    assert coder.tokenizer
    assert coder.field.sampling
    key = key_of("sampling", site.job.seed, fields.scope.name, coder.name)
    front, back = (np.array(ids, np.int32) for ids in (coder.front, coder.back))
    return [
        np.concatenate([front, coder.tokenizer.sample(text, coder.field.sampling, draw), back])
        if isinstance(text, str)
        else text
        for text, draw in zip(texts, uniform(key, rows.passes, rows.ids).tolist(), strict=True)
    ]


def _unsupplied(name: str, fields: SourceFields, has: Sequence[str]) -> JobError:
    return JobError(
        f"source {fields.scope.name!r} has no column {fields.coder(name).column!r}, and no "
        f"function supplied the field {name!r}; its other fields are {listing(set(has) - {KEY})}"
    )
