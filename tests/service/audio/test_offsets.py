"""Clips that `offset`, `duration` and `end` cut from longer recordings."""

import io
import tarfile
from datetime import timedelta
from decimal import Decimal

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import seqfeed
from seqfeed_service.audio import sound
from support.jobs import ids, read_epoch, reference, snapshots, write_job, write_jsonl
from support.speech import assert_same, audio_job, encoded, heard, noise, unpadded, write_clips

TALK = noise(32_000)
TIMES = [(0.0, 0.25), (0.5, 0.125), (1.25, 0.75)]
CLIPS = [TALK[:4000], TALK[8000:10_000], TALK[20_000:]]
BY_DURATION = {"offset": "start", "duration": "length"}
BY_END = {"offset": "start", "end": "stop"}
NEMO = {"column": "audio_filepath"}


@pytest.fixture(autouse=True)
def talk(tmp_path):
    (tmp_path / "talk.wav").write_bytes(encoded(TALK))


def manifest(folder, times=TIMES, columns=("audio", "start", "length"), audio="talk.wav"):
    records = [dict(zip(columns, (audio, *each), strict=True)) for each in times]
    return write_jsonl(folder / f"{'-'.join(columns)}.jsonl", records)


def nemo_manifest(folder, times=TIMES):
    return manifest(folder, times, ("audio_filepath", "offset", "duration"))


def test_a_duration_or_an_end(tmp_path):
    assert_same(heard(audio_job(tmp_path, manifest(tmp_path), BY_DURATION)), CLIPS)
    files = manifest(tmp_path, [(a, a + b) for a, b in TIMES], ("audio", "start", "stop"))
    assert_same(heard(audio_job(tmp_path, files, BY_END)), CLIPS)


def test_times_go_to_the_nearest_sample(tmp_path):
    assert 1.001 * 16000 < 16_016
    files = manifest(tmp_path, [(1.001, 0.00999)])
    assert_same(heard(audio_job(tmp_path, files, BY_DURATION)), [TALK[16_016:16_176]])


def test_a_null_is_the_start_or_the_end_and_a_small_overshoot_is_the_end(tmp_path):
    lines = ["\t0.5", "1.5\t", "1.5\t-1", "nan\tnan", "1.5\t2.4"]
    (tmp_path / "a.tsv").write_text(
        "audio\tstart\tstop\n" + "".join(f"talk.wav\t{n}\n" for n in lines)
    )
    tail = TALK[24_000:]
    assert_same(heard(audio_job(tmp_path, "a.tsv", BY_END)), [TALK[:8000], tail, tail, TALK, tail])
    files = manifest(tmp_path, [(None, 0.5), (1.5, None), (1.5, 0.51)])
    assert_same(heard(audio_job(tmp_path, files, BY_DURATION)), [TALK[:8000], tail, tail])


@pytest.mark.parametrize(
    ("times", "why"),
    [
        ((-0.1, 1), "before the start of .*talk.wav"),
        ((2, 0.1), "starts at 2 s, but .*talk.wav lasts 2 s"),
        ((1, 1.6), "ends at 2.6 s, but .*talk.wav lasts 2 s"),
        ((0, 16000), "times are in seconds"),
        ((1, 0), "leaves no samples"),
        ((1, -1), "leaves no samples"),
        (("0:01", 1), "offset is '0:01', where a number of seconds"),
        ((0, [1]), r"duration is \[1\], where a number of seconds"),
        ((True, 1), "offset is True"),
        ((0, "inf"), "duration is 'inf'"),
        ((10**400, 1), "where a number of seconds"),
    ],
    ids=lambda each: repr(each)[:20],
)
def test_a_nonsense_time_is_a_bad_record(tmp_path, times, why):
    files = manifest(tmp_path, [TIMES[0], times, TIMES[1]])
    with pytest.raises(seqfeed.DataError, match=f"line 2: field 'audio': .*{why}"):
        read_epoch(audio_job(tmp_path, files, BY_DURATION))
    with pytest.warns(UserWarning, match="line 2"):
        assert_same(heard(audio_job(tmp_path, files, BY_DURATION, on_error="skip")), CLIPS[:2])


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        (BY_DURATION | {"end": "stop"}, "duration and end both"),
        ({"offset": "strat"}, "no column 'strat'.*'start'"),
        ({"offset": True}, "offset.* the name of a column of seconds, or false"),
        ({"offset": 0.5}, "offset.* the name of a column"),
        ({"offset": 0}, "offset.* the name of a column"),
        ({"offset": "start", "type": "floats"}, 'offset needs type = "audio"'),
    ],
)
def test_a_mistake_in_the_job(tmp_path, keys, why):
    with pytest.raises(seqfeed.JobError, match=why):
        read_epoch(audio_job(tmp_path, manifest(tmp_path), keys))


def test_nemos_columns_are_the_default_unless_the_job_says_otherwise(tmp_path):
    files = nemo_manifest(tmp_path)
    assert_same(heard(audio_job(tmp_path, files, NEMO)), CLIPS)
    assert_same(heard(audio_job(tmp_path, files, NEMO | {"offset": False})), [TALK] * 3)
    to_the_end = [TALK, TALK[8000:], TALK[20_000:]]
    assert_same(heard(audio_job(tmp_path, files, NEMO | {"duration": False})), to_the_end)


def test_nemos_duration_means_nothing_without_an_offset(tmp_path):
    files = manifest(tmp_path, [(7, 0.5)], ("audio_filepath", "id", "duration"))
    joined = write_jsonl(tmp_path / "more.jsonl", [{"id": 7, "duration": 0.5}])
    source = {"key": "id", "join": [{"files": joined, "key": "id"}]}
    assert_same(heard(audio_job(tmp_path, files, NEMO, source=source)), [TALK])


def test_each_source_may_have_its_own_columns(tmp_path):
    by_end = manifest(tmp_path, [(0.5, 0.625)], ("audio", "start", "stop"))
    job = write_job(
        tmp_path,
        fields={"audio": {"type": "audio"} | BY_DURATION},
        sources={
            "same": {"files": manifest(tmp_path, TIMES[:1])},
            "ends": {"files": by_end, "fields": {"audio": {"end": "stop"}}},
            "whole": {"files": by_end, "fields": {"audio": {"offset": False}}},
        },
        mix={"mode": "sequential"},
        batch={"max_rows": 1},
    )
    assert_same([row for _, row in unpadded(read_epoch(job))], [*CLIPS[:2], TALK])


def test_times_may_be_joined_or_come_from_a_function(tmp_path):
    files = write_jsonl(tmp_path / "a.jsonl", [{"id": n, "audio": "talk.wav"} for n in range(3)])
    times = [{"id": n, "start": a, "length": b} for n, (a, b) in enumerate(TIMES)]
    join = [{"files": write_jsonl(tmp_path / "times.jsonl", times[::-1]), "key": "id"}]
    job = audio_job(tmp_path, files, BY_DURATION, source={"key": "id", "join": join})
    assert_same(heard(job), CLIPS)
    (tmp_path / "mine.py").write_text(f"def add(e, context): return e | {times}[e['id']]\n")
    job = audio_job(tmp_path, files, BY_DURATION, prepare=[{"call": "mine:add"}])
    assert_same(heard(job), CLIPS)


@pytest.mark.parametrize("form", ["bytes", "struct", "samples"])
def test_recordings_in_a_table(tmp_path, form):
    value = {
        "bytes": encoded(TALK, kind="flac"),
        "struct": {"bytes": None, "path": "talk.wav"},
        "samples": {"array": TALK, "sampling_rate": 16000},
    }[form]
    records = [
        {"audio": value, "start": Decimal(a), "length": timedelta(seconds=b)} for a, b in TIMES
    ]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    assert_same(heard(audio_job(tmp_path, "a.parquet", BY_DURATION)), CLIPS)


@pytest.mark.parametrize(("name", "mode"), [("a.tar", "w"), ("a.tar.gz", "w:gz")])
def test_recordings_in_an_archive(tmp_path, name, mode):
    with tarfile.open(tmp_path / name, mode) as archive:
        for number, (a, b) in enumerate(TIMES):
            members = {"wav": encoded(TALK), "start": b"%f" % a, "length.json": b"%f" % b}
            for extension, content in members.items():
                member = tarfile.TarInfo(f"{number}.{extension}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    keys = {"column": "wav", "offset": "start", "duration": "length.json"}
    assert_same(heard(audio_job(tmp_path, name, keys)), CLIPS)


def test_remote_recordings(tmp_path):
    filesystem, root = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    filesystem.pipe({f"{root}/{n}.wav": encoded(TALK * n) for n in (1, -1)})
    records = [
        {"audio": f"memory://{root}/{n}.wav", "start": a, "length": b}
        for a, b in TIMES
        for n in (1, -1)
    ]
    try:
        found = heard(audio_job(tmp_path, write_jsonl(tmp_path / "a.jsonl", records), BY_DURATION))
    finally:
        filesystem.rm(root, recursive=True)
    assert_same(found, [each * n for each in CLIPS for n in (1, -1)])


@pytest.mark.parametrize("kind", ["ogg", "opus", "mp3"])
def test_lossy_recordings(tmp_path, kind):
    (tmp_path / "talk").write_bytes(encoded(noise(100_000), kind=kind))
    whole = soundfile.read(tmp_path / "talk")[0]
    files = manifest(tmp_path, [(0.5, 1), (4, 0.25), (6, None)], audio="talk")
    expected = [whole[8000:24_000], whole[64_000:68_000], whole[96_000:]]
    assert_same(heard(audio_job(tmp_path, files, BY_DURATION)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("audio", "keys"),
    [
        ({"sample_rate": 22050, "speeds": [0.9, 1.1]}, {}),
        ({"sample_rate": 8000}, {"chunk": {"field": "audio", "length": 700}}),
        ({"max_length": 3000, "too_long": "crop"}, {}),
        ({"max_length": 5000}, {"order": "sorted"}),
        ({}, {"concat": {"probability": 1}}),
        ({}, {"pack": {"field": "audio", "length": 5000}}),
        ({}, {"transform": [{"call": "fbank", "args": {"field": "audio"}}]}),
    ],
)
def test_every_stage_sees_a_clip_as_it_sees_a_file_of_its_own(tmp_path, audio, keys):
    with reference(audio_job(tmp_path, write_clips(tmp_path, CLIPS), audio, **keys)) as loader:
        expected = snapshots(loader)
    with reference(audio_job(tmp_path, manifest(tmp_path), audio | BY_DURATION, **keys)) as loader:
        assert snapshots(loader) == expected


def test_a_recording_is_probed_once_and_only_its_clips_are_decoded(tmp_path, monkeypatch):
    (tmp_path / "long").write_bytes(encoded(noise(800_000), kind="flac"))
    files = manifest(tmp_path, [(n, 0.01) for n in range(50)], audio="long")
    blocks, counts = sound._blocks, []

    def counting(file, frames):
        counts.append(frames)
        return blocks(file, frames)

    monkeypatch.setattr(sound, "_blocks", counting)
    assert len(ids(read_epoch(audio_job(tmp_path, files, BY_DURATION, on_error="skip")))) == 50
    assert 800_000 + 50 * 160 <= sum(counts) <= 800_000 + 50 * 161


def test_every_clip_of_a_bad_recording_is_counted(tmp_path):
    records = [{"audio": each, "start": 1} for each in ["gone.wav", "talk.wav"] * 2]
    files = write_jsonl(tmp_path / "a.jsonl", records)
    with pytest.warns(UserWarning, match="skipped 2 bad records.*line 3.*gone.wav is not there"):
        found = heard(audio_job(tmp_path, files, {"offset": "start"}, on_error="skip"))
    assert_same(found, [TALK[16_000:]] * 2)


@pytest.mark.parametrize("column", ["offset", "start", "Start", "start_time"])
def test_an_unused_column_warns_unless_that_is_meant(tmp_path, column):
    files = manifest(tmp_path, columns=("audio", column, "duration"))
    wanted = f"'speech': 3 examples of field 'audio' .*column '{column.lower()}'.*offset = false"
    for _ in ("cold", "warm"):
        with pytest.warns(UserWarning, match=wanted):
            assert_same(heard(audio_job(tmp_path, files)), [TALK] * 3)
    assert_same(heard(audio_job(tmp_path, files, {"offset": False})), [TALK] * 3)
    assert_same(heard(audio_job(tmp_path, files, fields={column: {}})), [TALK] * 3)


def test_a_function_that_leaves_the_times_out_is_warned_of(tmp_path):
    (tmp_path / "own.py").write_text(
        "def bare(record, context):\n    return {'audio_filepath': record['audio_filepath']}\n"
        "def whole(record, context):\n    return dict(record)\n"
    )
    files = nemo_manifest(tmp_path)
    with pytest.warns(UserWarning, match="leaves the column '(offset|duration)' out of 3 records"):
        heard(audio_job(tmp_path, files, NEMO, prepare=[{"call": "own:bare"}]))
    heard(audio_job(tmp_path, files, NEMO | {"offset": False}, prepare=[{"call": "own:bare"}]))
    assert_same(heard(audio_job(tmp_path, files, NEMO, prepare=[{"call": "own:whole"}])), CLIPS)


def test_clips_that_a_table_holds_do_not_warn_of_where_they_came_from(tmp_path):
    table = pa.table({"audio": [encoded(CLIPS[1])], "start": [0.5]})
    pq.write_table(table, tmp_path / "a.parquet")
    assert_same(heard(audio_job(tmp_path, "a.parquet")), CLIPS[1:2])


def state_after_one_batch(job):
    with reference(job) as loader:
        next(iter(loader))
        return loader.state_dict()


def test_a_state_outlives_the_answer_to_the_warning(tmp_path):
    files, keys = manifest(tmp_path), {"batch": {"max_rows": 1}}
    with pytest.warns(UserWarning, match="offset = false"):
        state = state_after_one_batch(audio_job(tmp_path, files, **keys))
    assert state_after_one_batch(audio_job(tmp_path, files, {"offset": False}, **keys)) == state


def test_a_state_notices_other_columns_of_the_same_lengths(tmp_path):
    files = manifest(tmp_path, [(0, 1, 0.5)] * 3, ("audio", "start", "later", "length"))
    keys = {"batch": {"max_rows": 1}}
    state = state_after_one_batch(audio_job(tmp_path, files, BY_DURATION, **keys))
    job = audio_job(tmp_path, files, BY_DURATION | {"offset": "later"}, **keys)
    assert np.array_equal(heard(job)[0], TALK[16_000:24_000])
    with reference(job) as loader, pytest.raises(seqfeed.StateError):
        loader.load_state_dict(state)
