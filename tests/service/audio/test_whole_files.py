"""A sound file that is not what its header says is a bad record, or gives a warning."""

import io
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import seqfeed
from seqfeed_service.audio import sound
from support.jobs import read_epoch, write_jsonl
from support.speech import (
    assert_same,
    audio_job,
    encoded,
    heard,
    noise,
    ogg_page,
    ogg_pages,
    tone,
    write_clips,
)

SAMPLES = noise(30_000)
WITH_A_LENGTH = [
    *((kind, "FILE") for kind in ("WAVEX", "RF64", "W64", "AIFF", "CAF", "AU", "NIST", "FLAC")),
    *((kind, "FILE") for kind in ("SVX", "AVR", "MAT4", "MAT5", "MPC2K", "SDS", "VOC", "WVE")),
    *(("WAV", "BIG"), ("AU", "LITTLE")),
]


def written(samples, kind, subtype=None, endian=None):
    file = io.BytesIO()
    soundfile.write(file, samples, 8000, subtype, endian, kind)
    return file.getvalue()


def assert_second_is_bad(folder, good, bad, why):
    """It is found at prepare, which alone names the line."""
    with pytest.raises(seqfeed.DataError, match=rf"line 2: .*1\.audio is .*{why}"):
        read_epoch(audio_job(folder, write_clips(folder, [good, bad])))


@pytest.mark.parametrize(("kind", "endian"), WITH_A_LENGTH)
def test_a_cut_file_of_any_container(tmp_path, kind, endian):
    content = written(SAMPLES, kind, endian=endian)
    assert_second_is_bad(tmp_path, content, content[:-500], "cut short")


def test_a_cut_file_with_many_chunks_before_its_samples(tmp_path):
    plain = encoded(SAMPLES)
    body = plain[8:36] + b"JUNK\3\0\0\0abc\0" * 300 + plain[36:]
    content = b"RIFF" + struct.pack("<I", len(body)) + body
    assert_second_is_bad(tmp_path, content, content[:-500], "cut short")


def test_an_au_file_that_was_written_to_a_pipe_is_whole(tmp_path):
    content = written(SAMPLES, "AU")
    files = write_clips(tmp_path, [content[:8] + b"\xff" * 4 + content[12:]])
    assert_same(heard(audio_job(tmp_path, files)), [SAMPLES])


@pytest.mark.parametrize("kind", ["ogg", "opus"])
class TestOgg:
    @pytest.fixture
    def content(self, kind):
        return encoded(noise(90_000), kind=kind)

    @pytest.mark.parametrize("lost_bytes", [1, 100, 5000])
    def test_a_cut_page(self, tmp_path, content, lost_bytes):
        assert_second_is_bad(tmp_path, content, content[:-lost_bytes], "cut short")

    def test_a_cut_in_a_pages_first_bytes(self, tmp_path, content):
        cut = b"".join(ogg_pages(content)[:-1]) + b"Og"
        assert_second_is_bad(tmp_path, content, cut, "cut short")

    def test_a_lost_page(self, tmp_path, content):
        pages = ogg_pages(content)
        assert_second_is_bad(tmp_path, content, b"".join(pages[:3] + pages[4:]), "damaged")

    def test_a_damaged_page(self, tmp_path, content):
        pages = ogg_pages(content)
        pages[3] = pages[3][:-50] + bytes(50)
        assert_second_is_bad(tmp_path, content, b"".join(pages), "damaged")

    @pytest.mark.parametrize("between", [b"", b"TAG" + bytes(125)], ids=["bare", "tagged"])
    @pytest.mark.parametrize("same_serial", [False, True])
    def test_a_chain(self, tmp_path, content, between, same_serial):
        second = ogg_pages(content)
        if not same_serial:
            second = [ogg_page(page[:14] + b"next" + page[18:]) for page in second]
        assert_second_is_bad(tmp_path, content, content + between + b"".join(second), "chained")

    def test_a_tag_or_a_stopped_recorder_is_no_fault(self, tmp_path, content, monkeypatch):
        monkeypatch.setattr("seqfeed_service.audio.ogg._READ_BYTES", 70_000)
        long = encoded(noise(400_000), kind="ogg")
        clips = [content + b"TAG" + bytes(200_000), b"".join(ogg_pages(content)[:-1]), long]
        expected = [soundfile.read(io.BytesIO(each))[0] for each in (content, *clips[1:])]
        assert_same(heard(audio_job(tmp_path, write_clips(tmp_path, clips))), expected, 1e-6)


@pytest.mark.parametrize(
    ("kind", "subtype"), [("WAV", "FLOAT"), ("AIFF", "DOUBLE"), ("OGG", "VORBIS")]
)
def test_floats_at_another_scale_warn_with_the_peak(tmp_path, kind, subtype):
    rising = tone(20_000) * np.linspace(100, 40_000, 20_000)
    clips = [written(each, kind, subtype) for each in (tone(900) * 50, tone(900), rising)]
    peak = np.abs(soundfile.read(io.BytesIO(clips[2]), dtype="float32")[0]).max()
    job = audio_job(tmp_path, write_clips(tmp_path, clips))
    for _ in ("cold", "warm"):
        with pytest.warns(UserWarning, match=f"'speech': 2 clips of field 'audio' .* {peak:.7g},"):
            read_epoch(job)


@pytest.mark.parametrize("kind", ["ogg", "mp3"])
@pytest.mark.parametrize("on_error", ["fail", "skip"])
def test_a_lossy_codecs_overshoot_does_not_warn(tmp_path, kind, on_error):
    content = encoded(np.sign(tone(8000)) * 0.999, kind=kind)
    assert 1 < np.abs(soundfile.read(io.BytesIO(content))[0][:4000]).max() < sound.PEAK_MAX
    read_epoch(audio_job(tmp_path, write_clips(tmp_path, [content]), on_error=on_error))


def test_a_whole_rate_may_be_written_as_a_float(tmp_path):
    records = [{"audio": {"array": [0.0, 0.5, -0.5, 0.25], "sampling_rate": 16000.0}}]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "data.parquet")
    for files in (write_jsonl(tmp_path / "data.jsonl", records), "data.parquet"):
        assert_same(heard(audio_job(tmp_path, files)), [[0, 0.5, -0.5, 0.25]])
        assert len(heard(audio_job(tmp_path, files, {"sample_rate": 32000.0}))[0]) == 8


@pytest.mark.parametrize("rate", [16000.5, True, "fast", -1])
def test_any_other_rate_is_named(tmp_path, rate):
    files = write_jsonl(tmp_path / "a.jsonl", [{"audio": {"array": [0.5], "sampling_rate": rate}}])
    with pytest.raises(seqfeed.DataError, match=f"line 1: .*sampling_rate is {rate!r}"):
        read_epoch(audio_job(tmp_path, files))
    with pytest.raises(seqfeed.JobError, match="sample_rate"):
        read_epoch(audio_job(tmp_path, files, {"sample_rate": rate}))
