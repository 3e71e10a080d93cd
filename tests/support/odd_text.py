"""Odd strings, and each kind of tokenizer that `fastokens` is used for."""

import json
import random
import sys
import unicodedata
from functools import cache
from itertools import product

import pyarrow as pa
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from seqfeed_service.tokenizers.huggingface import HuggingFace

# transformers gives Llama 3's pattern in its converter, and Qwen's in that model's tokenizer.
_SPLITS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
KINDS = ["GPT-2", "SmolLM2", "Llama 3", "Qwen"]
BLANKS = [chr(code) for code in range(0x3001) if chr(code).isspace()]
PARTS = ["a", "b", "the", "The", "'s", "'S", "'ll", "'LL", "'\u017f", "'", "7", "2024", ".", "\0"]
PARTS += [
    "é",
    "e\u0301",
    "\u0301",
    "\u0958",
    "\u212b",
    "\u1100\u1161",
    "語",
    "。",
    "😀",
    "\u00b2",
    "\u0663",
]
PARTS += [
    "<e>",
    "<e",
    "<|x|>",
    "<m>",
    "\u200b",
    "\ufeff",
    "\u180e",
    "\r\n",
    *BLANKS,
    *[" ", "\n"] * 10,
]
CODES = [code for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]


def odd_strings(seed, count):
    """One part in twenty is any character at all, and one in twenty one of the first 12,288."""
    rng = random.Random(seed)

    def part():
        draw = rng.random()
        return (
            chr(CODES[rng.randrange(len(CODES) if draw < 0.05 else 0x3000)])
            if draw < 0.1
            else rng.choice(PARTS)
        )

    return ["".join(part() for _ in range(rng.randrange(24))) for _ in range(count)]


def around(codes):
    """Each character beside a letter, a digit, a mark, white space, an apostrophe and an accent."""
    parts = ["a", "1", ".", " ", "\n'", "a", "\u0323\u0301"]
    return [chr(code).join(parts) + unicodedata.normalize("NFD", chr(code)) for code in codes]


@cache
def _merges(vocabulary):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    if vocabulary == "pairs":  # Any two bytes merge, so the ids show where the text was split.
        pairs = list(product(alphabet, repeat=2))
        random.Random(0).shuffle(pairs)
        tokens = [*alphabet, *map("".join, pairs)]
        return {token: number for number, token in enumerate(tokens)}, pairs
    # These merges cross every edge between words, so a wrong split shows in the ids here too.
    model = Tokenizer(models.BPE())
    model.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(vocab_size=2000, initial_alphabet=alphabet, show_progress=False)
    model.train_from_iterator(odd_strings(-1, 2000), trainer)
    described = json.loads(model.to_str())["model"]
    return described["vocab"], list(map(tuple, described["merges"]))


def tokenizer_of(kind, vocabulary="trained"):
    model = Tokenizer(models.BPE(*_merges(vocabulary), ignore_merges=kind == "Llama 3"))
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=kind in KINDS[:2])]
    if kind == "SmolLM2":
        steps.insert(0, pre_tokenizers.Digits(individual_digits=True))
    elif kind != "GPT-2":
        pattern = _SPLITS.replace("DIGITS", r"\p{N}" + "{1,3}" * (kind == "Llama 3"))
        steps.insert(0, pre_tokenizers.Split(Regex(pattern), "isolated"))
    model.pre_tokenizer = pre_tokenizers.Sequence(steps) if len(steps) > 1 else steps[0]
    if kind == "Qwen":
        model.normalizer = normalizers.NFC()
    model.add_special_tokens(["<|x|>", AddedToken("<m>", lstrip=True)])
    model.add_tokens([AddedToken("<e>", normalized=False)])
    return model


def differing(model, batches):
    """The texts for which seqfeed gives other ids than the library does."""
    ours, found = HuggingFace(model.to_str().encode(), {}.get), []
    for texts in batches:
        tokens = ours.encode_all(pa.array(["not in the slice", *texts], pa.large_string())[1:])
        wanted = model.encode_batch_fast(texts, add_special_tokens=False)
        rows = zip(texts, tokens.rows(), wanted, strict=True)
        found += [text for text, row, own in rows if row.tolist() != own.ids]
    return found
