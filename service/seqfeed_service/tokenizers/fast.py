"""`fastokens`, which gives the ids of `tokenizers` many times as fast for byte-level BPE.

It is young, so it is trusted only so far. It gets only the kinds of tokenizer that
`tests/compare_tokenizers.py` has compared, and none of the texts on which the two might differ. A
share of what it makes is made again by `tokenizers`. So whether a worker uses it never shows.
"""

import json
import os
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeed.errors import DataError, printable
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.util.arrays import Ints, inverse, narrowed
from seqfeed_service.util.hashing import seed_of

VARIABLE = "SEQFEED_FAST_TOKENIZER"
_LIBRARY_MIN = (0, 23)  # Earlier ones were not compared, and know fewer of Unicode's letters.
_BYTES_MIN = 1 << 20  # Loading it takes as long as `tokenizers` does for so much text.
_CHECKED_BYTES, _CHECKED_SHARE = 32 << 10, 0.001  # The first is at the start.
# A later `tokenizers` may know a character that is unassigned today. And it takes the long s for an
# s where a pattern ignores case, which `fastokens` does not.
_DOUBTFUL = r"\x{17F}|[^\pL\pM\pN\pP\pS\pZ\p{Cc}\p{Cf}\p{Co}]"
_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_GPT2 = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}


def _split_by(pattern: str) -> list[dict[str, Any]]:
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    return [split | {"invert": False}, _GPT2 | {"use_regex": False}]


# Each kind is known by its normalizer, and by the steps of its pre-tokenizer.
_KINDS = {
    "GPT-2": (None, [_GPT2]),
    "SmolLM2": (None, [{"type": "Digits", "individual_digits": True}, _GPT2]),
    "Llama 3": (None, _split_by(_SPLIT % "{1,3}")),
    "Qwen": ({"type": "NFC"}, _split_by(_SPLIT % "")),
}


def kind_of(model: Any) -> str | None:
    """Name the kind of a `tokenizers.Tokenizer`, or return None if it is none that was compared."""
    normalizer, splitter = (
        json.loads(each.__getstate__()) if each else None
        for each in (model.normalizer, model.pre_tokenizer)
    )
    steps = (splitter or {}).get("pretokenizers", [splitter or {}])
    steps = [{key: own for key, own in step.items() if key != "trim_offsets"} for step in steps]
    options = ("unk_token", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
    if type(model.model).__name__ != "BPE" or any(getattr(model.model, key) for key in options):
        return None
    return next((name for name, own in _KINDS.items() if own == (normalizer, steps)), None)


class FastEncoder:
    def __init__(self, model: Any, exact: Callable[[pa.Array], Ragged]) -> None:
        """`exact` encodes with `model`, which is a `tokenizers.Tokenizer`."""
        self._model = model
        self._exact = exact
        self._bytes = 0
        self._checked_bytes = 0

    def encode(self, texts: pa.Array) -> Ragged:
        sizes = pc.binary_length(texts).to_numpy()
        self._bytes += int(sizes.sum())
        if self._bytes < _BYTES_MIN or self._engine is None or not len(texts):
            return self._exact(texts)
        doubtful = self._doubtful(texts)
        if not len(doubtful):
            return self._fast(texts, sizes)
        others = np.delete(np.arange(len(texts)), doubtful)
        made = [self._exact(texts.take(doubtful))]
        made += [self._fast(texts.take(others), sizes[others])] if len(others) else []
        return Ragged.concat(made).take(inverse(np.concatenate([doubtful, others])))

    def _fast(self, texts: pa.Array, sizes: Ints) -> Ragged:
        try:
            ids, offsets = self._engine.encode_batch_flat(
                texts.to_numpy(zero_copy_only=False).tolist()
            )
        except (ValueError, RuntimeError):  # Its regular expressions have limits of their own.
            return self._exact(texts)
        lengths = np.diff(np.frombuffer(offsets, "<i8"))
        tokens = Ragged.of(narrowed(np.frombuffer(ids, "<u4")), lengths)
        self._check(texts, tokens, sizes)
        return tokens

    def _check(self, texts: pa.Array, tokens: Ragged, sizes: Ints) -> None:
        """Make some rows again, from a random one on, until the share that is due is checked."""
        due = _CHECKED_BYTES + self._bytes * _CHECKED_SHARE - self._checked_bytes
        if due <= 0:
            return
        rows = np.roll(np.arange(len(texts)), seed_of(self._bytes) % len(texts))
        rows = rows[: sizes[rows].cumsum().searchsorted(due) + 1]
        self._checked_bytes += int(sizes[rows].sum())
        found, wanted = tokens.take(rows), self._exact(texts.take(rows))
        if np.array_equal(found.lengths, wanted.lengths) and np.array_equal(
            found.flat(), wanted.flat()
        ):
            return
        same = map(np.array_equal, found.rows(), wanted.rows())
        text = texts[int(rows[list(same).index(False)])].as_py()
        raise DataError(
            f"the libraries fastokens and tokenizers give different ids for the text "
            f"{printable(repr(text[:200]))}; set {VARIABLE}=0 for the service and its workers, "
            "empty their caches, and please report this"
        )

    def _doubtful(self, texts: pa.Array) -> Ints:
        rows = np.flatnonzero(~pc.string_is_ascii(texts).to_numpy(zero_copy_only=False))
        if len(rows):
            rows = rows[pc.match_substring_regex(texts.take(rows), _DOUBTFUL).to_numpy(False)]
        if self._unusual_tokens:
            has_one = pc.match_substring_regex(texts, self._unusual_tokens).to_numpy(False)
            rows = np.union1d(rows, np.flatnonzero(has_one))
        return rows

    @cached_property
    def _unusual_tokens(self) -> str:
        """A pattern for the added tokens that do more than match their own text."""
        model = self._model
        unusual = [
            token.content
            for token in model.get_added_tokens_decoder().values()
            if token.lstrip
            or token.rstrip
            or token.single_word
            or (token.special and model.encode_special_tokens)
        ]
        return "|".join("".join(f"\\x{{{ord(each):X}}}" for each in token) for token in unusual)

    @cached_property
    def _engine(self) -> Any:
        """It is None where `fastokens` is not to be used."""
        import tokenizers

        model = self._model
        version = tuple(map(int, re.findall(r"\d+", tokenizers.__version__)[:2]))
        # Such a token may be found only once the text is normalised.
        is_normalised = model.normalizer and any(
            token.normalized and not token.content.isascii()
            for token in model.get_added_tokens_decoder().values()
        )
        if os.environ.get(VARIABLE) == "0" or version < _LIBRARY_MIN:
            return None
        if not kind_of(model) or is_normalised:
            return None
        try:
            import fastokens

            return fastokens.Tokenizer.from_json_str(model.to_str())
        except (ImportError, ValueError):  # It has no build for this machine, or refuses the file.
            return None
