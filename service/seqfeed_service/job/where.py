"""A source's `where`, as the job file has it. `prepare/where.py` holds records against it."""

import math
from typing import Any

Value = str | int | float | bool
Condition = list[Value] | dict[str, float]  # The values that match, or a `min` and a `max`.

_BOUNDS = {"min", "max"}
_MEANT_AS_BOUNDS = {"gt", "ge", "gte", "lt", "le", "lte", "minimum", "maximum", "above", "below"}


def conditions(where: dict[str, Any], start: str = "") -> dict[str, Condition]:
    """Return the condition for each column. Raise a ValueError for an entry that is none.

    TOML reads `meta.lang = "en"` as a table within a table, which is made a path again.
    """
    found: dict[str, Condition] = {}
    for key, entry in where.items():
        column = start + key
        if not isinstance(entry, dict):
            found[column] = _values(column, entry if isinstance(entry, list) else [entry])
        elif entry and not entry.keys() & (_BOUNDS | _MEANT_AS_BOUNDS):
            found |= conditions(entry, f"{column}.")
        else:
            found[column] = _bounds(column, entry)
    return found


def _values(column: str, listed: list[Any]) -> list[Value]:
    if not listed or not all(isinstance(each, str | bool) or _is_number(each) for each in listed):
        raise ValueError(f"{column} should be text, a number, true or false, or a list of those")
    return listed


def _bounds(column: str, table: dict[str, Any]) -> dict[str, float]:
    if not table or table.keys() - _BOUNDS or not all(map(_is_number, table.values())):
        raise ValueError(f"{column} should have just min, max or both, and those as numbers")
    if table.get("min", -math.inf) > table.get("max", math.inf):
        raise ValueError(f"the min of {column} is above its max, so nothing would be left")
    return table


def _is_number(value: Any) -> bool:
    if type(value) is int:
        return -(1 << 63) <= value < 1 << 63
    return type(value) is float and not math.isnan(value)
