"""The built-in `drop_end_punctuation`, for models that will get unfinished sentences."""

import unicodedata
from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from seqfeed_service.columns.types import Example
from seqfeed_service.job.built_ins import BuiltInTransform
from seqfeed_service.transforms.words import NoiseArgs, by_probability, check_noise, relinked

if TYPE_CHECKING:  # A job's check imports this module, and should not load Arrow.
    from seqfeed_service.transforms.functions import Context

# A mark of any script has the kind of the first of these that its Unicode name holds.
_KINDS = {
    "INVERTED": None,
    "FULL STOP": ".",
    "DANDA": ".",
    "MYANMAR SIGN SECTION": ".",
    "QUESTION": "?",
    "EXCLAMATION": "!",
    "COMMA": ",",
    "MYANMAR SIGN LITTLE SECTION": ",",
    "SEMICOLON": ";",
    "COLON": ":",
    "ELLIPSIS": "\u2026",
}


def drop_end_punctuation(
    example: Example, context: "Context", fields: Sequence[str], probability: float
) -> Example:
    """Remove the last mark of all of `fields`, if each ends in a single one of the same kind."""
    texts = [example[field].rstrip() for field in fields]
    rests = [text[:-1].rstrip() for text in texts]
    kinds = {_kind(text[-1:]) for text in texts}
    if len(kinds) > 1 or None in kinds or any(not rest or _kind(rest[-1]) for rest in rests):
        return example
    for field, text, rest in zip(fields, texts, rests, strict=True):
        example = example | {field: rest}
        if text[-2].isspace():  # The mark was a word of its own, and its pairs go with it.
            places = [[number] for number in range(len(rest.split()))]
            example = relinked(example, context, {field: [*places, []]})
    return example


@cache
def _kind(mark: str) -> str | None:
    if not (mark and unicodedata.category(mark) == "Po"):
        return None
    name = unicodedata.name(mark)
    return next((kind for words, kind in _KINDS.items() if words in name), None)


TRANSFORM = BuiltInTransform(
    drop_end_punctuation,
    "example",
    augments=True,
    check=partial(check_noise, table=NoiseArgs, both_sides=True),
    chooses=by_probability,
)
