"""SentencePiece models."""

import os
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa

from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.job.schema import NBEST
from seqfeed_service.tokenizers.base import Tokenizer
from seqfeed_service.tokenizers.dropout import Dropout, Merge
from seqfeed_service.tokenizers.piece_types import BPE, UNIGRAM, model_type, user_defined
from seqfeed_service.tokenizers.space_marks import SPACE, SpaceMarks
from seqfeed_service.tokenizers.unigram import UnigramSampler
from seqfeed_service.tokenizers.word_spans import WordSpans
from seqfeed_service.util.arrays import Array, Ints, narrowed
from seqfeed_service.util.hashing import fingerprint_of

# Each worker uses a few threads, so that the cores stay busy while the last blocks are prepared.
_THREADS = min(os.cpu_count() or 1, 4)
_THREADED_TEXTS_MIN = 256


class SentencePiece(Tokenizer):
    has_offsets = True

    def __init__(self, content: bytes) -> None:
        import sentencepiece

        self._model = model = sentencepiece.SentencePieceProcessor()
        try:
            model.load_from_serialized_proto(content)
        except (RuntimeError, OSError, ValueError):
            raise ValueError("it is not a SentencePiece model") from None
        self.fingerprint = fingerprint_of(content)
        self.size, self.unknown_id = model.get_piece_size(), model.unk_id()
        ids = {"bos": model.bos_id(), "eos": model.eos_id(), "pad": model.pad_id()}
        self.specials = {kind: id_ for kind, id_ in ids.items() if id_ >= 0}

    def encode_all(self, texts: pa.Array) -> Ragged:
        threads = _THREADS if len(texts) >= _THREADED_TEXTS_MIN else 1
        # The library takes UTF-8 as it is, which saves decoding it and encoding it again.
        strings = texts.cast(pa.large_binary()).to_numpy(zero_copy_only=False).tolist()
        rows = self._model.encode(strings, return_type="numpy", num_threads=threads)
        items = np.frombuffer(b"".join(rows), np.int32)
        return Ragged.of(narrowed(items), np.fromiter(map(len, rows), np.int64, len(rows)))

    def encode_with_offsets(self, texts: pa.Array) -> tuple[Ragged, Ints, Ints]:
        found = self._model.encode(texts.to_pylist(), return_type="offset_mapping")
        pairs = np.array([pair for each in found for pair in each["offsets"]], np.int64)
        starts, stops = pairs.reshape(-1, 2).T
        ids = narrowed(np.array([id_ for each in found for id_ in each["ids"]], np.int64))
        return Ragged.of(ids, np.array([len(each["ids"]) for each in found])), starts, stops

    def word_spans(self, texts: pa.Array, tokens: Ragged, words: Ints) -> WordSpans:
        return self._marks.spans(texts, tokens, words)

    def encode(self, text: str) -> list[int]:
        return list(self._model.encode(text))

    def decode(self, ids: Iterable[int]) -> str:
        return str(self._model.decode([int(each) for each in ids if 0 <= each < len(self._scores)]))

    def pieces(self) -> list[str]:
        return list(self._model.id_to_piece(list(range(self.size))))

    def split(self, text: str) -> list[str]:
        """Return a text's pieces. Where the id is that of the unknown, the piece is the text."""
        return list(self._model.encode(text, return_type=str))

    def token_id(self, token: str) -> int | None:
        id_: int = self._model.piece_to_id(token)
        return id_ if self._model.id_to_piece(id_) == token else None

    def sample(self, text: str, strength: float, draw: float, nbest: int = NBEST) -> Array:
        # The library's own sampler gives other ids in each process, even when seeded.
        if self._type != UNIGRAM:
            return super().sample(text, strength, draw)
        ways = self._model.nbest_encode(text, nbest_size=nbest, return_type="numpy")
        if not ways:
            return np.zeros(0, np.int32)
        if self._is_user_defined is not None:
            ways = self._with_symbols_whole(ways, self._is_user_defined)
        scores = np.array([self._scores[way].sum() for way in ways])
        odds = np.exp(strength * (scores - scores.max())).cumsum()
        index = int(np.searchsorted(odds, draw * odds[-1], "right"))
        chosen: Array = ways[min(index, len(ways) - 1)]
        return chosen

    def sample_all(self, texts: pa.Array, strength: float, seeds: Array) -> Ragged:
        if self._type != UNIGRAM:
            return super().sample_all(texts, strength, seeds)
        return self._sampler.sample(self.encode_all(texts), strength, seeds)

    def encode_with_dropout(self, texts: pa.Array, dropout: float, seeds: Array) -> Ragged:
        if self._type != BPE:
            return super().encode_with_dropout(texts, dropout, seeds)
        tokens = self.encode_all(texts)
        words = Ragged.of(self._starts_word[tokens.flat()].cumsum(), tokens.lengths)
        return self._dropout.split(tokens, words, dropout, seeds)

    @staticmethod
    def _with_symbols_whole(ways: list[Array], is_symbol: Array) -> list[Array]:
        """Keep the splits that have the same user-defined symbols as the best one.

        The library only favours such a symbol, so its lesser splits spell it out.
        """
        best = ways[0][is_symbol[ways[0]]].tobytes()
        return [way for way in ways if way[is_symbol[way]].tobytes() == best] if best else ways

    @cached_property
    def _is_user_defined(self) -> Array | None:
        """Whether each id is a user-defined symbol, or None if none is."""
        found = user_defined(self._model.serialized_model_proto())
        return found if found.any() else None

    @cached_property
    def _marks(self) -> SpaceMarks:
        return SpaceMarks(self._model, self.pieces())

    @cached_property
    def _type(self) -> object:
        return model_type(self._model.serialized_model_proto())

    @cached_property
    def _ordinary(self) -> dict[str, int]:
        """The id of each piece that stands for its own text, and may be split."""
        model, ids = self._model, list(range(self.size))
        kinds = (model.is_unknown, model.is_control, model.is_unused, model.is_byte)
        is_special = user_defined(model.serialized_model_proto())
        is_special |= np.any([is_kind(ids) for is_kind in kinds], axis=0)
        return {piece: id_ for id_, piece in enumerate(self.pieces()) if not is_special[id_]}

    def _symbols(self) -> list[list[int]]:
        """Return the ids of each piece's characters, or its own id if it has to stay whole."""
        symbols, known = [[id_] for id_ in range(self.size)], self._ordinary
        for piece, id_ in known.items():
            if all(character in known for character in piece):
                symbols[id_] = [known[character] for character in piece]
        return symbols

    @cached_property
    def _sampler(self) -> UnigramSampler:
        return UnigramSampler(self._symbols(), self._scores)

    @cached_property
    def _dropout(self) -> Dropout:
        known, ranks = self._ordinary, np.unique(-self._scores, return_inverse=True)[1].tolist()
        merges = [
            Merge(known[piece[:cut]], known[piece[cut:]], id_, ranks[id_])
            for piece, id_ in known.items()
            for cut in range(1, len(piece))
            if piece[:cut] in known and piece[cut:] in known
        ]
        return Dropout(self._symbols(), merges, drops_for_good=True)

    @cached_property
    def _starts_word(self) -> Array:
        return np.array([piece[0] == SPACE and bool(piece.strip(SPACE)) for piece in self.pieces()])

    @cached_property
    def _scores(self) -> Array:
        return np.array(self._model.get_score(list(range(self._model.get_piece_size()))))
