"""A SentencePiece model whose pieces take their ids from a vocabulary file.

OPUS-MT, Marian and fairseq ship their models so. A piece that the file lacks is unknown. A
character that the file has and the model lacks gets the file's id.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.tokenizers.base import Tokenizer
from seqfeed_service.tokenizers.sentencepiece import SentencePiece
from seqfeed_service.tokenizers.vocabulary import Vocabulary
from seqfeed_service.util.arrays import Array, narrowed, offsets_of, ranges, sums
from seqfeed_service.util.hashing import fingerprint_of

_SPACE = "\u2581"


class Renumbered(Tokenizer):
    def __init__(self, model: SentencePiece, vocabulary: Vocabulary) -> None:
        if vocabulary.unknown_id is None:
            raise ValueError("it has no <unk>, which a piece that it lacks would need")
        self._model, self._vocabulary = model, vocabulary
        self.specials, self.size = vocabulary.specials, vocabulary.size
        self.unknown_id = self.options = self._unknown_id = vocabulary.unknown_id
        self.fingerprint = fingerprint_of(model.fingerprint, vocabulary.fingerprint)
        self._ids = self._ids_of(model.pieces())

    def encode_all(self, texts: pa.Array) -> Ragged:
        own = self._model.encode_all(texts)
        ids, edges = self._ids[own.flat()], offsets_of(own.lengths)
        unknown = sums((own.flat() == self._model.unknown_id).astype(np.int64), edges)
        if len(odd := np.flatnonzero(unknown)):
            pieces = self._model.split(texts.take(odd).to_pylist())
            found = self._ids_of(piece for row in pieces for piece in row)
            ids[ranges(edges[odd], own.lengths[odd])] = found
        return Ragged.of(narrowed(ids), own.lengths)

    def decode(self, ids: Iterable[int]) -> str:
        hidden = self.specials.values()
        pieces = self._vocabulary.decode(each for each in ids if each >= 0 and each not in hidden)
        return pieces.replace(" ", "").replace(_SPACE, " ").removeprefix(" ")

    def token_id(self, token: str) -> int | None:
        return self._vocabulary.token_id(token)

    def sample(self, text: str, strength: float, draw: float) -> Array:
        own = self._model.sample(text, strength, draw)
        ids: Array = self._ids[own]
        if (is_unknown := own == self._model.unknown_id).any():  # Every split has the same ones.
            (pieces,) = self._model.split([text])
            strange = [each for each in pieces if self._model.token_id(each) is None]
            if len(strange) == is_unknown.sum():
                ids[is_unknown] = self._ids_of(strange)
        return ids

    def _ids_of(self, pieces: Iterable[str]) -> Array:
        found = map(self._vocabulary.token_id, pieces)
        return np.array([self._unknown_id if id_ is None else id_ for id_ in found], np.int64)
