"""Tokenizers, special tokens, types, length limits and followers."""

import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers

import seqfeed
from seqfeed_service.prepare import units
from support.jobs import (
    SHARED,
    ids,
    needs_shared,
    read_epoch,
    reference,
    rows,
    write_job,
    write_jsonl,
)

WORDS = ["</s>", "<unk>", "a", "b", "no", "007", "<2de>"]


def job_of(folder, records, fields, source=None, **keys):
    sources = {"a": {"files": write_jsonl(folder / "a.jsonl", records), **(source or {})}}
    keys = {"order": "stored", "batch": {"max_rows": 9}} | keys
    return write_job(folder, fields=fields, sources=sources, **keys)


def made(folder, values, **field):
    return rows(read_epoch(job_of(folder, [{"x": value} for value in values], {"x": field})), "x")


@pytest.fixture
def words(tmp_path):
    (tmp_path / "words.txt").write_text("\n".join(WORDS) + "\n")
    return "words.txt"


def test_bytes_with_specials_prefix_column_and_dtype(tmp_path):
    field = {
        "column": "Text",
        "tokenizer": "bytes",
        "bos": True,
        "prefix": ["é", 9],
        "dtype": "int64",
    }
    (batch,) = read_epoch(job_of(tmp_path, [{"text": "ab"}, {"text": ""}], {"x": field}))
    assert batch["x"].tolist() == [
        [257, 195, 169, 9, 97, 98, 258],
        [257, 195, 169, 9, 258, 256, 256],
    ]
    assert batch["x"].dtype == np.int64
    assert made(tmp_path, ["a"], tokenizer="bytes", eos=False) == [[97]]
    assert made(tmp_path, ["a"], tokenizer="bytes", bos="<", eos=0) == [[60, 97, 0]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.txt", "\ufeff" + "\r\n".join(WORDS)),
        ("v.json", json.dumps({word: n for n, word in enumerate(WORDS)})),
        ("v.yml", "".join(f"{word}: {n}\n" for n, word in enumerate(WORDS))),
        ("old.yml", "eos: 0\nUNK: 1\na: 2\nb: 3\nno: 4\n007: 5\n"),
    ],
)
def test_vocabularies_split_on_spaces_only(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    with pytest.warns(UserWarning, match=r"unknown to its tokenizer \(2 of 5\)"):
        got = made(tmp_path, [" a  no 007 zz a\tb", ""], tokenizer=name)
    assert got == [[2, 4, 5, 1, 1, 0], [0]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.txt", "a\nb\na\n", "line 3, 'a', is blank, repeated"),
        ("v.vocab", "a\t-1.5\n", "one token on each line"),
        ("v.yml", "a: x\n", "not a whole number"),
        ("v.json", "[1", "cannot be used as a tokenizer"),
        ("vocab.json", '{"\\u0120": 0, "\\u010a": 1, "\\u0120the": 2}', "name its tokenizer.json"),
        ("vocab.txt", "[UNK]\n##s\n", "name its tokenizer.json"),
        ("v.model", "text", "not a SentencePiece model"),
        ("v.txt", "a\nb\n", "names no eos token; set eos"),
    ],
)
def test_a_bad_tokenizer_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(seqfeed.JobError, match=message):
        made(tmp_path, ["a"], tokenizer=name)


def test_tokenizer_json_adds_and_cuts_nothing_of_its_own(tmp_path):
    vocabulary = {"[S]": 0, "[E]": 1, "[P]": 2, "a": 3, "b": 4, "?": 5}
    model = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    model.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    model.post_processor = tokenizers.processors.TemplateProcessing(
        "[S] $A", special_tokens=[("[S]", 0)]
    )
    model.enable_truncation(2)
    model.enable_padding(length=8)
    model.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(seqfeed.JobError, match="names no eos"):
        made(tmp_path, ["a"], tokenizer="tokenizer.json")
    (tmp_path / "config.json").write_text('{"eos_token_id": 5, "bos_token_id": 0}')
    assert made(tmp_path, ["a b a"], tokenizer="tokenizer.json", bos=True) == [[0, 3, 4, 3, 5]]
    (tmp_path / "other").mkdir()
    model.save(str(tmp_path / "other/tokenizer.json"))
    named = {"eos_token": {"content": "[E]"}, "pad_token": "[P]"}
    (tmp_path / "other/tokenizer_config.json").write_text(json.dumps(named))
    (batch,) = read_epoch(
        job_of(tmp_path, [{"x": "a"}, {"x": ""}], {"x": {"tokenizer": "other/tokenizer.json"}})
    )
    assert batch["x"].tolist() == [[3, 1], [1, 2]]


def test_a_prefix_for_each_source(tmp_path, words):
    files = write_jsonl(tmp_path / "a.jsonl", [{"x": "a", "y": "b"}])
    sources = {
        "de": {"files": files, "fields": {"x": {"prefix": "<2de>"}}},
        "back": {"files": files, "fields": {"x": {"column": "y"}}},
    }
    job = write_job(
        tmp_path, fields={"x": {"tokenizer": words}}, sources=sources, batch={"max_rows": 9}
    )
    assert rows(read_epoch(job), "x") == [[6, 2, 0], [3, 0]]
    with pytest.raises(seqfeed.JobError, match="'<2fr>', which is not one token"):
        made(tmp_path, ["a"], tokenizer=words, prefix="<2fr>")


def test_with_no_fields_declared_every_column_comes_as_what_it_is(tmp_path):
    columns = {
        "ids": pa.array([[1, 70_000], []], pa.list_(pa.int64())),
        "frames": pa.array([[[1, 2], [3, 4]], [[5, 6]]], pa.list_(pa.list_(pa.float32(), 2))),
        "label": pa.array([3, -4], pa.int8()),
        "flag": [True, False],
        "text": pa.array(["NA", "007"]).dictionary_encode(),
        "blob": [b"\0", b"\xff"],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    job = write_job(
        tmp_path, order="stored", sources={"a": {"files": "a.parquet"}}, batch={"max_rows": 2}
    )
    (batch,) = read_epoch(job)
    assert list(batch) == list(columns)
    assert (batch["text"], batch["blob"]) == (["NA", "007"], [b"\0", b"\xff"])
    assert {name: (batch[name].dtype.name, batch[name].tolist()) for name in list(columns)[:4]} == {
        "ids": ("int32", [[1, 70_000], [0, 0]]),
        "frames": ("float32", [[[1, 2], [3, 4]], [[5, 6], [0, 0]]]),
        "label": ("int64", [3, -4]),
        "flag": ("bool", [True, False]),
    }


def test_blocks_of_different_widths_make_one_field(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "UNIT_BYTES", 1)
    values = [[1, 2], [], [70_000], [-5, 2**40]]
    files = [write_jsonl(tmp_path / f"{n}.jsonl", [{"x": value}]) for n, value in enumerate(values)]
    job = write_job(tmp_path, sources={"a": {"files": files}}, batch={"max_rows": 3})
    assert rows(read_epoch(job), "x") == values


def test_pad_values_and_dtypes_are_checked(tmp_path):
    records = [{"x": [1, 300]}, {"x": [2]}]
    assert read_epoch(job_of(tmp_path, records, {"x": {"pad": -100}}))[0]["x"][1].tolist() == [
        2,
        -100,
    ]
    floats = read_epoch(job_of(tmp_path, records, {"x": {"pad": math.inf, "dtype": "float32"}}))
    assert floats[0]["x"].tolist() == [[1, 300], [2, math.inf]]
    for field in ({"dtype": "uint8"}, {"dtype": "uint16", "pad": -1}, {"pad": 0.5}):
        with pytest.raises(seqfeed.JobError, match="does not fit"):
            reference(job_of(tmp_path, records, {"x": field}))
    assert made(tmp_path, [[1.0, 2]], dtype="int32") == [[1, 2]]
    with pytest.raises(seqfeed.DataError, match=r"line 2: .*0\.5, where a whole number"):
        made(tmp_path, [[1], [0.5]], dtype="int32")


def test_numbers_from_text(tmp_path):
    assert made(tmp_path, ["1 2  3", ""], type="ints", eos=9) == [[1, 2, 3, 9], [9]]
    assert made(tmp_path, ["0.5", "2e0"], type="floats") == [[0.5], [2]]
    assert made(tmp_path, ["7", " 8", "9.0", "1.2E+01"], dtype="int16") == [7, 8, 9, 12]
    with pytest.raises(seqfeed.DataError, match=r"a\.jsonl, line 2: field 'x': .*0,5"):
        made(tmp_path, ["1", "0,5"], type="floats")


@pytest.mark.parametrize(
    ("values", "field", "message"),
    [
        (["a", None, "b"], {}, "line 2: field 'x': it has no value"),
        (["a", "b", 3], {"tokenizer": "bytes"}, "line 3: .*holds a number, where most hold text"),
        ([[1], [2, None]], {}, "line 2: .*null"),
        ([[[1, 2]], [[1, 2]], [[1]]], {}, "line 3: .*differ in length"),
        ([{"k": 1}], {}, "line 1: .*cannot be batched"),
        ([[1], ["a"]], {}, "line 2: .*cannot be batched"),
    ],
)
def test_a_value_that_does_not_fit_is_named_by_line(tmp_path, values, field, message):
    with pytest.raises(seqfeed.DataError, match=message):
        made(tmp_path, values, **field)


def test_length_limits_count_special_tokens(tmp_path):
    texts, field = ["", "ab", "abcdef"], {"tokenizer": "bytes", "max_length": 3}
    assert made(tmp_path, texts, **field, min_length=2) == [[97, 98, 258]]
    assert made(tmp_path, texts, **field, too_long="crop") == [[258], [97, 98, 258], [97, 98, 258]]
    assert made(tmp_path, texts, **field, too_long="crop", eos=False) == [
        [],
        [97, 98],
        [97, 98, 99],
    ]
    with pytest.raises(seqfeed.DataError, match="line 3: field 'x' has length 7"):
        made(tmp_path, texts, **field, too_long="fail")


def test_max_length_ratio_ignores_sentence_weights(tmp_path):
    records = [{"s": "a" * a, "t": "a" * b, "w": "1"} for a, b in ((5, 2), (6, 2), (2, 9), (9, 9))]
    fields = {"s": {"tokenizer": "bytes"}, "t": {"tokenizer": "bytes"}, "w": {"type": "floats"}}
    assert ids(read_epoch(job_of(tmp_path, records, fields, {"max_length_ratio": 2}))) == [0, 3]


def test_word_weights_may_leave_out_eos_and_are_cropped_with_their_words(tmp_path, words):
    records = [
        {"t": "a b", "w": "2 3"},
        {"t": "a b", "w": "2 3 4"},
        {"t": "a b a b", "w": "2 3 4 5 6"},
    ]
    fields = {
        "t": {"tokenizer": words, "bos": 6, "max_length": 4, "too_long": "crop"},
        "w": {"type": "floats", "follows": "t"},
    }
    assert rows(read_epoch(job_of(tmp_path, records, fields)), "w") == [
        [1, 2, 3, 1],
        [1, 2, 3, 4],
        [1, 2, 3, 6],
    ]
    with pytest.raises(seqfeed.DataError, match=r"line 1: field 'w' has 1 items.*but it has 4"):
        reference(job_of(tmp_path, [{"t": "a b", "w": "2"}], fields))


def test_a_mismatch_is_mended_up_to_its_limit_and_a_crop_keeps_whole_frames(tmp_path):
    records = [{"x": list(range(1, n + 1)), "y": [7, 8]} for n in (5, 6, 7)]
    fields = {"x": {}, "y": {"follows": "x", "stride": 3, "max_mismatch": 1}}
    whole = [1, 2, 3, 4, 5, 6]
    assert rows(read_epoch(job_of(tmp_path, records, fields)), "x") == [
        [1, 2, 3, 4, 5, 5],
        whole,
        whole,
    ]
    batches = read_epoch(
        job_of(tmp_path, records, fields | {"x": {"max_length": 5, "too_long": "crop"}})
    )
    assert (rows(batches, "x"), rows(batches, "y")) == ([[1, 2, 3]] * 3, [[7]] * 3)
    with pytest.raises(seqfeed.DataError, match="should have 6, but it has 8"):
        reference(job_of(tmp_path, [{"x": [1] * 8, "y": [7, 8]}], fields))


def test_a_guided_alignment_stays_valid_after_a_prefix_and_a_crop(tmp_path, words):
    records = [{"s": "a b a b", "t": "a b", "al": "0-1 1-0 3-1"}, {"s": "a", "t": "b", "al": ""}]
    fields = {
        "s": {"tokenizer": words},
        "t": {"tokenizer": words},
        "al": {"type": "word_alignment"},
    }
    assert rows(read_epoch(job_of(tmp_path, records, fields)), "al") == [
        [[0, 1], [1, 0], [3, 1], [4, 2]],
        [[1, 1]],
    ]
    fields["s"] |= {"prefix": "<2de>", "max_length": 4, "too_long": "crop"}
    assert rows(read_epoch(job_of(tmp_path, records, fields)), "al") == [
        [[1, 1], [2, 0], [3, 2]],
        [[2, 1]],
    ]
    with pytest.raises(seqfeed.DataError, match="pair 0-2, but the sentences have 1 and 2 tokens"):
        reference(job_of(tmp_path, [{"s": "a", "t": "a b", "al": "0-2"}], fields))


def test_a_field_that_is_not_output_is_left_out_and_sets_no_limit(tmp_path):
    records = [{"x": [1], "aside": [1] * 50}] * 4
    job = job_of(tmp_path, records, {"x": {}, "aside": {"output": False}}, batch={"max_tokens": 4})
    assert [(list(batch), batch.size) for batch in read_epoch(job)] == [(["x"], 4)]


def test_skipped_records_keep_their_ids_and_are_named(tmp_path):
    records, fields = [{"x": [1]}, {"x": None}, {"x": "a"}, {"x": [2]}], {"x": {}}
    with pytest.warns(UserWarning, match=r"skipped 2 bad records: .*line 2.*line 3"):
        assert ids(read_epoch(job_of(tmp_path, records, fields, on_error="skip"))) == [0, 3]
    with pytest.raises(seqfeed.DataError, match="more than max_errors = 1"):
        reference(job_of(tmp_path, records, fields, on_error="skip", max_errors=1))
    with pytest.raises(seqfeed.DataError, match="line 2"):  # Also from a cache that skipped them.
        reference(job_of(tmp_path, records, fields))


@pytest.mark.long
@needs_shared
def test_sampling_differs_by_pass_repeats_exactly_and_keeps_the_text(tmp_path):
    import sentencepiece

    model = str(SHARED / "data/mt/spm8k.model")
    records = [{"x": "The international conference was postponed."}] * 40
    fields = {"x": {"tokenizer": model, "online": True, "sampling": 0.2}}
    job = job_of(tmp_path, records, fields)
    with reference(job) as loader, seqfeed.local(job, workers=2) as served:
        passes = [rows(loader, "x"), rows(loader, "x")]
        assert [rows(served, "x"), rows(served, "x")] == passes
    assert passes[0] != passes[1]
    assert len(set(map(tuple, passes[0]))) > 10
    decode = sentencepiece.SentencePieceProcessor(model_file=model).decode
    assert set(decode(passes[0])) == {records[0]["x"]}
    assert (
        len(
            set(map(tuple, rows(read_epoch(job_of(tmp_path, records, fields, evaluate=True)), "x")))
        )
        == 1
    )
    with pytest.raises(seqfeed.JobError, match="SentencePiece unigram"):
        made(tmp_path, ["a"], tokenizer="bytes", online=True, sampling=0.1)
