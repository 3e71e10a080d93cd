"""A job that is being written: its keys with their comments, and those as TOML."""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from seqfeed.errors import JobError, readable

_WIDTH = 100
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


class Location(str):
    """An absolute path or pattern, or a URL. The job file may give it from its own folder."""


class Line(NamedTuple):
    value: Any
    remark: str = ""  # It explains the key, and stands behind it.
    assumed: tuple[str, ...] = ()  # These stand above the key, and are also told to the user.

    def assuming(self, *sentences: str) -> "Line":
        return self._replace(assumed=(*self.assumed, *sentences))


Table = dict[str, Line]


def values_of(table: Table) -> dict[str, Any]:
    return {key: line.value for key, line in table.items()}


def check_writable(names: Iterable[str]) -> None:
    for name in names:
        if re.search("[\ud800-\udfff]", name):
            raise JobError(f"the name {name} is not UTF-8, so no job file can hold it; rename it")


class Toml(NamedTuple):
    text: str
    assumed: list[tuple[int, str]]  # Each sentence follows the number of the line that it is about.


@dataclass
class Draft:
    top: Table = field(default_factory=dict)
    fields: dict[str, Table] = field(default_factory=dict)
    sources: dict[str, Table] = field(default_factory=dict)
    # For each source, the keys of fields in which it differs from the others.
    overrides: dict[str, dict[str, Table]] = field(default_factory=dict)
    mix: Table = field(default_factory=dict)
    transform: Table = field(default_factory=dict)
    pack: Table = field(default_factory=dict)
    batch: Table = field(default_factory=dict)

    def as_toml(self, heading: str = "", written: Callable[[str], str] = str) -> Toml:
        """`written` gives the text for each Location."""
        lines, assumed = _comment(heading), dict[str, int]()
        for title, table in self._tables():
            lines += ["", title] if title else [""]
            for key, line in table.items():
                new = [each for each in line.assumed if each not in assumed]
                lines += [row for each in new for row in _comment(each)]
                assumed |= dict.fromkeys(new, len(lines) + 1)
                lines += _assignment(key, line, written).split("\n")
        return Toml("\n".join(lines) + "\n", [(number, each) for each, number in assumed.items()])

    def _tables(self) -> Iterator[tuple[str, Table]]:
        yield "", self.top
        for name, table in self.fields.items():
            yield f"[fields.{_key(name)}]", table
        for name, table in self.sources.items():
            yield f"[sources.{_key(name)}]", table
            for own, keys in self.overrides.get(name, {}).items():
                yield f"[sources.{_key(name)}.fields.{_key(own)}]", keys
        rest = {"[mix]": self.mix, "[[transform]]": self.transform, "[pack]": self.pack}
        yield from (each for each in rest.items() if each[1])
        yield "[batch]", self.batch


def _comment(text: str) -> list[str]:
    rows = textwrap.wrap(readable(text), _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return [f"# {row}" for row in rows]


def _assignment(key: str, line: Line, written: Callable[[str], str]) -> str:
    text = f"{_key(key)} = {_value(line.value, written)}"
    if len(text) > _WIDTH and isinstance(line.value, list):
        text = (
            f"{_key(key)} = [\n" + "".join(f"  {_value(v, written)},\n" for v in line.value) + "]"
        )
    return f"{text}  # {line.remark}" if line.remark else text


def _value(value: Any, written: Callable[[str], str]) -> str:
    if isinstance(value, dict):
        pairs = (f"{_key(key)} = {_value(each, written)}" for key, each in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(_value(each, written) for each in value)}]"
    if isinstance(value, str):
        return _string(written(value) if isinstance(value, Location) else value)
    return str(value).lower()


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _string(name)


def _string(text: str) -> str:
    """Escape more than TOML asks, so that no terminal or editor obeys a character of a name."""
    escaped = (_ESCAPES.get(c) or (c if c.isprintable() else f"\\U{ord(c):08X}") for c in text)
    return f'"{"".join(escaped)}"'
