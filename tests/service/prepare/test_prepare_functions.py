"""What a `[[prepare]]` function reads is part of its recipe, and other shards are not."""

import os
from pathlib import Path

import pytest

import seqfeed
from seqfeed_service.batching import dataset
from seqfeed_service.prepare import units
from support.jobs import read_epoch, reference, rows, write_job, write_jsonl

FUNCTIONS = """
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent

@cache
def read(name):
    return (HERE / name).read_text()

def suffixed(record, context):
    return {"text": record["text"] + read("suffix.txt")}

def from_args(record, context, options):
    return {"text": record["text"] + read(options["files"][0])}

def listed(record, context):
    return {"text": next((HERE / "words").iterdir()).name}

def logged(record, context):
    with open(HERE / "calls.log", "a") as log:
        log.write(record["text"])
    return record

def numbered(record, context):
    try:
        return {"text": f"{context.id}{record['text']}"}
    except:
        return None
"""


@pytest.fixture(autouse=True)
def _a_unit_for_each_shard(monkeypatch):
    monkeypatch.setattr(units, "UNIT_BYTES", 1)


def job_of(folder, function, **keys):
    (folder / "own.py").write_text(FUNCTIONS)
    return write_job(
        folder,
        sources={"s": {"files": "*.jsonl"}},
        prepare=[{"call": f"own:{function}", **keys}],
        batch={"max_rows": 9},
    )


def write_shards(folder, **shards):
    for name, letters in shards.items():
        write_jsonl(folder / f"{name}.jsonl", [{"text": each} for each in letters])


def texts(job):
    return rows(read_epoch(job), "text")


@pytest.mark.parametrize(
    ("function", "keys"),
    [
        ("suffixed", {"depends_on": "suffix.txt"}),
        ("suffixed", {"depends_on": ["suf*"]}),
        ("from_args", {"args": {"options": {"files": ["suffix.txt"]}}}),
    ],
)
def test_an_edit_of_a_file_that_it_reads_is_seen(tmp_path, function, keys):
    write_shards(tmp_path, a="x")
    job = job_of(tmp_path, function, **keys)
    for suffix in "12":
        (tmp_path / "suffix.txt").write_text(suffix)
        assert texts(job) == [f"x{suffix}"]


def test_a_dependency_that_is_renamed_is_seen(tmp_path):
    write_shards(tmp_path, a="x")
    (tmp_path / "words").mkdir()
    (tmp_path / "words/de").write_text("1")
    job = job_of(tmp_path, "listed", depends_on="words")
    assert texts(job) == ["de"]
    (tmp_path / "words/de").rename(tmp_path / "words/fr")
    assert texts(job) == ["fr"]


def test_a_dependency_must_exist_and_may_not_change_under_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "_RECHECK_S", -1)
    write_shards(tmp_path, a="x")
    job = job_of(tmp_path, "suffixed", depends_on="suffix.txt")
    with pytest.raises(seqfeed.JobError, match=r"prepare\[0\].depends_on: there is no file"):
        reference(job)
    (tmp_path / "suffix.txt").write_text("1")
    with reference(job) as loader:
        (tmp_path / "suffix.txt").write_text("2")
        with pytest.raises(seqfeed.DataError, match=r"suffix\.txt changed under the running job"):
            list(loader)


def test_one_edited_shard_is_all_that_is_prepared_again(tmp_path):
    write_shards(tmp_path, a="ab", b="cd", c="ef")
    job = job_of(tmp_path, "logged")
    assert texts(job) == list("abcdef")
    write_shards(tmp_path, a="xyz")
    assert texts(job) == list("xyzcdef")
    assert (tmp_path / "calls.log").read_text() == "abcdef" + "xyz"


def test_a_function_that_asks_for_ids_gets_the_right_ones_after_any_edit(tmp_path):
    write_shards(tmp_path, a="ab", b="", c="cd", d="e")
    job = job_of(tmp_path, "numbered")
    assert texts(job) == ["0a", "1b", "2c", "3d", "4e"]
    write_shards(tmp_path, a="x")
    assert texts(job) == ["0x", "1c", "2d", "3e"]
    (tmp_path / "a.jsonl").unlink()
    assert texts(job) == ["0c", "1d", "2e"]
    for kind in ("blocks", "summaries"):
        for path in Path(os.environ["SEQFEED_CACHE"]).glob(f"*/{kind}/*"):
            path.unlink()
        assert texts(job) == ["0c", "1d", "2e"]
