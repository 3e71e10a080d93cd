"""Overrides, which change single keys of a job by their dotted paths.

Together they are one more child of the job, and inherit from it as a file does under `extends`. So
`evaluate = true` takes the weights away here too. But a path can say what a file cannot: it reaches
one source, or one entry of a list, and leaves the others as they are, and it can remove a key.

So each override is first carried out on the job itself, in order. The child is then what they set.
"""

import typing
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from seqfeed.errors import JobError
from seqfeed_service.job.explain import blaming, key_hint
from seqfeed_service.job.inherit import inherit, narrow_stages, remove_field
from seqfeed_service.job.key_paths import KeyPath, is_key, keys_of, spelt, type_at
from seqfeed_service.job.override_text import parse_key, parse_value, split_assignment
from seqfeed_service.job.raw import DEPTH_MAX, Raw, from_python, make_paths_absolute, text_keyed
from seqfeed_service.util.messages import hint, quoted

Overrides = Mapping[str, Any] | Sequence[str]  # The strings are written as KEY=VALUE.
# These keys may hold "module:function".
_FUNCTION_KEYS = ("call", "collate", "format", "choose", "merge")
# An entry of these lists may be named by this key of it, as well as by its number.
_NAMING_KEYS: dict[KeyPath, str] = {
    ("phase",): "name",
    ("prepare",): "call",
    ("transform",): "call",
}


class Overridden:
    """A job with its overrides applied, which knows what came from which of them."""

    def __init__(self, raw: Raw, origin: str, overrides: Overrides | None) -> None:
        """`origin` is what messages call the job itself. `raw` is changed on the way."""
        self.raw, self._origin = raw, origin
        self.names_function = False  # If so, its module may lie in the working folder.
        self._keys: list[str] = []
        self._set: dict[KeyPath, str] = {}  # For each path that got a value, its override's key.
        self._removed: dict[KeyPath, str] = {}
        self._added: set[KeyPath] = set()  # These tables are new, so any name may go into them.
        for key, value in _pairs(overrides):
            self._keys.append(key)
            with blaming(f"override {key}"):
                steps = parse_key(key)
                for below, leaf in _leaves(value, ()):
                    self._apply(key, steps, below, leaf)
        if self._keys:
            self._inherit()

    @property
    def label(self) -> str:
        """What to call the job where a mistake may lie in it or in any of its overrides."""
        if not self._keys:
            return self._origin
        return f"{self._origin} with the override{'s' * (len(self._keys) > 1)} {quoted(self._keys)}"

    def origin_of(self, path: KeyPath) -> str:
        """Name the last override that has to do with this path, or else the job."""
        for own, key in reversed([*self._removed.items(), *self._set.items()]):
            is_in_new_table = path[:-1] in self._added and own[: len(path) - 1] == path[:-1]
            if is_in_new_table or own[: len(path)] == path[: len(own)]:
                return f"override {key}"
        return self._origin

    def _apply(self, key: str, steps: list[str], below: tuple[str, ...], value: Any) -> None:
        """Set or remove one value. `below` leads to it within the table that the override gave."""
        if steps[0] == "extends":
            raise JobError("a job's base cannot be overridden; write a job that extends the other")
        if value is False and [*steps, *below][:-1] == ["fields"]:
            value = None
        holder: Any = self.raw
        path: KeyPath = ()
        *way, last = (*steps, *below)
        for depth, step in enumerate(way, 1):
            gives_table = depth >= len(steps)
            path = self._step(holder, path, step, may_add=depth == len(steps) and value is not None)
            holder = self._enter(holder, path, replaces=gives_table, adds=value is not None)
        is_table = isinstance(value, Mapping)  # It is empty, or it would be no leaf.
        if _kind_of_names(path) == "column":
            may_add = len(below) == 1
        else:
            may_add = not below and value is not None and (is_table or isinstance(holder, list))
        path = self._step(holder, path, last, may_add=may_add)
        if value is None:
            self._remove(holder, path)
            self._removed[path] = key
        elif not (is_table and isinstance(_get(holder, path[-1]), dict)):
            _put(holder, path[-1], value := from_python(value, path))
            self._set[path] = key
            self.names_function |= _names_function(path[-1], value)
            if is_table:
                self._added.add(path)

    def _step(self, holder: Any, path: KeyPath, step: str, *, may_add: bool) -> KeyPath:
        """Return the path one step on. Only under `may_add` may the job lack that name."""
        if isinstance(holder, list):
            return (*path, self._number(holder, path, step, may_add=may_add))
        further = (*path, step)
        kind = _kind_of_names(path)
        if may_add or not kind or step in holder or self._is_free(further):
            return further
        adding = f"{spelt(path if kind == 'column' else further)} to a table"
        advice = hint(step, holder) if holder else "it declares none"
        if dotted := [name for name in holder if name.startswith(f"{step}.")]:
            advice = f"a name with a dot needs quotes, as in {spelt((*path, dotted[0]))}"
        raise JobError(
            f"{self._origin} has no {kind} {step!r}; {advice} (to add a {kind}, set {adding})"
        )

    def _is_free(self, path: KeyPath) -> bool:
        """Return whether an override has emptied this path, or has given a whole table above it."""
        if any(path[:length] in self._removed for length in range(1, len(path) + 1)):
            return True
        return len(path) > 2 and path[:-1] in self._added

    def _number(self, entries: list[Any], path: KeyPath, step: str, *, may_add: bool) -> int:
        if step.isdecimal():
            if int(step) < len(entries) + may_add:
                return int(step)
            raise JobError(
                f"{self._origin} has no {spelt((*path, int(step)))}; entries count from 0, and "
                f"setting {spelt((*path, len(entries)))} as a whole adds one"
            )
        naming = _NAMING_KEYS.get(path)
        names = [str(each.get(naming)) if isinstance(each, dict) else "" for each in entries]
        if not (naming and entries):
            raise JobError(f"{spelt(path)} is a list; give a number, as in {spelt((*path, 0))}")
        numbers = [number for number, name in enumerate(names) if name == step]
        if not numbers:
            raise JobError(f"{self._origin} has no {path[0]} {step!r}; {hint(step, names)}")
        if len(numbers) > 1:
            either = " or ".join(spelt((*path, number)) for number in numbers)
            raise JobError(f"{len(numbers)} entries have the {naming} {step!r}; write {either}")
        return numbers[0]

    def _enter(self, holder: Any, path: KeyPath, *, replaces: bool, adds: bool) -> Any:
        """Return the table or list at this path. A removal leaves no empty table behind."""
        found = _get(holder, path[-1])
        if isinstance(found, dict) or (isinstance(found, list) and not replaces):
            return found
        if found is not None and not replaces:
            raise JobError(f"{spelt(path)} is {repr(found)[:80]}, which has no keys; set it whole")
        made: Any = [] if typing.get_origin(type_at(path)) is list and not replaces else {}
        if adds:
            _put(holder, path[-1], made)
            self._added.add(path)
        return made

    def _remove(self, holder: Any, path: KeyPath) -> None:
        """Remove a value. A key at its default may be removed too, but no misspelt one."""
        if _get(holder, path[-1]) is None:
            if is_key(path):
                return
            if keys_of(type_at(path[:-1])):
                raise JobError(f"unknown key {spelt(path)}; {key_hint(path)}")
            raise JobError(f"{self._origin} has no {spelt(path)}; {hint(str(path[-1]), holder)}")
        if path[:-1] == ("fields",):
            remove_field(self.raw, str(path[-1]))
        else:
            del holder[path[-1]]

    def _inherit(self) -> None:
        raw, removed = self.raw, self._removed
        if not raw.get("fields") and ("fields",) not in removed:
            for key in (key for path, key in removed.items() if path[:-1] == ("fields",)):
                raise JobError(f"override {key}: this removes the last field; keep one")
        make_paths_absolute(raw, Path.cwd())  # Those of the job itself are absolute already.
        child: Raw = {}
        for path in self._set:
            _copy_key(raw, child, path)
        if any(path[:-1] == ("sources",) for path in removed):
            narrow_stages(raw, raw.get("sources"))
        self.raw = inherit(raw, child, keeps_sources=("sources",) not in removed)


def _pairs(overrides: Overrides | None) -> Iterator[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        yield from text_keyed(overrides, ("overrides",))
        return
    texts = () if overrides is None else overrides
    is_list = isinstance(texts, Sequence) and not isinstance(texts, str)
    if not (is_list and all(isinstance(text, str) for text in texts)):
        raise JobError(
            f'overrides is {repr(overrides)[:80]}; give a dict such as {{"seed": 2}}, or a list '
            'such as ["seed=2"]'
        )
    for text in texts:
        with blaming(f"override {text[:200]}"):
            key, value = split_assignment(text)
            parsed = parse_value(value)
        yield key, parsed


def _leaves(value: Any, below: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each value in a table with its path, so that the table is merged key by key."""
    if isinstance(value, Mapping) and value and len(below) <= DEPTH_MAX:
        for key, each in text_keyed(value, below):
            yield from _leaves(each, (*below, key))
    else:
        yield below, value


def _kind_of_names(path: KeyPath) -> str | None:
    """Say what the names in this table are, if a misspelt one would pass for a new one."""
    match path:
        case ("sources",):
            return "source"
        case ("fields",):
            return "field"
        case ("sources", _, "files"):
            return "column"
    return None


def _names_function(key: str | int, value: Any) -> bool:
    if isinstance(value, dict | list):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        return any(_names_function(*entry) for entry in entries)
    return key in _FUNCTION_KEYS and ":" in str(value)


def _copy_key(source: Raw, target: Raw, path: KeyPath) -> None:
    """Copy a value, if it is still there. As in a file, a list can only be given whole."""
    key, rest = str(path[0]), path[1:]
    if key not in source:
        return
    if rest and isinstance(source[key], dict):
        _copy_key(source[key], target.setdefault(key, {}), rest)
    else:
        target[key] = deepcopy(source[key])


def _get(holder: Any, step: Any) -> Any:
    if isinstance(holder, list):
        return holder[step] if step < len(holder) else None
    return holder.get(step)


def _put(holder: Any, step: str | int, value: Any) -> None:
    if isinstance(holder, list) and step == len(holder):
        holder.append(value)
    else:
        holder[step] = value
