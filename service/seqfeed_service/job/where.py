"""A source's `where`, as the job file has it. `prepare/where.py` holds records against it."""

import math
from collections.abc import Iterator, Set
from typing import Any

Value = str | int | float | bool
Condition = list[Value] | dict[str, float]  # The values that match, or a `min` and a `max`.

BOUNDS = {"min", "max"}
MEANT_AS_BOUNDS = {"gt", "ge", "gte", "lt", "le", "lte", "minimum", "maximum", "above", "below"}


def conditions(where: dict[str, Any]) -> dict[str, Condition]:
    """Return the condition for each column. Raise a ValueError for an entry that is none."""
    found: dict[str, Condition] = {}
    for column, entry in by_path(where, BOUNDS | MEANT_AS_BOUNDS):
        if isinstance(entry, dict):
            found[column] = _bounds(column, entry)
        else:
            found[column] = _values(column, entry if isinstance(entry, list) else [entry])
    return found


def by_path(table: dict[str, Any], own_keys: Set[str] = frozenset()) -> Iterator[tuple[str, Any]]:
    """Yield each column's path with its entry. A table that has any of `own_keys` is an entry.

    TOML reads `meta.lang = "en"` as a table within a table, which is made a path again.
    """
    for key, entry in table.items():
        if isinstance(entry, dict) and entry and not entry.keys() & own_keys:
            yield from ((f"{key}.{rest}", each) for rest, each in by_path(entry, own_keys))
        else:
            yield key, entry


def _values(column: str, listed: list[Any]) -> list[Value]:
    if not listed or not all(isinstance(each, str | bool) or _is_number(each) for each in listed):
        raise ValueError(f"{column} should be text, a number, true or false, or a list of those")
    return listed


def _bounds(column: str, table: dict[str, Any]) -> dict[str, float]:
    if not table or table.keys() - BOUNDS or not all(map(_is_number, table.values())):
        raise ValueError(f"{column} should have just min, max or both, and those as numbers")
    if table.get("min", -math.inf) > table.get("max", math.inf):
        raise ValueError(f"the min of {column} is above its max, so nothing would be left")
    return table


def _is_number(value: Any) -> bool:
    if type(value) is int:
        return -(1 << 63) <= value < 1 << 63
    return type(value) is float and not math.isnan(value)
