"""A column holds one field of many rows: a Ragged, an array of numbers, or one of objects."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Literal

import numpy as np

from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import ColumnType
from seqfeed_service.util.arrays import Array, Ints

Column = Ragged | Array
Columns = dict[str, Column]
EXAMPLE_KEY = "\0key"  # The column of example keys. No field can have this name.
_DICTS_AT_ONCE = 256  # So few are still in the processor's cache when a function gets them.


def type_of(column: Column) -> ColumnType:
    if not isinstance(column, Ragged) and column.dtype == object:
        return ColumnType("bytes" if isinstance(column[0], bytes) else "text")
    items = column.flat() if isinstance(column, Ragged) else column
    kind: Literal["sequence", "number"] = "sequence" if isinstance(column, Ragged) else "number"
    if not items.size:
        return ColumnType(kind)
    low, high = items.min().item(), items.max().item()
    if not (math.isfinite(low) and math.isfinite(high)):
        finite = items[np.isfinite(items)]
        low, high = (finite.min().item(), finite.max().item()) if finite.size else (0, 0)
    return ColumnType(kind, items.dtype.name, items.shape[1:], low, high)


def objects(values: Sequence[Any]) -> Array:
    return np.fromiter(values, object, len(values))


def take(columns: Mapping[str, Column], rows: Ints) -> Columns:
    return {name: each.take(rows) for name, each in columns.items()}


def concat(columns: Sequence[Column]) -> Column:
    """Put the columns one under the other. Those of different kinds become one of objects."""
    raggeds = [each for each in columns if isinstance(each, Ragged)]
    if len(raggeds) == len(columns):
        return Ragged.concat(raggeds)
    return np.concatenate([objects(c.rows()) if isinstance(c, Ragged) else c for c in columns])


def lengths_of(columns: Mapping[str, Column]) -> dict[str, Ints]:
    return {name: each.lengths for name, each in columns.items() if isinstance(each, Ragged)}


def as_dicts(columns: Mapping[str, Column], dtypes: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """Yield a dict for each row, as the user's functions see it. What a row lacks is left out."""

    def values(name: str, column: Column) -> Iterator[Any]:
        if not isinstance(column, Ragged):
            return iter(list(column.tolist()))
        return column.each_row(np.dtype(dtypes.get(name) or column.dtype))

    sources = {name: values(name, column) for name, column in columns.items()}

    def made(count: int) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = [{} for _ in range(count)]
        for name, own in sources.items():
            for row, value in zip(rows, own, strict=False):
                if value is not None:
                    row[name] = value
        return rows

    total = max(map(len, columns.values()), default=0)
    counts = (min(_DICTS_AT_ONCE, left) for left in range(total, 0, -_DICTS_AT_ONCE))
    return chain.from_iterable(map(made, counts))
