"""The path of a key in a job, such as `transform[0].args`, and what the schema expects there."""

import json
import typing
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from seqfeed_service.job.schema import Job

KeyPath = tuple[str | int, ...]  # A number stands for an entry of a list.


def spelt(path: KeyPath) -> str:
    """Write a path as messages show it, and as an override takes it."""

    def spelt_step(step: str | int) -> str:
        if isinstance(step, int):
            return f"[{step}]"
        return f".{json.dumps(step, ensure_ascii=False) if '.' in step else step}"

    return "".join(map(spelt_step, path)).removeprefix(".")


def keys_of(table: Any) -> dict[str, FieldInfo]:
    """Return a table's keys as a job file spells them. Any other type has none."""
    if typing.get_origin(table) or not (isinstance(table, type) and issubclass(table, BaseModel)):
        return {}
    return {field.alias or name: field for name, field in table.model_fields.items()}


def type_at(path: KeyPath) -> Any:
    """Return the type of the value at this path, or None if the schema does not say."""
    found: Any = Job
    for step in path:
        if typing.get_origin(found) in (list, dict):
            found = typing.get_args(found)[-1]
        elif field := keys_of(found).get(str(step)):
            found = field.annotation
            if type(None) in typing.get_args(found):  # The key is optional.
                found = typing.get_args(found)[0]
        else:
            return None
    return found


def is_key(path: KeyPath) -> bool:
    """Return whether the path ends in a key of the schema, and not in a name of the user's."""
    return path[-1] in keys_of(type_at(path[:-1]))
