"""`tokenizer.json`, from a file or from the Hugging Face hub."""

import json
import posixpath
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from seqfeed.errors import JobError
from seqfeed_service.basics.arrays import narrowed
from seqfeed_service.basics.keyed import digest
from seqfeed_service.fields.ragged import Ragged
from seqfeed_service.fields.tokenizers.base import Tokenizer
from seqfeed_service.fields.tokenizers.words import encode_by_words
from seqfeed_service.formats.streams import open_raw


class HuggingFace(Tokenizer):
    def __init__(self, content: bytes, read_beside: Callable[[str], bytes | None]) -> None:
        import tokenizers

        try:
            self._model = tokenizers.Tokenizer.from_str(content.decode("utf-8-sig"))
        except Exception as fault:  # The library raises nothing narrower.
            raise ValueError(fault) from None
        # A saved tokenizer may truncate and pad; both are the job's to decide.
        self._model.no_truncation()
        self._model.no_padding()
        self._keeps_words_apart = _keeps_words_apart(self._model)
        self.digest = digest(content)
        self.size = max(self._model.get_vocab().values(), default=-1) + 1
        self.unknown_id = _unknown_id(self._model)
        named, numbered = (
            json.loads(read_beside(name) or "{}")
            for name in ("tokenizer_config.json", "config.json")
        )
        found = {kind: self._special(kind, named, numbered) for kind in ("bos", "eos", "pad")}
        self.specials = {kind: id_ for kind, id_ in found.items() if id_ is not None}

    def encode_all(self, texts: pa.Array) -> Ragged:
        if self._keeps_words_apart:
            return encode_by_words(texts, self._encode)
        return self._encode(texts)

    def decode(self, ids: Iterable[int]) -> str:
        known = [int(each) for each in ids if each >= 0]
        return str(self._model.decode(known, skip_special_tokens=False))

    def token_id(self, token: str) -> int | None:
        id_: int | None = self._model.token_to_id(token)
        return id_

    def _encode(self, texts: pa.Array) -> Ragged:
        strings = texts.to_numpy(zero_copy_only=False).tolist()
        rows = [
            each.ids for each in self._model.encode_batch_fast(strings, add_special_tokens=False)
        ]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        items = np.fromiter(chain.from_iterable(rows), np.int64, int(lengths.sum()))
        return Ragged.of(narrowed(items), lengths)

    def _special(self, kind: str, named: dict[str, Any], numbered: dict[str, Any]) -> int | None:
        if token := named.get(f"{kind}_token"):
            return self.token_id(token["content"] if isinstance(token, dict) else token)
        id_ = numbered.get(f"{kind}_token_id")
        id_ = id_[0] if isinstance(id_, list) and id_ else id_
        return id_ if isinstance(id_, int) and id_ >= 0 else None


def _unknown_id(model: Any) -> int | None:
    if hasattr(model.model, "unk_token"):
        return model.token_to_id(token) if (token := model.model.unk_token) else None
    id_: int | None = json.loads(model.to_str())["model"]["unk_id"]  # Unigram does not show it.
    return id_


def _keeps_words_apart(model: Any) -> bool:
    """Whether it is sure to give a word the same ids wherever it stands.

    GPT-2's pattern ends a match where white space follows anything else, never looks behind, and
    looks ahead only from white space. The model then sees each match by itself.
    """
    from tokenizers.pre_tokenizers import ByteLevel

    splitter, added = model.pre_tokenizer, model.get_added_tokens_decoder().values()
    return (
        model.normalizer is None
        and isinstance(splitter, ByteLevel)
        and splitter.use_regex
        and not splitter.add_prefix_space
        and not getattr(model.model, "dropout", None)
        and not any(token.rstrip or {" ", "\n"} & set(token.content) for token in added)
    )


def from_file(path: str, content: bytes) -> HuggingFace:
    def read_beside(name: str) -> bytes | None:
        try:
            with open_raw(posixpath.join(posixpath.dirname(path), name)) as file:
                return file.read()
        except FileNotFoundError:
            return None

    return HuggingFace(content, read_beside)


def from_hub(name: str) -> HuggingFace:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    repository, _, revision = name.partition("@")

    def download(file: str) -> bytes:
        return Path(hf_hub_download(repository, file, revision=revision or None)).read_bytes()

    def read_beside(file: str) -> bytes | None:
        try:
            return download(file)
        except EntryNotFoundError:
            return None

    try:
        return HuggingFace(download("tokenizer.json"), read_beside)
    except Exception as fault:  # The hub's and its HTTP client's errors share no base.
        cause = next((line for line in str(fault).splitlines() if line), type(fault).__name__)
        raise JobError(
            f"cannot get tokenizer.json for hf:{name} ({cause}); check the name, or download the "
            "file and give its path"
        ) from None
