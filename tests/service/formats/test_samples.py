"""Files that other tools wrote. Expected values come from other readers, or with the files."""

import gzip
import json
import struct
import tarfile
import zipfile

import msgpack
import pyarrow.parquet as pq
import pytest

from seqfeed import DataError
from support.containers import read_fields, read_raw
from support.jobs import SHARED, needs_shared

pytestmark = needs_shared
CONTAINERS, RETURNN = SHARED / "data/containers", SHARED / "reference/formats"


def test_jsonl(tmp_path):
    path = CONTAINERS / "jsonl/test.jsonl"
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert len(records) == 1319
    assert read_fields(tmp_path, path) == {name: [r[name] for r in records] for name in records[0]}


@pytest.mark.parametrize(
    ("name", "refused"),
    [
        ("alltypes_plain", {"timestamp_col": "timestamp"}),
        ("alltypes_tiny_pages", {"timestamp_col": "timestamp"}),
        ("data", {}),
        ("datapage_v2.snappy", {}),
        ("delta_byte_array", {}),
        ("list_columns", {"int64_list": "its list holds a null", "utf8_list": "list<.*string>"}),
        ("nested_lists.snappy", {"a": "null|cannot be batched"}),
    ],
)
def test_parquet(tmp_path, name, refused):
    path = CONTAINERS / f"parquet/{name}.parquet"
    table = pq.read_table(path)
    holed = [each for each in table.column_names if table[each].null_count]
    refused = dict.fromkeys(holed, "it has no value") | refused
    whole = table.drop_columns(list(refused)).to_pydict()
    if whole:
        assert read_fields(tmp_path, path, {each: {} for each in whole}) == whole
    for field, why in refused.items():
        with pytest.raises(DataError, match=rf"parquet, record \d+: field '{field}': .*({why})"):
            read_fields(tmp_path, path, {field: {}})


def test_webdataset(tmp_path):
    def contents(name, suffix):
        with tarfile.open(CONTAINERS / "webdataset" / name) as archive:
            return [archive.extractfile(m).read() for m in archive if m.name.endswith(suffix)]

    found = read_fields(tmp_path, CONTAINERS / "webdataset/sample.tgz")
    assert len(found["__key__"]) == 90
    assert found["png"] == contents("sample.tgz", ".png")
    assert found["cls"] == list(map(int, contents("sample.tgz", ".cls")))
    assert read_fields(tmp_path, CONTAINERS / "webdataset/compressed.tar") == {
        "__key__": [f"compressed/000{number}" for number in (1, 2, 3)],
        "txt.gz": [gzip.decompress(each).decode() for each in contents("compressed.tar", ".gz")],
    }
    maps = CONTAINERS / "webdataset/mpdata.tar"
    assert [r["mp"] for r in read_raw(maps)] == list(map(msgpack.unpackb, contents(maps, ".mp")))
    with pytest.raises(DataError, match=r"record 1: field 'mp': it holds struct.*prepare"):
        read_fields(tmp_path, maps)


def varint(data, at):
    end = next(index for index in range(at, len(data)) if data[index] < 128) + 1
    return sum((byte & 127) << 7 * n for n, byte in enumerate(data[at:end])), end


def parts(data):
    """The fields of a protocol buffer in which all have a length."""
    at = 0
    while at < len(data):
        size, start = varint(data, at + 1)
        yield data[at] >> 3, data[start : start + size]
        at = start + size


def feature(data):
    for kind, body in parts(data):
        values = [value for _, value in parts(body)]
        if kind == 1:
            return values
        packed, numbers, at = b"".join(values), [], 0
        while kind == 3 and at < len(packed):
            number, at = varint(packed, at)
            numbers.append(number)
        return numbers if kind == 3 else list(struct.unpack(f"<{len(packed) // 4}f", packed))
    return None


def examples(content):
    at = 0
    while at < len(content):
        size, row = struct.unpack_from("<Q", content, at)[0], {}
        for number, entries in parts(content[at + 12 : at + 12 + size]):
            for (_, name), (_, value) in (parts(entry) for _, entry in parts(entries)):
                steps = [feature(step) for _, step in parts(value)] if number == 2 else None
                row[name.decode()] = steps or feature(value)
        yield row
        at += size + 16


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "count", "refused"),
    [
        ("example.tfrecord", 4, []),
        ("sequence_example.tfrecord", 4, ["x_byte_seq"]),
        ("data_tfrecord-00000-of-00012.gz", 826, []),
        ("translate_ende_wmt32k-train-00511-of-00512", 8941, []),
        ("wmt14_ende_wpm_32k_test.tfrecord", 100, ["source_word", "target_word"]),
    ],
)
def test_tfrecord(tmp_path, name, count, refused):
    path = CONTAINERS / "tfrecord" / name
    records = list(examples((gzip.decompress if ".gz" in name else bytes)(path.read_bytes())))
    assert len(records) == count
    columns = {field: [record.get(field) for record in records] for field in records[0]}
    reasons = {field: "it has no value" for field, values in columns.items() if None in values}
    reasons |= dict.fromkeys(refused, "it holds list<item: binary>, which cannot be batched")
    expected = {
        field: [each[0] for each in values] if set(map(len, values)) == {1} else values
        for field, values in columns.items()
        if field not in reasons
    }
    assert read_fields(tmp_path, path, {f: {} for f in expected}, format="tfrecord") == expected
    for field, why in reasons.items():
        with pytest.raises(DataError, match=rf"{name}, record \d+: field '{field}': {why}"):
            read_fields(tmp_path, path, {field: {}}, format="tfrecord")


@pytest.mark.parametrize("name", ["returnn_dense", "returnn_sparse"])
def test_hdf(tmp_path, name):
    sequences = json.loads((RETURNN / f"{name}.expected.json").read_bytes())["sequences"]
    expected = {key: [each[key] for each in sequences] for key in sequences[0]}
    expected["seq_tag"] = expected.pop("tag")
    assert read_fields(tmp_path, RETURNN / f"{name}.hdf") == expected


def test_oggzip(tmp_path):
    expected = json.loads((RETURNN / "returnn_oggzip.expected.json").read_bytes())
    found = read_fields(tmp_path, RETURNN / "returnn_oggzip.zip")
    assert found["seq_tag"] == [each["tag"] for each in expected["sequences"]]
    assert found["text"] == [each["text"] for each in expected["sequences"]]
    assert found["duration"] == pytest.approx([each["duration"] for each in expected["index"]])
    with zipfile.ZipFile(RETURNN / "returnn_oggzip.zip") as archive:
        assert found["data"] == [archive.read(name) for name in expected["members"][:3]]
