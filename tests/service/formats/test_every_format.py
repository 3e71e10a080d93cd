"""What holds whatever the format."""

import bz2
import gzip
import lzma
import sys

import fsspec
import numpy as np
import pyarrow as pa
import pytest

from seqfeed import DataError, JobError
from seqfeed_service.job.built_ins import FORMATS
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import find_shards
from support.containers import (
    TEXT_WRITERS,
    example,
    files_job,
    read_fields,
    read_raw,
    recordio_bytes,
    recordio_record,
    saved,
    tar_bytes,
    tfrecord_bytes,
    write_lmdb,
    write_texts,
)
from support.jobs import ids, read_epoch

# The speech formats have no suffix, and tests of their own in tests/service/audio.
TEXT_FORMATS = [name for name, each in FORMATS.items() if each.suffixes and not each.holds_ids]
every_format = pytest.mark.parametrize("name", TEXT_FORMATS)
BINARY = [name for name in TEXT_FORMATS if not FORMATS[name].has_lines]
TEXTS = ["NA", "null", "007", "1e3", "2020-01-01", "true", '"grüß" dich, du', " a\\n "]
COMPRESSORS = {
    ".gz": gzip.compress,
    ".zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}


def texts_of(path, column):
    values = [row[column] for row in read_raw(path)]
    return [value.decode() if isinstance(value, bytes) else value for value in values]


@every_format
def test_text_reaches_the_trainer_as_typed(tmp_path, name):
    path, column = write_texts(tmp_path, name, TEXTS)
    fields = {"words": {"column": column, "tokenizer": "bytes", "eos": False}}
    assert read_fields(tmp_path, path, fields) == {"words": [list(t.encode()) for t in TEXTS]}


@every_format
@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_in_two_members_and_cut_short(tmp_path, name, suffix):
    path, column = write_texts(tmp_path, name, TEXTS)
    content, compress = path.read_bytes(), COMPRESSORS[suffix]
    whole = compress(content[:20]) + compress(content[20:])
    assert texts_of(saved(tmp_path, path.name + suffix, whole), column) == TEXTS
    for lost in (1, 12):
        with pytest.raises(DataError, match=f"cut{path.suffix}{suffix} is cut short"):
            read_raw(saved(tmp_path, f"cut{path.suffix}{suffix}", whole[:-lost]))


@every_format
def test_from_a_url(tmp_path, name):
    path, column = write_texts(tmp_path, name, TEXTS)
    url, memory = f"memory://{tmp_path.name}/{path.name}", fsspec.filesystem("memory")
    memory.pipe(url, path.read_bytes())
    try:
        assert texts_of(url, column) == TEXTS
    finally:
        memory.rm(url)


@every_format
def test_an_empty_shard_holds_no_examples(tmp_path, name):
    suffix = TEXT_WRITERS[name][0]
    assert read_raw(saved(tmp_path, f"a{suffix}", b"")) == []
    assert read_raw(saved(tmp_path, f"a{suffix}.gz", gzip.compress(b""))) == []


@every_format
def test_records_run_on_across_pieces(tmp_path, name):
    texts = [f"{number} " + "ü" * 50_000 for number in range(100)]
    path, column = write_texts(tmp_path, name, texts)
    assert texts_of(path, column) == texts


@every_format
def test_bad_records_fail_or_are_skipped_and_named(tmp_path, name):
    path, column = write_texts(tmp_path, name, ["1", "2", "three", "4", "five"])
    fields = {"n": {"column": column, "dtype": "int32"}}
    where = "record 3"
    if FORMATS[name].has_lines and name != "json":
        lines = enumerate(path.read_text().splitlines(), 1)
        where = next(f"line {number}" for number, line in lines if "three" in line)
    named = f"{path.name}, {where}: field 'n'"
    with pytest.raises(DataError, match=named):
        read_fields(tmp_path, path, fields)
    with pytest.raises(DataError, match=f"max_errors = 1 .*{named}"):
        read_fields(tmp_path, path, fields, {"on_error": "skip", "max_errors": 1})
    with pytest.warns(UserWarning, match=f"skipped 2 bad records: .*{named}"):
        [batch] = read_epoch(files_job(tmp_path, path, fields, {"on_error": "skip"}))
    assert (batch["n"].tolist(), batch.ids.tolist()) == ([1, 2, 4], [0, 1, 3])


@every_format
def test_a_missing_column_is_named_with_those_there_are(tmp_path, name):
    path, column = write_texts(tmp_path, name, TEXTS)
    with pytest.raises(JobError, match=f"{path.name}: there is no column 'absent', .*'{column}'"):
        read_fields(tmp_path, path, {"absent": {}})


@pytest.mark.parametrize("name", BINARY)
def test_a_cut_or_foreign_file_is_never_skipped(tmp_path, name):
    path, _ = write_texts(tmp_path, name, TEXTS)
    content = path.read_bytes()
    for damaged in (content[: len(content) // 2 + 3], b"some text, and no container\n" * 500):
        path.write_bytes(damaged)
        with pytest.raises(DataError, match=f"{path.name} is (cut short|damaged)"):
            read_fields(tmp_path, path, job={"on_error": "skip"})


@pytest.mark.parametrize(
    ("name", "module"), [("tfrecord", "google_crc32c"), ("hdf", "h5py"), ("lmdb", "lmdb")]
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, name, module):
    path, _ = write_texts(tmp_path, name, TEXTS)
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"seqfeed_service.formats.{name}", raising=False)
    with pytest.raises(JobError, match=f"pip install {module.replace('_', '-')}"):
        read_raw(path)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("x.tfrecord-00000-of-00012.gz", "tfrecord"),
        ("data_tfrecord-00000-of-00012.gz", "tfrecord"),
        ("x.TFRecords", "tfrecord"),
        ("x.tgz", "webdataset"),
        ("x-0001.TAR.GZ", "webdataset"),
        ("x.jsonl-00003.zst", "jsonl"),
        ("x.tsv.003", "tsv"),
        ("x.tsv.csv", "csv"),
        ("x.feather", "arrow"),
        ("x.hdf.1", "hdf"),
    ],
)
def test_the_name_tells_the_format(tmp_path, file, name):
    assert find_shards(Files(files=[str(saved(tmp_path, file, b""))]))[0].format == name


def test_a_name_that_does_not_tell_asks_for_format(tmp_path):
    with pytest.raises(JobError, match="does not tell its format; set format"):
        read_raw(saved(tmp_path, "train-00511-of-00512", b""))


def write_classes(folder, name, labels):
    if name == "lmdb":
        write_lmdb(folder / "db", ((b"%08d" % n, b"%d" % c) for n, c in enumerate(labels)), True)
        return folder / "db", "value"
    if name == "tfrecord":
        content, column = tfrecord_bytes(example({"class": [c]}) for c in labels), "class"
    elif name == "webdataset":
        content, column = tar_bytes((f"{n}.cls", b"%d" % c) for n, c in enumerate(labels)), "cls"
    else:
        records = (recordio_record(label, n, b"") for n, label in enumerate(labels))
        content, column = recordio_bytes(records), "label"
    return saved(folder, f"classes{TEXT_WRITERS[name][0]}", content), column


@pytest.mark.long
@pytest.mark.parametrize("name", ["tfrecord", "webdataset", "lmdb", "recordio"])
def test_data_stored_class_after_class_is_mixed_in_every_batch(tmp_path, name):
    labels = np.repeat(np.arange(20), 1000)
    path, column = write_classes(tmp_path, name, labels.tolist())
    job = {"order": "shuffle", "batch": {"max_rows": 256, "window": 1024}}
    fields = {"label": {"column": column, "dtype": "float32"}}
    batches = read_epoch(files_job(tmp_path, path, fields, job))
    assert sorted(ids(batches)) == list(range(20_000))
    assert all(np.array_equal(batch["label"], labels[batch.ids]) for batch in batches)
    assert [len(set(batch["label"])) for batch in batches if batch.size == 256] == [20] * 78
