"""A SentencePiece model whose pieces take their ids from a vocabulary file.

OPUS-MT, Marian and fairseq ship their models so. A piece that the file lacks is unknown. A
character that the file has and the model lacks gets the file's id.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.job.schema import NBEST
from seqfeed_service.tokenizers.base import Tokenizer
from seqfeed_service.tokenizers.sentencepiece import SentencePiece
from seqfeed_service.tokenizers.space_marks import SPACE
from seqfeed_service.tokenizers.vocabulary import Vocabulary
from seqfeed_service.util.arrays import Array, groups, narrowed, offsets_of
from seqfeed_service.util.hashing import fingerprint_of


class Renumbered(Tokenizer):
    def __init__(self, model: SentencePiece, vocabulary: Vocabulary) -> None:
        if vocabulary.unknown_id is None:
            raise ValueError("it has no <unk>, which a piece that it lacks would need")
        self._model, self._vocabulary = model, vocabulary
        self.specials, self.size = vocabulary.specials, vocabulary.size
        self.unknown_id = self.options = self._unknown_id = vocabulary.unknown_id
        self.fingerprint = fingerprint_of(model.fingerprint, vocabulary.fingerprint)
        pieces = model.pieces()
        self._ids, self._known = self._ids_of(pieces), set(pieces)

    @property
    def splitter(self) -> Tokenizer:
        return self._model

    def encode_all(self, texts: pa.Array) -> Ragged:
        return self._renumbered(self._model.encode_all(texts), texts)

    def decode(self, ids: Iterable[int]) -> str:
        hidden = self.specials.values()
        pieces = self._vocabulary.decode(each for each in ids if each >= 0 and each not in hidden)
        return pieces.replace(" ", "").replace(SPACE, " ").removeprefix(" ")

    def pieces(self) -> list[str]:
        return self._vocabulary.pieces()

    def token_id(self, token: str) -> int | None:
        return self._vocabulary.token_id(token)

    def sample(self, text: str, strength: float, draw: float, nbest: int = NBEST) -> Array:
        own = self._model.sample(text, strength, draw, nbest)
        return self._renumbered(Ragged.of(own, np.array([len(own)])), pa.array([text])).flat()

    def sample_all(self, texts: pa.Array, strength: float, seeds: Array) -> Ragged:
        return self._renumbered(self._model.sample_all(texts, strength, seeds), texts)

    def encode_with_dropout(self, texts: pa.Array, dropout: float, seeds: Array) -> Ragged:
        return self._renumbered(self._model.encode_with_dropout(texts, dropout, seeds), texts)

    def _renumbered(self, own: Ragged, texts: pa.Array) -> Ragged:
        """Return the file's ids for the model's `own`, which are some split of `texts`."""
        ids = self._ids[own.flat()]
        unknown = np.flatnonzero(own.flat() == self._model.unknown_id)
        rows = offsets_of(own.lengths).searchsorted(unknown, "right") - 1
        for row, places in groups(rows):
            # Every split of a text has the same unknown pieces, unless one spells a symbol out.
            pieces = self._model.split(texts[row].as_py())
            strange = [each for each in pieces if each not in self._known]
            if len(strange) == len(places):
                ids[unknown[places]] = self._ids_of(strange)
        return Ragged.of(narrowed(ids), own.lengths)

    def _ids_of(self, pieces: Iterable[str]) -> Array:
        found = map(self._vocabulary.token_id, pieces)
        return np.array([self._unknown_id if id_ is None else id_ for id_ in found], np.int64)
