"""Reads the text of an override: a dotted key, and the value of `--set KEY=VALUE`.

Both are TOML, made easier to type. A shell takes quotes away, so a bare word is text, also within a
list or a table. A word that looks as if it were meant as something else is refused, since a
function's `args` would take it as text without complaint.
"""

import json
import re
import tomllib
from contextlib import suppress
from typing import Any

from seqfeed.errors import JobError

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*')"""
_STEP = rf"""(?:{_QUOTED}|[^\s."'\[\]=](?:[^."'\[\]=]*[^\s."'\[\]=])?)"""
_KEY = re.compile(rf"\s*{_STEP}(?:\.{_STEP}|\[{_STEP}\])*\s*")
# In a list or a table, a word that comes before `=` is a key, and any other is a value.
_WORD = re.compile(rf"""{_QUOTED}|(?P<word>[^\s,=\[\]{{}}"']+)(?P<equals>\s*=)?""")
_SPELLINGS = {"true": "true", "false": "false", "null": "null", "none": "null"}


def parse_key(key: str) -> list[str]:
    """Return the steps of a key. `a[0].b` and `a.0.b` have the same ones."""
    if not _KEY.fullmatch(key):
        raise JobError(
            'this is no key; write one like batch.max_tokens, phase[0].name or sources."a.b".files'
        )
    return [_toml(step) if step[0] in "\"'" else step for step in re.findall(_STEP, key)]


def split_assignment(text: str) -> tuple[str, str]:
    """Return the key and the text of the value."""
    key = _KEY.match(text)
    if not key or text[key.end() : key.end() + 1] != "=":
        raise JobError("write KEY=VALUE, such as batch.max_tokens=8192")
    return key[0].strip(), text[key.end() + 1 :].strip()


def parse_value(text: str) -> Any:
    """Return None for `null`, which removes a key."""
    if not text:  # This is what a shell makes of a variable that was never set.
        raise JobError('the value is missing; write null to remove the key, or "" for empty text')
    if text[0] in "[{\"'":
        return _toml(_WORD.sub(_with_quotes, text))
    return None if text == "null" else _bare(text)


def _with_quotes(found: re.Match[str]) -> str:
    word = found["word"]
    if word == "null" and not found["equals"]:
        raise JobError(
            "null cannot stand in a list or a table; give its key an override of its own"
        )
    if word and not found["equals"] and isinstance(_bare(word), str):
        return json.dumps(word, ensure_ascii=False)
    return found[0]


def _bare(word: str) -> Any:
    if re.fullmatch(r"[\w.+-]+", word):
        with suppress(JobError):
            value = _toml(word)
            return value if isinstance(value, int | float) else word  # No key takes a date.
    meant = _SPELLINGS.get(word.casefold())
    with suppress(ValueError):
        meant = repr(float(word)).removesuffix(".0")
    if meant:
        raise JobError(f'TOML does not know {word}; write {meant}, or "{word}" in quotes for text')
    return word


def _toml(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        (value,) = tomllib.loads(f"value = {text}").values()
        return value
    raise JobError("this is not valid TOML; close each bracket and quote, or put text in quotes")
