"""The example stage: runs one source's transforms in turn, and tokenizes its online fields.

The examples stay in columns, which is how a batched transform takes them. Other transforms that
follow each other share one dict for each example that any of them is to be called on.
"""

from collections.abc import Sequence
from functools import partial
from itertools import groupby, islice

import numpy as np

from seqfeed.errors import DataError
from seqfeed_service.batching.drops import Drops
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows
from seqfeed_service.batching.transform import (
    blame,
    call_each,
    call_on_many,
    check_declared,
    collect,
)
from seqfeed_service.columns.builder import ColumnBuilder
from seqfeed_service.columns.column import EXAMPLE_KEY, Columns, as_dicts, concat, take
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import Example, Unfit
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.job.built_ins import built_in_transform
from seqfeed_service.transforms.batched import as_arguments, read_result
from seqfeed_service.transforms.functions import Draws, UserFunction, batch_context
from seqfeed_service.util.arrays import Ints, Mask, order_by

_EXAMPLES_AT_ONCE = 2048  # The objects of so many stay in the processor's cache.
_EXAMPLES_IN_A_CALL = 4096  # This decides a batched transform's draws, so it never changes.
Bound = Sequence[tuple[int, UserFunction]]  # These are transforms with their numbers in the job.


def transformed(prepared: PreparedJob, fields: SourceFields, rows: Rows, drops: Drops) -> Rows:
    errors, bad_before, source = drops.bad, drops.bad.count, fields.config.name
    content = rows.fetch_all()
    keys = content.pop(EXAMPLE_KEY, None)
    for name, column in content.items():
        if isinstance(column, Ragged) and prepared.dtypes[name]:
            content[name] = column.astype(np.dtype(prepared.dtypes[name]))
    kept, bound = np.arange(len(rows)), prepared.bind(fields.config.transforms("example"))
    for is_batched, run in groupby(bound, lambda each: prepared.job.transform[each[0]].batched):
        for own in [[each] for each in run] if is_batched else [list(run)]:
            if len(kept):
                call = _call_batched if is_batched else _call_on_each
                left, content = call(prepared, fields, own, rows.take(kept), content, drops)
                kept = kept[left]
    made_rows, content = collect(prepared, fields, rows, kept, content, errors, are_visits=True)
    bad = errors.count - bad_before
    drops.drop(source, "bad after a transform", bad)
    drops.drop(source, "by a transform", len(rows) - len(made_rows) - bad)
    if keys is not None and len(made_rows):
        content[EXAMPLE_KEY] = keys.take(made_rows)
    return rows.take(made_rows).holding(content)


def _call_on_each(
    prepared: PreparedJob,
    fields: SourceFields,
    bound: Bound,
    rows: Rows,
    content: Columns,
    drops: Drops,
) -> tuple[Ints, Columns]:
    """Return which rows are left after these transforms, and their columns."""
    visits = np.stack([rows.ids, rows.passes])
    chosen = {n: _chosen(prepared, fields.config.name, n, visits) for n, _ in bound}
    is_called = np.any(list(chosen.values()), axis=0)
    called, others = np.flatnonzero(is_called), np.flatnonzero(~is_called)
    examples = as_dicts(take(content, called) if len(others) else content, {})
    builder = ColumnBuilder(prepared.catalog.fields)
    for first in range(0, len(called), _EXAMPLES_AT_ONCE):
        own = called[first : first + _EXAMPLES_AT_ONCE]
        some = list[Example | None](islice(examples, len(own)))
        masks = {number: mask[own] for number, mask in chosen.items()}
        on_fault = partial(blame, prepared, rows.take(own), drops.bad)
        builder.add(call_each(prepared, fields, bound, some, visits[:, own], on_fault, masks))
    kept = called[builder.kept]
    for number, mask in chosen.items():
        call = prepared.job.transform[number].call
        if (built_in := built_in_transform(call)) and built_in.replaces:
            drops.replace(fields.config.name, call, int(mask[kept].sum()))
    if not len(kept):
        return others, take(content, others)
    if not len(others):
        return kept, builder.columns()
    # Only built-ins leave examples out of their calls, and they keep each field's kind.
    order, made = order_by(kept := np.append(kept, others)), builder.columns()
    return kept[order], {
        name: concat([made[name], column.take(others)]).take(order)
        for name, column in content.items()
    }


def _chosen(prepared: PreparedJob, source: str, number: int, visits: Ints) -> Mask:
    """Return the examples that a transform is to be called on."""
    transform = prepared.job.transform[number]
    built_in = built_in_transform(transform.call)
    if not (built_in and built_in.chooses):
        return np.ones(visits.shape[1], bool)
    chosen: Mask = built_in.chooses(
        Draws(prepared.job.seed, source, number, visits), transform.args
    )
    return chosen


def _call_batched(
    prepared: PreparedJob,
    fields: SourceFields,
    bound: Bound,
    rows: Rows,
    content: Columns,
    drops: Drops,
) -> tuple[Ints, Columns]:
    """Do as `_call_on_each`, for one batched transform."""
    [(number, function)], kept, results = bound, [], []
    for first in range(0, len(rows), _EXAMPLES_IN_A_CALL):
        own = np.arange(first, min(first + _EXAMPLES_IN_A_CALL, len(rows)))
        subject = f"{prepared.subject(rows, first)} and {len(own) - 1:,} more"
        visits = np.stack([rows.ids[own], rows.passes[own]])
        context = batch_context(
            fields, Draws(prepared.job.seed, fields.config.name, number, visits)
        )
        result = call_on_many(
            function, subject, as_arguments(take(content, own), len(own)), context
        )
        try:
            left, columns = read_result(result, len(own))
            check_declared(prepared, function, columns)
            if len(left):
                kept.append(own[left])
                results.append(columns)
            if len(left) and columns.keys() != results[0].keys():
                raise Unfit("it returned other fields than in its first call")
        except Unfit as fault:
            raise DataError(f"{subject}: {function.call}: {fault}") from None
    if not results:
        return np.zeros(0, np.int64), {}
    try:
        return np.concatenate(kept), {n: concat([each[n] for each in results]) for n in results[0]}
    except ValueError as fault:
        raise DataError(f"{function.call} returned a field in different forms: {fault}") from None
