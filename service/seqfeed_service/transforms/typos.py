"""The built-in `typos`, which mistypes the text of some examples.

Each kind of typo is a pattern for where it can happen, and a function that says what is typed in
its place. None removes a whole word, so a word alignment loses no pair.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pydantic

from seqfeed_service.columns.types import Example
from seqfeed_service.job.built_ins import BuiltInTransform
from seqfeed_service.job.schema import Fraction
from seqfeed_service.transforms.words import (
    NoiseArgs,
    by_probability,
    check_noise,
    pick,
    relinked,
)

if TYPE_CHECKING:  # A job's check imports this module, and should not load Arrow.
    from seqfeed_service.transforms.functions import Context

_USUAL_PROBABILITY = 0.1
# Each row of keys lies half a key further right than the one above. The number pad's lie straight.
_KEYBOARD = ("q w e r t y u i o p", " a s d f g h j k l", "  z x c v b n m")
_NUMBER_PAD = ("7 8 9", "4 5 6", "1 2 3", " 0")
_LOOK_ALIKE = "0OoDQ 1Il7 2Z 38B 4A 5S 6Gb 9gq ce ij hb mnr tf uvy CG EF MN PR UV VW XY"


def _neighbours(*layouts: Iterable[str]) -> dict[str, str]:
    found = {}
    for rows in layouts:
        keys = [
            (y, x, key) for y, row in enumerate(rows) for x, key in enumerate(row) if key != " "
        ]
        for y, x, key in keys:
            near = (each for v, u, each in keys if abs(v - y) <= 1 and abs(u - x) <= 2)
            found[key] = "".join(near).replace(key, "")
    return found | {key.upper(): near.upper() for key, near in found.items()}


_NEARBY = _neighbours(_KEYBOARD, _NUMBER_PAD)
_SIMILAR = {
    character: "".join(g for g in _LOOK_ALIKE.split() if character in g).replace(character, "")
    for character in _LOOK_ALIKE.replace(" ", "")
}


def _swapped(pair: str) -> list[str]:
    """Each place keeps its letter case, as when the shift key is held for the first letter."""
    places = zip(pair, reversed(pair), strict=True)
    return ["".join(new.upper() if old.isupper() else new.lower() for old, new in places)]


class _Kind(NamedTuple):
    where: re.Pattern[str]  # Its group is the text that is mistyped. Groups may overlap.
    typed: Callable[[str], Sequence[str]]  # It gives the choices for that text.


_LETTER = re.compile(r"(\w)")
_KINDS = {
    "char_swap": _Kind(re.compile(r"(?=(\w\w))"), _swapped),
    "missing_char": _Kind(re.compile(r"((?<=\w)\w|\w(?=\w))"), lambda _: [""]),
    "extra_char": _Kind(_LETTER, lambda key: [near + key for near in _NEARBY.get(key, key)]),
    "nearby_char": _Kind(_LETTER, lambda key: _NEARBY.get(key, key)),
    "similar_char": _Kind(_LETTER, lambda key: _SIMILAR.get(key, key)),
    "skipped_space": _Kind(re.compile(r"(?<=\S)(\s+)(?=\S)"), lambda _: [""]),
    "random_space": _Kind(re.compile(r"(?<=\S)(\S)"), lambda key: [" " + key]),
    "repeated_char": _Kind(_LETTER, lambda key: [key + key]),
    "unichar": _Kind(re.compile(r"(\S)(?=\1)"), lambda _: [""]),
}


def typos(
    example: Example, context: "Context", fields: Sequence[str], probability: float, **kinds: float
) -> Example:
    """Make each kind of typo, with its own probability, once in each of `fields`."""
    kinds = kinds or dict.fromkeys(_KINDS, _USUAL_PROBABILITY)
    for field in fields:
        for (name, kind), draw in zip(_KINDS.items(), context.rng.random(len(_KINDS)), strict=True):
            if draw < kinds.get(name, 0):
                example = _mistyped(example, context, field, kind)
    return example


def _mistyped(example: Example, context: "Context", field: str, kind: _Kind) -> Example:
    text = example[field]
    if not (found := list(kind.where.finditer(text))):
        return example
    start, stop = found[pick(context, len(found))].span(1)
    choices = kind.typed(text[start:stop])
    typed = text[:start] + choices[pick(context, len(choices))] + text[stop:]
    count, example = len(text.split()), example | {field: typed}
    if not (growth := len(typed.split()) - count):
        return example
    # The last word before the typo is split in two, or the one after it is joined to it.
    word = len(text[:start].split()) - 1
    places = [[n + growth * (n > word)] for n in range(count)]
    places[word] += [word + 1] * (growth > 0)
    return relinked(example, context, {field: places})


_Args = pydantic.create_model("_Args", __base__=NoiseArgs, **dict.fromkeys(_KINDS, (Fraction, 0)))  # type: ignore[call-overload]

TRANSFORM = BuiltInTransform(
    typos,
    "example",
    augments=True,
    check=partial(check_noise, table=_Args, both_sides=False),
    chooses=by_probability,
)
