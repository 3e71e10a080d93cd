"""Tokenizing each distinct word once gives the very ids that the library gives the whole text."""

import json
import random
import sys

import pyarrow as pa
import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, trainers

from seqfeed_service.tokenizers import words
from seqfeed_service.tokenizers.huggingface import HuggingFace

BLANKS = [chr(code) for code in range(sys.maxunicode) if chr(code).isspace()]
PARTS = ["a", "b", "the", "'s", "'", "7", ".", "é", "語", "。", "«", "😀", "\0", "<e>"]
PARTS += ["\u0445", "\u0420"]  # Their UTF-8 ends as that of some white space does.
PARTS += ["\u200b", "\ufeff", "\u180e", *BLANKS, *[" ", "\n"] * 10]


def drawn(seed, count=400):
    rng = random.Random(seed)
    return ["".join(rng.choices(PARTS, k=rng.randrange(30))) for _ in range(count)]


@pytest.fixture(scope="module")
def trained():
    """Its merges cross every edge between words, so a wrong cut shows in the ids."""
    model = Tokenizer(models.BPE())
    model.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=3000, initial_alphabet=alphabet, show_progress=False)
    model.train_from_iterator(drawn(0, 3000), trainer)
    model.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return model.to_str()


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(words, "_BYTES_MIN", 1)
    monkeypatch.setattr(words, "_DISTINCT_SHARE_MAX", 1)


def encoded(model, texts):
    """The ids, and the strings that the library was asked for."""
    ours, asked = HuggingFace(model.to_str().encode(), lambda name: None), []
    encode = ours._encode
    ours._encode = lambda strings: asked.extend(strings.to_pylist()) or encode(strings)
    found = ours.encode_all(pa.array(["not in the slice", *texts], pa.large_string())[1:])
    return [row.tolist() for row in found.rows()], asked


def whole(model, texts):
    return [model.encode(text, add_special_tokens=False).ids for text in texts]


@pytest.mark.parametrize("options", [{}, {"lstrip": True}, {"single_word": True}])
@pytest.mark.parametrize(
    "digits", [None, pre_tokenizers.Digits(True), pre_tokenizers.Digits(False)]
)
def test_words_give_the_ids_of_whole_texts(trained, always, options, digits):
    model, texts = Tokenizer.from_str(trained), ["", *drawn(1, 3000), "", " ", ""]
    if digits:
        model.pre_tokenizer = pre_tokenizers.Sequence([digits, model.pre_tokenizer])
    model.add_special_tokens([AddedToken("<e>", **options)])
    ids, asked = encoded(model, texts)
    assert ids == whole(model, texts)
    assert len(asked) == len(set(asked)) > len(texts)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: setattr(m, "normalizer", normalizers.Strip()),
        lambda m: setattr(m, "pre_tokenizer", pre_tokenizers.ByteLevel(add_prefix_space=True)),
        lambda m: setattr(m.pre_tokenizer, "use_regex", False),
        lambda m: setattr(m, "pre_tokenizer", None),
        lambda m: m.add_tokens([AddedToken("<e>", rstrip=True)]),
        lambda m: m.add_tokens(["a "]),
        lambda m: m.add_tokens([".\n"]),
    ],
)
def test_a_tokenizer_that_looks_across_words_gets_whole_texts(trained, always, change):
    model, texts = Tokenizer.from_str(trained), drawn(2)
    change(model)
    assert encoded(model, texts) == (whole(model, texts), texts)


def test_dropout_is_switched_off(trained, always):
    described = json.loads(trained)
    described["model"]["dropout"] = 0.5
    texts = drawn(3)
    ids, _ = encoded(Tokenizer.from_str(json.dumps(described)), texts)
    assert ids == whole(Tokenizer.from_str(trained), texts)


def test_only_much_text_that_repeats_is_split(trained):
    model = Tokenizer.from_str(trained)
    assert encoded(model, ["a b a b"] * 20_000)[1] == ["a", " b", " a"]
    assert encoded(model, ["a b a b"])[1] == ["a b a b"]
    numbers = [" ".join(map(str, range(10**6, 10**6 + 20_000)))]
    assert encoded(model, numbers)[1] == numbers
