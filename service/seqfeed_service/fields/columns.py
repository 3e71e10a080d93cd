"""A column holds one field of many rows: a Ragged, an array of numbers, or one of objects."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from seqfeed_service.basics.arrays import Array, Ints
from seqfeed_service.fields.ragged import Ragged

Column = Ragged | Array
Columns = dict[str, Column]
KEY = "\0key"  # The column of example keys. No field can have this name.
_DICTS_AT_ONCE = 256  # So few are still in the processor's cache when a function gets them.


class Unfit(ValueError):
    """Some of the values cannot become the field. The message says why, as in "it is null"."""


class Shape(NamedTuple):
    """What a column holds."""

    kind: Literal["sequence", "number", "text", "bytes"]
    dtype: str = ""  # Empty if it has no items to tell by.
    item_shape: Sequence[int] = ()
    low: float = 0
    high: float = 0
    rates: Sequence[int] = ()  # Of audio, as stored.

    def merged(self, other: "Shape") -> "Shape":
        if self.kind == other.kind and not (self.dtype and other.dtype):
            return self if self.dtype else other
        if self.kind != other.kind or tuple(self.item_shape) != tuple(other.item_shape):
            raise Unfit(f"it holds {other}, but elsewhere {self}")
        dtype = np.result_type(self.dtype, other.dtype).name
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Shape(
            self.kind, dtype, self.item_shape, low, high, sorted({*self.rates, *other.rates})
        )

    def __str__(self) -> str:
        inner = f"lists of {self.item_shape[0]} " if self.item_shape else ""
        return {"sequence": f"lists of {inner}numbers", "number": "numbers"}.get(
            self.kind, self.kind
        )


def shape_of(column: Column) -> Shape:
    if not isinstance(column, Ragged) and column.dtype == object:
        return Shape("bytes" if isinstance(column[0], bytes) else "text")
    items = column.flat() if isinstance(column, Ragged) else column
    kind: Literal["sequence", "number"] = "sequence" if isinstance(column, Ragged) else "number"
    if not items.size:
        return Shape(kind)
    low, high = items.min().item(), items.max().item()
    if not (math.isfinite(low) and math.isfinite(high)):
        finite = items[np.isfinite(items)]
        low, high = (finite.min().item(), finite.max().item()) if finite.size else (0, 0)
    return Shape(kind, items.dtype.name, items.shape[1:], low, high)


def objects(values: Sequence[Any]) -> Array:
    return np.fromiter(values, object, len(values))


def take(columns: Mapping[str, Column], rows: Ints) -> Columns:
    return {name: each.take(rows) for name, each in columns.items()}


def concat(columns: Sequence[Column]) -> Column:
    """Columns of different kinds become one of objects."""
    raggeds = [each for each in columns if isinstance(each, Ragged)]
    if len(raggeds) == len(columns):
        return Ragged.concat(raggeds)
    return np.concatenate([objects(c.rows()) if isinstance(c, Ragged) else c for c in columns])


def lengths_of(columns: Mapping[str, Column]) -> dict[str, Ints]:
    return {name: each.lengths for name, each in columns.items() if isinstance(each, Ragged)}


def as_dicts(columns: Mapping[str, Column], dtypes: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """A dict for each row, as the user's functions see it. What a row lacks is left out."""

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
