"""Wording for mistakes in a job file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from seqfeed.errors import JobError
from seqfeed_service.job.key_paths import KeyPath, keys_of, spelt, type_at
from seqfeed_service.job.schema import Job
from seqfeed_service.util.messages import hint


def explain(problem: Mapping[str, Any]) -> str:
    """Word one of pydantic's errors in the job file's terms."""
    path = problem["loc"]
    key = spelt(path)
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key}; {key_hint(path)}"
    if problem["type"] == "missing":
        is_of_source = len(path) == 3 and path[::2] == ("sources", "files")
        return f"{key} is missing" + (_FILES_NEEDED if is_of_source else _NEEDED.get(key, ""))
    text = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if problem["type"] in ("model_type", "dict_type"):
        text = "should be a table"
    elif problem["type"] == "list_type" and isinstance(problem["input"], dict):
        return f"{key} is a list of tables: write [[{key}]]"
    return f"{key} is {repr(problem['input'])[:80]}, but {text[0].lower()}{text[1:]}"


_FILES_NEEDED = (
    ": every source needs its files. A job that extends another and has [sources] of its own "
    "inherits none; to change just one key of a source, use --set or overrides"
)
_NEEDED = {
    "batch": ": add a [batch] table with a limit, such as max_tokens = 4096",
    "sources": ': add a table such as [sources.train] with files = "train.tsv"',
}


def key_hint(path: KeyPath) -> str:
    """Say where an unknown key belongs, or which one was meant."""
    wrong, top = str(path[-1]), keys_of(Job)
    if wrong in top:
        return "it belongs at the top, before the first table"
    homes = [f"[{name}]" for name in top if wrong in keys_of(_table_under(name))]
    if homes and not (len(path) == 1 and wrong.removesuffix("s") in top):
        named = " or ".join(homes).replace("sources]", "sources.NAME]")
        return f"it belongs in {named.replace('fields]', 'fields.NAME]')}"
    return hint(wrong, keys_of(type_at(path[:-1])))


def _table_under(key: str) -> Any:
    """Return the table that a top-level key holds, be it one or many of them."""
    return type_at((key,)) if keys_of(type_at((key,))) else type_at((key, 0))


@contextmanager
def blaming(*where: str) -> Iterator[None]:
    """Start the message of any JobError with where its cause lies."""
    try:
        yield
    except JobError as refusal:
        raise JobError(": ".join([*where, str(refusal)])) from None
