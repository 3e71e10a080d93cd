"""Tokenizers, one file a kind. Each library is imported only by a job that uses it."""

import json
from functools import cache
from pathlib import PurePosixPath

from seqfeed.errors import JobError
from seqfeed_service.files.remote import without_query
from seqfeed_service.files.streams import open_stream
from seqfeed_service.tokenizers.base import Bytes, Tokenizer


def load_tokenizer(name: str, vocabulary: str | None = None) -> Tokenizer:
    """With `vocabulary`, that file gives the ids of a SentencePiece model's pieces."""
    if vocabulary:
        return _load_renumbered(name, vocabulary)
    return Bytes() if name == "bytes" else _load(name)


def forget_tokenizers() -> None:
    """Drop the tokenizers that a job's fields shared, so the next job reads the files anew."""
    _load.cache_clear()
    _load_renumbered.cache_clear()


@cache
def _load(name: str) -> Tokenizer:
    try:
        return _read(name)
    except ValueError as fault:
        raise JobError(f"{name} cannot be used as a tokenizer: {fault}") from None


@cache
def _load_renumbered(name: str, path: str) -> Tokenizer:
    from seqfeed_service.tokenizers import renumbered, sentencepiece, vocabulary

    if not isinstance(model := load_tokenizer(name), sentencepiece.SentencePiece):
        raise JobError(
            f"vocabulary numbers the pieces of a SentencePiece model, and {name} is none"
        )
    try:
        if not isinstance(ids := _read(path, may_have_counts=True), vocabulary.Vocabulary):
            raise ValueError("it is a tokenizer of its own")
        return renumbered.Renumbered(model, ids)
    except ValueError as fault:
        raise JobError(f"{path} cannot be used as a vocabulary: {fault}") from None


def _read(name: str, *, may_have_counts: bool = False) -> Tokenizer:
    from seqfeed_service.tokenizers import huggingface, sentencepiece, vocabulary

    if name.startswith("hf:"):
        return huggingface.from_hub(name.removeprefix("hf:"))
    with open_stream(name) as file:
        content = file.read()
    suffixes = PurePosixPath(without_query(name).lower()).suffixes
    if ".json" in suffixes:
        # As in Marian, a token may hold control characters, and its first entry counts.
        tree = json.loads(content, strict=False, object_pairs_hook=lambda pairs: dict(pairs[::-1]))
        if isinstance(tree, dict) and isinstance(tree.get("model"), dict):
            return huggingface.from_file(name, content)
        return vocabulary.from_mapping(tree)
    if ".yml" in suffixes or ".yaml" in suffixes:
        return vocabulary.from_yaml(content)
    if ".model" in suffixes or ".spm" in suffixes:
        return sentencepiece.SentencePiece(content)
    if may_have_counts and vocabulary.has_counts(content):
        return vocabulary.from_fairseq(content)
    return vocabulary.from_lines(content)
