"""What the built-ins that edit text share: their checks, and keeping word alignments right."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pydantic

from seqfeed.errors import JobError
from seqfeed_service.columns.types import Example
from seqfeed_service.job.checks import check_args
from seqfeed_service.job.schema import Fraction, Job, Table, Text
from seqfeed_service.job.source_config import configs_running
from seqfeed_service.util.arrays import Array, Mask
from seqfeed_service.util.messages import hint, quoted

if TYPE_CHECKING:  # A job's check imports this module, and should not load Arrow.
    from seqfeed_service.transforms.functions import Context, Draws

_WORD = re.compile(r"(\S+)")
Places = Sequence[Sequence[int]]  # For each word that a text had, the words that it has become.


class NoiseArgs(Table):
    fields: Annotated[list[Text], pydantic.Field(min_length=1)]
    probability: Fraction


def by_probability(draws: "Draws", args: Mapping[str, Any]) -> Mask:
    chosen: Mask = draws.uniform() < args["probability"]
    return chosen


def check_texts(job: Job, number: int, names: Iterable[object], *, types: bool = False) -> None:
    """Refuse fields that are no longer text when an example transform sees them.

    With `types`, it lets a field that has a `type` pass.
    """
    where = f"transform[{number}].args.fields"
    for name in map(str, names) if job.fields else ():
        if name not in job.fields:
            raise JobError(f"{where} names {name!r}, which is no field; {hint(name, job.fields)}")
        field = job.fields[name]
        if (field.type and not types) or (field.tokenizer and not field.online):
            raise JobError(f"{where}: {name!r} must be a field of text, or have online = true")


def check_noise(job: Job, number: int, table: type[NoiseArgs], *, both_sides: bool) -> None:
    """With `both_sides`, the transform has to get both of the fields that an alignment links."""
    check_args(job, number, table)
    transform, where = job.transform[number], f"transform[{number}].args.fields"
    if not (configs := configs_running(job, number)):
        return  # An evaluation inherits it, and may well have removed one of its fields.
    check_texts(job, number, names := transform.args["fields"])
    if len(set(names)) < len(names):
        raise JobError(f"{where} names a field twice")
    if both_sides and len(names) < 2:
        raise JobError(f"{where}: {transform.call} changes source and target alike, so name both")
    for config in configs:
        named = [side for side in config.linked if side in names]
        if both_sides and len(named) == 1:
            raise JobError(f"{where} must name both {quoted(config.linked)}, which are aligned")


def pick(context: "Context", count: int) -> int:
    """Return a random number below `count`. NumPy's `integers` takes three times as long."""
    return int(context.rng.random() * count)


def pairs_in(example: Example, alignment: str) -> list[list[int]]:
    pairs: list[list[int]] = np.asarray(example.get(alignment, ())).reshape(-1, 2).tolist()
    return pairs


def as_pairs(pairs: Iterable[tuple[int, ...]]) -> Array:
    return np.fromiter(chain.from_iterable(sorted(set(pairs))), np.int32).reshape(-1, 2)


def with_words(text: str, replacements: Mapping[int, str]) -> str:
    """Replace some of a text's words, which are given by number. The white space stays."""
    parts = _WORD.split(text)
    for number, words in replacements.items():
        parts[2 * number + 1] = words
    return "".join(parts)


def relinked(example: Example, context: "Context", places: Mapping[str, Places]) -> Example:
    """Return the example with its pairs moved, for the new places of some fields' words."""
    by_alignment: dict[str, dict[int, Places]] = {}
    for field, own in places.items():
        for name, side in context.alignments(field).items():
            by_alignment.setdefault(name, {})[side] = own
    moved = {}
    for name in by_alignment.keys() & example.keys():
        firsts, seconds = map(by_alignment[name].get, (0, 1))
        moved[name] = as_pairs(
            (first, second)
            for old_first, old_second in pairs_in(example, name)
            for first in (firsts[old_first] if firsts else (old_first,))
            for second in (seconds[old_second] if seconds else (old_second,))
        )
    return example | moved
