"""Damaged files give a right result or a DataError: never a hang, or another exception."""

import gzip
import io
import json
import math
import os
import random
import re
import shlex
import tracemalloc
import zipfile
from contextlib import suppress

import msgpack
import numpy as np
import pytest

from seqfeed import DataError, JobError
from seqfeed_service.formats.common import lines
from seqfeed_service.formats.common.commands import decoded_by
from seqfeed_service.formats.common.rowwise import BadRecord
from support.containers import (
    RECORDIO_MAGIC,
    checksummed,
    example,
    files_job,
    oggzip_bytes,
    read_raw,
    recordio_bytes,
    recordio_record,
    saved,
    tar_bytes,
    tfrecord_bytes,
    write_texts,
)
from support.jobs import read_epoch, write_jsonl
from support.speech import (
    assert_same,
    audio_job,
    compressed_matrix,
    cut,
    encoded,
    heard,
    noise,
    plain_matrix,
    unpadded,
    write_ark,
    write_kaldi,
)
from support.token_files import END, documents, flat, mds_bytes, write_megatron

ROUNDS = int(os.environ.get("SEQFEED_FUZZ_ROUNDS", "150"))
TEXTS = ["one", 'a "b", c', "grüß dich", "{[x]}"]
SPLINTERS = [
    *(bytes([byte]) for byte in b"\n\r\t,\"'\\{}[]\0\xff\x80"),
    *(b"\xef\xbb\xbf", b"\xff" * 8, b"\xff\xff\xff\x7f", bytes(512), RECORDIO_MAGIC),
]


def damage(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, splinter = rng.randrange(len(content) + 1), rng.choice(SPLINTERS)
        match rng.randrange(6):
            case 0:
                del content[at:]
            case 1:
                del content[at : at + rng.randint(1, 16)]
            case 2:
                content[at:at] = splinter
            case 3:
                content[at : at + len(splinter)] = splinter
            case 4:
                content[at:at] = content[rng.randint(0, at) : at]
            case 5:
                content[at : at + 1] = rng.randbytes(1)
    return bytes(content)


def outcomes(folder, name, make, refusals=DataError, **keys):
    """For each seed, what `make` gave and the records of that, unless it was refused."""
    read = 0
    for seed in range(ROUNDS):
        content = make(random.Random(seed))
        try:
            records = read_raw(saved(folder, name, content), **keys)
        except refusals as fault:
            assert name in str(fault), seed  # noqa: PT017
            continue
        except Exception as fault:
            raise AssertionError(f"seed {seed}") from fault
        read += 1
        yield content, records
    assert read


def good(records):
    return [each for each in records if isinstance(each, dict)]


def lines_of(content):
    *ended, last = (line.removeprefix(b"\xef\xbb\xbf") for line in content.split(b"\n"))
    return [line.removesuffix(b"\r") for line in ended + [last] * bool(last)]


def decoded(line):
    try:
        return line.decode()
    except UnicodeDecodeError:
        return None


@pytest.fixture(params=[7, 1 << 20], ids=["small pieces", "one piece"])
def damaged_text(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "PIECE_BYTES", request.param)

    def run(name, **keys):
        path, _ = write_texts(tmp_path, name, TEXTS)
        clean = path.read_bytes()
        return outcomes(tmp_path, path.name, lambda rng: damage(clean, rng), **keys)

    return run


def test_text(damaged_text):
    for content, records in damaged_text("text"):
        found = [each["text"] if isinstance(each, dict) else None for each in records]
        assert found == list(map(decoded, lines_of(content)))


def test_tsv(damaged_text):
    for content, records in damaged_text("tsv", columns=["a", "b"], skip_rows=1):
        filled = [decoded(line) for line in lines_of(content)[1:] if line.strip(b" \t\r")]
        expected = [line.split("\t") for line in filled if line and line.count("\t") == 1]
        assert [list(each.values()) for each in good(records)] == expected
        assert len(records) == len(filled)


def test_jsonl(damaged_text):
    def parsed(line):
        try:
            return json.loads(line.decode())
        except ValueError:
            return None

    for content, records in damaged_text("jsonl"):
        values = [parsed(line) for line in lines_of(content) if line.strip(b" \t\r")]
        found = [{k: v for k, v in each.items() if v is not None} for each in good(records)]
        assert (found, len(records)) == (good(values), len(values))


@pytest.mark.parametrize("name", ["csv", "tsv"])
def test_tables_with_a_header_invent_nothing(damaged_text, name):
    for content, records in damaged_text(name):
        written = content.replace(b"\xef\xbb\xbf", b"").replace(b'"', b"")
        for cell in (cell for record in good(records) for cell in record.values()):
            assert cell.replace("\ufeff", "").replace('"', "").encode() in written


def test_tfrecord_gives_only_records_that_were_written(tmp_path):
    path, _ = write_texts(tmp_path, "tfrecord", TEXTS)
    clean, expected = path.read_bytes(), read_raw(path)
    for _, records in outcomes(tmp_path, path.name, lambda rng: damage(clean, rng)):
        assert all(record in expected for record in good(records))


def test_examples_damaged_before_their_checksum(tmp_path):
    clean = example({"a": [1, 300], "b": [0.5], "c": [b"x"]}, {"d": [[1.0, 2.0]] * 2, "e": [[1]]})

    def make(rng):
        return tfrecord_bytes([clean, damage(clean, rng)])

    for _, records in outcomes(tmp_path, "a.tfrecord", make, by_range=["c"]):
        assert len(records) == 2
        assert records[0]["a"] == [1, 300]


def test_tfrecord_lengths_that_lie_with_a_good_checksum(tmp_path):
    for bits in range(8, 65):
        content = checksummed(((1 << bits) - 1).to_bytes(8, "little")) + bytes(100)
        for name, stored in [("a.tfrecord", content), ("a.tfrecord.gz", gzip.compress(content))]:
            with pytest.raises(DataError, match=r"cut short|past the limit"):
                read_raw(saved(tmp_path, name, stored))


@pytest.mark.parametrize("name", ["a.rec", "a.rec.gz"])
def test_recordio_gives_only_what_the_file_holds(tmp_path, name):
    payloads = [b"abc", b"abcd" + RECORDIO_MAGIC + b"e", b""]
    clean = recordio_bytes(recordio_record([1, 2], 3, each) for each in payloads)
    pack, unpack = (gzip.compress, gzip.decompress) if ".gz" in name else (bytes, bytes)
    for content, records in outcomes(tmp_path, name, lambda rng: pack(damage(clean, rng))):
        for record in good(records):
            assert all(part in unpack(content) for part in record["payload"].split(RECORDIO_MAGIC))


def test_tar_gives_only_samples_that_were_written(tmp_path):
    keys = ["a", "b" * 120, "c"]
    clean = tar_bytes((f"{key}.{end}", b"1") for key in keys for end in ("bin", "raw"))
    clean = clean[: len(clean.rstrip(b"\0")) + 1535]
    for _, records in outcomes(tmp_path, "a.tar", lambda rng: damage(clean, rng)):
        # No checksum covers a member's content, or a long name.
        assert all(key in keys or "bb" in key for key in _keys(records))


def _keys(records):
    return [record["__key__"] for record in good(records)]


@pytest.mark.parametrize("extension", ["npy", "json", "mp", "cls", "txt.gz"])
def test_damaged_tar_members_spoil_their_own_sample_only(tmp_path, extension):
    np.save(buffer := io.BytesIO(), np.ones((2, 3), np.float32))
    clean = {
        "npy": buffer.getvalue(),
        "json": b'{"a": [1, "b"]}',
        "mp": msgpack.packb({"a": [1, "b", {"c": 0.5}]}),
        "cls": b"12",
        "txt.gz": gzip.compress(b"hello", mtime=0),
    }[extension]
    members = [(f"{n}.{extension}", damage(clean, random.Random(n))) for n in range(ROUNDS)]
    content = tar_bytes([*members, (f"last.{extension}", clean)])
    records = read_raw(saved(tmp_path, "a.tar", content))
    assert len(records) == ROUNDS + 1
    assert records[-1]["__key__"] == "last"


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_oggzip(tmp_path, method):
    index = repr([{"text": text, "file": "a.ogg"} for text in TEXTS]).encode()
    clean = oggzip_bytes(index, {"a.ogg": b"audio"}, method)
    expected = read_raw(saved(tmp_path, "a.zip", clean))
    for content, records in outcomes(tmp_path, "a.zip", lambda rng: damage(clean, rng)):
        assert len(records) == (len(TEXTS) if content else 0)
        assert all(record in expected for record in good(records))

    def with_damaged_index(rng):
        return oggzip_bytes(damage(index, rng), {"a.ogg": b"audio"}, method)

    for _, records in outcomes(tmp_path, "a.zip", with_damaged_index):
        assert {record.get("data") for record in good(records)} <= {b"audio", None}


@pytest.fixture
def in_little_memory():
    """A length that a damaged file states must not be allocated."""
    tracemalloc.start()
    yield
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20 << 20


def test_megatrons_index(tmp_path, in_little_memory):
    clean = write_megatron(tmp_path, written := documents(6), firsts=[0, 2, 3, 6]).read_bytes()

    def damaged(rng):
        content, at = bytearray(clean), rng.randrange(len(clean))
        content[at] = rng.choice([0, 1, 4, 127, 255])
        return damage(clean, rng) if rng.random() < 0.4 else bytes(content)

    for _, records in outcomes(tmp_path, "data.idx", damaged):
        assert [id_ for each in records for id_ in each["tokens"]] == flat(written).tolist()


def test_npy(tmp_path, in_little_memory):
    np.save(clean := io.BytesIO(), flat(documents(3, longest=9)))
    found = outcomes(
        tmp_path,
        "a.npy",
        lambda rng: damage(clean.getvalue(), rng),
        (DataError, JobError),
        document_end=END,
    )
    for content, records in found:
        ids = [id_ for each in records for id_ in each["tokens"]]
        assert ids == (np.load(io.BytesIO(content)).tolist() if content else [])


def test_mds(tmp_path, in_little_memory):
    columns = {"a": ("ndarray", None), "n": ("int", 8), "t": ("str", None), "j": ("json", None)}
    clean = mds_bytes(columns, [[b"\x10\x04\x02abcd", bytes(8), b"text", b'{"k": [1]}']] * 12)
    assert read_raw(saved(tmp_path, "a.mds", clean))[0]["a"] == [0x6261, 0x6463]
    found = outcomes(tmp_path, "a.mds", lambda rng: damage(clean, rng), (DataError, JobError))
    assert all(len(records) == 12 for content, records in found if content)


KALDI = {
    "wav.scp": b"r1 a.wav\nr2 sph2pipe -f wav -c 2 'b c.sph' | sox -t wav - -r 8k -t wav - |\n",
    "segments": b"u1 r1 0 1.5\nu2 r2 0.25 -1 0\nu3 r1 2 3\n",
    "text": "u3 grüß dich\nu1 one\nu2\n".encode(),
}


@pytest.mark.parametrize("name", KALDI)
def test_kaldis_files_are_joined_as_a_plain_split_of_their_lines_is(tmp_path, name):
    def table(file):
        words = [line.strip().split(None, 1) for line in lines_of(files[file]) if line.strip()]
        return {key: b"".join(rest) for key, *rest in words}

    read = 0
    for seed in range(ROUNDS):
        files = KALDI | {name: damage(KALDI[name], random.Random(seed))}
        for file, content in files.items():
            saved(tmp_path, file, content)
        try:
            records = read_raw(tmp_path, format="kaldi")
        except DataError as fault:
            assert name in str(fault), seed  # noqa: PT017
            continue
        read += 1
        expected = [(key, table("text").get(key, b"")) for key in table("segments")]
        assert [(r["utt"], r["text"]) for r in records] == [
            tuple(map(decoded, e)) for e in expected
        ]
        for record, segment in zip(records, table("segments").values(), strict=True):
            if audio := record["audio"]:
                assert [audio.offset, audio.end] == segment.decode().split()[1:3]
                line = table("wav.scp")[segment.split()[0]].decode()
                assert re.sub("['\"]", "", audio.path) in re.sub("['\"]", "", line)
    assert read > ROUNDS // 4


def test_commands_are_refused_or_name_one_of_their_own_words():
    words = [*shlex.split("sox flac cat | | - - a -t wav -c 1 -d -r 8k -i -f -ar $"), "'", "'b c'"]
    starts = ["sox a -t wav", "ffmpeg -i a", "flac -d", "sph2pipe", "cat a | sox", ""]
    read = 0
    for rng in map(random.Random, range(20 * ROUNDS)):
        command = " ".join([rng.choice(starts), *rng.choices(words, k=rng.randrange(4))])
        with suppress(BadRecord):
            assert decoded_by(command).path in shlex.split(command)[1:]
            read += 1
    assert read


def with_one_value_changed(value, rng):
    if not (isinstance(value, dict | list) and value and rng.random() < 0.85):
        return rng.choice([None, True, -1, 10**400, 1e308, math.nan, "", "x\0", [], [[]], {}, [{}]])
    changed, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else [0])
    changed[key] = with_one_value_changed(value[key], rng)
    return changed


@pytest.mark.parametrize("name", ["lhotse", "nemo"])
def test_a_manifests_wrong_value_spoils_its_own_record_only(tmp_path, name):
    talk, speed = noise(1600), {"transforms": [{"name": "Speed", "kwargs": {"factor": 1}}]}
    saved(tmp_path, "talk.wav", encoded(talk))
    saved(tmp_path, "audio_0.tar", tar_bytes([("a.wav", encoded(talk))]))
    entry = {"audio_filepath": "a-sub1.wav", "offset": 0, "duration": 0.1, "shard_id": 0}
    clean = cut("a", 0, 0.1, recording=speed) if name == "lhotse" else entry | {"text": "a"}
    records = [with_one_value_changed(clean, random.Random(seed)) for seed in range(4 * ROUNDS)]
    files = write_jsonl(tmp_path / "a.jsonl", [clean, *records])
    keys = {"on_error": "skip", "max_errors": len(records), "batch": {"max_rows": 1000}}
    job = audio_job(tmp_path, files, source={"format": name}, **keys)
    with pytest.warns(UserWarning, match="a.jsonl, line"):
        found = heard(job)
    assert 1 < len(found) < len(records)
    assert_same(found, [talk] * len(found))
    assert len(read_raw(tmp_path / files, format=name)) == len(records) + 1


@pytest.mark.parametrize("kind", ["FM", "CM", "CM2", "CM3", "wav"])
def test_a_damaged_kaldi_archive_gives_its_own_bytes_or_a_bad_record(
    tmp_path, kind, in_little_memory
):
    clean = compressed_matrix(kind, -1, 2, (6, 2), np.arange(14, dtype="<u2"))
    clean = {"FM": plain_matrix(np.ones((6, 2))), "wav": encoded(noise(20))}.get(kind, clean)
    contents = [clean, *(damage(clean, random.Random(seed)) for seed in range(ROUNDS))]
    scp = [write_ark(tmp_path / f"{n}.ark", {n: own})[0] for n, own in enumerate(contents)]
    write_kaldi(tmp_path, **{"wav_scp" if kind == "wav" else "feats_scp": scp})
    field = {"type": "audio", "column": "audio"} if kind == "wav" else {"column": "feats"}
    job = files_job(
        tmp_path, tmp_path, {"x": field}, {"on_error": "skip", "max_errors": ROUNDS}, format="kaldi"
    )
    with pytest.warns(UserWarning, match="scp, line"):
        found = unpadded(read_epoch(job), "x")
    assert found[0][0] == 0
    assert all(0 < row.size <= len(contents[id_]) for id_, row in found)
