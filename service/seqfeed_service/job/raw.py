"""A job as plain tables and lists, before the schema has seen it. Any value may have a wrong type.

This finds keys in such a job, makes its paths absolute, and makes one from Python's values.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from seqfeed.errors import JobError
from seqfeed_service.files.remote import is_url
from seqfeed_service.job.chat import PLAIN
from seqfeed_service.job.file_args import file_args_of
from seqfeed_service.job.key_paths import KeyPath, is_key, spelt
from seqfeed_service.job.schema import is_tokenizer_file

Raw = dict[str, Any]
DEPTH_MAX = 100  # It stops a dict that holds itself.

# Where a job file holds paths. A star stands for every entry of a table or list.
_PATHS = [
    "fields.*.tokenizer",
    "sources.*.fields.*.tokenizer",
    "fields.*.vocabulary",
    "sources.*.fields.*.vocabulary",
    "fields.*.template",
    "sources.*.fields.*.template",
    "fields.*.root",
    "sources.*.fields.*.root",
    "sources.*.files",
    "sources.*.keep_keys",
    "sources.*.drop_keys",
    "sources.*.exclude",
    "sources.*.join.*.files",
    "prepare.*.depends_on",
    "concat.groups",
]


def from_python(value: Any, path: KeyPath = ()) -> Any:
    """Return a copy that holds only what TOML would give. A key that is None is left out.

    None stays where the job's schema has no such key: in `args`, or under a misspelt name.
    """
    if len(path) > DEPTH_MAX:
        raise JobError(f"{spelt(path[:3])} is nested more than {DEPTH_MAX} deep")
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays are what a sweep often has.
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {
            key: from_python(each, (*path, key))
            for key, each in text_keyed(value, path)
            if each is not None or not is_key((*path, key))
        }
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [from_python(each, (*path, number)) for number, each in enumerate(value)]
    advice = "use text, numbers, booleans, paths, lists and dicts"
    if callable(value):
        advice = 'name a function as "module:function", so that workers can import it'
    raise JobError(f"{spelt(path)} is of type {type(value).__name__}; {advice}")


def text_keyed(table: Mapping[Any, Any], path: KeyPath) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if not isinstance(key, str):
            raise JobError(f"{spelt(path) or 'it'} has the key {key!r}, but keys must be text")
        yield key, value


def make_paths_absolute(raw: Raw, folder: Path) -> None:
    for table, key in find_keys(raw, _PATHS):
        if (key, table[key]) != ("template", PLAIN):
            table[key] = absolute(table[key], folder, is_tokenizer=key == "tokenizer")
    for table, key in find_keys(raw, ["transform.*.args"]):
        for name in file_args_of(table.get("call"), table[key]):
            table[key][name] = absolute(table[key][name], folder)


def find_keys(raw: Raw, patterns: list[str]) -> Iterator[tuple[Raw, str]]:
    """Yield each table and key that the patterns name. A wrong type is left to the schema."""
    for pattern in patterns:
        *steps, key = pattern.split(".")
        found: list[Any] = [raw]
        for step in steps:
            if step == "*":
                groups = [each.values() if isinstance(each, dict) else each for each in found]
                found = [entry for group in groups for entry in group]
            else:
                found = [each.get(step) for each in found if isinstance(each, dict)]
            found = [each for each in found if isinstance(each, dict | list)]
        yield from [(table, key) for table in found if isinstance(table, dict) and key in table]


def absolute(value: Any, folder: Path, *, is_tokenizer: bool = False) -> Any:
    if isinstance(value, dict):
        return {key: absolute(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [absolute(each, folder) for each in value]
    if not isinstance(value, str) or not value or is_url(value):
        return value
    if is_tokenizer and not is_tokenizer_file(value):
        return value
    return str(folder / os.path.expanduser(value))
