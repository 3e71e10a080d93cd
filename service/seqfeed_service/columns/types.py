"""What a column holds, and the error for values that cannot become one. It loads no Arrow."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

Example = dict[str, Any]  # A user's function gets and returns this.


class Unfit(ValueError):
    """Some of the values cannot become the field. The message says why, as in "it is null"."""


class ColumnType(NamedTuple):
    """What a column holds."""

    kind: Literal["sequence", "number", "text", "bytes"]
    dtype: str = ""  # Empty if it has no items to tell by.
    item_shape: Sequence[int] = ()
    low: float = 0
    high: float = 0
    rates: Sequence[int] = ()  # For a lazy field in time, the stored rates in items a second.

    def merged(self, other: "ColumnType") -> "ColumnType":
        if self.kind == other.kind and not (self.dtype and other.dtype):
            return self if self.dtype else other
        if self.kind != other.kind or tuple(self.item_shape) != tuple(other.item_shape):
            raise Unfit(f"it holds {other}, but elsewhere {self}")
        dtype = np.result_type(self.dtype, other.dtype).name
        low, high = min(self.low, other.low), max(self.high, other.high)
        rates = sorted({*self.rates, *other.rates})
        return ColumnType(self.kind, dtype, self.item_shape, low, high, rates)

    def __str__(self) -> str:
        inner = f"lists of {self.item_shape[0]} " if self.item_shape else ""
        wordings = {"sequence": f"lists of {inner}numbers", "number": "numbers"}
        return wordings.get(self.kind, self.kind)
