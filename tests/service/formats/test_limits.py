"""What is past a limit is refused before it is held in memory."""

import gzip
import io
import json
import struct
import subprocess
import sys
import tarfile
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqfeed import DataError
from seqfeed_service.formats.common import lines, tables
from seqfeed_service.formats.records import NESTING_MAX, PIECE_BYTES, Reading, read_shard
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import find_shards
from support.containers import (
    RECORDIO_MAGIC,
    checksummed,
    oggzip_bytes,
    read_raw,
    saved,
    tar_bytes,
    write_arrow,
)

TEN_GB = 10 << 30
# Reads each file with 1 GiB of private memory at most, and prints what became of it.
CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
from seqfeed import DataError
from seqfeed_service.formats.records import Reading, read_shard
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import find_shards
for path in sys.argv[1:]:
    spec = Files(files=[path])
    try:
        pieces = read_shard(find_shards(spec)[0], Reading(spec, None))
        print(json.dumps(str([piece.load().bad for piece in pieces])))
    except DataError as fault:
        print(json.dumps(str(fault)))
"""


def sparse(folder, name, head):
    path = saved(folder, name, head)
    with path.open("r+b") as file:
        file.truncate(TEN_GB + 4096)
    return path


def bomb(folder, name, head=b"", filler=b"a"):
    """Ten gigabytes of `filler`, once inflated."""
    run = pa.compress(filler * ((4 << 20) // len(filler)), "zstd", asbytes=True)
    return saved(folder, f"{name}.zst", pa.compress(head, "zstd", asbytes=True) + run * 2560)


def tar_header(name, size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo(name)
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


def lying_zip(folder):
    content = bytearray(oggzip_bytes("[{'file': 'a'}]", {"a": b"x"}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", content, content.index(b"PK\1\2") + 24, 0xFFFF0000)
    return saved(folder, "lying.zip", bytes(content))


def lying_hdf(folder):
    with h5py.File(folder / "lying.hdf", "w") as root:
        root.create_dataset("inputs", (TEN_GB,), np.int32, chunks=(1024,))
        root["seqLengths"], root["seqTags"] = [[TEN_GB, 0]], ["a"]
    return folder / "lying.hdf"


def lying_arrow(folder):
    write_arrow(path := folder / "lying.arrow", pa.table({"a": [b"x" * 4000]}))
    return saved(
        folder,
        path.name,
        path.read_bytes().replace(*(struct.pack("<q", n) for n in (4008, TEN_GB))),
    )


@pytest.mark.long
def test_huge_lines_bombs_and_lying_lengths_are_refused_under_a_memory_cap(tmp_path, monkeypatch):
    line, record, short = "longer than 64 MiB", "past the limit of 256 MiB", "cut short"
    tfrecord_length = checksummed(struct.pack("<Q", TEN_GB))
    recordio_length = RECORDIO_MAGIC + struct.pack("<I", (1 << 29) - 1)
    member = gzip.compress(bytes(1 << 20)) * 2000
    claim = {"descr": "<f8", "fortran_order": False, "shape": (TEN_GB,)}
    np.lib.format.write_array_header_1_0(npy := io.BytesIO(), claim)
    expected = {
        **{
            sparse(tmp_path, f"line.{e}", b"a" * 4096): line for e in ("txt", "tsv", "csv", "jsonl")
        },
        bomb(tmp_path, "line.tsv"): line,
        bomb(tmp_path, "open-quote.csv", b'a,b\n"', b"x" * 1023 + b"\n"): line,
        saved(tmp_path, "lying.tfrecord", tfrecord_length): short,
        sparse(tmp_path, "huge.tfrecord", tfrecord_length): record,
        bomb(tmp_path, "bomb.tfrecord", tfrecord_length): record,
        saved(tmp_path, "lying.rec", recordio_length): short,
        bomb(tmp_path, "bomb.rec", recordio_length): record,
        saved(tmp_path, "lying.tar", tar_header("a.bin", TEN_GB)): short,
        bomb(tmp_path, "member.tar", tar_header("a.bin", TEN_GB)): record,
        bomb(tmp_path, "name.tar", tar_header("a", TEN_GB, tarfile.GNUTYPE_LONGNAME)): "damaged",
        bomb(tmp_path, "zeros.tar", filler=b"\0"): "zeros run past the limit",
        saved(tmp_path, "gz.tar", tar_bytes([("a.txt.gz", member)])): "inflates past the limit",
        saved(
            tmp_path, "npy.tar", tar_bytes([("a.npy", npy.getvalue())])
        ): "not what its header says",
        bomb(tmp_path, "bomb.parquet"): "past the limit of 100 times its size",
        lying_zip(tmp_path): record,
        lying_hdf(tmp_path): record,
        lying_arrow(tmp_path): short,
    }
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Each thread's stack counts towards the cap.
    try:
        command = [sys.executable, "-c", CAPPED, *expected]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    finally:
        for path in expected:
            path.unlink()
    assert done.returncode == 0, done.stdout + done.stderr
    for (path, cause), told in zip(expected.items(), done.stdout.splitlines(), strict=True):
        assert cause in json.loads(told), path


@pytest.mark.parametrize("end", ["", "\n", "\nmore\n"])
def test_the_limit_on_a_line_is_exact(tmp_path, monkeypatch, end):
    monkeypatch.setattr(lines, "TEXT_BYTES_MAX", 100)
    monkeypatch.setattr(lines, "PIECE_BYTES", 16)
    assert read_raw(saved(tmp_path, "a.txt", f"a\n{'x' * 100}{end}"))[1] == {"text": "x" * 100}
    with pytest.raises(DataError, match=r"a\.txt, line 2 is longer than"):
        read_raw(saved(tmp_path, "a.txt", f"a\n{'x' * 101}{end}"))


def test_the_limit_on_nesting_is_exact_and_ignores_text(tmp_path):
    def nested(depth):
        return '{"a": ' + "[" * (depth - 1) + "]" * (depth - 1) + ', "b": "\\"[[{{"}\n'

    content = nested(NESTING_MAX) + nested(NESTING_MAX + 1) + "[" * 1_000_000
    allowed, *refused = read_raw(saved(tmp_path, "a.jsonl", content))
    assert allowed["b"] == '"[[{{'
    assert refused == ["its JSON is nested more than 64 deep, which is the limit"] * 2


def test_records_that_each_have_columns_of_their_own_do_not_make_a_square(tmp_path):
    path = saved(tmp_path, "a.jsonl", "".join(f'{{"key{n}": 1}}\n' for n in range(5000)))
    with pytest.raises(DataError, match="5000 records have 5000 different columns"):
        read_raw(path)


def test_too_many_columns_are_refused(tmp_path):
    names = [f"c{number}" for number in range(16_385)]
    with pytest.raises(DataError, match="16,385 columns, past the limit"):
        read_raw(saved(tmp_path, "a.tsv", "\t".join(names)))
    wide = saved(tmp_path, "a.jsonl", json.dumps(dict.fromkeys(names, 1)))
    with pytest.raises(DataError, match="16385 different columns"):
        read_raw(wide)
    assert read_raw(wide, ["c7"]) == [{"c7": 1}]


def test_a_parquet_row_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "RECORD_BYTES_MAX", 1000)
    pq.write_table(pa.table({"a": [bytes(2000)]}), tmp_path / "a.parquet")
    with pytest.raises(DataError, match=r"a\.parquet, row group 1: .* past the limit"):
        read_raw(tmp_path / "a.parquet")


def test_a_parquet_dictionary_is_not_expanded_all_at_once(tmp_path):
    column = pa.DictionaryArray.from_arrays([0] * 1000, [bytes(1 << 19)])
    pq.write_table(pa.table({"a": column}), tmp_path / "a.parquet", store_schema=False)
    spec, before = Files(files=[str(tmp_path / "a.parquet")]), pa.total_allocated_bytes()
    pieces = read_shard(find_shards(spec)[0], Reading(spec, None))
    next(pieces)
    assert pa.total_allocated_bytes() - before < 16 * PIECE_BYTES
    pieces.close()
