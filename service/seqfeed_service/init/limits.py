"""Fits a draft's limits, packing and batch size to the lengths that a trial has shown."""

import math

import numpy as np

from seqfeed_service.init.draft import Draft, Line
from seqfeed_service.init.guess import Kind, TokenizerChoice
from seqfeed_service.init.speech import WHISPER_AUDIO
from seqfeed_service.init.trial import Outcome, Trial

_MEMORY = "Raise it until a batch fills your device."
_CONTEXT = "It must fit your model's context."
_BATCH_TOKENS = 4096
_CHAT_LENGTH_MAX = 8192
_ROW_LENGTH_MAX = 1024  # Every language model takes so many tokens, and GPT-2 takes no more.
_SPEECH_RATE = 16_000
_CLIP_SECONDS = (2, 5, 10, 20, 30, 60)
_CLIP_USUAL_S = 30
_BATCH_SECONDS = 200


def fit_limits(draft: Draft, kind: Kind, tokenizer: TokenizerChoice, trial: Trial) -> None:
    seen = trial.run(draft)
    if not seen.lengths:
        draft.batch["max_rows"] = Line(32, _MEMORY)
    elif kind is Kind.DOCUMENTS:
        _pack(draft, seen)
    elif kind is Kind.SPEECH and WHISPER_AUDIO in draft.fields:
        _fit_whisper(draft, tokenizer)
    elif kind is Kind.SPEECH and "audio" in draft.fields:
        _fit_audio(draft, seen, trial)
    elif kind is Kind.SPEECH:
        length = _covering(seen, ["feats"])
        draft.fields["feats"]["max_length"] = Line(length, "Longer utterances are dropped.")
        draft.batch["max_tokens"] = Line({"feats": max(length, 20_000)}, "This counts frames.")
    elif kind is Kind.RECORDS:
        _limit_tokens(draft, _covering(seen, list(seen.lengths)))
    else:
        _fit_text(draft, kind, seen, tokenizer)


def _fit_text(draft: Draft, kind: Kind, seen: Outcome, tokenizer: TokenizerChoice) -> None:
    names = list(seen.lengths)
    length = _covering(seen, names)
    if kind is not Kind.PAIRS and tokenizer.is_given:
        length = min(length, _CHAT_LENGTH_MAX)
    for name in names:
        keys, is_first = draft.fields[name], name == names[0]
        if kind is Kind.PAIRS and "tokenizer" in keys:
            _drop_empty(draft, name, "This drops a pair with an empty side." * is_first)
        fate = _CONTEXT if kind is Kind.CONVERSATIONS else "A pair with a longer side is dropped."
        keys["max_length"] = Line(length, fate * is_first)
        if kind is Kind.CONVERSATIONS:
            keys["too_long"] = Line("crop")
    _limit_tokens(draft, length)


def _limit_tokens(draft: Draft, length: int) -> None:
    remark = f"This is rows times the longest row. {_MEMORY}"
    draft.batch["max_tokens"] = Line(max(_BATCH_TOKENS, length), remark)


def _drop_empty(draft: Draft, name: str, remark: str) -> None:
    keys = draft.fields[name]
    has_eos = "eos" not in keys or keys["eos"].value
    keys["min_length"] = Line(2 if has_eos else 1, remark)


def _pack(draft: Draft, seen: Outcome) -> None:
    lengths = seen.lengths["input_ids"]
    if lengths.min() <= 1 and "tokenizer" in draft.fields["input_ids"]:
        _drop_empty(draft, "input_ids", "This drops empty documents and blank lines.")
    length = min(_covering(seen, ["input_ids"]), _ROW_LENGTH_MAX)
    draft.pack["field"] = Line("input_ids", "Documents follow each other in rows of one length.")
    draft.pack["length"] = Line(length).assuming(
        f"Rows have {length:,} tokens. Set your model's context length here."
    )
    draft.batch["max_rows"] = Line(_BATCH_TOKENS // length, _MEMORY)


def _fit_audio(draft: Draft, seen: Outcome, trial: Trial) -> None:
    keys, rate = draft.fields["audio"], min(max(seen.rates), _SPEECH_RATE)
    keys["sample_rate"] = Line(rate, "This is the clips' own rate.")
    if seen.rates != {rate}:
        rates = " and ".join(f"{each:,}" for each in sorted(seen.rates))
        keys["sample_rate"] = Line(rate).assuming(
            f"The clips have {rates} Hz, and are resampled to {rate:,} Hz."
        )
        seen = trial.run(draft)
    seconds = seen.lengths["audio"] / rate
    needed = _needed(seen, "audio") / rate
    steps = [each for each in _CLIP_SECONDS if each >= (needed if seen.is_whole else _CLIP_USUAL_S)]
    fitting = (each for each in steps if each >= np.quantile(seconds, 0.99))
    longest = next(fitting, 60 * math.ceil(needed / 60))
    keys["max_seconds"] = Line(longest, "Longer clips are dropped.")
    if longest > _CLIP_SECONDS[-1]:
        keys["max_seconds"] = keys["max_seconds"].assuming(
            "The recordings are long, and are taken whole. To cut them, add a [chunk] table."
        )
    draft.transform["call"] = Line("fbank").assuming(
        "The model is taken to want log-mel filterbanks. For waveforms, remove this table."
    )
    draft.transform["args"] = Line(
        {"field": "audio", "bins": 80 if rate > 8000 else 40, "fast": True}
    )
    batch_seconds = min(10 * math.ceil(3.2 * float(np.median(seconds))), _BATCH_SECONDS)
    remark = f"This is rows times the longest clip. {_MEMORY}"
    draft.batch["max_seconds"] = Line(max(batch_seconds, longest), remark)


def _fit_whisper(draft: Draft, tokenizer: TokenizerChoice) -> None:
    keys = draft.fields[WHISPER_AUDIO]
    keys["sample_rate"] = Line(_SPEECH_RATE)
    keys["max_seconds"] = Line(30, "Whisper takes no more, so longer clips are dropped.")
    if "labels" in draft.fields:
        draft.fields["labels"]["max_length"] = Line(448, "This is Whisper's limit too.")
    # Large-v3 brought both Cantonese and 128 bins.
    bins = 80 if tokenizer.loaded.token_id("<|yue|>") is None else 128
    draft.transform["call"] = Line("whisper_fbank")
    draft.transform["args"] = Line({"field": WHISPER_AUDIO, "bins": bins})
    draft.batch["max_rows"] = Line(8, _MEMORY)


def _covering(seen: Outcome, names: list[str]) -> int:
    """Return a power of two that all but outliers fit. A sample may have missed the long ones."""
    needed = max(_needed(seen, name) for name in names)
    return max(1 << (needed - 1).bit_length(), 64 if seen.is_whole else 256)


def _needed(seen: Outcome, name: str) -> int:
    """Return twice the length that 99% of the examples have, or the greatest if that is less."""
    lengths = seen.lengths[name]
    twice = 2 * int(np.quantile(lengths, 0.99, method="higher"))
    return min(twice, int(lengths.max())) if seen.is_whole else twice
