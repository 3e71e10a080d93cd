"""Speeds, followers, crop, concat, chunk and pack."""

import itertools
from collections import Counter

import numpy as np
import pytest
import soxr

import seqfeed
from seqfeed_service.audio import sound
from support.jobs import read_epoch, reference, rows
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

STRIDE = 160
SPEEDS = {"speeds": [0.9, 1.0, 1.1]}
LABELS = {"labels": {"follows": "audio", "stride": STRIDE, "max_mismatch": STRIDE}}
RUN = 4  # Frames in a row that have one label.


def labelled(folder, rate=16000, kind="wav", count=12):
    """Clips whose level in each frame is its label / 100, and that are a little off in length."""
    rng = np.random.default_rng(0)
    labels = [(rng.integers(1, 20) + np.arange(5 + n) * 3).repeat(RUN) for n in range(count)]
    clips = [(each / 100).repeat(STRIDE * rate // 16000) for each in labels]
    clips = [
        np.append(each, each[-1:].repeat(30))[: len(each) + rng.integers(-30, 30)] for each in clips
    ]
    clips = [encoded(each, rate, kind) for each in clips]
    return write_clips(folder, clips, labels=[each.tolist() for each in labels])


def assert_aligned(batches):
    """Each frame's middle has its label's level. One beside an edge may be on the slope."""
    checked = 0
    pairs = zip(unpadded(batches), unpadded(batches, "labels"), strict=True)
    for (_, samples), (_, labels) in pairs:
        assert len(samples) == STRIDE * len(labels)
        levels = np.median(samples.reshape(-1, STRIDE), axis=1) * 100
        inner = np.flatnonzero((labels[1:-1] == labels[:-2]) & (labels[1:-1] == labels[2:])) + 1
        np.testing.assert_allclose(levels[inner], labels[inner], atol=0.3)
        checked += len(inner)
    assert checked > 20


STAGES = {
    "plain": {},
    "concat": {"concat": {"probability": 0.8, "max_segments": 3}},
    "chunk": {"chunk": {"field": "audio", "length": 10 * STRIDE, "hop": 7 * STRIDE}},
    "random chunk": {"chunk": {"field": "audio", "length": 12 * STRIDE, "pick": "random"}},
    "pack": {"pack": {"field": "audio", "length": 33 * STRIDE}},
}
STAGES["concat and chunk"] = STAGES["concat"] | STAGES["chunk"]
AUDIO_KEYS = {
    "as stored": {},
    "speeds": {"speeds": [0.7, 1.0, 1.3]},
    "speeds and crop": {"speeds": [0.7, 1.3], "max_length": 30 * STRIDE + 5, "too_long": "crop"},
}


@pytest.mark.parametrize("rate", [8000, 16000])
@pytest.mark.parametrize(("stage", "audio"), list(itertools.product(STAGES, AUDIO_KEYS)))
def test_frame_labels_stay_aligned(tmp_path, stage, audio, rate):
    keys = AUDIO_KEYS[audio] | {"sample_rate": 16000}
    batches = read_epoch(
        audio_job(tmp_path, labelled(tmp_path, rate), keys, LABELS, **STAGES[stage])
    )
    assert_aligned(batches)
    if stage == "plain" and "crop" in audio:
        assert max(len(row) for _, row in unpadded(batches)) == 30 * STRIDE


def test_concat_joins_the_very_samples_each_mended_to_its_labels(tmp_path):
    clips, labels = [noise(330, 1), noise(470, 2), noise(160, 3)], [[1, 2], [3, 4, 5], [6]]
    files = write_clips(tmp_path, clips, labels=labels, id=list("abc"))
    (tmp_path / "groups.txt").write_text("a;b;c\nb;b\n")
    job = audio_job(tmp_path, files, {}, LABELS, {"key": "id"}, concat={"groups": "groups.txt"})
    a, b = clips[0][:320], np.append(clips[1], clips[1][-1:].repeat(10))
    assert_same(heard(job), [np.concatenate([a, b, clips[2]]), np.concatenate([b, b])])
    assert rows(read_epoch(job), "labels") == [[1, 2, 3, 4, 5, 6], [3, 4, 5, 3, 4, 5]]


def test_fixed_groups_take_speeds(tmp_path):
    files = labelled(tmp_path)
    (tmp_path / "groups.txt").write_text("clips/0.audio;clips/5.audio\nclips/7.audio\n")
    keys = {"concat": {"groups": "groups.txt"}, "order": "sorted"}
    assert_aligned(read_epoch(audio_job(tmp_path, files, SPEEDS, LABELS, {"key": "audio"}, **keys)))


@pytest.mark.parametrize("labels", [[1] * 4, []])
def test_labels_that_do_not_fit_are_a_bad_record(tmp_path, labels):
    files = write_clips(tmp_path, [noise(160), noise(100)], labels=[[1], labels])
    with pytest.raises(seqfeed.DataError, match=r"line 2: field 'labels' has .* but it has 100"):
        read_epoch(audio_job(tmp_path, files, fields=LABELS))


def test_fbank_without_snipping_has_a_frame_for_each_label(tmp_path):
    fbank = {"call": "fbank", "args": {"field": "audio", "snip_edges": False}}
    job = audio_job(tmp_path, labelled(tmp_path), SPEEDS, LABELS, transform=[fbank], concat={})
    for batch in read_epoch(job):
        assert batch.lengths["audio"].tolist() == batch.lengths["labels"].tolist()


def test_a_speed_is_drawn_at_each_visit(tmp_path):
    clip = tone(9900)
    files = write_clips(tmp_path, [sound.as_wav(clip, 16000)] * 60)
    with reference(audio_job(tmp_path, files, SPEEDS)) as loader:
        first, second = (dict(unpadded(list(loader))) for _ in range(2))
    expected = {len(e): e for e in (soxr.resample(clip, rate, 10) for rate in (9, 10, 11))}
    for row in first.values():
        np.testing.assert_allclose(row, expected[len(row)], atol=1e-5)
    counts = Counter(len(row) for row in [*first.values(), *second.values()])
    assert counts.keys() == {11000, 9900, 9000}
    assert min(counts.values()) > 25
    assert sum(len(first[id_]) != len(second[id_]) for id_ in first) > 25
    assert_same(heard(audio_job(tmp_path, files, SPEEDS, evaluate=True)), [clip] * 60)


def test_a_speed_never_takes_an_example_past_its_limits(tmp_path):
    files = write_clips(tmp_path, [noise(1000)] * 30)
    keys = {"speeds": [0.5, 0.8, 2.0], "min_length": 600, "max_length": 1500}
    lengths = [len(row) for row in heard(audio_job(tmp_path, files, keys))]
    assert (len(lengths), set(lengths)) == (30, {1000, 1250})


@pytest.mark.parametrize("order", ["sorted", "sorted_reverse"])
def test_an_order_by_length_holds_across_windows_with_speeds(tmp_path, order):
    files = write_clips(tmp_path, [noise(1000 + n) for n in range(40)])
    job = audio_job(tmp_path, files, SPEEDS, order=order, batch={"max_rows": 4, "window": 8})
    with reference(job) as loader:
        for _ in range(2):
            lengths = [len(row) for _, row in unpadded(list(loader))]
            assert lengths == sorted(lengths, reverse=order == "sorted_reverse")
            assert (len(lengths), min(lengths) < 950, max(lengths) > 1100) == (40, True, True)


def test_audio_may_follow_audio(tmp_path):
    files = write_clips(tmp_path, [noise(2000 + n, n) for n in range(9)])
    clean = {"clean": {"type": "audio", "column": "audio", "follows": "audio"}}
    chunk = {"field": "audio", "length": 700}
    for batch in read_epoch(audio_job(tmp_path, files, SPEEDS, clean, chunk=chunk)):
        np.testing.assert_array_equal(batch["audio"], batch["clean"])


@pytest.mark.parametrize("kind", ["wav", "flac", "ogg", "mp3"])
@pytest.mark.parametrize("keys", [{}, {"sample_rate": 16000}, {"speeds": [1.1]}])
def test_chunks_add_up_to_the_whole_recording(tmp_path, capfd, kind, keys):
    files = write_clips(tmp_path, [encoded(noise(90_001), 44100, kind)])
    (whole,) = heard(audio_job(tmp_path, files, keys))
    chunk = {"field": "audio", "length": 7001}
    chunks = heard(audio_job(tmp_path, files, keys, chunk=chunk, order="stored"))
    assert_same([np.concatenate(chunks)], [whole], atol=1e-4 if keys else 0)
    assert not capfd.readouterr().err


def test_chunks_far_into_a_long_mp3(tmp_path):
    files = write_clips(tmp_path, [encoded(np.tile(tone(100_003), 13), kind="mp3")])
    chunks = heard(
        audio_job(tmp_path, files, chunk={"field": "audio", "length": 600_000}, order="stored")
    )
    assert_same([np.concatenate(chunks)], heard(audio_job(tmp_path, files)), atol=1e-6)


def test_only_what_is_kept_of_a_long_recording_is_decoded(tmp_path, monkeypatch):
    files, read, counts = write_clips(tmp_path, [noise(500_000)]), sound._read, []

    def counting(file, frames, channel):
        counts.append(frames)
        return read(file, frames, channel)

    monkeypatch.setattr(sound, "_read", counting)
    chunk = {"field": "audio", "length": 1000, "pick": "random"}
    read_epoch(audio_job(tmp_path, files, chunk=chunk))
    read_epoch(audio_job(tmp_path, files, {"max_length": 1000, "too_long": "crop"}))
    assert len(counts) == 2
    assert max(counts) < 1100
