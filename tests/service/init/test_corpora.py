"""Which files become which sources: sides, shards, splits, and files that are no data."""

import gzip
import json
import os
from pathlib import Path

import pytest

from seqfeed import DataError, JobError
from seqfeed_service.init import mixing, sources
from support.first_jobs import init, sentences, write_lines
from support.jobs import examples, read_epoch, reference, write_jsonl
from support.web import Web, web_server

EN, DE = sentences("en"), sentences("de")


def write_pair(pattern, seed=0, count=40):
    return [write_lines(pattern.format(n), sentences(n, count, seed)) for n in ("en", "de")]


def write_documents(path, count=30, seed=0):
    return write_lines(path, [json.dumps({"text": t}) for t in sentences("en", count, seed)])


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("news.en", "news.de"),
        ("news.de-en.en", "news.de-en.de"),
        ("news.pt", "news.es"),
        ("news.en.txt", "news.de.txt"),
        ("en/news.txt", "de/news.txt"),
        ("news.en_XX", "news.de_DE"),
        ("news.eng_Latn", "news.deu_Latn"),
        ("english.txt", "german.txt"),
        ("left.txt", "right.txt"),
    ],
)
def test_the_side_that_is_named_first_is_the_source(source, target):
    job = init(write_lines(source, EN), write_lines(target, DE))
    assert (job.texts("src"), job.texts("trg")) == (EN, DE)
    assert "The source is taken to be" in job.told


@pytest.mark.parametrize(
    ("source", "target"), [("a.src", "a.tgt"), ("a-src.eng.txt", "a-ref.deu.txt")]
)
def test_names_that_tell_the_direction_beat_the_order(source, target):
    job = init(write_lines(target, DE), write_lines(source, EN))
    assert job.texts("src") == EN
    assert "The source is taken" not in job.told


def test_in_a_folder_a_language_pair_tells_the_direction():
    write_pair("data/news.en-de.{}")
    assert init("data").texts("src") == EN


def test_each_corpus_is_a_source_and_all_have_one_direction():
    news, web = write_pair("news.{}"), write_pair("web.{}", seed=1, count=25)
    job = init(*news, *reversed(web))
    assert job.keys["sources"] == {
        "news": {"files": {"src": "news.en", "trg": "news.de"}},
        "web": {"files": {"src": "web.en", "trg": "web.de"}},
    }
    assert len(examples(read_epoch(job.path))) == 65


def test_two_texts_that_do_not_match_are_not_paired():
    job = init(write_lines("web.txt", EN), write_lines("law.txt", sentences("en", seed=1)))
    assert list(job.keys["sources"]) == ["web", "law"]
    assert "Each line is taken for a document" in job.told


def test_sides_whose_lengths_do_not_match_are_told_of():
    job = init(write_lines("a.en", EN), write_lines("a.de", sentences("de", seed=1)))
    assert "their lines' lengths do not match" in job.told


def test_sides_of_unequal_length_write_no_job():
    with pytest.raises(DataError, match=r"a\.en has 40 lines but .*a\.de has 39"):
        init(write_lines("a.en", EN), write_lines("a.de", DE[1:]))
    assert not Path("job.toml").exists()


def test_the_parts_that_split_writes_are_no_languages():
    job = init(*(write_lines(f"part_{end}", EN) for end in ("aa", "ab", "ac", "af")))
    assert len(job.documents()) == 4 * 40


def test_three_languages_are_refused():
    with pytest.raises(JobError, match="3 sides of one text; name two"):
        init(*write_pair("a.{}"), write_lines("a.fr", EN))


@pytest.mark.parametrize(
    "held_out", ["dev", "valid", "test", "newstest2019", "dev/a", "x_test", "train_dev", "all"]
)
def test_held_out_files_are_left_out_and_named(held_out):
    write_pair("data/train.{}")
    write_pair("data/tst2013.{}", seed=2)
    write_pair(f"data/{held_out}.{{}}", seed=1)
    job = init("data")
    assert job.source["files"] == {"src": "data/train.de", "trg": "data/train.en"}
    assert f"'data/{held_out}.en'" in job.told


def test_a_word_within_another_or_above_all_files_tells_no_split():
    job = init(write_documents("test/contest.jsonl"), write_documents("test/devices.jsonl"))
    assert list(job.keys["sources"]) == ["contest", "devices"]
    assert "test data" not in job.told


def test_held_out_files_alone_are_used_but_not_mixed():
    assert "add evaluate = true" in init(write_documents("test.jsonl")).told
    with pytest.raises(JobError, match="which one job would mix"):
        init("test.jsonl", write_documents("dev.jsonl"), out="other.toml")


def test_a_column_that_tells_the_split_keeps_the_training_rows():
    splits = ["train", "test"] * 20
    records = [{"src": a, "trg": b, "split": s} for a, b, s in zip(EN, DE, splits, strict=True)]
    assert init(write_jsonl("a.jsonl", records)).texts("src") == EN[::2]


def test_shards_are_one_source_with_a_glob_that_leaves_out_the_test_shards():
    names = [f"data/train-0000{n}-of-00003-{'a1b' * 5}{n}.jsonl" for n in range(3)]
    for name in [*names, "data/test-00000-of-00001.jsonl"]:
        write_documents(name)
    job = init(*sorted(Path("data").iterdir()))
    assert job.keys["sources"] == {"train": {"files": "data/train-*.jsonl"}}


def test_shards_are_listed_where_a_glob_would_name_more():
    for number in range(3):
        write_documents(f"part{number}.jsonl")
    assert init("part0.jsonl", "part2.jsonl").source["files"] == ["part0.jsonl", "part2.jsonl"]


def test_the_job_does_not_become_one_of_its_own_shards():
    for name in ("train1", "train2"):
        write_lines(name, EN)
    assert len(init(".", out="train.toml").documents()) == 2 * 40


def test_parallel_shards_keep_their_partners():
    for number in (1, 2, 10):
        write_pair(f"web/part{number}.{{}}", seed=number)
    job = init("web/*.en", "web/*.de")
    assert job.source["files"] == {"src": "web/part*.en", "trg": "web/part*.de"}
    assert job.texts("trg") == [t for seed in (1, 2, 10) for t in sentences("de", seed=seed)]


def test_a_great_many_names_are_one_source():
    for letter in "abcdefghijklmnopqrst":
        write_documents(f"books/{letter * 3}.jsonl", 2)
    assert init("books").keys["sources"] == {"books": {"files": "books/*.jsonl"}}


def test_what_lies_beside_the_data_is_left_out_and_named():
    write_pair("data/news.{}")
    write_lines("data/news.docids", ["a"] * 40)
    write_lines("data/README.md", ["About it."])
    write_lines("data/empty.txt", [])
    write_pair("data/vocab.{}")
    Path("data/model.pt").write_bytes(b"PK\x03\x04\0")
    Path("data/spm.model").write_bytes(b"\0\1")
    job = init("data")
    assert list(job.keys["sources"]) == ["news"]
    assert all(f"'data/{name}'" in job.told for name in ("news.docids", "empty.txt", "model.pt"))


def test_files_of_two_kinds_are_refused():
    with pytest.raises(JobError, match=r"several kinds .*'a\.en' and 'a\.de'.*'b\.jsonl': doc"):
        init(*write_pair("a.{}"), write_documents("b.jsonl"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", b"", "holds no records"),
        ("a.txt", b"\n\n", "nothing but blank lines"),
        ("a.jsonl", b"{]\n", "line 1: it is not JSON"),
        ("a.dat", bytes(range(256)), "its name tells no format"),
        ("a.txt", gzip.compress(b"text\n"), "is gzip data"),
        ("a.xlsx", b"PK\x03\x04\0\0", "a spreadsheet"),
        ("a.parquet", b"PAR1", "not Parquet"),
        ("a.md", b"text\n", "no data is among 'a.md'"),
    ],
)
def test_a_file_that_gives_no_job_is_named_with_the_cause(name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises((JobError, DataError), match=cause):
        init(name)
    assert os.listdir() == [name]


def test_large_data_streams_and_only_its_start_is_read():
    record = json.dumps({"text": " ".join(EN)}).encode() + b"\n"
    Path("web.jsonl.gz").write_bytes(gzip.compress(record * 3000) + b"Whoever reads this fails.")
    os.truncate("web.jsonl.gz", 10**9)
    job = init("web.jsonl.gz")
    assert job.source["streaming"]
    assert "It ran on a sample of" in job.told


def test_beside_a_streaming_source_all_get_weights_by_size(monkeypatch):
    big, small = write_documents("big.jsonl", 900), write_documents("small.jsonl", 100)
    monkeypatch.setattr(mixing, "STREAMING_BYTES_MIN", os.path.getsize(big))
    job = init(big, small)
    assert job.keys["sources"] == {
        "big": {"files": big, "streaming": True, "weight": pytest.approx(0.9, abs=0.01)},
        "small": {"files": small, "weight": pytest.approx(0.1, abs=0.01)},
    }
    with reference(job.path) as loader:
        assert next(iter(loader)).size


def test_of_many_remote_shards_only_a_few_are_read(monkeypatch):
    content = Path(write_documents("a.jsonl")).read_bytes()
    monkeypatch.setattr(sources, "_SMALL_SHARDS", 4)
    read = set()

    class Noting(Web):
        def do_GET(self):
            read.add(self.path[1:])
            super().do_GET()

    with web_server({f"part{n}.jsonl": content for n in range(17)}, Noting) as server:
        job = init(f"{server.url}/part{{0..16}}.jsonl")
        assert 1 <= len(read & set(server.files)) <= 4
        assert job.source["files"] == f"{server.url}/part{{0..16}}.jsonl"
