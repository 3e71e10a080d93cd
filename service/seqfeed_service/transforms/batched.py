"""What a transform with `batched = true` is given, and how its result is read.

It gets copies, as plain arrays, and never the `Ragged` that holds addresses. Nothing that it
returns is trusted, since a wrong offset would read other memory.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqfeed.sequences import Sequences
from seqfeed_service.columns.column import Column, Columns, objects
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import Unfit
from seqfeed_service.util.arrays import Ints, offsets_of

# This column numbers the examples of a call, and so shows which of them a result has left out.
INDEX = "_index"


def as_arguments(columns: Columns, count: int) -> dict[str, Any]:
    """`columns` are for this call alone, so the function may write to them."""
    return {
        name: Sequences(own.flat(), offsets_of(own.lengths)) if isinstance(own, Ragged) else own
        for name, own in columns.items()
    } | {INDEX: np.arange(count)}


def read_result(result: object, count: int) -> tuple[Ints, Columns]:
    """Return which of a call's examples are left, and their columns. It may raise Unfit."""
    if not isinstance(result, Mapping):
        raise Unfit(f"it returned a {type(result).__name__}, where a dict of fields is needed")
    columns = {name: _column(name, values) for name, values in result.items() if name != INDEX}
    index = np.asarray(result.get(INDEX, np.arange(count)))
    is_index = index.ndim == 1 and (index.dtype.kind in "iu" or not len(index))
    if not (is_index and (np.diff(index.astype(np.int64), prepend=-1, append=count) > 0).all()):
        raise Unfit(f"its {INDEX!r} is not that of the examples, with some left out")
    for name, column in columns.items():
        if len(column) != len(index):
            raise Unfit(
                f"it returned {len(column):,} examples of {name!r}, for {len(index):,}; to leave "
                f"some out, take the rest of every entry, {INDEX!r} too"
            )
    return index.astype(np.int64), columns


def _column(name: object, values: object) -> Column:
    if isinstance(values, Sequences):
        return _ragged(name, np.asarray(values.values), np.asarray(values.offsets))
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return values.astype(object if values.dtype.kind in "SU" else values.dtype)
    if isinstance(values, list | np.ndarray) and np.iterable(values):
        return objects(list(values))
    raise Unfit(f"its {name!r} is a {type(values).__name__}, and no Sequences, array or list")


def _ragged(name: object, items: Any, offsets: Any) -> Ragged:
    if not (items.ndim and items.dtype.kind in "biuf" and all(items.shape[1:])):
        raise Unfit(f"the values of its {name!r} are no array of numbers")
    is_whole = offsets.ndim == 1 and len(offsets) and offsets.dtype.kind in "iu"
    lengths = np.diff(offsets.astype(np.int64)) if is_whole else None
    if lengths is None or offsets[0] or offsets[-1] != len(items) or (lengths < 0).any():
        raise Unfit(
            f"the offsets of its {name!r} must rise from 0 to its {len(items):,} values, with one "
            "more entry than there are examples"
        )
    return Ragged.of(items.copy(), lengths)  # The function may use its array again.
