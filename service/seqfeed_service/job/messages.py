"""Wording for mistakes in a job file."""

import difflib
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from seqfeed_service.job.schema import Job

_LISTED_MAX = 30


def listing(names: Iterable[object]) -> str:
    shown = [repr(name)[:60] for name in names]
    more = len(shown) - _LISTED_MAX
    return ", ".join(shown[:_LISTED_MAX]) + (f" and {more} more" if more > 0 else "") or "none"


def hint(wrong: str, choices: Iterable[str]) -> str:
    """The nearest choice as a question, or else all of them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if near := difflib.get_close_matches(wrong.casefold(), by_folded, n=1):
        return f"did you mean {by_folded[near[0]]!r}?"
    return f"the choices are {listing(by_folded.values())}"


def explain(problem: Mapping[str, Any]) -> str:
    """One of pydantic's errors, in the job file's terms."""
    place = problem["loc"]
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)[1:]
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key}; {_key_hint(place)}"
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


def _key_hint(place: tuple[str | int, ...]) -> str:
    wrong, table = str(place[-1]), _table_at(place[:-1])
    homes = [f"[{name}]" for name in Job.model_fields if wrong in _keys(_table_at((name,)), Job)]
    if wrong in _keys(Job):
        return "it belongs at the top, before the first table"
    if homes:
        named = " or ".join(homes).replace("sources]", "sources.NAME]")
        return f"it belongs in {named.replace('fields]', 'fields.NAME]')}"
    return hint(wrong, _keys(table))


def _keys(table: type[BaseModel], unless: type[BaseModel] | None = None) -> list[str]:
    if table is unless:
        return []
    return [field.alias or name for name, field in table.model_fields.items()]


def _table_at(place: tuple[str | int, ...]) -> type[BaseModel]:
    table: type[BaseModel] = Job
    steps = iter(place)
    for step in steps:
        annotation = table.model_fields[str(step)].annotation
        inner = [annotation, *typing.get_args(annotation)]
        found = [each for each in inner if isinstance(each, type) and issubclass(each, BaseModel)]
        table = found[0] if found else table
        if typing.get_origin(annotation) in (dict, list):
            next(steps, None)  # The user's name for the entry, or its number.
    return table
