"""Lhotse's cuts and Shar folders, made up here. test_real_speech_sets.py has the real writer."""

import gzip
import json

import numpy as np
import pytest

from seqfeed import DataError, JobError
from support.containers import read_fields, tar_bytes
from support.jobs import write_jsonl
from support.speech import (
    AUDIO,
    assert_same,
    audio_job,
    cut,
    encoded,
    heard,
    noise,
    supervision,
    tone,
)

LHOTSE = {"format": "lhotse"}
TALK, STEREO = noise(32_000), np.stack([noise(16_000, 1), noise(16_000, 2)], axis=1)
CUTS = [cut("a", 0.5, 0.125), cut("b.1/c", 0, 2, recording={"sampling_rate": 16000.0}, channel=0.0)]
CLIPS = [TALK[8000:10_000], TALK]


@pytest.fixture(autouse=True)
def recordings(tmp_path):
    (tmp_path / "talk.wav").write_bytes(encoded(TALK))
    (tmp_path / "call.wav").write_bytes(encoded(STEREO))


def samples(folder, cuts, audio=None, **keys):
    files = cuts if isinstance(cuts, str) else write_jsonl(folder / "cuts.jsonl", cuts)
    return heard(audio_job(folder, files, audio, source=LHOTSE, **keys))


def columns(folder, cuts, *names, **keys):
    files = folder / write_jsonl(folder / "cuts.jsonl", cuts)
    found = read_fields(
        folder,
        files,
        {n: {"column": c} for n, c in zip("abcdef", names, strict=False)},
        **LHOTSE | keys,
    )
    return list(found.values())


def source(path, *channels):
    return {"type": "file", "channels": list(channels), "source": path}


def transformed(name, **kwargs):
    return {"transforms": [{"name": name, "kwargs": kwargs}]}


def test_jsonl_gzip_and_an_array(tmp_path):
    assert_same(samples(tmp_path, CUTS), CLIPS)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress((tmp_path / "cuts.jsonl").read_bytes()))
    (tmp_path / "a.json").write_text(json.dumps(CUTS, indent=2))
    assert_same(samples(tmp_path, "a.json"), CLIPS)
    without_type = read_fields(tmp_path, "a.jsonl.gz", {"audio": {}}, **LHOTSE)
    assert_same(without_type["audio"], CLIPS)


def test_columns(tmp_path):
    one = cut("a", 0, 1.5, custom={"set": "dev"})
    one["supervisions"][0]["custom"] = {"raw": "A!"}
    names = "id", "speaker", "language", "duration", "custom.set", "supervision.custom.raw"
    assert columns(tmp_path, [one], *names) == [["a"], ["ann"], ["en"], [1.5], ["dev"], ["A!"]]
    two = cut("a", 0, 2, supervisions=[supervision(1, 1.01, "later"), supervision(0, 1, "first")])
    assert columns(tmp_path, [two], "text", "speaker") == [["first later"], ["ann"]]


def test_channels_count_as_the_recording_numbers_them(tmp_path):
    recording = {"sources": [source("talk.wav", 0), source("call.wav", 1, 2)]}
    cuts = [cut("a", 0, 0.5, recording=recording, channel=each) for each in (0, 2, [1], [1, 2])]
    cuts[2]["type"] = cuts[3]["type"] = "MultiCut"
    first = STEREO[:8000]
    assert_same(samples(tmp_path, cuts), [TALK[:8000], first[:, 1], first[:, 0], first.mean(1)])
    assert_same(samples(tmp_path, cuts[3:], {"channel": 1}), [first[:, 1]])


def test_a_time_halfway_between_two_samples_goes_to_the_later(tmp_path):
    (tmp_path / "talk.wav").write_bytes(encoded(TALK, 22050))
    assert 0.35 * 22050 < 7717.5
    cuts = [cut("a", 0.35, 0.35, recording={"sampling_rate": 22050})]
    assert_same(samples(tmp_path, cuts), [TALK[7718 : 2 * 7718]])


def test_speed_and_resample_are_applied(tmp_path):
    (tmp_path / "talk.wav").write_bytes(encoded(np.concatenate([TALK[:20_000], tone(12_000)])))
    faster = cut("a", 1, 0.5, recording=transformed("Speed", factor=1.25))
    coarser = cut("b", 1.25, 0.5, recording=transformed("Resample") | {"sampling_rate": 8000})
    found, expected = samples(tmp_path, [faster, coarser]), [tone(8000, 550), tone(4000, 440, 8000)]
    assert_same([each[100:-100] for each in found], [each[100:-100] for each in expected], 1e-3)


def test_a_plain_command_and_a_path_into_a_tar(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar_bytes([("x/talk.wav", encoded(TALK))]))
    cuts = [
        cut("a", 0, 1, "sph2pipe -f wav -c 2 call.wav", "command"),
        cut("b", 0, 2, "a.tar/x/talk.wav"),
    ]
    assert_same(samples(tmp_path, cuts), [STEREO[:, 1], TALK])


@pytest.mark.parametrize(
    ("record", "why"),
    [
        ({"id": "a", "tracks": [], "type": "MixedCut"}, "it is a MixedCut, which is not read"),
        ({"id": "a", "type": "PaddingCut"}, "it is a PaddingCut"),
        (CUTS[0]["recording"], "it is not a cut"),
        (CUTS[0] | {"recording": None}, "it has no recording"),
        (cut("a", 0, 1, recording=transformed("Volume", factor=2)), "the transform 'Volume'"),
        (cut("a", 0, 1, recording=transformed("Speed", factor=0)), "its speed is 0"),
        (cut("a", 0, 1, kind="memory"), "a source of the type 'memory'"),
        (cut("a", 0, 1, "sox talk.wav -t wav - reverse", "command"), "never run"),
        (cut("a", 0, 1, "", "shar"), "must be cuts.NUMBER.jsonl"),
        (cut("a", 0, 1, channel=[0, 1]), r"its channels \[0, 1\] are neither"),
        (cut("a", None, 1), "its start is None"),
        (cut("a", np.nan, 1), "its start is nan"),
        (cut("a", 1, 2), "ends at 3 s"),
        (cut("a", 0, 1, supervisions=[]), "no supervision, and so no text"),
        (cut("a", 0, 1, supervisions=[supervision(0, 1, None)]), "a supervision without text"),
        (cut("a", 0, 1, supervisions=[supervision(-0.2, 1)]), "only a part of a supervision"),
        (cut("a", 0, 1, supervisions=[supervision(0.2, 1)]), "only a part of a supervision"),
        (
            cut("a", 0, 1, supervisions=[supervision(0, 1), supervision(0, 1, speaker="bob")]),
            "its supervisions differ in their speaker",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_not_read_is_a_bad_record_that_says_so(tmp_path, record, why):
    fields = {"text": {}, "speaker": {}}
    with pytest.warns(UserWarning, match=f"cuts.jsonl, line 1: .*{why}"):
        assert_same(samples(tmp_path, [record, *CUTS], fields=fields, on_error="skip"), CLIPS)


def test_cuts_without_supervisions_serve_a_job_that_needs_no_text_or_makes_its_own(tmp_path):
    cuts = [each | {"supervisions": []} for each in CUTS]
    assert_same(samples(tmp_path, cuts), CLIPS)
    (tmp_path / "fill.py").write_text("def text(cut, context):\n return cut | {'text': cut['id']}")
    job = {"prepare": [{"call": "fill:text"}]}
    assert columns(tmp_path, cuts, "text", job=job) == [["a", "b.1/c"]]
    assert_same(samples(tmp_path, cuts, **job), CLIPS)


def test_cuts_that_are_read_as_plain_jsonl_name_the_format(tmp_path):
    with pytest.raises(JobError, match='set format = "lhotse"'):
        read_fields(tmp_path, tmp_path / write_jsonl(tmp_path / "a.jsonl", CUTS), {"audio": AUDIO})


def write_shar(folder, number, clips):
    folder.mkdir(exist_ok=True)
    cuts = [cut(name, 0, len(clip) / 16000, "", "shar") for name, clip in clips.items()]
    write_jsonl(folder / f"cuts.{number:06}.jsonl", cuts)
    write_jsonl(folder / f"label.{number:06}.jsonl", [{"cut_id": name} for name in clips])
    members = [
        member
        for name, clip in clips.items()
        for member in [(f"{name}.flac", encoded(clip, kind="flac")), (f"{name}.json", b"{}")]
    ]
    (folder / f"recording.{number:06}.tar").write_bytes(tar_bytes(members))


def test_a_shar_folder(tmp_path):
    write_shar(tmp_path / "shar", 0, {"a_sp0.9": CLIPS[0], "b/c": CLIPS[1]})
    write_shar(tmp_path / "shar", 1, {"a_sp0.9": TALK[:99]})
    assert_same(samples(tmp_path, "shar"), [*CLIPS, TALK[:99]])
    assert_same(samples(tmp_path, "shar/cuts.{000001..000001}.jsonl"), [TALK[:99]])
    with pytest.raises(JobError, match="name the Shar folder, or the cuts"):
        samples(tmp_path, "shar/*.tar")


def test_a_root_does_not_move_the_archives_of_a_shar_folder(tmp_path):
    write_shar(tmp_path / "shar", 0, {"a": CLIPS[0]})
    write_shar(tmp_path / "other", 0, {"a": CLIPS[1]})
    assert_same(samples(tmp_path, "shar", {"root": "other"}), CLIPS[:1])


def test_a_shar_folder_whose_archive_is_lost_or_cut(tmp_path):
    write_shar(tmp_path / "shar", 0, {"a": TALK})
    tar = tmp_path / "shar/recording.000000.tar"
    tar.write_bytes(tar.read_bytes()[:9000])
    with pytest.raises(DataError, match=r"recording\.000000\.tar is cut short"):
        samples(tmp_path, "shar", on_error="skip")
    tar.unlink()
    with pytest.raises(DataError, match=r"line 1: .*recording\.000000\.tar.* is not there"):
        samples(tmp_path, "shar")
