"""Writes every format, sharing no code with its reader, and reads files back."""

import csv
import io
import json
import struct
import tarfile
import zipfile
from pathlib import Path

import google_crc32c
import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqfeed_service.formats.records import Reading, read_shard
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import find_shards
from support.jobs import read_epoch, rows, write_job
from support.token_files import mds_bytes

RECORDIO_MAGIC = struct.pack("<I", 0xCED7230A)


def tar_bytes(members, form=tarfile.PAX_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=form) as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def oggzip_bytes(index, audio, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        members = {f"corpus/{name}": each for name, each in audio.items()} | {"corpus.txt": index}
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


def _varint(number):
    number &= (1 << 64) - 1
    groups = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


def _field(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _feature(values):
    if values and isinstance(values[0], bytes):
        return _field(1, b"".join(_field(1, each) for each in values))
    if values and isinstance(values[0], float):
        return _field(2, _field(1, struct.pack(f"<{len(values)}f", *values)))
    return _field(3, _field(1, b"".join(map(_varint, values))))


def _map(entries):
    return b"".join(_field(1, _field(1, k.encode()) + _field(2, v)) for k, v in entries.items())


def example(features, lists=None):
    content = _field(1, _map({name: _feature(each) for name, each in features.items()}))
    steps = {k: b"".join(_field(1, _feature(s)) for s in v) for k, v in (lists or {}).items()}
    return content + (_field(2, _map(steps)) if steps else b"")


def checksummed(content):
    crc = google_crc32c.value(content)
    return content + struct.pack("<I", ((crc >> 15) + (crc << 17) + 0xA282EAD8) % (1 << 32))


def tfrecord_bytes(contents):
    return b"".join(checksummed(struct.pack("<Q", len(c))) + checksummed(c) for c in contents)


def recordio_record(label, id_, payload):
    if isinstance(label, list):
        return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, id_, 0, *label) + payload
    return struct.pack("<IfQQ", 0, label, id_, 0) + payload


def recordio_bytes(contents):
    written = []
    for content in contents:
        cuts = [at for at in range(0, len(content), 4) if content[at : at + 4] == RECORDIO_MAGIC]
        parts = [content[a + 4 : b] for a, b in zip([-4, *cuts], [*cuts, None], strict=True)]
        flags = [1, *[2] * (len(parts) - 2), 3] if cuts else [0]
        for flag, part in zip(flags, parts, strict=True):
            written += [RECORDIO_MAGIC, struct.pack("<I", flag << 29 | len(part)), part]
            written.append(bytes(-len(part) % 4))
    return b"".join(written)


def write_lmdb(path, entries, subdir=False):
    options = {"subdir": subdir, "lock": subdir, "map_size": 1 << 28, "sync": False}
    with lmdb.open(str(path), **options) as db, db.begin(write=True) as transaction:
        for key, value in entries:
            transaction.put(key, value)


def write_hdf(path, inputs=None, **targets):
    streams = ([inputs] if inputs is not None else []) + [targets[k] for k in sorted(targets)]
    with h5py.File(path, "w") as root:
        if inputs is not None:
            root["inputs"] = np.concatenate(inputs)
        for name, sequences in targets.items():
            root[f"targets/data/{name}"] = np.concatenate(sequences)
        root["seqLengths"] = np.array([list(map(len, each)) for each in streams], np.int32).T
        root["seqTags"] = [f"tag-{number}" for number in range(len(streams[0]))]


def write_arrow(path, table, new=pa.ipc.new_stream, rows_a_batch=None, **options):
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows_a_batch)


def _write_csv(path, texts):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("n", "text"), *enumerate(texts)])


def _write_oggzip(path, texts):
    index = [{"text": text, "duration": 0.1, "file": f"{n}.ogg"} for n, text in enumerate(texts)]
    path.write_bytes(oggzip_bytes(repr(index), {each["file"]: b"OggS" for each in index}))


def _saving(make):
    return lambda path, texts: path.write_bytes(make([text.encode() for text in texts]))


# For each format: its suffix, the column that holds the texts, and what writes them to a path.
TEXT_WRITERS = {
    "text": (".txt", "text", _saving(lambda texts: b"".join(t + b"\n" for t in texts))),
    "tsv": (
        ".tsv",
        "text",
        _saving(lambda texts: b"n\ttext\n" + b"".join(b"%d\t%s\n" % e for e in enumerate(texts))),
    ),
    "csv": (".csv", "text", _write_csv),
    "jsonl": (
        ".jsonl",
        "text",
        lambda path, texts: path.write_text("".join(json.dumps({"text": t}) + "\n" for t in texts)),
    ),
    "json": (
        ".json",
        "text",
        lambda path, texts: path.write_text(json.dumps([{"text": t} for t in texts], indent=1)),
    ),
    "parquet": (".parquet", "text", lambda p, texts: pq.write_table(pa.table({"text": texts}), p)),
    "arrow": (".arrow", "text", lambda path, texts: write_arrow(path, pa.table({"text": texts}))),
    "tfrecord": (
        ".tfrecord",
        "text",
        _saving(lambda texts: tfrecord_bytes(example({"text": [t]}) for t in texts)),
    ),
    "webdataset": (
        ".tar",
        "txt",
        _saving(lambda texts: tar_bytes((f"{n}.txt", t) for n, t in enumerate(texts))),
    ),
    "hdf": (
        ".hdf",
        "orth",
        lambda p, texts: write_hdf(p, orth=[np.array([t], h5py.string_dtype()) for t in texts]),
    ),
    "oggzip": (".zip", "text", _write_oggzip),
    "lmdb": (
        ".lmdb",
        "value",
        lambda p, texts: write_lmdb(p, ((b"%08d" % n, t.encode()) for n, t in enumerate(texts))),
    ),
    "mds": (
        ".mds",
        "text",
        _saving(lambda texts: mds_bytes({"text": ("str", None)}, [[each] for each in texts])),
    ),
    "recordio": (
        ".rec",
        "payload",
        _saving(lambda ts: recordio_bytes(recordio_record(0, *each) for each in enumerate(ts))),
    ),
}


def write_texts(folder, format_name, texts):
    """The file, and its column that holds the texts."""
    suffix, column, write = TEXT_WRITERS[format_name]
    path = Path(folder, f"data{suffix}")
    write(path, texts)
    return path, column


def saved(folder, name, content):
    path = Path(folder, name)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_raw(path, wanted=None, by_range=(), **keys):
    """Straight from the format's reader: a dict for each record, or why it is bad."""
    spec, found = Files(files=[str(path)], **keys), []
    for shard in find_shards(spec):
        for piece in list(read_shard(shard, Reading(spec, wanted, by_range))):
            records = piece.load()
            lists = {
                name: values if isinstance(values, list) else values.to_pylist()
                for name, values in records.columns.items()
            }
            assert {len(records.numbers), *map(len, lists.values())} == {piece.records}
            for index in range(piece.records):
                row = {name: _plain(values[index]) for name, values in lists.items()}
                found.append(records.bad.get(index, row))
    return found


def _plain(value):
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def files_job(folder, files, fields=None, job=None, **keys):
    files = files if isinstance(files, dict) else str(files)
    return write_job(
        folder,
        fields=fields or {},
        sources={"data": {"files": files, **keys}},
        **{"order": "stored", "batch": {"max_rows": 1000}} | (job or {}),
    )


def read_fields(folder, files, fields=None, job=None, **keys):
    """As a trainer gets them: each field's values, in stored order."""
    batches = read_epoch(files_job(folder, files, fields, job, **keys))
    return {name: rows(batches, name) for name in batches[0]}
