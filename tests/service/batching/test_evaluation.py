"""An evaluation covers its whole set or says what it lacks, and its outputs line up."""

import json
import warnings

import pytest

import seqfeed
from support.jobs import read_epoch, reference, rows, write_job, write_jsonl
from support.processes import run_seqfeed

FUNCTIONS = """
def no_c(example, context):
    return None if example["src"][0] == ord("c") else example

def doubled(example, context):
    return example | {"src": [*example["src"], *example["src"]]}

def no_b(record, context):
    return None if record["src"].startswith("b") else record

def contexts(examples, context):
    return [[0, 2, 1], [0], [0, 1], [1, 2], [1, 0]]
"""
TEXTS = ["a", "bb", "ccc", "dddd", "c", "ffffff"]


def evaluation(folder, src=None, texts=TEXTS, child=None, **keys):
    (folder / "own.py").write_text(FUNCTIONS)
    sources = {"s": {"files": write_jsonl(folder / "a.jsonl", [{"src": t} for t in texts])}}
    fields = {"src": {"tokenizer": "bytes", "eos": False} | (src or {})} | keys.pop("fields", {})
    keys = {"batch": {"max_rows": 1, "window": 2}} | keys
    write_job(folder, fields=fields, sources=sources, **keys)
    return write_job(folder, "test", extends="train.toml", evaluate=True, **(child or {}))


@pytest.mark.long
@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ({"src": {"min_length": 2}}, "leaves out 2 of 6 examples (src is too short)"),
        ({"src": {"max_length": 3, "too_long": "crop"}}, "crops field 'src' in 2 of 6 examples"),
        ({"prepare": [{"call": "own:no_b"}]}, "leaves out 1 of 6 examples (by a prepare function)"),
        (
            {"chunk": {"field": "src", "length": 2, "hop": 4}, "order": "stored"},
            "crops field 'src' in 3 examples",
        ),
        ({"transform": [{"call": "own:no_c"}]}, "leaves out 2 examples (by a transform)"),
        (
            {"transform": [{"call": "own:doubled"}], "src": {"max_length": 6, "too_long": "crop"}},
            "crops field 'src' in 2 examples",
        ),
    ],
)
@pytest.mark.parametrize("options", [{"in_process": True}, {"workers": 1}])
def test_what_an_evaluation_drops_or_crops_is_warned_of_once(tmp_path, keys, wanted, options):
    job = evaluation(tmp_path, **keys)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with seqfeed.local(job, **options) as loader:
            list(loader), list(loader)
    (text,) = [str(each.message) for each in caught]
    assert f"source 's': evaluate {wanted}" in text
    read_epoch(tmp_path / "train.toml")  # Training may drop what it likes, with no warning.


def test_inspect_shows_what_transforms_and_the_limits_after_them_drop(tmp_path):
    calls = [{"call": "own:no_c"}, {"call": "own:doubled"}]
    evaluation(tmp_path, {"max_length": 6}, transform=calls)
    report = json.loads(run_seqfeed("inspect", tmp_path / "train.toml", "--json").stdout)
    dropped = {"by a transform": 2, "src is too long after transforms": 2}
    assert report["sources"]["s"]["in_windows"] == {
        "dropped": dropped,
        "cropped": {},
        "replaced": {},
    }
    text = run_seqfeed("inspect", tmp_path / "train.toml").stdout
    assert "dropped  2 in the measured windows: by a transform" in text


def test_an_inherited_field_can_be_removed_with_all_that_names_it(tmp_path):
    keys = {
        "fields": {"trg": {"tokenizer": "bytes"}},
        "sort_by": ["trg"],
        "batch": {"max_tokens": {"src": 50, "trg": 50}},
    }
    job = evaluation(tmp_path, child={"fields": {"trg": False}}, **keys)
    assert {name for batch in read_epoch(job) for name in batch} == {"src"}
    job = evaluation(tmp_path, child={"fields": {"tgt": False}}, **keys)
    with pytest.raises(seqfeed.JobError, match=r"fields\.tgt = false removes .* no such"):
        reference(job)
    job = evaluation(tmp_path, child={"fields": {"src": False, "trg": False}}, **keys)
    with pytest.raises(seqfeed.JobError, match="removes the last field"):
        reference(job)


@pytest.mark.parametrize("chunk", [{}, {"chunk": {"field": "src", "length": 2}}])
def test_rows_that_start_with_one_example_come_back_in_the_order_chosen(tmp_path, chunk):
    keys = {"concat": {"choose": "own:contexts"}, "batch": {"max_rows": 2}} | chunk
    job = evaluation(tmp_path, texts=["a", "bb", "ccc"], **keys)
    text = bytes(token for row in rows(read_epoch(job), "src") for token in row)
    assert text == b"acccbb" + b"a" + b"abb" + b"bbccc" + b"bba"


@pytest.mark.long
@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ({}, "a b\tc d\t0-1 1-0"),
        ({"bos": True}, "a b\tc d\t0-1 1-0"),
        ({"bos": True, "prefix": "d"}, "d a b\tc d\t1-1 2-0"),
    ],
)
def test_cat_writes_alignments_that_count_the_words_that_it_writes(tmp_path, keys, wanted):
    (tmp_path / "vocab.txt").write_text("</s>\n<unk>\n<s>\na\nb\nc\nd\n")
    files = write_jsonl(tmp_path / "a.jsonl", [{"src": "a b", "trg": "c d", "links": "0-1 1-0"}])
    fields = {
        "src": {"tokenizer": "vocab.txt", **keys},
        "trg": {"tokenizer": "vocab.txt"},
        "links": {"type": "word_alignment"},
    }
    job = write_job(tmp_path, fields=fields, sources={"s": {"files": files}}, batch={"max_rows": 1})
    assert run_seqfeed("cat", job).stdout == f"{wanted}\n"
    assert run_seqfeed("cat", job, "--ids").stdout.endswith(f" {2 + len(keys)}-2\n")
