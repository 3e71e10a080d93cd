"""Megatron's files and flat arrays: right on every route, never copied, and never misread."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqfeed
from seqfeed import DataError, JobError
from seqfeed_service.formats import tokens
from seqfeed_service.formats.records import Reading, read_shard
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import Section, find_shards
from seqfeed_service.prepare import units
from support.containers import files_job, read_fields, read_raw, saved
from support.jobs import read_epoch, reference, rows, snapshots, write_job, write_jsonl
from support.streaming import small_blocks, take
from support.token_files import END, documents, flat, megatron_index, write_kind, write_megatron
from support.web import web_server

every_kind = pytest.mark.parametrize("kind", ["megatron", "npy", "raw"])
either_way = pytest.mark.parametrize("streaming", [False, True], ids=["prepared", "streaming"])
PACKED = {"pack": {"field": "tokens", "length": 64}, "batch": {"max_rows": 4, "window": 90}}


def job_of(folder, source, field=None, name="train", **keys):
    keys = {"batch": {"max_tokens": 400, "window": 90}} | keys
    return write_job(folder, name, fields={"tokens": field or {}}, sources={"a": source}, **keys)


def cache_bytes():
    files = Path(os.environ["SEQFEED_CACHE"]).rglob("*")
    return sum(each.stat().st_size for each in files if each.is_file())


def stream(job, **options):
    with reference(job, **options) as loader:
        return snapshots(loader, 2)


@pytest.mark.long
@every_kind
@either_way
@pytest.mark.parametrize("field", [{}, {"bos": 70_000, "prefix": [1, 2], "eos": 3}], ids=str)
def test_documents_come_back_whole(tmp_path, monkeypatch, kind, streaming, field):
    monkeypatch.setattr(units, "BLOCK_BYTES", 1)
    written = documents(400)
    job = job_of(tmp_path, write_kind(tmp_path, kind, written) | {"streaming": streaming}, field)
    with small_blocks():
        found = rows(read_epoch(job), "tokens")
    assert found == [[70_000, 1, 2, *each, 3] if field else each for each in written]


@pytest.mark.long
@every_kind
@pytest.mark.parametrize("keys", [{}, PACKED], ids=["sorted", "packed"])
def test_the_stream_is_that_of_the_same_ids_in_jsonl(tmp_path, kind, keys):
    written = documents(300)
    lines = write_jsonl(tmp_path / "same.jsonl", ({"tokens": each} for each in written))
    right = stream(job_of(tmp_path, {"files": lines}, name="lines", **keys))
    job = job_of(tmp_path, write_kind(tmp_path, kind, written), **keys)
    assert stream(job) == right
    with seqfeed.local(job, workers=2) as loader:
        assert snapshots(loader, 2) == right


@every_kind
@either_way
def test_a_remote_copy_gives_the_same_stream_and_takes_a_local_state(tmp_path, kind, streaming):
    source = write_kind(tmp_path, kind, documents(300)) | {"streaming": streaming}
    files = {each.name: each.read_bytes() for each in tmp_path.glob("data.*")}
    with web_server(files) as server, small_blocks(600):
        url = f"{server.url}/{Path(source['files']).name}"
        remote = job_of(tmp_path, source | {"files": url}, name="remote", **PACKED)
        with reference(job_of(tmp_path, source, **PACKED)) as here, reference(remote) as there:
            take(here, 7)
            there.load_state_dict(here.state_dict())
            assert snapshots(there, 2) == snapshots(here, 2)


@pytest.mark.long
@every_kind
@either_way
@pytest.mark.parametrize("field", [{}, {"eos": 3}], ids=str)
def test_the_cache_holds_no_copy(tmp_path, kind, streaming, field):
    names = [f"part{n}" for n in range(3)]
    written = [write_kind(tmp_path, kind, documents(700, longest=4000), name) for name in names]
    source = written[0] | {"files": [each["files"] for each in written], "streaming": streaming}
    batches = read_epoch(job_of(tmp_path, source, field, batch={"max_tokens": 100_000}))
    assert sum(batch.size for batch in batches) == 2100
    assert cache_bytes() < 0.02 * sum(each.stat().st_size for each in tmp_path.glob("part*"))


def test_ids_that_a_function_changes_are_copied(tmp_path):
    code = "def shift(record, context):\n    return {'tokens': [n + 1 for n in record['tokens']]}"
    saved(tmp_path, "edit.py", code)
    source = write_kind(tmp_path, "megatron", written := documents(20))
    job = job_of(tmp_path, source, prepare=[{"call": "edit:shift"}])
    assert rows(read_epoch(job), "tokens") == [[n + 1 for n in each] for each in written]


@every_kind
@either_way
def test_a_file_that_is_written_to_under_the_job_is_never_served(tmp_path, kind, streaming):
    source = write_kind(tmp_path, kind, documents(400)) | {"streaming": streaming}
    data = Path(source["files"].replace(".idx", ".bin"))
    with reference(job_of(tmp_path, source)) as loader:
        next(iter(loader))
        with data.open("r+b") as file:
            file.seek(-20, os.SEEK_END)
            file.write(bytes(8))
        os.utime(data, (0, 0))
        with pytest.raises(DataError, match=f"{data.name} changed under the running job"):
            list(loader)


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([1, 2, 3, END]), min_size=1, max_size=60),
    st.sampled_from([END, None]),
    st.integers(1, 9),
    st.integers(2, 40),
)
def test_sections_share_out_a_flat_files_records(tmp_path_factory, ids, end, among, piece_bytes):
    path = saved(tmp_path_factory.mktemp("flat"), "a.tok", b"abc" + flat([ids]).tobytes())
    keys = {"format": "tokens", "token_dtype": "uint16", "token_offset": 3, "document_end": end}
    spec, found, right = Files(files=[str(path)], **keys), [], [[]]
    for id_ in ids:
        right[-1].append(id_)
        right += [[]] * (id_ == end or (end is None and len(right[-1]) == 7))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokens, "RUN_IDS", 7)
        for number in range(among):
            shard = find_shards(spec)[0]._replace(section=Section(number, among))
            for piece in read_shard(shard, Reading(spec, None, piece_bytes=piece_bytes)):
                found += (own := piece.load().columns["tokens"].to_pylist())
                assert path.read_bytes()[slice(*piece.stored[:2])] == flat(own).tobytes()
    assert found == [each for each in right if each]


@pytest.mark.parametrize(
    ("firsts", "right"),
    [
        ([0, 2, 2, 3], [[1, 2, 3], [], [4]]),
        ([0], [[1], [2, 3], [4]]),
    ],
    ids=["sentences are joined", "no document was ever ended"],
)
def test_megatrons_documents(tmp_path, firsts, right):
    path = write_megatron(tmp_path, [[1], [2, 3], [4]], firsts=firsts)
    for files in (path, path.with_suffix(".bin"), path.with_suffix(""), tmp_path / "data.*"):
        assert [each["tokens"] for each in read_raw(files, format="megatron")] == right


def test_offsets_past_4_gib(tmp_path):
    lengths = [100_000_000] * 22 + [3, 2]
    saved(tmp_path, "data.idx", megatron_index(lengths))
    with (tmp_path / "data.bin").open("wb") as file:  # It is sparse, and takes no room.
        file.seek(2 * sum(lengths[:-2]))
        file.write(flat([[5, 6, 7, 8, 9]]).tobytes())
    spec = Files(files=[str(tmp_path / "data.idx")])
    last = list(read_shard(find_shards(spec)[0], Reading(spec, None)))[-1]
    assert last.stored.start > 1 << 32
    assert last.load().columns["tokens"].to_pylist() == [[5, 6, 7], [8, 9]]


def test_npy_in_rows_compressed_or_big_endian(tmp_path):
    np.save(path := tmp_path / "a.npy", np.arange(6, dtype=">u2").reshape(3, 2))
    zipped = saved(tmp_path, "b.npy.gz", gzip.compress(path.read_bytes()))
    for files in (path, zipped):
        assert read_fields(tmp_path, files) == {"tokens": [[0, 1], [2, 3], [4, 5]]}


def test_a_raw_file_may_be_called_npy(tmp_path):
    path = saved(tmp_path, "a.npy", flat([[1, 2, END, 3]]).tobytes())
    found = read_fields(tmp_path, path, token_dtype="uint16", document_end=END)
    assert found == {"tokens": [[1, 2, END], [3]]}


@pytest.mark.parametrize(
    ("stored", "keys", "field", "warning"),
    [
        ("uint16", {"token_dtype": "uint32"}, {}, "too wide a type"),
        ("uint32", {"token_dtype": "uint16"}, {}, "too narrow a type"),
        ("uint16", {"token_dtype": "uint16"}, {"tokenizer": "bytes"}, "that its tokenizer lacks"),
        ("uint16", {"token_dtype": "uint16", "document_end": 50_256}, {}, "hold no id 50256"),
    ],
)
def test_a_raw_file_that_is_read_wrongly_warns(tmp_path, stored, keys, field, warning):
    path = saved(tmp_path, "a.bin", flat([list(range(300, 700))], stored).tobytes())
    with pytest.warns(UserWarning, match=warning):
        read_fields(tmp_path, path, {"tokens": field}, format="tokens", **keys)


def npy_bytes(folder, array):
    np.save(folder / "made.npy", array)
    return (folder / "made.npy").read_bytes()


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (bytes(8), {}, "set token_dtype"),
        (bytes(7), {"token_dtype": "uint16"}, "no whole number of uint16"),
        (bytes(8), {"token_dtype": "uint16", "token_offset": 10}, "no whole number"),
        (bytes(8), {"token_dtype": "uint16", "document_end": 100_257}, "so no id is 100257"),
        (
            flat([[20240520, 1]], "int32").tobytes(),
            {"token_dtype": "uint16"},
            "token_offset = 1024",
        ),
        (b"version https://git-lfs.github.com", {"token_dtype": "uint16"}, "git lfs pull"),
        (np.ones(4, "int32"), {"token_dtype": "uint16"}, "which says int32"),
        (np.ones(4), {}, "save the ids as whole numbers"),
        (np.ones((2, 2), "int32").T[:, ::-1].copy("F"), {}, "column by column"),
        (np.array([None]), {}, "holds object"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_flat_file_that_cannot_be_right_is_refused(tmp_path, content, keys, message):
    content = content if isinstance(content, bytes) else npy_bytes(tmp_path, content)
    with pytest.raises((JobError, DataError), match=f"a.npy.*{message}"):
        read_raw(saved(tmp_path, "a.npy", content), **keys)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_cut_npy_is_refused(tmp_path, suffix):
    content = npy_bytes(tmp_path, np.ones(40, "int32"))[:-4]
    with pytest.raises(DataError, match="holds 39 ids, where its header says 40"):
        read_raw(saved(tmp_path, f"a.npy{suffix}", gzip.compress(content) if suffix else content))


def test_a_bin_that_is_lacking_or_of_another_index_is_refused(tmp_path):
    path = write_megatron(tmp_path, documents(5))
    for change in (lambda content: content[:-2], lambda content: content + bytes(4)):
        saved(tmp_path, "data.bin", change((tmp_path / "data.bin").read_bytes()))
        with pytest.raises(DataError, match=r"data\.bin has .* bytes, where .*data\.idx says"):
            read_raw(path)
    (tmp_path / "data.bin").unlink()
    with pytest.raises(JobError, match=r"there is no file .*data\.bin"):
        read_raw(path)


def test_a_flat_file_without_document_ends_is_packed_with_no_false_eos(tmp_path):
    np.save(tmp_path / "a.npy", written := np.arange(200_000, dtype="int32") % 256)
    pack = {"pack": {"field": "tokens", "length": 1000}}
    batches = read_epoch(files_job(tmp_path, "a.npy", {"tokens": {"tokenizer": "bytes"}}, pack))
    assert np.array_equal(np.concatenate([batch["tokens"].ravel() for batch in batches]), written)
