"""The stages that call the user's Python on each example or row."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice, repeat
from typing import Any, Literal

import numpy as np

from seqfeed.errors import DataError, JobError
from seqfeed_service.basics.arrays import Ints, groups
from seqfeed_service.basics.keyed import key_of, uniform
from seqfeed_service.fields.bad_records import BadRecords
from seqfeed_service.fields.coder import Coder
from seqfeed_service.fields.columns import KEY, Column, Columns, Unfit, as_dicts
from seqfeed_service.fields.context import contexts
from seqfeed_service.fields.functions import Example, Raised, UserFunction
from seqfeed_service.fields.harvest import Harvest
from seqfeed_service.fields.ragged import Ragged
from seqfeed_service.fields.source import Convert, SourceFields
from seqfeed_service.fields.values import as_column
from seqfeed_service.job.messages import listing
from seqfeed_service.window.losses import Losses
from seqfeed_service.window.rows import Rows
from seqfeed_service.window.site import Site

_EXAMPLES_AT_ONCE = 2048  # The objects of so many stay in the processor's cache.


def transformed(site: Site, fields: SourceFields, rows: Rows, losses: Losses) -> Rows:
    """One source's examples after its example transforms, with online fields tokenized."""
    errors, bad_before = losses.bad, losses.bad.count
    content = rows.fetch_all()
    keys = content.pop(KEY, None)
    visits = np.stack([rows.ids, rows.passes])
    examples, harvest = as_dicts(content, site.dtypes), Harvest(site.catalog.fields)
    for first in range(0, len(rows), _EXAMPLES_AT_ONCE):
        some = islice(examples, _EXAMPLES_AT_ONCE)
        own = visits[:, first : first + _EXAMPLES_AT_ONCE]
        on_fault = partial(blame, site, rows, errors, first=first)
        harvest.add(_call(site, fields, "example", some, own, on_fault))
    made_rows, content = collect(site, fields, rows, harvest, errors)
    bad = errors.count - bad_before
    losses.drop(fields.scope.name, "bad after a transform", bad)
    losses.drop(fields.scope.name, "by a transform", len(rows) - len(made_rows) - bad)
    if keys is not None and len(made_rows):
        content[KEY] = keys.take(made_rows)
    return rows.take(made_rows).holding(content)


def blame(
    site: Site, rows: Rows, errors: BadRecords, at: int, fault: Raised, first: int = 0
) -> None:
    row = first + at
    errors.add([f"{site.subject(rows.sources[row], rows.ids[row])}: {fault}"])


def collect(
    site: Site, fields: SourceFields, rows: Rows, harvest: Harvest, errors: BadRecords
) -> tuple[Ints, Columns]:
    """Which of a function's results are good, and their fields as columns."""
    kept = np.array(harvest.kept, np.int64)
    if not len(kept):
        return kept, {}
    sources, ids = rows.sources[kept], rows.ids[kept]
    values: dict[str, tuple[Any, Convert]] = {}
    for name in site.catalog.fields:
        coder, own = fields.coder(name), harvest.values(name)
        if isinstance(own, Ragged):
            values[name] = own, as_column
            continue
        if name not in rows.names and all(value is None for value in own):
            if fields.scope.transforms("row"):
                continue
            raise _unsupplied(name, fields, rows.names)
        if coder.field.sampling:
            own = _sampled(site, fields, coder, (rows.passes[kept], ids), own)
        values[name] = own, partial(_convert, coder)
    made = fields.make(values, np.arange(len(kept)), errors.room, raw=False)
    errors.add(
        [
            f"{site.subject(sources[at], ids[at])}, after its functions: {why}"
            for at, why in sorted(made.bad.items())
        ]
    )
    return kept[made.rows], made.columns


def row_transformed(site: Site, rows: Rows, content: Columns) -> Columns:
    """The output fields of rows that are already cut, after their sources' row transforms."""
    begins = rows.spelled_out().begins[rows.spelled_out().offsets[:-1]]
    visits = np.stack([rows.ids, rows.passes, begins])
    # An audio field's dtype is for what the batch holds, which may be features by then.
    dtypes = site.dtypes | dict.fromkeys(site.sources[0].scope.audio, "float32")
    results = list(as_dicts(content, dtypes))

    def fail(own: Ints, number: int, fault: Raised) -> None:
        subject = site.subject(rows.sources[own[number]], rows.ids[own[number]])
        advice = "\nA row that is already cut cannot be skipped." * (site.job.on_error == "skip")
        raise DataError(f"{subject}: {fault}{advice}") from None

    by_source = list(groups(rows.sources))
    for source, own in by_source:
        fields, examples = site.sources[source].fields, [results[row] for row in own.tolist()]
        made = _call(site, fields, "row", examples, visits[:, own], partial(fail, own))
        for row, result in zip(own.tolist(), made, strict=True):
            if result is None:
                raise DataError(
                    f'{site.subject(source, rows.ids[row])}: a transform at stage "row" returned '
                    "None, but cannot drop a row"
                )
            results[row] = result

    output: Columns = {}
    for name in filter(site.is_output, site.catalog.fields):
        values = [result.get(name) for result in results]
        if lacking := [row for row, value in enumerate(values) if value is None]:
            raise _unsupplied(name, site.sources[rows.sources[lacking[0]]].fields, rows.names)
        try:
            if len(by_source) > 1:
                _tokenize_by_source(site, name, by_source, values)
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
    stage: Literal["example", "row"],
    examples: Iterable[Example | None],
    visits: Ints,
    on_fault: Callable[[int, Raised], None],
) -> Sequence[Example | None]:
    """A source's transforms at one stage. A column of `visits` starts with an id and a pass."""
    scope, listed = fields.scope, visits.tolist()
    ids, passes = listed[:2]
    subjects, seed, name = site.subjects(scope.name, ids), site.job.seed, scope.name
    for number, function in site.bind(scope.transforms(stage)):
        seeds = zip(repeat(seed), repeat(name), zip(*listed, strict=True), repeat(number))
        own = contexts(fields, ids, passes, seeds)
        examples = function.on_each(examples, own, subjects, on_fault)
        if not site.job.fields:
            names = set[str]().union(*filter(None, examples))
            if added := names - site.catalog.fields.keys():
                raise JobError(
                    f"{function.call} adds {listing(added)}, which no batch would carry; declare "
                    "every field that you want under [fields]"
                )
    return list(examples)


def _convert(coder: Coder, values: list[Any]) -> Column:
    """Text is tokenized or parsed. Numbers already have their special tokens."""
    is_text = {issubclass(each, str) for each in set(map(type, values))}
    if False not in is_text:
        return coder.encode(values)
    if not (coder.tokenizer and True in is_text):
        return as_column(values)
    values = list(values)
    _tokenize(coder, values, range(len(values)))
    return as_column(values)


def _tokenize_by_source(
    site: Site, name: str, by_source: list[tuple[int, Ints]], values: list[Any]
) -> None:
    """Each source may have its own tokenizer and special tokens."""
    for source, own in by_source:
        if (coder := site.sources[source].fields.coder(name)).tokenizer:
            _tokenize(coder, values, own.tolist())


def _tokenize(coder: Coder, values: list[Any], rows: Iterable[int]) -> None:
    """In place, those of `rows` that hold text."""
    if texts := {row: values[row] for row in rows if isinstance(values[row], str)}:
        column = coder.encode(list(texts.values()))
        assert isinstance(column, Ragged)
        for row, tokens in zip(texts, column.rows(), strict=True):
            values[row] = tokens


def _sampled(
    site: Site, fields: SourceFields, coder: Coder, visits: tuple[Ints, Ints], texts: list[Any]
) -> list[Any]:
    """`visits` are the passes and the ids."""
    assert coder.tokenizer
    assert coder.field.sampling
    key = key_of("sampling", site.job.seed, fields.scope.name, coder.name)
    front, back = (np.array(ids, np.int32) for ids in (coder.front, coder.back))
    return [
        np.concatenate([front, coder.tokenizer.sample(text, coder.field.sampling, draw), back])
        if isinstance(text, str)
        else text
        for text, draw in zip(texts, uniform(key, *visits).tolist(), strict=True)
    ]


def _unsupplied(name: str, fields: SourceFields, has: Sequence[str]) -> JobError:
    return JobError(
        f"source {fields.scope.name!r} has no column {fields.coder(name).column!r}, and no "
        f"function supplied the field {name!r}; its other fields are {listing(set(has) - {KEY})}"
    )
