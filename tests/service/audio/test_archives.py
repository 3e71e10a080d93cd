"""Audio that lies in tars and zips is read where it is."""

import io
import tarfile
import zipfile

import fsspec
import pytest

import seqfeed
from seqfeed_service.prepare import units
from support.jobs import read_epoch
from support.speech import assert_same, audio_job, encoded, heard, noise

CLIPS = [noise(20_000 + 100 * n, n) for n in range(6)]
FLAC = {"column": "flac"}


def write_tar(path, clips, mode="w"):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for number, clip in enumerate(clips):
            audio = clip if isinstance(clip, bytes) else encoded(clip, kind="flac")
            for extension, content in (("flac", audio), ("txt", b"some words")):
                member = tarfile.TarInfo(f"{number}.{extension}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path.name


@pytest.fixture
def cache_bytes(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQFEED_CACHE", str(tmp_path / "cache"))
    return lambda: sum(each.stat().st_size for each in tmp_path.glob("cache/*/blocks/*"))


@pytest.mark.parametrize("unit_bytes", [1, 100_000, 1 << 30])
def test_tars_are_not_copied_and_may_move(tmp_path, cache_bytes, monkeypatch, unit_bytes):
    monkeypatch.setattr(units, "UNIT_BYTES", unit_bytes)
    for number in range(3):
        write_tar(tmp_path / f"a/{number}.tar", CLIPS[2 * number :][:2])
    assert_same(heard(audio_job(tmp_path, "a", FLAC)), CLIPS)
    assert 0 < (held_bytes := cache_bytes()) < 3000
    (tmp_path / "a").rename(tmp_path / "b")
    assert_same(heard(audio_job(tmp_path, "b", FLAC)), CLIPS)
    assert cache_bytes() == held_bytes
    (tmp_path / "b/0.tar").unlink()
    assert_same(heard(audio_job(tmp_path, "b", FLAC)), CLIPS[2:])


def test_a_compressed_tar(tmp_path):
    files = write_tar(tmp_path / "clips.tar.gz", CLIPS, "w:gz")
    assert_same(heard(audio_job(tmp_path, files, FLAC)), CLIPS)


def test_a_remote_tar(tmp_path, cache_bytes):
    filesystem, path = fsspec.filesystem("memory"), f"/{tmp_path.name}.tar"
    filesystem.pipe(path, (tmp_path / write_tar(tmp_path / "clips.tar", CLIPS * 5)).read_bytes())
    try:
        assert_same(heard(audio_job(tmp_path, f"memory://{path}", FLAC)), CLIPS * 5)
    finally:
        filesystem.rm(path)
    assert cache_bytes() < 5000


def test_a_prepare_function_sees_bytes_and_what_it_passes_on_is_not_copied(tmp_path, cache_bytes):
    (tmp_path / "mine.py").write_text(
        "def check(example, context):\n"
        "    assert example['flac'][:4] == b'fLaC'\n"
        "    return example if context.id % 2 else None\n"
    )
    files = write_tar(tmp_path / "clips.tar", CLIPS)
    assert_same(
        heard(audio_job(tmp_path, files, FLAC, prepare=[{"call": "mine:check"}])), CLIPS[1::2]
    )
    assert cache_bytes() < 3000


def test_one_member_as_audio_and_as_bytes(tmp_path):
    files = write_tar(tmp_path / "clips.tar", CLIPS[:1])
    (batch,) = read_epoch(audio_job(tmp_path, files, FLAC, {"flac": {}}))
    assert_same(batch["audio"], CLIPS[:1])
    assert batch["flac"] == [encoded(CLIPS[0], kind="flac")]


def test_an_empty_member_is_a_bad_record(tmp_path):
    files = write_tar(tmp_path / "clips.tar", [CLIPS[0], b""])
    with pytest.raises(seqfeed.DataError, match=r"clips\.tar, record 2: .*its audio is empty"):
        read_epoch(audio_job(tmp_path, files, FLAC))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_oggzip(tmp_path, cache_bytes, method):
    with zipfile.ZipFile(tmp_path / "train.zip", "w", method) as archive:
        archive.writestr("train.txt", repr([{"file": f"{n}.wav", "text": "a"} for n in range(6)]))
        for number, clip in enumerate(CLIPS):
            archive.writestr(f"train/{number}.wav", encoded(clip))
    assert_same(heard(audio_job(tmp_path, "train.zip", {"column": "data"})), CLIPS)
    assert (cache_bytes() < 3000) == (method == zipfile.ZIP_STORED)
