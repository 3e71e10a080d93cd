import io
import os
import shutil
import sys
from fractions import Fraction

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr

import seqfeed
from seqfeed_service.audio import sound
from seqfeed_service.columns.types import Unfit
from support.jobs import (
    SHARED,
    ids,
    needs_shared,
    read_epoch,
    reference,
    rows,
    snapshot,
    snapshots,
    write_jsonl,
)
from support.speech import assert_same, audio_job, encoded, heard, noise, tone, write_clips

CLIPS = [noise(count, count) for count in (700, 1, 3000, 1200, 50)]
KINDS = ["wav", "flac", "ogg", "opus", "mp3"]


@needs_shared
def test_waveforms_equal_the_files_samples(tmp_path):
    speech = SHARED / "data/speech"
    source = {"columns": ["audio", "speaker", "text"]}
    job = audio_job(tmp_path, str(speech / "fsdd.tsv"), source=source, batch={"max_tokens": 80_000})
    paths = [line.split("\t")[0] for line in (speech / "fsdd.tsv").read_text().splitlines()]
    assert_same(
        heard(job), [soundfile.read(speech / each, dtype="int16")[0] / 32768 for each in paths]
    )

    paths = sorted(speech.glob("long/*.wav"))
    files = write_jsonl(tmp_path / "long.jsonl", [{"audio": str(each)} for each in paths])
    assert_same(heard(audio_job(tmp_path, files)), [soundfile.read(each)[0] for each in paths])


def test_paths_count_from_each_manifest_even_if_manifests_are_alike(tmp_path):
    for number, folder in enumerate(["a", "b"]):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "x.wav").write_bytes(encoded(CLIPS[number]))
        (tmp_path / folder / "list.tsv").write_text("audio\ttext\nx.wav\tone\n")
    assert_same(heard(audio_job(tmp_path, "*/list.tsv")), CLIPS[:2])
    assert_same(heard(audio_job(tmp_path, "a/list.tsv")), CLIPS[:1])
    assert_same(heard(audio_job(tmp_path, "b/list.tsv")), CLIPS[1:2])


@pytest.mark.parametrize("kind", KINDS)
def test_each_codec_gives_what_its_decoder_does(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(sound, "_BLOCK_SAMPLES", 16_000)
    clips = [encoded(tone(count), kind=kind) for count in (2000, 9001, 40_000)]
    job = audio_job(tmp_path, write_clips(tmp_path, clips))
    expected = [soundfile.read(io.BytesIO(each))[0].clip(-1, 1) for each in clips]
    assert_same(heard(job), expected, atol=1e-6)
    assert read_epoch(job)[0]["audio"].dtype == np.float32


def test_channels_are_averaged_and_samples_stay_in_range(tmp_path):
    left, right = noise(500, 1), noise(500, 2)
    loud = sound.as_wav(np.array([1.5, -1.5, 0.5], np.float32), 16000)
    files = write_clips(tmp_path, [np.column_stack([left, right]), loud])
    assert_same(heard(audio_job(tmp_path, files)), [(left + right) / 2, [1, -1, 0.5]])


def test_resampling(tmp_path):
    pairs = [(noise(n, n), rate) for n in (2, 777, 5001) for rate in (8000, 16000, 22050, 44100)]
    files = write_clips(tmp_path, [encoded(*pair) for pair in pairs])
    found = heard(audio_job(tmp_path, files, {"sample_rate": 16000}))
    assert_same(found, [soxr.resample(*pair, 16000) for pair in pairs], atol=1e-5)
    assert_same(heard(audio_job(tmp_path, files)), [samples for samples, _ in pairs])


@pytest.mark.parametrize("form", ["bytes", "struct", "struct of paths", "samples"])
def test_parquet(tmp_path, form):
    write_clips(tmp_path, CLIPS)
    values = {
        "bytes": [encoded(each, kind="flac") for each in CLIPS],
        "struct": [{"bytes": encoded(each), "path": "gone.wav"} for each in CLIPS],
        "struct of paths": [{"bytes": None, "path": f"clips/{n}.audio"} for n in range(5)],
        "samples": [{"array": each, "sampling_rate": 16000, "path": "gone.wav"} for each in CLIPS],
    }
    pq.write_table(pa.table({"audio": values[form]}), tmp_path / "clips.parquet")
    assert_same(heard(audio_job(tmp_path, "clips.parquet")), CLIPS)


def test_a_joined_path_counts_from_the_joined_file(tmp_path):
    for folder, own in (("a", [3, 0]), ("b", [4, 2, 1])):
        write_clips(tmp_path / folder, [CLIPS[n] for n in own], id=own)
    files = write_jsonl(tmp_path / "text.jsonl", [{"id": n} for n in range(5)])
    source = {"key": "id", "join": [{"files": "*/clips.jsonl", "key": "id"}]}
    assert_same(heard(audio_job(tmp_path, files, source=source)), CLIPS)


def test_a_prepare_function_may_make_the_path(tmp_path):
    write_clips(tmp_path, CLIPS)
    (tmp_path / "mine.py").write_text(
        "def locate(example, context):\n    return {'audio': f'clips/{example[\"id\"]}.audio'}\n"
    )
    files = write_jsonl(tmp_path / "ids.jsonl", [{"id": n} for n in range(5)])
    assert_same(heard(audio_job(tmp_path, files, prepare=[{"call": "mine:locate"}])), CLIPS)


def test_a_transform_sees_samples_and_their_rate(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def halve(example, context):\n"
        "    rate = context.sample_rate('audio')\n"
        "    return {'audio': example['audio'][::2] / 2, 'rate': rate}\n"
    )
    files = write_clips(tmp_path, CLIPS)
    job = audio_job(tmp_path, files, fields={"rate": {}}, transform=[{"call": "mine:halve"}])
    assert_same(heard(job), [each[::2] / 2 for each in CLIPS])
    assert rows(read_epoch(job), "rate") == [16000] * 5


def test_a_remote_manifest(tmp_path):
    filesystem, root = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    filesystem.pipe({f"{root}/wav/{n}.wav": encoded(each) for n, each in enumerate(CLIPS)})
    lines = "".join(f"../wav/{n}.wav\n" for n in range(5))
    filesystem.pipe(f"{root}/lists/train.tsv", f"audio\n{lines}".encode())
    try:
        assert_same(heard(audio_job(tmp_path, f"memory://{root}/lists/train.tsv")), CLIPS)
    finally:
        filesystem.rm(root, recursive=True)


def test_sorting_and_counting_decode_nothing_and_the_cache_holds_no_samples(tmp_path, monkeypatch):
    clips = [noise(50_000 + n, n) for n in range(8)]
    job = audio_job(tmp_path, write_clips(tmp_path, clips), order="sorted")
    monkeypatch.setattr(sound, "_blocks", None)
    with reference(job, cache=tmp_path / "cache") as loader:
        assert loader.count_steps() == 2
    assert sum(each.stat().st_size for each in tmp_path.glob("cache/*/*/*")) < 10_000


def test_a_moved_corpus_resumes(tmp_path):
    job = audio_job(tmp_path / "a", write_clips(tmp_path / "a", CLIPS), batch={"max_rows": 1})
    with reference(job) as loader:
        expected = snapshots(loader)
    with reference(job) as loader:
        head, state = snapshot(next(iter(loader))), loader.state_dict()
    shutil.move(tmp_path / "a", tmp_path / "b")
    with reference(tmp_path / "b" / job.name) as loader:
        loader.load_state_dict(state)
        assert [head, *snapshots(loader)] == expected


def test_a_changed_clip_is_an_error_whose_advice_works(tmp_path):
    job = audio_job(tmp_path, write_clips(tmp_path, CLIPS))
    read_epoch(job)
    (tmp_path / "clips/2.audio").write_bytes(encoded(CLIPS[0]))
    with pytest.raises(seqfeed.DataError, match=r"example 2: .*2\.audio has 700 .* 3000 .*touch"):
        read_epoch(job)
    os.utime(tmp_path / "clips.jsonl", (0, 0))
    assert len(heard(job)[2]) == 700
    (tmp_path / "clips/2.audio").unlink()
    with pytest.raises(seqfeed.DataError, match=r"example 2: .*2\.audio is not there"):
        read_epoch(job)


def _cut(kind):
    content = encoded(noise(60_000), kind=kind)
    return content[: len(content) * 2 // 3]


BAD = {
    "empty": (b"", "is empty"),
    "no samples": (encoded(np.zeros(0)), "has no samples"),
    "a web page": (b"<html>404</html>" * 10, "not WAV, FLAC, Ogg or MP3"),
    **{f"cut {kind}": (_cut(kind), "cut short") for kind in KINDS},
}


@pytest.mark.parametrize("fault", BAD)
def test_the_error_policy_applies_to_bad_audio(tmp_path, fault):
    content, why = BAD[fault]
    files = write_clips(tmp_path, [CLIPS[0], content, CLIPS[2]])
    with pytest.raises(seqfeed.DataError, match=rf"clips\.jsonl, line 2: .*1\.audio .*{why}"):
        read_epoch(audio_job(tmp_path, files))
    with pytest.warns(UserWarning, match="line 2"):
        assert_same(heard(audio_job(tmp_path, files, on_error="skip")), [CLIPS[0], CLIPS[2]])


@pytest.mark.parametrize(
    ("value", "why"),
    [
        ("gone.wav", "gone.wav is not there"),
        ("clips", "is a folder"),
        ("a\0b", "is not there"),
        ("x" * 9000, "too long to be a path"),
        ("", "no value"),
        (None, "no value"),
        (7, "a path or audio is needed"),
        ([0.5, 0.25], "sample_rate must say"),
    ],
    ids=lambda each: repr(each)[:20],
)
def test_a_bad_value_is_named(tmp_path, value, why):
    write_clips(tmp_path, CLIPS)
    files = write_jsonl(tmp_path / "list.jsonl", [{"audio": "clips/0.audio"}, {"audio": value}])
    with pytest.raises(seqfeed.DataError, match=f"line 2: field 'audio': .*{why}"):
        read_epoch(audio_job(tmp_path, files))


def test_max_errors_stops_a_manifest_that_is_all_wrong(tmp_path):
    files = write_jsonl(tmp_path / "list.jsonl", [{"audio": f"{n}.wav"} for n in range(50)])
    with pytest.raises(seqfeed.DataError, match=r"max_errors = 3 .* line 1: "):
        read_epoch(audio_job(tmp_path, files, on_error="skip", max_errors=3))


def test_damage_inside_a_clip_fails_or_is_skipped(tmp_path):
    content = bytearray(encoded(noise(60_000), kind="flac"))
    content[20_000:21_000] = bytes(1000)
    files = write_clips(tmp_path, [CLIPS[0], bytes(content)])
    with pytest.raises(seqfeed.DataError, match=r"example 1: .*1\.audio is .*damaged"):
        read_epoch(audio_job(tmp_path, files))
    with pytest.warns(UserWarning, match="line 2"):
        assert ids(read_epoch(audio_job(tmp_path, files, on_error="skip"))) == [0]


def test_a_wav_that_was_written_to_a_pipe_is_whole(tmp_path):
    content = bytearray(encoded(CLIPS[0]))
    content[4:8] = content[40:44] = b"\xff" * 4
    assert_same(heard(audio_job(tmp_path, write_clips(tmp_path, [bytes(content)]))), CLIPS[:1])


def test_a_fault_of_storage_is_retried_and_never_skipped(tmp_path, monkeypatch):
    faults = [OSError(5, "Input/output error")]

    class Flaky(io.FileIO):
        def read(self, size):
            if faults:
                raise faults.pop()
            return super().read(size)

    monkeypatch.setattr("seqfeed_service.audio.byte_ranges.open", Flaky, raising=False)
    assert_same(heard(audio_job(tmp_path, write_clips(tmp_path, CLIPS), on_error="skip")), CLIPS)
    assert not faults


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    job = audio_job(tmp_path, write_clips(tmp_path, CLIPS))
    monkeypatch.setitem(sys.modules, "soxr", None)
    sound.libraries.cache_clear()
    with pytest.raises(seqfeed.JobError, match="pip install soundfile soxr"):
        read_epoch(job)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mangled_clip_that_passes_a_thorough_probe_decodes(kind):
    rng, content, refused = np.random.default_rng(0), encoded(noise(6000), kind=kind), 0
    for _ in range(100):
        mangled = np.frombuffer(content, np.uint8).copy()
        mangled[rng.integers(rng.choice([60, len(content)]), size=2)] = rng.integers(256, size=2)
        try:
            header = sound.probe(mangled.tobytes(), thorough=True)
        except Unfit:
            refused += 1
            continue
        samples = np.full(header.frames, np.nan, np.float32)
        sound.decode(mangled.tobytes(), header, Fraction(1), [(0, samples)])
        assert (np.abs(samples) <= 1).all()
    assert refused
