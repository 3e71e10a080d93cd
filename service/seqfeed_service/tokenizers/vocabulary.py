"""Word vocabularies as Marian has them. Text is split on the space character alone."""

import codecs
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import Unfit
from seqfeed_service.columns.values import split_words
from seqfeed_service.tokenizers.base import Tokenizer
from seqfeed_service.tokenizers.word_spans import WordSpans, count_words
from seqfeed_service.util.arrays import Array, Ints, counts_before, narrowed
from seqfeed_service.util.hashing import fingerprint_of

# Marian's YAML library takes these for text. PyYAML refuses them, or ends a line at them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_PRIVATE_USE = range(0x100000, 0x10FFFE)
_FAIRSEQ_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")  # Its dictionaries list only what follows.
_COUNTED = re.compile(r"(?P<token>.+?) -?\d+(?P<overwrites> #fairseq:overwrite)? *")


class Vocabulary(Tokenizer):
    def __init__(self, ids: dict[str, int], *, is_map: bool) -> None:
        if not ids:
            raise ValueError("it has no tokens")
        # These tokens give away byte-level BPE (its space and line end) and WordPiece.
        if ids.keys() >= {"\u0120", "\u010a", "\u0120the"} or ids.keys() >= {"[UNK]", "##s"}:
            raise ValueError(
                "it lists the pieces of a Hugging Face tokenizer, but not how to split text into "
                'them; name its tokenizer.json, or "hf:NAME"'
            )
        self._ids = ids
        self._tokens = {id_: token for token, id_ in sorted(ids.items())}
        self.size = max(self._tokens) + 1
        self.fingerprint = fingerprint_of(sorted(ids.items()))
        eos = self._reserved("</s>", "eos", 0, is_map=is_map)
        self.unknown_id = self.options = self._reserved("<unk>", "UNK", 1, is_map=is_map)
        found = {"bos": ids.get("<s>"), "eos": eos, "pad": ids.get("<pad>")}
        self.specials = {kind: id_ for kind, id_ in found.items() if id_ is not None}

    def encode_all(self, texts: pa.Array) -> Ragged:
        lengths, words = _split(texts)
        distinct = words.dictionary_encode()
        types = distinct.dictionary.to_pylist()
        ids = [self._ids.get(word, self.unknown_id) for word in types]
        if None in ids:
            raise Unfit(f"the vocabulary has neither {types[ids.index(None)][:60]!r} nor <unk>")
        return Ragged.of(narrowed(np.array(ids, np.int64))[distinct.indices.to_numpy()], lengths)

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self._tokens.get(int(each), "<unk>") for each in ids)

    def word_spans(self, texts: pa.Array, tokens: Ragged, words: Ints) -> WordSpans:
        counts = count_words(_split(texts)[1])  # A token may hold white space of another kind.
        firsts = counts_before(counts, tokens.lengths)
        return WordSpans(firsts, firsts + np.maximum(counts - 1, 0))

    def pieces(self) -> list[str]:
        return [self._tokens.get(id_, "<unk>") for id_ in range(self.size)]

    def token_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def _reserved(self, token: str, old_name: str, old_id: int, *, is_map: bool) -> int | None:
        """Return the id of a reserved token, or None if the vocabulary lacks it.

        Nematus's maps keep it at `old_id`, under `old_name` or under no name. In a map, Marian
        takes that id even if `token` is listed too.
        """
        there = self._tokens.get(old_id, "")
        if is_map and there in ("", old_name) and old_id < self.size:
            self._tokens[old_id] = there or token
            return old_id
        return self._ids.get(token, old_id if there == old_name else None)


def _split(texts: pa.Array) -> tuple[Array, pa.Array]:
    return split_words(texts, lambda each: pc.split_pattern(each, " "))


def from_mapping(tree: Any) -> Vocabulary:
    if not isinstance(tree, dict):
        raise ValueError("a vocabulary maps each token to its id")
    return Vocabulary({token: _id_of(token, id_) for token, id_ in tree.items()}, is_map=True)


def _id_of(token: str, id_: object) -> int:
    if str(id_).isdecimal():
        return int(str(id_))
    with suppress(ValueError):  # pandas writes 12 as 12.0.
        if (number := float(str(id_))).is_integer() and 0 <= number < 2**53:
            return int(number)
    raise ValueError(f"the id of {token!r} is {repr(id_)[:60]}, not a whole number")


def from_yaml(content: bytes) -> Vocabulary:
    import yaml

    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_wide else "utf-8-sig")
    # While PyYAML parses, a character that the file does not use stands in for each control.
    controls = map(ord, set(_CONTROLS.findall(text)))
    unused = (code for code in _PRIVATE_USE if chr(code) not in text)
    hidden = dict(zip(controls, unused, strict=False))
    shown = {stand_in: control for control, stand_in in hidden.items()}
    # Nodes hold strings only, so tokens such as no, null and 007 stay as they are.
    loader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        root = yaml.compose(text.translate(hidden), loader)
    except yaml.YAMLError as fault:
        raise ValueError(fault) from None
    if not isinstance(root, yaml.MappingNode) or not all(
        isinstance(node, yaml.ScalarNode) for pair in root.value for node in pair
    ):
        raise ValueError("a vocabulary maps each token to its id")
    # Of a token that is listed twice, Marian keeps the first.
    return from_mapping({key.value.translate(shown): id_.value for key, id_ in root.value[::-1]})


def has_counts(content: bytes) -> bool:
    return bool(_COUNTED.fullmatch(_lines(content)[0]))


def from_fairseq(content: bytes) -> Vocabulary:
    """Read fairseq's dictionary, which has a token and its count on each line."""
    ids = {token: id_ for id_, token in enumerate(_FAIRSEQ_SPECIALS)}
    for number, line in enumerate(_lines(content)):
        # A line may be flagged to overwrite an earlier one, but a special token then has two ids.
        found = _COUNTED.fullmatch(line)
        may_repeat = found and found["overwrites"] and found["token"] not in _FAIRSEQ_SPECIALS
        if not found or (found["token"] in ids and not may_repeat):
            raise ValueError(
                f"line {number + 1}, {line[:60]!r}, is repeated, or not a token and its count as "
                "in fairseq's dict.txt"
            )
        ids[found["token"]] = len(_FAIRSEQ_SPECIALS) + number
    return Vocabulary(ids, is_map=False)


def _lines(content: bytes) -> list[str]:
    try:
        lines = content.decode("utf-8-sig").rstrip("\r\n").split("\n")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8; a SentencePiece model's name ends in .model") from None
    return [line.removesuffix("\r") for line in lines]


def from_lines(content: bytes) -> Vocabulary:
    ids: dict[str, int] = {}
    for id_, token in enumerate(_lines(content)):
        if not token or token in ids or " " in token or "\t" in token:
            raise ValueError(
                f"line {id_ + 1}, {token[:60]!r}, is blank, repeated or more than one token; "
                "a plain vocabulary has one token on each line"
            )
        ids[token] = id_
    return Vocabulary(ids, is_map=False)
