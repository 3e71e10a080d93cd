"""A heavy window is built in parts, which changes nothing that a trainer sees."""

import signal

import pytest

import seqfeed
from seqfeed_service.audio import sound
from seqfeed_service.plan import route
from support.jobs import reference, snapshot, snapshots
from support.processes import serving
from support.speech import audio_job, encoded, noise, write_clips

FEATURES = [{"call": call, "args": {"field": "audio"}} for call in ("fbank", "spec_augment")]


def augmented_job(folder, count, samples, **keys):
    clips = [
        encoded(noise(samples + 320 * n, n), kind=("wav", "flac")[n % 2]) for n in range(count)
    ]
    labels = [list(range((samples + 320 * n) // 160)) for n in range(count)]
    return audio_job(
        folder,
        write_clips(folder, clips, labels=labels),
        {"speeds": [0.9, 1.0, 1.1]},
        {"labels": {"follows": "audio", "stride": 160}},
        transform=FEATURES,
        batch={"max_rows": 2},
        **keys,
    )


@pytest.mark.parametrize("stage", [{"concat": {}}, {"chunk": {"field": "audio", "length": 1600}}])
def test_the_number_of_parts_changes_nothing(tmp_path, monkeypatch, stage):
    job = augmented_job(tmp_path, 20, 3200, **stage)
    with reference(job) as loader:
        expected = snapshots(loader, epochs=2)
    monkeypatch.setattr(route, "_PART_BYTES_DECODED", 30_000)
    with reference(job) as loader:
        assert snapshots(loader, epochs=2) == expected


def test_the_first_batch_and_a_resume_decode_one_part_only(tmp_path, monkeypatch):
    job, decode, calls = augmented_job(tmp_path, 40, 3200), sound.decode, []
    monkeypatch.setattr(route, "_PART_BYTES_DECODED", 150_000)
    with reference(job) as loader:
        expected = snapshots(loader)
    with reference(job) as loader:
        for _ in zip(range(10), loader, strict=False):
            pass
        state = loader.state_dict()
    monkeypatch.setattr(sound, "decode", lambda *args: calls.append(decode(*args)))
    for consumed in (0, 10):
        with reference(job) as loader:
            if consumed:
                loader.load_state_dict(state)
            calls.clear()
            assert snapshot(next(iter(loader))) == expected[consumed]
            assert 0 < len(calls) <= 8


def test_a_service_gives_the_reference_stream(tmp_path):
    job = augmented_job(tmp_path, 30, 160_000, concat={})  # Two parts a window.
    with serving(job) as service:
        for rank in range(2):
            with reference(job, rank, 2) as loader:
                expected = snapshots(loader)
            with seqfeed.connect(service.address, rank=rank, world_size=2) as loader:
                assert snapshots(loader) == expected


@pytest.mark.long
def test_a_decoder_that_kills_its_worker_is_blamed_with_the_example(tmp_path):
    (tmp_path / "crash.py").write_text(
        "import os, soxr\n"
        f"soxr.resample = lambda *args: os.kill(os.getpid(), {int(signal.SIGKILL)})\n"
        "def same(row, context): return row\n"
    )
    files = write_clips(tmp_path, [noise(900), encoded(noise(900), 8000)])
    transform = [{"call": "crash:same", "stage": "row"}]
    job = audio_job(tmp_path, files, {"sample_rate": 16000}, transform=transform)
    with (
        serving(job, workers=1) as service,
        pytest.raises(seqfeed.DataError, match="audio decoder on source 'speech', example 1"),
        seqfeed.connect(service.address) as loader,
    ):
        list(loader)
