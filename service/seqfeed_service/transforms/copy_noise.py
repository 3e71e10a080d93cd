"""The built-in `copy_noise`, which teaches a model to copy text that it cannot translate."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import pydantic

from seqfeed.errors import JobError
from seqfeed_service.columns.types import Example
from seqfeed_service.job.built_ins import BuiltInTransform
from seqfeed_service.job.schema import Job
from seqfeed_service.transforms.words import (
    NoiseArgs,
    as_pairs,
    by_probability,
    check_noise,
    pick,
)

if TYPE_CHECKING:  # A job's check imports this module, and should not load Arrow.
    from seqfeed_service.transforms.functions import Context

# These are the first and last character of each script's letters. None has a gap, a control
# character or white space, so that a word stays one word whatever reads it.
_SCRIPTS = {
    "ASCII": "!~",
    "Latin-1": "\u00c0\u00ff",
    "Greek": "\u03b1\u03c9",
    "Cyrillic": "\u0410\u044f",
    "Armenian": "\u0561\u0586",
    "Hebrew": "\u05d0\u05ea",
    "Arabic": "\u0621\u063a",
    "Devanagari": "\u0905\u0939",
    "Bengali": "\u0993\u09a8",
    "Gujarati": "\u0a93\u0aa8",
    "Thai": "\u0e01\u0e2e",
    "Myanmar": "\u1000\u102a",
    "Georgian": "\u10d0\u10fa",
    "Khmer": "\u1780\u17b3",
    "Hiragana": "\u3041\u3096",
    "Katakana": "\u30a1\u30fa",
    "Han": "\u4e00\u9fa5",
    "Hangul": "\uac00\ud7a3",
    "Emoji": "\U0001f600\U0001f64f",
}
_RANGES = [range(ord(first), ord(last) + 1) for first, last in map(tuple, _SCRIPTS.values())]


def copy_noise(
    example: Example,
    context: "Context",
    fields: Sequence[str],
    probability: float,
    min_word_length: int = 2,
    max_word_length: int = 5,
    max_words: int = 6,
) -> Example:
    """Put the same random words in all of `fields`, each aligned with itself."""
    words = random_words(context, min_word_length, max_word_length, max_words)
    alignments = [name for field in fields for name in context.alignments(field)]
    pairs = as_pairs((number, number) for number in range(len(words)))
    return example | dict.fromkeys(fields, " ".join(words)) | dict.fromkeys(alignments, pairs)


def random_words(context: "Context", shortest: int, longest: int, words_max: int) -> list[str]:
    """Return from one to `words_max` words, all of one script."""
    codes = _RANGES[pick(context, len(_RANGES))]
    count = 1 + pick(context, words_max)
    lengths = [shortest + pick(context, longest - shortest + 1) for _ in range(count)]
    return ["".join(chr(codes[pick(context, len(codes))]) for _ in range(n)) for n in lengths]


_Size = Annotated[int, pydantic.Field(ge=1, le=256)]


class _Args(NoiseArgs):
    min_word_length: _Size = 2
    max_word_length: _Size = 5
    max_words: _Size = 6


def _check(job: Job, number: int) -> None:
    check_noise(job, number, _Args, both_sides=True)
    args = _Args.model_validate(job.transform[number].args)
    if args.min_word_length > args.max_word_length:
        raise JobError(
            f"transform[{number}].args.min_word_length is above max_word_length, which is "
            f"{args.max_word_length}"
        )


TRANSFORM = BuiltInTransform(
    copy_noise, "example", augments=True, check=_check, chooses=by_probability, replaces=True
)
