"""NeMo's manifests and tarred sets, laid out as its convert_to_tarred_audio_dataset.py does."""

import json
import shutil

import fsspec
import pytest

from seqfeed import DataError, JobError
from support.containers import read_fields, tar_bytes
from support.jobs import write_jsonl
from support.processes import run_seqfeed
from support.speech import assert_same, audio_job, encoded, heard, noise

NEMO = {"format": "nemo"}
TALK, ONE, TWO = noise(32_000), noise(1600, 1), noise(1600, 2)
MEMBERS = [
    [("_data_talk.wav", encoded(TALK))],
    [("_data_one.flac", encoded(ONE, kind="flac")), ("_data_two-sub1.wav", encoded(TWO))],
]
ENTRIES = [
    {"audio_filepath": "_data_talk.wav", "offset": 1.5, "duration": 0.25, "shard_id": 0},
    {"audio_filepath": "_data_talk-sub1.wav", "offset": 0.5, "duration": 1, "shard_id": 0},
    {"audio_filepath": "_data_two-sub1.wav", "duration": 0.1, "shard_id": 1},
    {"audio_filepath": "_data_one.flac", "duration": 0.1, "shard_id": 1.0},
]
CLIPS = [TALK[24_000:28_000], TALK[8000:24_000], TWO, ONE]
WHOLE = "set/tarred_audio_manifest.json"


@pytest.fixture(autouse=True)
def tarred(tmp_path):
    (tmp_path / "set/sharded_manifests").mkdir(parents=True)
    (tmp_path / "set/metadata.yaml").write_text("version: 0\n")
    write_jsonl(tmp_path / WHOLE, ENTRIES)
    for number, members in enumerate(MEMBERS):
        (tmp_path / f"set/audio_{number}.tar").write_bytes(tar_bytes(members))
        own = [each for each in ENTRIES if each["shard_id"] == number]
        write_jsonl(tmp_path / f"set/sharded_manifests/manifest_{number}.json", own)


def samples(folder, files=WHOLE, audio=None, **keys):
    return heard(audio_job(folder, files, audio, source=NEMO, **keys))


@pytest.mark.parametrize(
    "files",
    [
        "set",
        WHOLE,
        "set/sharded_manifests",
        "set/sharded_manifests/manifest__OP_0..1_CL_.json",
        "set/sharded_manifests/manifest_{0..1}.json",
    ],
)
def test_each_way_to_name_a_set_gives_each_entry_once(tmp_path, files):
    assert_same(samples(tmp_path, files), CLIPS)


def test_a_folder_with_just_sharded_manifests_and_archives_that_lie_elsewhere(tmp_path):
    shutil.move(tmp_path / WHOLE, tmp_path / "all.json")
    assert_same(samples(tmp_path, "set"), CLIPS)
    for files in ("all.json", "set/sharded_manifests"):
        assert_same(samples(tmp_path, files, {"root": "set"}), CLIPS)


def test_a_folder_of_buckets(tmp_path):
    for name in ("bucket1", "bucket2"):
        shutil.copytree(tmp_path / "set", tmp_path / "all" / name)
    (tmp_path / "all/metadata.yaml").write_text("version: 0\n")
    assert_same(samples(tmp_path, "all"), CLIPS * 2)


def test_a_set_in_an_object_store(tmp_path):
    url = f"memory://{tmp_path.name}"
    (memory := fsspec.filesystem("memory")).put(str(tmp_path / "set"), url, recursive=True)
    try:
        assert_same(samples(tmp_path, f"{url}/sharded_manifests/manifest_{{0..1}}.json"), CLIPS)
    finally:
        memory.rm(url, recursive=True)


def test_a_plain_manifest_with_its_other_columns_and_skipme(tmp_path):
    (tmp_path / "talk.wav").write_bytes(encoded(TALK))
    entries = [
        {"audio_filepath": "talk.wav", "offset": 1, "duration": 0, "text": "a", "_skipme": ""},
        {"audio_filepath": "none.wav", "_skipme": "too noisy"},
        {"audio_filepath": "talk.wav", "duration": 0.5, "text": "b"},
    ]
    files = write_jsonl(tmp_path / "a.json", entries)
    assert_same(samples(tmp_path, files), [TALK[16_000:], TALK[:8000]])
    assert read_fields(tmp_path, files, {"text": {}}, **NEMO) == {"text": ["a", "b"]}
    report = run_seqfeed("inspect", audio_job(tmp_path, files, source=NEMO), "--json").stdout
    assert json.loads(report)["sources"]["speech"]["dropped"] == {"marked _skipme": 1}


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"shard_id": 1}, r"audio_1\.tar/_data_talk\.wav is not in that archive"),
        ({"shard_id": 2}, r"audio_2\.tar.* is not there"),
        ({"shard_id": "0"}, "its shard_id is '0'"),
        ({"audio_filepath": None}, "its audio_filepath is None"),
    ],
)
def test_a_bad_entry(tmp_path, keys, why):
    write_jsonl(tmp_path / WHOLE, [ENTRIES[0] | keys, *ENTRIES[1:]])
    with pytest.warns(UserWarning, match=f"line 1: .*{why}"):
        assert_same(samples(tmp_path, on_error="skip"), CLIPS[1:])


def test_a_name_that_is_in_an_archive_twice(tmp_path):
    (tmp_path / "set/audio_0.tar").write_bytes(tar_bytes(MEMBERS[0] * 2))
    with pytest.raises(DataError, match="is in that archive twice"):
        samples(tmp_path)


def test_an_archive_in_a_new_order_is_noticed_though_the_lengths_are_the_same(tmp_path):
    members = [("one.wav", encoded(ONE)), ("two.wav", encoded(TWO))]
    write_jsonl(tmp_path / WHOLE, [{"audio_filepath": "one.wav", "shard_id": 0}])
    (tmp_path / "set/audio_0.tar").write_bytes(tar_bytes(members))
    assert_same(samples(tmp_path), [ONE])
    (tmp_path / "set/audio_0.tar").write_bytes(tar_bytes(members[::-1]))
    with pytest.raises(DataError, match=r"no longer has .* touch .*manifest\.json"):
        samples(tmp_path)
    (tmp_path / WHOLE).touch()
    assert_same(samples(tmp_path), [ONE])


def test_mistakes_in_the_job(tmp_path):
    with pytest.raises(DataError, match='give the source format = "nemo"'):
        heard(audio_job(tmp_path, WHOLE, {"column": "audio_filepath"}))
    shutil.copy(tmp_path / WHOLE, tmp_path / "set/tarred_audio_manifest_version_1.json")
    for files, why in [
        ("set", "2 manifests; name just the manifests"),
        ("set/audio__OP_0..1_CL_.tar", "0 manifests; name just the manifests"),
        ("set/sharded_manifests/manifest_{0..2}.json", r"there is no file .*manifest_2\.json"),
        ("set/{0..999999}/{0..9}.json", "to at most 1,000,000 files"),
        ("set/{3..1}.json", "should count upwards"),
    ]:
        with pytest.raises(JobError, match=why):
            samples(tmp_path, files)
