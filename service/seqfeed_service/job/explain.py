"""Wording for mistakes in a job file."""

import typing
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from seqfeed_service.job.schema import Job
from seqfeed_service.util.messages import hint


def explain(problem: Mapping[str, Any]) -> str:
    """Word one of pydantic's errors in the job file's terms."""
    path = problem["loc"]
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:]
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key}; {_key_hint(path)}"
    if problem["type"] == "missing":
        return f"{key} is missing" + (_NEEDED.get(key) or "")
    text = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if problem["type"] in ("model_type", "dict_type"):
        text = "should be a table"
    elif problem["type"] == "list_type" and isinstance(problem["input"], dict):
        return f"{key} is a list of tables: write [[{key}]]"
    return f"{key} is {repr(problem['input'])[:80]}, but {text[0].lower()}{text[1:]}"


_NEEDED = {
    "batch": ": add a [batch] table with a limit, such as max_tokens = 4096",
    "sources": ': add a table such as [sources.train] with files = "train.tsv"',
}


def _key_hint(path: tuple[str | int, ...]) -> str:
    wrong, table = str(path[-1]), _table_at(path[:-1])
    homes = [f"[{name}]" for name in Job.model_fields if wrong in _keys(_table_at((name,)), Job)]
    if wrong in _keys(Job):
        return "it belongs at the top, before the first table"
    if homes and not (len(path) == 1 and wrong.removesuffix("s") in _keys(Job)):
        named = " or ".join(homes).replace("sources]", "sources.NAME]")
        return f"it belongs in {named.replace('fields]', 'fields.NAME]')}"
    return hint(wrong, _keys(table))


def _keys(table: type[BaseModel], unless: type[BaseModel] | None = None) -> list[str]:
    if table is unless:
        return []
    return [field.alias or name for name, field in table.model_fields.items()]


def _table_at(path: tuple[str | int, ...]) -> type[BaseModel]:
    table: type[BaseModel] = Job
    steps = iter(path)
    for step in steps:
        annotation = table.model_fields[str(step)].annotation
        inner = [annotation, *typing.get_args(annotation)]
        found = [each for each in inner if isinstance(each, type) and issubclass(each, BaseModel)]
        table = found[0] if found else table
        if typing.get_origin(annotation) in (dict, list):
            next(steps, None)  # The user's name for the entry, or its number.
    return table
