"""Word vocabularies as Marian has them. Text is split on the space character alone."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeed_service.basics.arrays import narrowed
from seqfeed_service.basics.keyed import digest
from seqfeed_service.fields.columns import Unfit
from seqfeed_service.fields.ragged import Ragged
from seqfeed_service.fields.tokenizers.base import Tokenizer
from seqfeed_service.fields.values import split_words


class Vocabulary(Tokenizer):
    def __init__(self, ids: dict[str, int]) -> None:
        if not ids:
            raise ValueError("it has no tokens")
        # Byte-level BPE's space and line end, and WordPiece's marks.
        if ids.keys() >= {"\u0120", "\u010a", "\u0120the"} or ids.keys() >= {"[UNK]", "##s"}:
            raise ValueError(
                "it lists the pieces of a Hugging Face tokenizer, but not how to split text into "
                'them; name its tokenizer.json, or "hf:NAME"'
            )
        self._ids = ids
        self._tokens = {id_: token for token, id_ in ids.items()}
        self.size = max(self._tokens) + 1
        self.digest = digest(sorted(ids.items()))
        # Older maps keep the end of a sentence at 0 and the unknown word at 1, under other names.
        self.unknown_id = ids.get("<unk>", 1 if self._tokens.get(1) == "UNK" else None)
        eos = ids.get("</s>", 0 if self._tokens.get(0) == "eos" else None)
        found = {"bos": ids.get("<s>"), "eos": eos, "pad": ids.get("<pad>")}
        self.specials = {kind: id_ for kind, id_ in found.items() if id_ is not None}

    def encode_all(self, texts: pa.Array) -> Ragged:
        lengths, words = split_words(texts, lambda each: pc.split_pattern(each, " "))
        distinct = words.dictionary_encode()
        types = distinct.dictionary.to_pylist()
        ids = [self._ids.get(word, self.unknown_id) for word in types]
        if None in ids:
            raise Unfit(f"the vocabulary has neither {types[ids.index(None)][:60]!r} nor <unk>")
        return Ragged.of(narrowed(np.array(ids, np.int64))[distinct.indices.to_numpy()], lengths)

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self._tokens.get(int(each), "<unk>") for each in ids)

    def token_id(self, token: str) -> int | None:
        return self._ids.get(token)


def from_mapping(tree: Any) -> Vocabulary:
    if not isinstance(tree, dict):
        raise ValueError("a vocabulary maps each token to its id")
    for token, id_ in tree.items():
        if not str(id_).isdecimal():
            raise ValueError(f"the id of {token!r} is {repr(id_)[:60]}, not a whole number")
    return Vocabulary({token: int(id_) for token, id_ in tree.items()})


def from_yaml(content: bytes) -> Vocabulary:
    import yaml

    # The base loader gives strings only, so tokens such as no, null and 007 stay as they are.
    loader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        return from_mapping(yaml.load(content, loader))
    except yaml.YAMLError as fault:
        raise ValueError(fault) from None


def from_lines(content: bytes) -> Vocabulary:
    try:
        lines = content.decode("utf-8-sig").rstrip("\r\n").split("\n")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8; a SentencePiece model's name ends in .model") from None
    ids: dict[str, int] = {}
    for id_, line in enumerate(lines):
        token = line.removesuffix("\r")
        if not token or token in ids or " " in token or "\t" in token:
            raise ValueError(
                f"line {id_ + 1}, {token[:60]!r}, is blank, repeated or more than one token; "
                "a plain vocabulary has one token on each line"
            )
        ids[token] = id_
    return Vocabulary(ids)
