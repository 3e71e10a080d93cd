"""Sampling from all splits, and BPE dropout, beside the libraries' own draws."""

import gzip
import json
from collections import Counter
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
import sentencepiece
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import seqfeed
from seqfeed_service.tokenizers.huggingface import HuggingFace
from seqfeed_service.tokenizers.sentencepiece import SentencePiece
from seqfeed_service.tokenizers.symbols import PairTable
from support.jobs import SHARED, needs_shared, read_epoch, reference, rows, write_job
from support.models import KINDS, TEXTS, WORDS, model_of


@cache
def tokenizer_of(kind):
    is_hf = kind.startswith("hf")
    return HuggingFace(model_of(kind), lambda _: None) if is_hf else SentencePiece(model_of(kind))


def ours(kind, texts, amount, seeds=None):
    own = tokenizer_of(kind)
    split = own.sample_all if "unigram" in kind else own.encode_with_dropout
    seeds = np.array(range(len(texts)) if seeds is None else seeds, np.uint64)
    return [row.tolist() for row in split(pa.array(texts, pa.large_string()), amount, seeds).rows()]


def theirs(kind, texts, amount):
    if kind.startswith("hf"):
        model = tokenizers.Tokenizer.from_str(model_of(kind).decode())
        model.model.dropout = amount
        return [each.ids for each in model.encode_batch(texts)]
    model = sentencepiece.SentencePieceProcessor(model_proto=model_of(kind))
    return model.encode(texts, enable_sampling=amount > 0, alpha=amount, nbest_size=-1)


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("amount", [0.1, 0.5])
def test_each_split_is_as_likely_as_in_the_library(kind, amount):
    texts = [f"{WORDS[0]}{WORDS[1]} 語 {WORDS[2]}"] * 30_000
    found, right = (Counter(map(tuple, each(kind, texts, amount))) for each in (ours, theirs))
    assert len(right) > 3
    for way in found | right:  # The library's draws have no seed, so this allows six deviations.
        assert abs(found[way] - right[way]) <= 6 * (found[way] + right[way]) ** 0.5


@pytest.mark.parametrize("kind", [each for each in KINDS if "unigram" not in each])
def test_without_dropout_the_merges_give_the_librarys_split(kind):
    texts = [*TEXTS, "", "".join(WORDS), "aaaaaaa", f"<2de>{WORDS[0]} 語語"]
    assert ours(kind, texts, 0.0) == theirs(kind, texts, 0.0)


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
@given(texts=st.lists(st.lists(st.sampled_from([*WORDS[:9], " ", "語", "<2de>"])).map("".join)))
def test_a_row_keeps_its_text_and_does_not_depend_on_its_neighbours(kind, texts):
    own, found = tokenizer_of(kind), ours(kind, texts, 0.3)
    assert found == [ours(kind, [text], 0.3, [n])[0] for n, text in enumerate(texts)]
    for text, row in zip(texts, found, strict=True):
        assert row.count(own.token_id("<2de>")) == text.count("<2de>")
        texts_back = [own.decode(each) for each in (row, own.encode(text))]
        assert len({each.replace("##", "").replace(" ", "") for each in texts_back}) == 1


@given(st.dictionaries(st.tuples(*[st.integers(0, 40)] * 2), st.integers(0, 99), max_size=300))
def test_the_table_of_pairs_is_a_dict(entries):
    pairs = np.indices((41, 41)).reshape(2, -1)
    right = [entries.get(tuple(pair), -1) for pair in pairs.T.tolist()]
    assert PairTable(entries).find(*pairs).tolist() == right


def job_of(folder, kind, job=(), **field):
    model = folder / ("tokenizer.json" if kind.startswith("hf") else "pieces.model")
    model.write_bytes(model_of(kind))
    (folder / "a.txt").write_text("\n".join(TEXTS))
    field = {"tokenizer": str(model), "online": True, "eos": 1, "prefix": "<2de>"} | field
    tables = {"fields": {"text": field}, "sources": {"a": {"files": "a.txt"}}, "order": "stored"}
    return write_job(folder, **tables | {"batch": {"max_rows": 16}} | dict(job))


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("unigram", {"sampling": 0.2, "sampling_nbest": -1}),
        ("unigram", {"sampling": 0.2, "sampling_nbest": 2}),
        ("bpe", {"dropout": 0.2}),
        ("hf", {"dropout": 0.2}),
    ],
)
def test_a_jobs_splits_go_by_example_and_pass_alone(tmp_path, kind, keys):
    job = job_of(tmp_path, kind, **keys)
    with reference(job) as loader, seqfeed.local(job, workers=2) as served:
        passes = [rows(loader, "text"), rows(loader, "text")]
        assert [rows(served, "text"), rows(served, "text")] == passes
    assert passes[0] != passes[1]
    other = job_of(tmp_path, kind, {"batch": {"max_rows": 7, "window": 21}}, **keys)
    assert rows(read_epoch(other), "text") == passes[0]
    tag = tokenizer_of(kind).token_id("<2de>")
    assert {(row[0], row[-1]) for row in passes[0]} == {(tag, 1)}
    plain = rows(read_epoch(job_of(tmp_path, kind, {"evaluate": True}, **keys)), "text")
    assert [row[1:-1] for row in plain] == theirs(kind, TEXTS, 0.0)


def test_sampling_nbest_decides_which_splits_are_drawn(tmp_path):
    library = sentencepiece.SentencePieceProcessor(model_proto=model_of("unigram"))
    best = [library.nbest_encode(text, nbest_size=64) for text in TEXTS]

    def ranks(**keys):
        """Return the drawn splits' places among the library's best, or None for a worse one."""
        found = rows(read_epoch(job_of(tmp_path, "unigram", sampling=0.2, **keys)), "text")
        pairs = zip((row[1:-1] for row in found), best, strict=True)
        return {ways.index(way) if way in ways else None for way, ways in pairs}

    assert ranks(sampling_nbest=2) == {0, 1}
    assert None in ranks(sampling_nbest=-1)
    assert set(range(10)) < ranks() <= set(range(64))


@pytest.mark.parametrize(
    ("kind", "keys"),
    [("unigram", {"sampling": 0.2, "sampling_nbest": -1}), ("bpe", {"dropout": 0.2})],
)
def test_a_vocabulary_numbers_the_drawn_pieces(tmp_path, kind, keys):
    own = rows(read_epoch(job_of(tmp_path, kind, eos="</s>", **keys)), "text")
    pieces = tokenizer_of(kind).pieces()
    ids = {piece: len(pieces) - 1 - number for number, piece in enumerate(pieces)}
    (tmp_path / "vocab.json").write_text(json.dumps(ids))
    job = job_of(tmp_path, kind, eos="</s>", vocabulary="vocab.json", **keys)
    assert rows(read_epoch(job), "text") == [[ids[pieces[n]] for n in row] for row in own]


@pytest.mark.parametrize(
    ("kind", "keys", "words"),
    [
        ("bpe", {"sampling": 0.1}, "for a BPE model, set dropout"),
        ("hf", {"sampling": 0.1, "sampling_nbest": -1}, "for a BPE model, set dropout"),
        ("unigram", {"dropout": 0.1}, "unigram model, set sampling"),
        ("bpe", {"dropout": 0.1, "online": False}, "dropout draws anew"),
        ("bpe", {"dropout": 0.1, "sampling": 0.1}, "keep one"),
        ("unigram", {"sampling_nbest": -1}, "needs sampling"),
        ("unigram", {"sampling": 0.1, "sampling_nbest": 0}, "or -1 for all splits"),
    ],
)
def test_mistakes(tmp_path, kind, keys, words):
    with pytest.raises(seqfeed.JobError, match=words):
        read_epoch(job_of(tmp_path, kind, **keys))


@needs_shared
def test_real_sentences_have_as_many_pieces_as_under_the_librarys_sampler():
    content = (SHARED / "data/mt/spm8k.model").read_bytes()
    texts = gzip.decompress((SHARED / "data/mt/ntrex.en.gz").read_bytes()).decode().splitlines()
    library = sentencepiece.SentencePieceProcessor(model_proto=content)
    right = library.encode(texts, enable_sampling=True, alpha=0.2, nbest_size=-1)
    seeds = np.arange(len(texts), dtype=np.uint64)
    found = SentencePiece(content).sample_all(pa.array(texts, pa.large_string()), 0.2, seeds)
    assert found.lengths.sum() == pytest.approx(sum(map(len, right)), rel=0.01)
    assert library.decode([row.tolist() for row in found.rows()]) == library.decode(right)
