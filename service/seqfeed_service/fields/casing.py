"""The built-in `casing` transform."""

from collections.abc import Sequence

from seqfeed_service.fields.context import Context
from seqfeed_service.fields.functions import Example


def casing(
    example: Example,
    context: Context,
    fields: Sequence[str],
    lower: float = 0.0,
    upper: float = 0.0,
    title: float = 0.0,
) -> Example:
    """Recase all of `fields` in the same way, or with what probability is left, not at all."""
    draw = context.rng.random()
    for recase, probability in ((str.lower, lower), (str.upper, upper), (_title, title)):
        if draw < probability:
            return example | {name: recase(example[name]) for name in fields}
        draw -= probability
    return example


def _title(text: str) -> str:
    # str.title would also start a word after an apostrophe: "Don'T".
    return " ".join(word.capitalize() for word in text.split(" "))
