"""Vocabularies as Marian's `DefaultVocab` reads them, and sampling with user-defined symbols."""

import io
import json
import random
from collections import Counter

import numpy as np
import pytest
import sentencepiece

from seqfeed_service.tokenizers.sentencepiece import SentencePiece
from support.containers import read_fields, saved

TEXT = "a a a a a a a a a a a a a a a a a a a a"  # So that one unknown word is no cause to warn.


def ids_of(folder, name, content, text):
    field = {"tokenizer": saved(folder, name, content).name}
    [row] = read_fields(folder, saved(folder, "a.txt", text), {"text": field})["text"]
    return row


@pytest.mark.parametrize("name", ["v.yml", "v.json"])
@pytest.mark.parametrize(
    ("ids", "unknown", "eos"),
    [
        ({"</s>": 0, "UNK": 1, "a": 2, "<unk>": 3}, 1, 0),
        ({"eos": 0, "<unk>": 1, "a": 2, "</s>": 3}, 1, 0),
        ({"a": 2}, 1, 0),
        ({"a": 2, "</s>": 3, "<unk>": 4}, 1, 0),
        ({"b": 0, "c": 1, "a": 2, "</s>": 3, "<unk>": 4, "UNK": 5}, 4, 3),
        ({"</s>": 0.0, "<unk>": 1.0, "a": 2.0}, 1, 0),
    ],
)
def test_a_map_reserves_the_ids_0_and_1(tmp_path, name, ids, unknown, eos):
    assert ids_of(tmp_path, name, json.dumps(ids), f"{TEXT} zz")[-3:] == [2, unknown, eos]


def test_a_plain_list_does_not_and_shares_no_cache_with_the_map(tmp_path):
    tokens = ["</s>", "UNK", "a", "<unk>"]
    as_map = json.dumps({token: id_ for id_, token in enumerate(tokens)})
    assert ids_of(tmp_path, "v.txt", "\n".join(tokens), f"{TEXT} zz")[-2] == 3
    assert ids_of(tmp_path, "v.json", as_map, f"{TEXT} zz")[-2] == 1


@pytest.mark.parametrize(
    ("name", "entry", "between", "whole"),
    [
        ("v.yml", "{}: {}", "\n", "{}"),
        ("v.yml", '"{}": {}', "\r\n", "\ufeff{}"),
        ("v.json", '"{}": {}', ",", "{{{}}}"),
    ],
)
def test_tokens_may_hold_controls_and_the_first_entry_counts(tmp_path, name, entry, between, whole):
    odd = ["it\x92s", "\x7f", "\x01", "\ufffe", "a\x85b", "\u2028", "x\ufeff", "\U00100000"]
    tokens = ["</s>", "<unk>", *odd, odd[0]]
    content = whole.format(between.join(entry.format(t, n) for n, t in enumerate(tokens)))
    assert ids_of(tmp_path, name, content, " ".join(odd)) == [*range(2, 10), 0]


def trained(**options):
    rng, model = random.Random(0), io.BytesIO()
    words = ["".join(rng.choices("abde2", k=rng.randint(2, 6))) for _ in range(200)]
    texts = [" ".join(rng.choices(words, k=8)) for _ in range(300)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        vocab_size=60 + 256 * options.get("byte_fallback", False),
        user_defined_symbols=["<2de>", "<mask>"],
        minloglevel=2,
        **options,
    )
    return model.getvalue()


@pytest.mark.long
@pytest.mark.parametrize("options", [{}, {"byte_fallback": True}, {"required_chars": "<>"}])
def test_sampling_keeps_symbols_whole_and_draws_the_rest_as_the_library_does(options):
    content, text, count = trained(**options), "<2de> abba dead<mask>", 2000
    library = sentencepiece.SentencePieceProcessor(model_proto=content)
    symbols = set(library.piece_to_id(["<2de>", "<mask>"]))
    ours, draws = SentencePiece(content), (np.arange(count) + 0.5) / count
    found = Counter(tuple(ours.sample(text, 0.2, draw).tolist()) for draw in draws)
    assert len(found) > 3
    assert all(symbols <= set(way) for way in found)
    # The library's own sampler spells a symbol out now and then.
    drawn = library.encode([text] * 10 * count, enable_sampling=True, alpha=0.2, nbest_size=64)
    theirs = Counter(tuple(way) for way in drawn if symbols <= set(way))
    assert max(abs(found[way] / count - theirs[way] / theirs.total()) for way in theirs) < 0.03
