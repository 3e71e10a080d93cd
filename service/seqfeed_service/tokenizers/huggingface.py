"""`tokenizer.json`, from a file or from the Hugging Face hub."""

import json
import posixpath
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.files.remote import without_query
from seqfeed_service.files.streams import open_raw
from seqfeed_service.tokenizers.base import Tokenizer
from seqfeed_service.tokenizers.chat_templates import chat_templates
from seqfeed_service.tokenizers.dropout import Dropout, Merge
from seqfeed_service.tokenizers.fast import FastEncoder, kind_of
from seqfeed_service.tokenizers.offsets import Widths
from seqfeed_service.tokenizers.word_spans import WordSpans, spans_at
from seqfeed_service.util.arrays import Array, Ints, narrowed, offsets_of, ranges
from seqfeed_service.util.hashing import fingerprint_of


class HuggingFace(Tokenizer):
    has_offsets = takes_markup = True

    def __init__(self, content: bytes, read_beside: Callable[[str], bytes | None]) -> None:
        import tokenizers

        from seqfeed_service.tokenizers.folder import TOKEN_KEYS, apply_folder

        try:
            self._model = model = tokenizers.Tokenizer.from_str(content.decode("utf-8-sig"))
        except Exception as fault:  # The library raises nothing narrower.
            raise ValueError(fault) from None
        own_tokens = model.get_vocab_size()
        self._read_beside = read_beside
        self.specials, self.named_tokens = apply_folder(model, read_beside)
        # A saved tokenizer may truncate and pad; both are the job's to decide.
        model.no_truncation()
        model.no_padding()
        if getattr(model.model, "dropout", None):
            model.model.dropout = None  # Its draws cannot be seeded, unlike those of `dropout`.
        self._fast = FastEncoder(model, partial(_encode, model))
        # These tokens are the text's bytes in order, so a table gives their offsets.
        self._has_plain_offsets = kind_of(model) in ("GPT-2", "SmolLM2")
        self.size = max(model.get_vocab().values(), default=-1) + 1
        self.unknown_id = _unknown_id(model)
        added = sorted(model.get_added_tokens_decoder().items())
        self.fingerprint = fingerprint_of(content)
        if model.get_vocab_size() > own_tokens:
            tokens = [(id_, token.content) for id_, token in added]
            self.fingerprint = fingerprint_of(content, tokens)
        flags = [[getattr(token, key) for key in TOKEN_KEYS] for _, token in added]
        self.options = [model.encode_special_tokens, flags]

    def encode_all(self, texts: pa.Array) -> Ragged:
        return self._fast.encode(texts)

    def encode_with_offsets(self, texts: pa.Array) -> tuple[Ragged, Ints, Ints]:
        if not self._has_plain_offsets:
            return self._with_own_offsets(texts)
        ids = self.encode_all(texts)
        starts, stops, lengths = self._widths.offsets(ids)
        # A vocabulary may lack some bytes, and an added token may take in the blanks before it.
        if len(odd := np.flatnonzero(lengths != pc.utf8_length(texts).to_numpy())):
            own = ranges(offsets_of(ids.lengths)[odd], ids.lengths[odd])
            _, starts[own], stops[own] = self._with_own_offsets(texts.take(odd))
        return ids, starts, stops

    def encode_with_dropout(self, texts: pa.Array, dropout: float, seeds: Array) -> Ragged:
        if self._dropout is None:
            return super().encode_with_dropout(texts, dropout, seeds)
        encodings = self._model.encode_batch(texts.to_pylist(), add_special_tokens=False)
        tokens = _ids_of(encodings)
        words = np.fromiter(chain.from_iterable(each.word_ids for each in encodings), np.int64)
        return self._dropout.split(tokens, Ragged.of(words, tokens.lengths), dropout, seeds)

    def word_spans(self, texts: pa.Array, tokens: Ragged, words: Ints) -> WordSpans:
        usual, starts, stops = self.encode_with_offsets(texts)
        spans = spans_at(texts, usual.lengths, starts, stops)
        if np.array_equal(usual.flat(), tokens.flat()) or self._dropout is None:
            return spans
        # Under dropout, a token lies where the usual split has its first and its last symbol.
        edges, own = (offsets_of(self._dropout.widths[each.flat()]) for each in (usual, tokens))
        firsts, lasts = edges.searchsorted(own[:-1], "right"), edges.searchsorted(own[1:])
        return WordSpans(spans.firsts[firsts - 1], spans.lasts[lasts - 1])

    def pieces(self) -> list[str]:
        return [self._model.id_to_token(id_) or "<unk>" for id_ in range(self.size)]

    def added_tokens(self) -> list[str]:
        return [token.content for token in self._model.get_added_tokens_decoder().values()]

    def chat_templates(self) -> dict[str, str]:
        return chat_templates(self._read_beside)

    def decode(self, ids: Iterable[int]) -> str:
        known = [int(each) for each in ids if each >= 0]
        return str(self._model.decode(known, skip_special_tokens=False))

    def token_id(self, token: str) -> int | None:
        id_: int | None = self._model.token_to_id(token)
        return id_

    def _with_own_offsets(self, texts: pa.Array) -> tuple[Ragged, Ints, Ints]:
        encodings = self._model.encode_batch(texts.to_pylist(), add_special_tokens=False)
        pairs = chain.from_iterable(each.offsets for each in encodings)
        starts, stops = np.fromiter(chain.from_iterable(pairs), np.int64).reshape(-1, 2).T
        return _ids_of(encodings), starts, stops

    @cached_property
    def _dropout(self) -> Dropout | None:
        """It is None unless the model is BPE."""
        model = json.loads(self._model.to_str())["model"]
        if model["type"] != "BPE":
            return None
        ids, prefix = model["vocab"], len(model["continuing_subword_prefix"] or "")
        merges = [
            Merge(ids[left], ids[right], ids[left + right[prefix:]], rank)
            for rank, (left, right) in enumerate(model["merges"])
        ]
        halves = {merge.merged: merge[:2] for merge in merges}

        def symbols_of(id_: int) -> list[int]:
            return [each for half in halves.get(id_, ()) for each in symbols_of(half)] or [id_]

        added = self._model.get_added_tokens_decoder()
        symbols = [[id_] if id_ in added else symbols_of(id_) for id_ in range(self.size)]
        return Dropout(symbols, merges, drops_for_good=False)

    @cached_property
    def _widths(self) -> Widths:
        added = {id_: own.content for id_, own in self._model.get_added_tokens_decoder().items()}
        return Widths.of_vocabulary(self.size, self._model.get_vocab(False), added)


def _encode(model: Any, texts: pa.Array) -> Ragged:
    strings = texts.to_numpy(zero_copy_only=False).tolist()
    return _ids_of(model.encode_batch_fast(strings, add_special_tokens=False))


def _ids_of(encodings: list[Any]) -> Ragged:
    rows = [each.ids for each in encodings]
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    items = np.fromiter(chain.from_iterable(rows), np.int64, int(lengths.sum()))
    return Ragged.of(narrowed(items), lengths)


def _unknown_id(model: Any) -> int | None:
    if hasattr(model.model, "unk_token"):
        return model.token_to_id(token) if (token := model.model.unk_token) else None
    id_: int | None = json.loads(model.to_str())["model"]["unk_id"]  # Unigram does not show it.
    return id_


def from_file(path: str, content: bytes) -> HuggingFace:
    def read_beside(name: str) -> bytes | None:
        try:
            with open_raw(posixpath.join(posixpath.dirname(without_query(path)), name)) as file:
                return file.read()
        except FileNotFoundError:
            return None

    return HuggingFace(content, read_beside)


def from_hub(name: str) -> HuggingFace:
    from seqfeed_service.tokenizers.hub import Repository

    repository = Repository(name)
    return HuggingFace(repository.tokenizer_json, repository.read)
