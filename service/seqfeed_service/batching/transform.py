"""Calls the user's Python on examples or rows, and makes columns of what it returns."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from seqfeed.errors import DataError, JobError
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows
from seqfeed_service.columns.column import EXAMPLE_KEY, Column, Columns, as_dicts, objects
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import Example, Unfit
from seqfeed_service.columns.values import as_column
from seqfeed_service.fields.alignment import Origin
from seqfeed_service.fields.bad_records import BadRecords
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.fields.source_fields import Convert, SourceFields
from seqfeed_service.transforms.functions import Draws, Raised, UserFunction, contexts
from seqfeed_service.util.arrays import Array, Ints, Mask, groups
from seqfeed_service.util.hashing import scramble, seed_of
from seqfeed_service.util.messages import quoted

_BROKEN = re.compile("[\ud800-\udfff]")


def blame(prepared: PreparedJob, rows: Rows, errors: BadRecords, at: int, fault: Raised) -> None:
    errors.add([f"{prepared.subject(rows, at)}: {fault}"])


def collect(
    prepared: PreparedJob,
    fields: SourceFields,
    rows: Rows,
    kept: Ints,
    results: Columns,
    errors: BadRecords,
    *,
    are_visits: bool = False,
) -> tuple[Ints, Columns]:
    """Return which of a function's results for the rows `kept` are good, and their columns.

    With `are_visits` the rows are single examples, whose online fields have yet to be tokenized.
    """
    if not len(kept):
        return kept, {}
    config = fields.config
    values: dict[str, tuple[Any, Convert]] = {}
    origins: dict[str, Origin] = {}
    for name in prepared.catalog.fields:
        encoder, column = fields.encoder(name), results.get(config.online_texts.get(name, name))
        own: Any = [None] * len(kept) if column is None else column
        own = own.tolist() if isinstance(own, np.ndarray) else own
        origins[name] = Origin(own)
        if name in config.online_texts:
            values[name] = _texts(config.online_texts[name], own), objects
        elif isinstance(own, Ragged):
            values[name] = own, as_column
        elif name not in rows.names and all(value is None for value in own):
            if not config.transforms("row"):
                raise _unsupplied(name, fields, rows.names)
        elif encoder.field.sampling or encoder.field.dropout:
            seed = seed_of("sampling", prepared.job.seed, config.name, name)
            origins[name] = Origin(own, seeds := scramble(seed, rows.passes[kept], rows.ids[kept]))
            values[name] = _sampled(encoder, own, seeds), partial(_convert, encoder)
        else:
            values[name] = own, partial(_convert, encoder)
    in_words = [name for name in config.alignments if config.fields[name].unit == "words"]
    if (added := set(in_words) - set(rows.names)) and not config.links_text:
        raise JobError(
            f"a transform supplies the word alignment {quoted(added)}, so set online = true on "
            f"{quoted(config.linked)}"
        )
    counts_words = are_visits and in_words and config.links_text
    linked = {side: origins[side] for side in config.linked} if counts_words else None
    made = fields.make(values, np.arange(len(kept)), errors.room, raw=False, origins=linked)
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
        fields = prepared.sources[source].fields
        examples: list[Example | None] = [results[row] for row in own.tolist()]
        bound = prepared.bind(fields.config.transforms("row"))
        made = call_each(prepared, fields, bound, examples, visits[:, own], partial(fail, own))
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


def call_each(
    prepared: PreparedJob,
    fields: SourceFields,
    bound: Iterable[tuple[int, UserFunction]],
    examples: list[Example | None],
    visits: Ints,
    on_fault: Callable[[int, Raised], None],
    chosen: Mapping[int, Mask] | None = None,
) -> list[Example | None]:
    """Run these transforms, each on the examples that are chosen for its number.

    A column of `visits` starts with an id and a pass.
    """
    name = fields.config.name
    for number, function in bound:
        own = np.flatnonzero(chosen[number]) if chosen else np.arange(len(examples))
        draws, places = Draws(prepared.job.seed, name, number, visits[:, own]), own.tolist()
        ids, passes = draws.visits[:2].tolist()
        results = function.on_each(
            map(examples.__getitem__, places),
            contexts(fields, ids, passes, draws.seeds()),
            prepared.subjects(name, ids),
            lambda at, fault, places=places: on_fault(places[at], fault),  # type: ignore[misc]
        )
        for place, result in zip(places, results, strict=True):
            examples[place] = result
        if not prepared.job.fields:
            check_declared(prepared, function, set[str]().union(*filter(None, examples)))
    return examples


def check_declared(prepared: PreparedJob, function: UserFunction, names: Iterable[str]) -> None:
    if not prepared.job.fields and (added := set(names) - prepared.catalog.fields.keys()):
        raise JobError(
            f"{function.call} adds {quoted(added)}, which no batch would carry; declare every "
            "field that you want under [fields]"
        )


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


def _sampled(encoder: FieldEncoder, texts: list[Any], seeds: Array) -> list[Any]:
    """Tokenize each text with a sampled segmentation.

    What is no text, or is not valid Unicode, stays as it is, for `SourceFields.make` to judge.
    """
    rows = [
        row for row, each in enumerate(texts) if isinstance(each, str) and not _BROKEN.search(each)
    ]
    values = list(texts)
    if rows:
        strings = pa.array([texts[row] for row in rows], pa.large_string())
        tokens = encoder.sampled(strings, seeds[rows])
        for row, own in zip(rows, tokens.each_row(np.dtype(np.int32)), strict=True):
            values[row] = own
    return values


def _texts(name: str, values: Ragged | list[Any]) -> list[Any]:
    # A None is a bad record of the field itself.
    if isinstance(values, Ragged) or not set(map(type, values)) <= {str, type(None)}:
        raise JobError(f"--raw needs the text of {name!r}, but a transform has made tokens of it")
    return values


def _unsupplied(name: str, fields: SourceFields, has: Sequence[str]) -> JobError:
    if name in has:
        return JobError(f"source {fields.config.name!r}: a row transform must return {name!r} too")
    others = quoted(set(has) - {EXAMPLE_KEY})
    return JobError(
        f"source {fields.config.name!r} has no column {fields.encoder(name).column!r}, and no "
        f"function supplied the field {name!r}; its other fields are {others}"
    )
