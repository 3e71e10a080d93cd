"""Which words of its text each token belongs to, so that word alignments can count tokens.

Words are what `str.split` gives, and count from 0 in each text. A token of nothing but white space
belongs to the word after it.
"""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeed_service.columns.values import split_words
from seqfeed_service.util.arrays import Ints, offsets_of

WORD = re.compile(r"\S+")


class WordSpans(NamedTuple):
    """It has an entry for each token of all rows. Within a row, neither array ever falls."""

    firsts: Ints
    lasts: Ints  # It differs from `firsts` only where a token runs across white space.


def count_words(texts: pa.Array) -> Ints:
    counts: Ints = split_words(texts, pc.utf8_split_whitespace)[0]
    return counts


def spans_at(texts: pa.Array, lengths: Ints, starts: Ints, stops: Ints) -> WordSpans:
    """Return the spans of tokens that run between these characters of their texts."""
    # With a space after each text, no word runs on into the next.
    codes = np.frombuffer((" ".join(texts.to_pylist()) + " ").encode("utf-32-le"), "<U1")
    is_word = ~np.strings.isspace(codes)
    steps = np.diff(is_word.astype(np.int8), prepend=0)
    begun, ended = offsets_of(steps == 1), offsets_of(steps == -1)
    origins = offsets_of(pc.utf8_length(texts).to_numpy() + 1)[:-1].repeat(lengths)
    firsts = ended[origins + starts + 1] - begun[origins]
    return WordSpans(firsts, np.maximum(begun[origins + stops] - begun[origins] - 1, firsts))
