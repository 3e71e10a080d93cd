"""Every format streams what it prepares, and sections divide a file without a gap or an overlap."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqfeed
from seqfeed_service.files.listing import look_up
from seqfeed_service.formats.records import Reading, as_list, read_shard
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import Section, Shard
from support.containers import TEXT_WRITERS, saved, tar_bytes, write_texts
from support.jobs import ids, read_epoch, rows, write_job
from support.speech import assert_same, audio_job, encoded, heard, noise, write_clips
from support.web import web_server

pytestmark = pytest.mark.usefixtures("_small_blocks")


def column(path, format_name, name, sections, piece_bytes=7):
    reading = Reading(Files(files=[str(path)]), None, piece_bytes=piece_bytes)
    shards = [Shard(format_name, [look_up(str(path))], each) for each in sections]
    pieces = [piece for shard in shards for piece in read_shard(shard, reading)]
    return [value for piece in pieces for value in as_list(piece.load().columns[name])]


@settings(max_examples=150)
@given(
    lines=st.lists(st.text("aé ", max_size=9), min_size=1, max_size=12),
    among=st.integers(2, 9),
    end=st.sampled_from(["\n", "\r\n"]),
    top=st.sampled_from(["", "\ufeff"]),
    is_ended=st.booleans(),
    format_name=st.sampled_from(["text", "jsonl"]),
)
def test_sections_hold_each_line_once(
    tmp_path_factory, lines, among, end, top, is_ended, format_name
):
    if format_name == "jsonl":
        lines = [json.dumps({"text": line}) if line else "" for line in lines]
    path = tmp_path_factory.mktemp("lines") / "data"
    path.write_bytes((top + end.join(lines) + end * is_ended).encode())
    among = max(min(among, path.stat().st_size), 1)
    sections = [Section(number, among) for number in range(among)]
    assert column(path, format_name, "text", sections) == column(path, format_name, "text", [None])


@pytest.mark.parametrize("top", ["", "\ufeff", "\n\n", "sep=\t\n"])
@pytest.mark.parametrize("among", [2, 3, 7])
def test_later_sections_of_a_table_know_its_header(tmp_path, top, among):
    (path := tmp_path / "a.tsv").write_text(
        top + "x\ty\n" + "".join(f"{n}\tb\n" for n in range(99))
    )
    found = column(path, "tsv", "x", [Section(number, among) for number in range(among)])
    assert found == list(map(str, range(99)))


@pytest.mark.parametrize("among", [2, 5, 40])
@pytest.mark.parametrize("group_rows", [1, 17, 1000])
def test_sections_of_parquet_hold_each_row_group_once(tmp_path, among, group_rows):
    pq.write_table(pa.table({"x": range(100)}), path := tmp_path / "a.parquet", group_rows)
    found = column(path, "parquet", "x", [Section(n, among) for n in range(among)], 100)
    assert found == list(range(100))


def job_of(folder, files, streaming=True, **keys):
    source = {"files": files, "streaming": streaming} | keys.pop("source", {})
    return write_job(folder, sources={"a": source}, batch={"max_rows": 16, "window": 64}, **keys)


def test_one_large_file_is_shuffled_across_its_length(tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"{n}\n" for n in range(10_000)))
    batches = read_epoch(job_of(tmp_path, "a.txt"))
    assert rows(batches, "text") == list(map(str, range(10_000)))
    assert len({int(text) // 1000 for text in batches[0]["text"]}) >= 5


def test_a_bad_line_in_a_section_can_be_found(tmp_path):
    lines = [json.dumps({"x": n}) + "\n" for n in range(2000)]
    lines[1500] = "{broken\n"
    (tmp_path / "a.jsonl").write_text(content := "".join(lines))
    with pytest.raises(seqfeed.DataError, match="counting lines from byte") as caught:
        read_epoch(job_of(tmp_path, "a.jsonl"))
    byte, line = str(caught.value).split("from byte ")[1].split(":")[0].split(", line ")
    start = content.index("\n", int(byte.replace(",", "")) - 1) + 1
    assert content[start:].splitlines()[int(line) - 1] == "{broken"


def test_a_disguised_file_is_named_from_any_section(tmp_path):
    (tmp_path / "a.txt").write_text("text\n" * 5000, "utf-16")
    with pytest.raises(seqfeed.DataError, match='set encoding = "utf-16"'):
        read_epoch(job_of(tmp_path, "a.txt"))


def test_line_parallel_files_stay_in_step(tmp_path):
    for shard in range(3):
        for side, times in (("en", 1), ("de", 9)):
            lines = (f"{n} " * times + "\n" for n in range(shard * 200, shard * 200 + 200))
            (tmp_path / f"part{shard}.{side}").write_text("".join(lines))
    batches = read_epoch(job_of(tmp_path, {"src": "*.en", "trg": "*.de"}))
    assert rows(batches, "src") == [f"{n} " for n in range(600)]
    assert rows(batches, "trg") == [f"{n} " * 9 for n in range(600)]


def test_small_shards_are_merged_and_all_read(tmp_path):
    for number in range(600):
        (tmp_path / f"{number:03}.txt").write_text(f"{number:03}\n")
    batches = read_epoch(job_of(tmp_path, "*.txt"))
    assert rows(batches, "text") == [f"{n:03}" for n in range(600)]
    assert len(np.unique(np.array(ids(batches)) >> 32)) == 200


def test_files_may_have_their_columns_in_different_orders(tmp_path):
    (tmp_path / "0.jsonl").write_text('{"x": [1], "y": [2, 2, 2]}\n' * 20)
    (tmp_path / "1.jsonl").write_text('{"y": [2, 2, 2], "x": [1]}\n' * 20)
    batches = read_epoch(job_of(tmp_path, "*.jsonl"))
    assert (rows(batches, "x"), rows(batches, "y")) == ([[1]] * 40, [[2, 2, 2]] * 40)


def test_ignored_labels_count_though_the_sample_has_none(tmp_path):
    (tmp_path / "0.jsonl").write_text('{"y": [5, 5]}\n' * 64)
    (tmp_path / "1.jsonl").write_text('{"y": [5, -100]}\n' * 64)
    batches = read_epoch(job_of(tmp_path, "*.jsonl", order="stored"))
    assert [each.loss_scale("y") for each in batches] == [1 / 32] * 4 + [1 / 16] * 4


@pytest.mark.long
@pytest.mark.parametrize("name", TEXT_WRITERS)
@pytest.mark.parametrize("place", ["local", "gzip", "remote"])
def test_every_format_streams(tmp_path, name, place):
    texts = [f"text {n}" for n in range(120)]
    path, own = write_texts(tmp_path, name, texts)
    if place == "gzip":
        path = saved(tmp_path, f"{path.name}.gz", gzip.compress(path.read_bytes()))
    fields = {"words": {"column": own, "tokenizer": "bytes", "eos": False}}
    with web_server({path.name: path.read_bytes()}) as server:
        files = f"{server.url}/{path.name}" if place == "remote" else str(path)
        batches = read_epoch(job_of(tmp_path, files, fields=fields))
    assert [bytes(each).decode() for each in rows(batches, "words")] == texts
    assert ids(batches) != sorted(ids(batches))


@pytest.mark.parametrize("holder", ["manifest", "tars"])
def test_audio_streams(tmp_path, holder):
    clips = [noise(800 + 37 * n, seed=n) for n in range(12)]
    files, audio = write_clips(tmp_path, clips), {}
    if holder == "tars":
        files, audio = "*.tar", {"column": "wav"}
        for shard in range(4):
            members = {f"{n:02}.wav": encoded(clips[n]) for n in range(3 * shard, 3 * shard + 3)}
            (tmp_path / f"{shard}.tar").write_bytes(tar_bytes(members.items()))
    assert_same(heard(audio_job(tmp_path, files, audio, source={"streaming": True})), clips)


def test_a_later_clip_of_another_rate_is_refused_where_rates_matter(tmp_path):
    for shard, rate in enumerate([16000, 16000, 8000]):
        content = tar_bytes([("0.wav", encoded(noise(1600), rate))])
        (tmp_path / f"{shard}.tar").write_bytes(content)
    keys = {"order": "stored", "transform": [{"call": "fbank", "args": {"field": "audio"}}]}
    job = audio_job(tmp_path, "*.tar", {"column": "wav"}, source={"streaming": True}, **keys)
    with pytest.raises(seqfeed.DataError, match=r"2\.tar.*set fields.audio.sample_rate"):
        read_epoch(job)
