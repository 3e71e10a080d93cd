"""Finds a column by its name, or by a path into objects such as `translation.en`.

At each level, a key that is the whole rest of the path comes first, so keys may hold dots.
"""

from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from seqfeed_service.formats.records import Records, Values, find_root

_KEYS_SHOWN = 20


def values_at(path: str, records: Records) -> Values | None:
    """Return each record's value, which is null where it lacks one. Return None if all do."""
    return _follow(path, records.names, records.columns.get)


def names_near(path: str, records: Records) -> list[str]:
    """Return what there is where a path leads nowhere, for a message."""
    start = path
    while start := start.rpartition(".")[0]:
        if (values := values_at(start, records)) is not None:
            return [f"{start}.{key}" for key in _keys(values)[:_KEYS_SHOWN]] or records.names
    return records.names


def _follow(
    path: str, keys: Sequence[str], values_of: Callable[[str], Values | None]
) -> Values | None:
    key, rest = find_root(path, keys)
    if key is None or (values := values_of(key)) is None:
        return None
    return values if rest is None else _follow(rest, _keys(values), partial(_inside, values))


def _keys(values: Values) -> list[str]:
    if isinstance(values, list):
        found = {key: None for each in values if isinstance(each, dict) for key in each}
        return [key for key in found if isinstance(key, str)]
    if pa.types.is_struct(values.type):
        return [field.name for field in values.type]
    if pa.types.is_map(values.type):
        return [key for key in values.keys.unique().to_pylist() if isinstance(key, str)]
    return []


def _inside(values: Values, key: str) -> Values:
    if isinstance(values, list):
        return [each.get(key) if isinstance(each, dict) else None for each in values]
    if pa.types.is_map(values.type):
        return pc.map_lookup(values, pa.scalar(key, values.type.key_type), "last")
    return pc.struct_field(values, [_keys(values).index(key)])
