"""Finds the word of each SentencePiece token, from the marks that stand for spaces in its pieces.

Every split of a text has the same marks, so this also serves a sampled one. Usually the nth mark
starts the nth word. But normalising may add a mark, as for an accent that stands alone, or remove a
whole word. Such a text is normalised once more, which shows where each of its marks came from.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.tokenizers.word_spans import WORD, WordSpans
from seqfeed_service.util.arrays import Ints, counts_before, offsets_of, ranges, sums

SPACE = "\u2581"
# Of these, the library's rules remove some or make spaces of them. A space itself is not here.
_ODD = r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\x{FFFD}\x{2581}]|[^\P{Zs} ]"


class SpaceMarks:
    def __init__(self, model: Any, pieces: list[str]) -> None:
        self._model = model
        self._marks = np.array([piece.count(SPACE) for piece in pieces])
        # These count a piece's marks before its first other character, and before its last.
        self._to_first = np.array([len(piece) - len(piece.lstrip(SPACE)) for piece in pieces])
        self._to_last = np.array([(p.rstrip(SPACE) or p).count(SPACE) for p in pieces])
        self._first_word_has_one = int(model.normalize("a").startswith(SPACE))

    def spans(self, texts: pa.Array, tokens: Ragged, word_counts: Ints) -> WordSpans:
        ids, lengths = tokens.flat(), tokens.lengths
        marks = self._marks[ids]
        before, counts = counts_before(marks, lengths), sums(marks, offsets_of(lengths))
        # A row of this table says which word comes after no mark, after one, and so on.
        words = np.maximum(ranges(-self._first_word_has_one, counts + 1), 0)
        starts = offsets_of(counts + 1)
        is_odd = counts != word_counts - 1 + self._first_word_has_one
        is_odd |= pc.match_substring_regex(texts, _ODD).to_numpy(zero_copy_only=False)
        for row in np.flatnonzero(is_odd).tolist():
            # A model may spell a mark out in bytes, or not know it. Its pieces then show fewer.
            found = self._words_after_marks(texts[row].as_py())
            words[starts[row] : starts[row + 1]] = found.take(range(counts[row] + 1), mode="clip")
        before += starts[:-1].repeat(lengths)
        return WordSpans(words[before + self._to_first[ids]], words[before + self._to_last[ids]])

    def _words_after_marks(self, text: str) -> Ints:
        normalised, origins = self._model.normalize(text, with_offsets=True)
        places = [0] + [at + 1 for at, each in enumerate(normalised) if each == SPACE]
        ends = [word.end() for word in WORD.finditer(text)]
        return np.searchsorted(ends, np.array(origins or [0])[places], "right")
