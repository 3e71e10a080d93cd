import json
import os
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import seqfeed
from seqfeed_service.audio import sound
from support.jobs import read_epoch, reference, snapshots, write_job
from support.processes import serving
from support.speech import (
    assert_same,
    audio_job,
    encoded,
    heard,
    noise,
    tone,
    unpadded,
    write_clips,
)
from support.web import web_server

CLIPS = [np.round(noise(1000 + 100 * n, n) * 2**13 * (1 + n % 3)) / 2**15 for n in range(12)]
HUM = noise(20_000, 100)


def mixing(**args):
    usual = {"field": "audio", "files": "noise", "probability": 1.0}
    return {"call": "mix_noise", "args": usual | args}


def noisy_job(folder, noises=None, args=None, clips=CLIPS, then=(), **keys):
    for name, content in ({"hum.flac": HUM} if noises is None else noises).items():
        (path := Path(folder, "noise", name)).parent.mkdir(parents=True, exist_ok=True)
        is_bytes = isinstance(content, bytes)
        path.write_bytes(content if is_bytes else encoded(content, kind=path.suffix[1:]))
    transform = [mixing(**args or {}), *then]
    return audio_job(folder, write_clips(folder, clips), transform=transform, **keys)


def added(job, clips=CLIPS):
    return [row - clip for row, clip in zip(heard(job), clips, strict=True)]


def ratios(noises):
    pairs = zip(CLIPS, noises, strict=True)
    return np.array([10 * np.log10(np.mean(clip**2) / np.mean(own**2)) for clip, own in pairs])


def start_in(whole, part):
    """Where `part` is a multiple of a slice of `whole`."""
    start = int(np.correlate(whole, part).argmax())
    own = whole[start : start + len(part)]
    np.testing.assert_allclose(part / part.std(), own / own.std(), atol=1e-3)
    return start


@pytest.mark.parametrize("snr", [-5, 12.5, [7, 7]])
def test_the_ratio_of_mean_squares_is_the_snr(tmp_path, snr):
    swelling = HUM * np.linspace(0.01, 1, len(HUM))
    found = added(noisy_job(tmp_path, {"a.wav": swelling}, {"snr": snr}))
    np.testing.assert_allclose(ratios(found), np.mean(snr), atol=1e-3)


@pytest.mark.slow
def test_lhotse_gives_the_same_mix(tmp_path):
    job = noisy_job(tmp_path, args={"snr": 7})
    starts = [start_in(HUM, each) for each in added(job)]
    code = """
import json, sys
from lhotse import Recording
hum = Recording.from_file("noise/hum.flac").to_cut()
for number, start in enumerate(json.loads(sys.argv[1])):
    cut = Recording.from_file(f"clips/{number}.audio").to_cut()
    own = hum.truncate(offset=start / 16000, duration=cut.duration)
    print(cut.mix(own, snr=7).load_audio()[0].tolist())
"""
    environment = os.environ | {"PYTHONPATH": str(Path(sys.prefix, "speech-tools"))}
    command = [sys.executable, "-c", code, json.dumps(starts)]
    lines = subprocess.check_output(command, cwd=tmp_path, env=environment).splitlines()
    assert_same(heard(job), list(map(json.loads, lines)), atol=1e-6)


def test_each_visit_draws_whether_which_where_and_how_loud(tmp_path):
    noises = {"a.wav": HUM, "more/b.flac": np.full(5000, 0.25), "README": b"text"}
    with reference(noisy_job(tmp_path, noises, {"snr": [0, 30], "probability": 0.7})) as loader:
        visits = [(CLIPS[n], row - CLIPS[n]) for _ in range(20) for n, row in unpadded(loader)]
    mixed = [(clip, own) for clip, own in visits if own.any()]
    assert len(mixed) / len(visits) == pytest.approx(0.7, abs=0.1)
    levels = [10 * np.log10(np.mean(clip**2) / np.mean(own**2)) for clip, own in mixed]
    assert np.quantile(levels, [0, 0.5, 1]) == pytest.approx([0, 15, 30], abs=3)
    starts = [start_in(HUM, own) for _, own in mixed if own.min() < 0]
    assert len(starts) / len(mixed) == pytest.approx(0.5, abs=0.12)
    assert np.quantile(starts, [0, 0.5, 1]) == pytest.approx([0, 9500, 19_000], abs=2500)


def test_short_noise_repeats_from_a_random_place(tmp_path):
    short = HUM[:300]
    starts = {
        start_in(np.tile(short, 9), e) % 300 for e in added(noisy_job(tmp_path, {"a.wav": short}))
    }
    assert len(starts) > 8


@pytest.mark.parametrize(("rate", "count"), [(8000, 400), (44100, 44100)])
def test_noise_at_another_rate_keeps_its_pitch(tmp_path, rate, count):
    stereo = np.stack([tone(count, 1000, rate)] * 2, axis=1)
    for own in added(noisy_job(tmp_path, {"a.wav": encoded(stereo, rate)})):
        assert np.abs(np.fft.rfft(own, 16000)).argmax() == pytest.approx(1000, abs=5)


def test_only_the_slice_is_decoded_and_the_check_is_remembered(tmp_path, monkeypatch):
    job = noisy_job(tmp_path, {"long.flac": noise(500_000)})
    expected, blocks, counts = heard(job), sound._blocks, []

    def counted(file, frames, *others):
        counts.append(frames)
        return blocks(file, frames, *others)

    monkeypatch.setattr(sound, "_blocks", counted)
    assert_same(heard(job), expected)
    assert sum(counts) == pytest.approx(2 * sum(map(len, CLIPS)), abs=100)


def test_silence_on_either_side_leaves_the_row_as_it_is(tmp_path):
    assert_same(heard(noisy_job(tmp_path / "a", {"a.wav": np.zeros(5000)})), CLIPS)
    assert_same(heard(noisy_job(tmp_path / "b", clips=[np.zeros(500)])), [np.zeros(500)])


def test_features_are_made_of_the_mix(tmp_path):
    as_floats = [sound.as_wav(each, 16000) for each in heard(noisy_job(tmp_path))]
    for call in ("fbank", "whisper_fbank"):
        then = [{"call": call, "args": {"field": "audio"}}]
        expected = heard(audio_job(tmp_path, write_clips(tmp_path, as_floats, "b"), transform=then))
        assert_same(heard(noisy_job(tmp_path, then=then)), expected)


@pytest.mark.parametrize(
    "keys",
    [
        {"concat": {"probability": 1.0}},
        {"chunk": {"field": "audio", "length": 400}},
        {"pack": {"field": "audio", "length": 3000}},
        {"source": {"streaming": True}, "audio": {"sample_rate": 8000, "speeds": [0.9, 1.1]}},
    ],
)
def test_the_ratio_is_that_of_the_whole_row(tmp_path, keys):
    clean = unpadded(read_epoch(noisy_job(tmp_path, args={"probability": 0.0}, **keys)))
    mixed = unpadded(read_epoch(noisy_job(tmp_path, args={"snr": 10}, **keys)))
    for (_, row), (_, own) in zip(clean, mixed, strict=True):
        assert np.mean(row**2) / np.mean((own - row) ** 2) == pytest.approx(10, rel=1e-3)


def test_it_may_run_in_one_phase_alone(tmp_path):
    noisy_job(tmp_path)
    phases = [{"name": "clean", "until": {"steps": 1}}, {"name": "noisy"}]
    transform = [mixing() | {"phases": "noisy"}]
    for batch in read_epoch(audio_job(tmp_path, "clips.jsonl", phase=phases, transform=transform)):
        assert {(row == CLIPS[n]).all() for n, row in unpadded([batch])} == {batch.step == 0}


def test_paths_count_from_the_file_that_has_them_and_an_evaluation_needs_no_noise(tmp_path):
    base = noisy_job(tmp_path / "base")
    assert_same(heard(write_job(tmp_path, extends=str(base))), heard(base))
    shutil.rmtree(tmp_path / "base/noise")
    assert_same(heard(write_job(tmp_path, extends=str(base), evaluate=True)), CLIPS)


def test_a_state_follows_moved_noise_and_refuses_other_noise(tmp_path):
    job = noisy_job(tmp_path / "old", {"a/1.wav": HUM, "b/1.wav": HUM[:999]})
    with reference(job) as loader:
        list(islice(loader, 1))
        state, tail = loader.state_dict(), snapshots(loader, 2)
    folder, far = (tmp_path / "old").rename(tmp_path / "new"), tmp_path / "far"
    (folder / "noise").rename(far)

    def resumed():
        with reference(noisy_job(folder, {}, {"files": f"{far}/*/*.wav"})) as loader:
            loader.load_state_dict(state)
            return snapshots(loader, 2)

    assert resumed() == tail
    (far / "b").rename(far / "c")
    with pytest.raises(seqfeed.StateError, match="row transforms or their files"):
        resumed()
    (far / "c").rename(far / "b")
    (far / "b/1.wav").write_bytes(encoded(HUM[:998]))
    with pytest.raises(seqfeed.StateError, match="row transforms or their files"):
        resumed()


def test_noise_may_lie_at_a_url(tmp_path):
    expected = heard(noisy_job(tmp_path))
    with web_server({"hum.flac": encoded(HUM, kind="flac")}) as server:
        assert_same(heard(noisy_job(tmp_path, {}, {"files": [f"{server.url}/hum.flac"]})), expected)


def test_a_service_gives_the_reference_stream_from_the_files_as_first_listed(tmp_path):
    job = noisy_job(tmp_path, batch={"max_rows": 2})
    expected = []
    for rank in range(2):
        with reference(job, rank, 2) as loader:
            expected.append(snapshots(loader, 2))
    with serving(job) as service:
        for rank in range(2):
            with seqfeed.connect(service.address, rank=rank, world_size=2) as loader:
                assert snapshots(loader, 2) == expected[rank]
            (tmp_path / "noise/later.wav").write_bytes(encoded(tone(900)))


def _with_a_hole(content):
    return content[:15_000] + bytes(500) + content[15_500:]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"file,label\n", "not WAV, FLAC"),
        (encoded(HUM)[:-999], "is cut short"),
        (_with_a_hole(encoded(HUM, kind="flac")), "damaged"),
        (sound.as_wav(HUM * 32768, 16000), "far outside"),
        (sound.as_wav(HUM * np.nan, 16000), "not finite"),
    ],
    ids=range(6),
)
def test_a_bad_noise_file_is_named_before_training(tmp_path, content, message):
    job = noisy_job(tmp_path, {"a.wav": HUM, "bad": content}, {"probability": 0.0}, on_error="skip")
    with pytest.raises(seqfeed.DataError, match=f"noise file .*/bad .*{message}"):
        read_epoch(job)


def test_noise_that_changes_under_the_job_is_an_error(tmp_path):
    with reference(noisy_job(tmp_path)) as loader:
        list(loader)
        (tmp_path / "noise/hum.flac").write_bytes(encoded(HUM[:5000], kind="flac"))
        with pytest.raises(seqfeed.DataError, match=r"hum\.flac has \d+ bytes, but had"):
            list(loader)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"args": {"files": "none/*.wav"}}, r"args\.files: .* matches no file"),
        ({"args": {"files": 3}}, r"args\.files"),
        ({"args": {"snr": [20, 10]}}, "swap the two"),
        ({"args": {"snr": [1, 2, 3]}}, r"args\.snr"),
        ({"args": {"snr": float("nan")}}, r"args\.snr"),
        ({"args": {"probability": 2}}, r"args\.probability"),
        ({"then": [{"call": "fbank", "args": {"field": "audio"}}, mixing()]}, "needs samples"),
        ({"then": [{"call": "spec_augment", "args": {"field": "audio"}}]}, "put fbank before"),
        ({"clips": [encoded(HUM, 8000), HUM]}, r"set fields\.audio\.sample_rate"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, keys, message):
    with pytest.raises(seqfeed.JobError, match=message):
        read_epoch(noisy_job(tmp_path, **keys))
