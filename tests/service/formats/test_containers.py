"""What is particular to each binary format."""

import gzip
import io
import json
import tarfile
import zipfile

import h5py
import lmdb
import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqfeed import DataError, JobError
from seqfeed_service.formats.common import rowwise
from seqfeed_service.formats.payload import Payload
from support.containers import (
    RECORDIO_MAGIC,
    example,
    oggzip_bytes,
    read_fields,
    read_raw,
    recordio_bytes,
    recordio_record,
    saved,
    tar_bytes,
    tfrecord_bytes,
    write_arrow,
    write_hdf,
    write_lmdb,
)
from support.jobs import read_epoch, write_job

CLIPS = [b"first clip", b"", bytes(range(256)) * 3]
INDEX = repr([{"text": "a", "file": f"{number}.ogg"} for number in range(len(CLIPS))])
AUDIO = {f"{number}.ogg": clip for number, clip in enumerate(CLIPS)}


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "column", "content"),
    [
        ("a.tar", "wav", tar_bytes((f"{'n' * 120}{n}.WAV", c) for n, c in enumerate(CLIPS))),
        ("a.zip", "data", oggzip_bytes(INDEX, AUDIO)),
        ("a.tfrecord", "wav", tfrecord_bytes(example({"n": [1], "wav": [c]}) for c in CLIPS)),
        ("a.rec", "payload", recordio_bytes(recordio_record([1, 2], 0, c) for c in CLIPS)),
    ],
    ids=["tar", "zip", "tfrecord", "recordio"],
)
def test_payloads_stay_in_place_unless_the_file_is_compressed(tmp_path, name, column, content):
    path, packed = (
        saved(tmp_path, name, content),
        saved(tmp_path, f"{name}.gz", gzip.compress(content)),
    )
    payloads = [row[column] for row in read_raw(path, [column], [column.upper()])]
    assert all(isinstance(payload, Payload) for payload in payloads)
    assert [payload.read(str(path)) for payload in payloads] == CLIPS
    assert [row[column] for row in read_raw(packed, [column], [column])] == CLIPS


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_tar_members_are_decoded_by_extension(tmp_path, form):
    key, frames = "v1.0/" + "ü" * 90, np.arange(6, dtype=">f4").reshape(3, 2)
    members = {
        "txt": "\ufeffgrüß".encode(),
        "cls": b"7\n",
        "json": b'{"a": [1]}',
        "mp": msgpack.packb([1, 2]),
        "feats.npy": npy(np.asfortranarray(frames)),
        "en.txt.gz": gzip.compress(b"hello"),
        "seg.png": b"\x89PNG",
    }
    clutter = [("./v1.0/._x.txt", b"Mac"), ("README", b"?")]
    content = tar_bytes(
        [(f"./{key}.{name}", each) for name, each in members.items()] + clutter, form
    )
    values = ["grüß", 7, {"a": [1]}, [1, 2], frames.tolist(), "hello", b"\x89PNG"]
    expected = {"__key__": key} | dict(zip(members, values, strict=True))
    assert read_raw(saved(tmp_path, "a.tar", content)) == [expected]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("a.txt b.txt a.wav b.wav", "members of sample 'a' are not side by side"),
        ("a.txt a.wav b.txt b.wav b.txt", "holds b.txt twice"),
        ("a.1.txt a.1.wav a.2.txt a.2.wav", "all that follows the first dot"),
    ],
)
def test_tar_samples_are_never_halves(tmp_path, names, cause):
    path = saved(tmp_path, "a.tar", tar_bytes((name, b"x") for name in names.split()))
    with pytest.raises((DataError, JobError), match=f"a.tar.*{cause}"):
        read_fields(tmp_path, path, {"txt": {}, "wav": {}}, {"on_error": "skip"})


def test_a_sample_that_lacks_a_member_is_bad(tmp_path):
    names = ["a.txt", "a.wav", "b.txt", "c.1.txt", "c.1.wav"]
    path = saved(tmp_path, "a.tar", tar_bytes((name, b"x") for name in names))
    with pytest.warns(UserWarning, match="skipped 2 bad records: .*record 2: field 'wav'"):
        found = read_fields(tmp_path, path, {"txt": {}, "wav": {}}, {"on_error": "skip"})
    assert found == {"txt": ["x"], "wav": [b"x"]}


def test_a_tar_that_stops_between_members_is_cut_short(tmp_path):
    content = tar_bytes([("a.txt", b"x"), ("b.txt", b"y")])
    for damaged in (content[:1024], content[:1100], content[:1024] + b"c" + content[1025:]):
        with pytest.raises(DataError, match=r"a\.tar is cut short or damaged"):
            read_raw(saved(tmp_path, "a.tar", damaged))


def test_tars_joined_with_cat_are_all_read(tmp_path):
    content = tar_bytes([("a.txt", b"x")]) + tar_bytes([]) + tar_bytes([("b.txt", b"y")])
    assert read_fields(tmp_path, saved(tmp_path, "a.tar", content))["txt"] == ["x", "y"]


def test_links_and_pickles_in_a_tar_are_bad_records(tmp_path):
    link = tarfile.TarInfo("a.txt")
    link.type, link.linkname = tarfile.LNKTYPE, "b.txt"
    content = link.tobuf() + tar_bytes([("b.npy", npy(np.array([{}])))])
    first, second = read_raw(saved(tmp_path, "a.tar", content))
    assert "a.txt is a link" in first
    assert "b.npy cannot be decoded: it holds object" in second


def test_oggzip_deflated_renamed_and_with_bad_entries(tmp_path):
    index = """[
        {'text': 'a } "b"', "file": '0.ogg', 'seq_name': 'x/0'},
        {'text': 'b', 'file': 'lost.ogg'}, {'text': open('code'), 'file': '1.ogg'}
    ]"""
    path = saved(tmp_path, "other.zip", oggzip_bytes(index, AUDIO, zipfile.ZIP_DEFLATED))
    good, lost, code = read_raw(path, by_range=["data"])
    assert good == {"text": 'a } "b"', "file": "0.ogg", "seq_tag": "x/0", "data": CLIPS[0]}
    assert "does not hold its audio, corpus/lost.ogg" in lost
    assert "not a dict of plain values" in code
    with pytest.raises(DataError, match=r"corpus\.txt must be a list of flat dicts"):
        read_raw(saved(tmp_path, "cut.zip", oggzip_bytes(INDEX[:-9], AUDIO)))


def test_tfrecord_features_and_feature_lists(tmp_path):
    records = [
        example(
            {"label": [-n], "ids": [5] * n, "weight": [0.5], "text": [b"x"]},
            {"frames": [[1.0, 2.0]] * n, "label": [[7]]},
        )
        for n in range(3)
    ]
    assert read_fields(tmp_path, saved(tmp_path, "a.tfrecord", tfrecord_bytes(records))) == {
        "label": [0, -1, -2],
        "ids": [[], [5], [5, 5]],
        "weight": [0.5] * 3,
        "text": [b"x"] * 3,
        "frames": [[], [[1, 2]], [[1, 2]] * 2],
        "label_list": [[7]] * 3,
    }


def test_a_last_piece_of_short_sequences_stays_sequences(tmp_path, monkeypatch):
    monkeypatch.setattr(rowwise, "PIECE_BYTES", 1)
    records = [example({"ids": ids, "label": [3]}) for ids in ([1, 2], [1])]
    found = read_fields(tmp_path, saved(tmp_path, "a.tfrecord", tfrecord_bytes(records)))
    assert found == {"ids": [[1, 2], [1]], "label": [3, 3]}


def test_a_shard_of_short_sequences_needs_their_type(tmp_path):
    for name, ids in [("1.tfrecord", [1, 2]), ("2.tfrecord", [1])]:
        saved(tmp_path, name, tfrecord_bytes([example({"ids": ids})]))
    with pytest.raises((DataError, JobError), match=r"'ids'.* numbers"):
        read_fields(tmp_path, "*.tfrecord")
    assert read_fields(tmp_path, "*.tfrecord", {"ids": {"type": "ints"}}) == {"ids": [[1, 2], [1]]}


def test_tfrecord_checksums_are_verified(tmp_path):
    one = tfrecord_bytes([example({"text": [b"hello"]})])
    path = saved(tmp_path, "a.tfrecord", one + one.replace(b"hello", b"jello") + one)
    assert read_raw(path) == [{"text": b"hello"}, "it fails its checksum", {"text": b"hello"}]
    with pytest.raises(DataError, match="record 2: its length fails its checksum"):
        read_raw(saved(tmp_path, "b.tfrecord", one + b"\1" + one[1:]))
    with pytest.raises(DataError, match="is gzip data; give it a name"):
        read_raw(saved(tmp_path, "c.tfrecord", gzip.compress(one)))


def test_recordio_joins_parts_and_reads_label_lists(tmp_path):
    payload = b"abcd" + RECORDIO_MAGIC * 2 + b"e"
    content = recordio_bytes([recordio_record([1.5, 2], 1 << 40, payload), b"no header"])
    good, bad = read_raw(saved(tmp_path, "a.rec", content), by_range=["payload"])
    assert good == {"label": [1.5, 2], "id": 1 << 40, "payload": payload}
    assert "does not start with a label" in bad


def test_indexes_beside_the_shards_are_passed_over(tmp_path):
    (folder := tmp_path / "data").mkdir()
    saved(folder, "a.rec", recordio_bytes([recordio_record(1, 2, b"x")]))
    saved(folder, "a.idx", "0\t0\n"), saved(folder, "a.lst", "0\t1\tx.jpg\n")
    assert read_fields(tmp_path, folder) == {"label": [1], "id": [2], "payload": [b"x"]}


def test_one_lmdb_serves_two_sources(tmp_path):
    entries = [(b"%03d" % number, b"v%d" % number) for number in range(100)]
    write_lmdb(tmp_path / "db", reversed(entries), subdir=True)
    sources = {
        n: {"files": "db", "split": s, "split_by": "position"}
        for n, s in [("a", [0, 0.5]), ("b", [0.5, 1])]
    }
    [batch] = read_epoch(write_job(tmp_path, sources=sources, batch={"max_rows": 100}))
    assert sorted(zip(batch["key"], batch["value"], strict=True)) == entries


def test_named_lmdb_databases_are_not_taken_for_entries(tmp_path):
    with lmdb.open(str(tmp_path / "db"), max_dbs=1) as db:
        db.open_db(b"images")
    with pytest.raises(DataError, match="named databases, such as b'images'"):
        read_raw(tmp_path / "db")


def test_hdf_without_inputs_and_with_lengths_that_do_not_add_up(tmp_path):
    path = tmp_path / "a.hdf"
    write_hdf(path, b=[[1, 2], [3]], a=[np.ones((1, 2)), np.zeros((3, 2))])
    assert read_fields(tmp_path, path) == {
        "a": [[[1, 1]], [[0, 0]] * 3],
        "b": [[1, 2], [3]],
        "seq_tag": ["tag-0", "tag-1"],
    }
    for length in (-1, 0, 2):
        with h5py.File(path, "r+") as root:
            root["seqLengths"][1, 1] = length
        with pytest.raises(DataError, match=r"a\.hdf .*seqLengths"):
            read_raw(path)


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_arrow_files_and_streams(tmp_path, new, compression):
    values = {"skipped": [{"a": 1}] * 3, "ids": [[1], [], [2, 3]], "word": ["x", "y", "x"]}
    table = pa.table(values | {"word": pa.array(values["word"]).dictionary_encode()})
    write_arrow(tmp_path / "a.arrow", table, new, 2, compression=compression)
    found = read_fields(tmp_path, "a.arrow", {"word": {}, "ids": {}})
    assert found == {"word": values["word"], "ids": values["ids"]}
    with pytest.raises(DataError, match=r"record 1: field 'skipped': it holds struct<a: int64>"):
        read_fields(tmp_path, "a.arrow")


def test_a_folder_laid_out_by_save_to_disk(tmp_path):
    (train := tmp_path / "set/train").mkdir(parents=True)
    names = ["data-00000-of-00002.arrow", "data-00001-of-00002.arrow", "cache-1f2e.arrow"]
    for number, name in enumerate(names):
        write_arrow(train / name, pa.table({"n": [number]}))
    saved(train, "state.json", json.dumps({"_data_files": [{"filename": n} for n in names[:2]]}))
    saved(train, "dataset_info.json", "{}"), saved(train.parent, "dataset_dict.json", "{}")
    assert read_fields(tmp_path, train) == {"n": [0, 1]}
    with pytest.raises(JobError, match="holds all splits"):
        read_fields(tmp_path, train.parent)


def test_parquet_reads_only_the_wanted_columns_of_every_row_group(tmp_path):
    table = pa.table({"a.b": [1, 2, 3], "a": [{"b": 0}] * 3, "ids": [[1], [], [2, 3]]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    found = read_raw(tmp_path / "a.parquet", ["a.b", "IDS"])
    assert found == table.select(["a.b", "ids"]).to_pylist()
