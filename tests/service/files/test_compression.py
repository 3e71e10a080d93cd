"""What may lie between and after compressed streams. The verdicts are those of each tool's `-t`."""

import bz2
import gzip
import lzma
import random
import zlib

import pyarrow as pa
import pytest

from seqfeed import DataError
from seqfeed_service.files.streams import open_stream
from support.containers import read_raw, saved

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


def lines_of(folder, suffix, content):
    return [row["text"] for row in read_raw(saved(folder, f"a.txt.{suffix}", content))]


def two_streams(suffix):
    return map(COMPRESSORS[suffix], (b"one\n", b"two\n"))


@pytest.mark.parametrize("zeros", [4, 512, 1 << 20])
def test_xz_goes_on_after_stream_padding(tmp_path, zeros):
    one, two = two_streams("xz")
    assert lines_of(tmp_path, "xz", one + bytes(zeros) + two + bytes(zeros)) == ["one", "two"]


@pytest.mark.parametrize("suffix", ["gz", "bz2"])
@pytest.mark.parametrize("zeros", [1, 512, 1 << 20])
def test_zeros_may_fill_the_last_block(tmp_path, suffix, zeros):
    one, two = two_streams(suffix)
    assert lines_of(tmp_path, suffix, one + two + bytes(zeros)) == ["one", "two"]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_damage_after_the_first_stream_is_an_error(tmp_path, suffix):
    one, two = two_streams(suffix)
    for rest in (b"X" + two[1:], two[:1], two[:-1], two + b"some text", bytes(3) + two):
        with pytest.raises(DataError, match=f"a.txt.{suffix} is cut short, damaged"):
            lines_of(tmp_path, suffix, one + rest)


def test_zstd_with_a_long_window(tmp_path):
    # From `printf 'one\ntwo\n' | zstd --long=31 | xxd -p`.
    frame = bytes.fromhex("28b52ffd04a84100006f6e650a74776f0ae6a60e40")
    assert lines_of(tmp_path, "zst", frame) == ["one", "two"]


def test_gzip_may_have_zlibs_header(tmp_path):
    assert lines_of(tmp_path, "gz", zlib.compress(b"one\n")) == ["one"]


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("size", [4096, 1 << 17, 1 << 20])
def test_reads_are_short_only_at_the_end(tmp_path, suffix, size):
    """Where pieces end must not depend on how a file was compressed."""
    parts = [random.Random(0).randbytes(1 << 18), b"", bytes(1 << 20), b"x"]
    path = saved(tmp_path, f"a.{suffix}", b"".join(map(COMPRESSORS[suffix], parts)))
    whole = b"".join(parts)
    with open_stream(str(path)) as stream:
        found = list(iter(lambda: stream.read(size), b""))
    assert found == [whole[start : start + size] for start in range(0, len(whole), size)]


def test_lz4_is_not_taken_for_text(tmp_path):
    path = saved(tmp_path, "a.txt.lz4", pa.compress(b"one\n", "lz4", asbytes=True))
    with pytest.raises(DataError, match="is lz4 data"):
        read_raw(path, format="text")
