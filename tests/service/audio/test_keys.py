"""An audio field's `root`, `channel`, `min_seconds` and `max_seconds`."""

import shutil

import fsspec
import numpy as np
import pytest

from seqfeed import DataError, JobError, StateError
from support.jobs import read_epoch, reference, snapshot, snapshots, write_job, write_jsonl
from support.speech import AUDIO, assert_same, audio_job, encoded, heard, noise, write_clips

CLIPS = [noise(count, count) for count in (8000, 16_015, 16_016, 16_017, 32_000)]
STEREO = np.stack([noise(900, 1), noise(900, 2)], axis=1)
AT_16K = {"sample_rate": 16000}


def apart(folder, clips=CLIPS):
    """The manifest lies in the folder, and its clips below `corpus`."""
    return shutil.move(folder / "corpus" / write_clips(folder / "corpus", clips), folder)


def test_root_is_where_relative_paths_start_and_counts_from_the_job_file(tmp_path):
    files = apart(tmp_path)
    with pytest.raises(DataError, match=r"0\.audio is not there.*unless the field sets root"):
        heard(audio_job(tmp_path, files))
    assert_same(heard(audio_job(tmp_path, files, {"root": "corpus"})), CLIPS)
    with pytest.raises(DataError, match=r"other/clips/0\.audio is not there.*the field's root"):
        heard(audio_job(tmp_path, files, {"root": "other"}))
    whole = write_jsonl(tmp_path / "a.jsonl", [{"audio": str(tmp_path / "corpus/clips/0.audio")}])
    assert_same(heard(audio_job(tmp_path, whole, {"root": "other"})), CLIPS[:1])


def test_root_may_be_a_url_and_a_source_may_have_its_own(tmp_path):
    files, url = apart(tmp_path), f"memory://{tmp_path.name}"
    (memory := fsspec.filesystem("memory")).put(str(tmp_path / "corpus"), url, recursive=True)
    try:
        own = {"fields": {"audio": {"root": url}}}
        assert_same(heard(audio_job(tmp_path, files, {"root": "none"}, source=own)), CLIPS)
    finally:
        memory.rm(url, recursive=True)


@pytest.mark.parametrize("streaming", [False, True])
def test_a_corpus_that_moves_to_another_root_resumes(tmp_path, streaming):
    files, keys = apart(tmp_path), {"source": {"streaming": streaming}, "batch": {"max_rows": 1}}
    with reference(audio_job(tmp_path, files, {"root": "corpus"}, **keys)) as loader:
        batches = iter(loader)
        next(batches)
        state, tail = loader.state_dict(), list(map(snapshot, batches))
    shutil.move(tmp_path / "corpus", tmp_path / "moved")
    with reference(audio_job(tmp_path, files, {"root": "moved"}, **keys)) as loader:
        loader.load_state_dict(state)
        assert len(tail) == 4
        assert snapshots(loader) == tail


def test_channel_replaces_the_mean(tmp_path):
    files = write_clips(tmp_path, [encoded(STEREO)])
    assert_same(heard(audio_job(tmp_path, files)), [STEREO.mean(axis=1)])
    for channel in (0, 1):
        assert_same(heard(audio_job(tmp_path, files, {"channel": channel})), [STEREO[:, channel]])
    own = {"fields": {"audio": {"channel": 0}}}
    assert_same(heard(audio_job(tmp_path, files, {"channel": 1}, source=own)), [STEREO[:, 0]])


def test_a_channel_is_resampled_and_chunked_as_a_file_of_its_own_would_be(tmp_path):
    keys = {"sample_rate": 8000, "speeds": [0.9]}
    chunk = {"field": "audio", "length": 200}
    both = write_clips(tmp_path, [encoded(STEREO)], "both")
    found = heard(audio_job(tmp_path, both, keys | {"channel": 1}, chunk=chunk))
    one = write_clips(tmp_path, [STEREO[:, 1]], "one")
    assert len(found) == 3
    assert_same(found, heard(audio_job(tmp_path, one, keys, chunk=chunk)))


def test_a_missing_channel_is_a_bad_record_and_another_channel_is_another_stream(tmp_path):
    files = write_clips(tmp_path, [encoded(STEREO), CLIPS[0]])
    with pytest.raises(DataError, match=r"line 2: .*1\.audio has no channel 1: it has 1"):
        heard(audio_job(tmp_path, files, {"channel": 1}))
    with reference(audio_job(tmp_path, files, batch={"max_rows": 1})) as loader:
        next(iter(loader))
        state = loader.state_dict()
    job = audio_job(tmp_path, files, {"channel": 0}, batch={"max_rows": 1})
    with reference(job) as loader, pytest.raises(StateError, match="allow_changes"):
        loader.load_state_dict(state)


def test_limits_in_seconds_include_their_ends(tmp_path):
    files = write_clips(tmp_path, CLIPS)
    assert_same(heard(audio_job(tmp_path, files, AT_16K | {"min_seconds": 1.001})), CLIPS[2:])
    assert_same(heard(audio_job(tmp_path, files, AT_16K | {"max_seconds": 1.001})), CLIPS[:3])
    at_8k = heard(audio_job(tmp_path, files, {"sample_rate": 8000, "max_seconds": 1}))
    assert list(map(len, at_8k)) == [4000]


def test_seconds_crop_bound_speeds_and_fail_an_evaluation(tmp_path):
    files, half = write_clips(tmp_path, CLIPS), AT_16K | {"max_seconds": 0.5}
    cropped = heard(audio_job(tmp_path, files, half | {"too_long": "crop"}))
    assert_same(cropped, [clip[:8000] for clip in CLIPS])
    assert_same(heard(audio_job(tmp_path, files, half | {"speeds": [0.9]})), CLIPS[:1])
    with pytest.raises(DataError, match=r"max_length of 8000, or max_seconds of 0\.5"):
        heard(audio_job(tmp_path, files, half, evaluate=True))


def test_a_sources_limit_replaces_the_jobs_in_either_unit(tmp_path):
    files, limits = write_clips(tmp_path, CLIPS), [{"max_seconds": 0.5}, {"max_length": 16_015}]
    for job, own, count in [(*limits, 2), (*limits[::-1], 1)]:
        found = heard(audio_job(tmp_path, files, AT_16K | job, source={"fields": {"audio": own}}))
        assert_same(found, CLIPS[:count])


def test_a_childs_limit_replaces_its_bases_in_either_unit(tmp_path):
    files, limits = write_clips(tmp_path, CLIPS), [{"max_seconds": 0.5}, {"max_length": 16_015}]
    for inherited, own, count in [(*limits, 2), (*limits[::-1], 1)]:
        base = audio_job(tmp_path, files, AT_16K | inherited)
        child = write_job(tmp_path, "child", extends=base.name, fields={"audio": own})
        assert_same(heard(child), CLIPS[:count])


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        (AUDIO | {"max_seconds": 3}, "max_seconds needs sample_rate"),
        (AUDIO | AT_16K | {"min_seconds": 1, "min_length": 9}, "min_seconds and min_length"),
        (AUDIO | AT_16K | {"min_seconds": 2, "max_seconds": 1}, "min_seconds is above max_seconds"),
        (AUDIO | {"channel": -1}, "channel"),
        *(({key: 1}, f'{key} needs type = "audio"') for key in ("channel", "max_seconds")),
        ({"root": "corpus"}, 'root needs type = "audio"'),
    ],
)
def test_a_mistake_in_the_job(tmp_path, keys, why):
    sources = {"speech": {"files": "none.jsonl"}}
    with pytest.raises(JobError, match=f"fields.audio.{why}"):
        read_epoch(
            write_job(tmp_path, fields={"audio": keys}, sources=sources, batch={"max_rows": 1})
        )
