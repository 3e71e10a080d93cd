"""Small tokenizer models of each kind, which the real libraries train on made-up text."""

import io
import random
from functools import cache

import sentencepiece
import tokenizers

_random = random.Random(0)
WORDS = ["".join(_random.choices("abde2é", k=_random.randint(2, 6))) for _ in range(200)]
TEXTS = [" ".join(_random.choices(WORDS, k=8)) for _ in range(300)]
KINDS = ["unigram", "unigram bytes", "unigram across", "bpe", "bpe bytes", "hf", "hf affixes"]


@cache
def model_of(kind):
    if kind.startswith("hf"):
        affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
        affixes = affixes if "affixes" in kind else {}
        model = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", **affixes))
        model.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        options = {"vocab_size": 80, "special_tokens": ["<unk>", "<2de>"], "show_progress": False}
        model.train_from_iterator(TEXTS, tokenizers.trainers.BpeTrainer(**options, **affixes))
        return model.to_str().encode()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS),
        model_writer=(file := io.BytesIO()),
        model_type=kind.split()[0],
        vocab_size=80 + 256 * ("bytes" in kind),
        byte_fallback="bytes" in kind,
        split_by_whitespace="across" not in kind,
        user_defined_symbols=["<2de>"],
        minloglevel=2,
    )
    return file.getvalue()
