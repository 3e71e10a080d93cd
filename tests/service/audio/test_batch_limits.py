"""`batch.max_seconds`, and `batch.shapes` by field."""

from itertools import islice

import numpy as np
import pytest

import seqfeed
from support.jobs import ids, read_epoch, reference, rows, snapshot, snapshots, write_job
from support.speech import audio_job, noise, write_clips

RATE = {"sample_rate": 16000}
TEXT = {"text": {"tokenizer": "bytes", "eos": False}}
SHAPES = {"audio": [2000, 4000], "text": [4, 12]}
FBANK = {"call": "fbank", "args": {"field": "audio"}}
COUNT = 40


@pytest.fixture
def make_job(tmp_path):
    rng = np.random.default_rng(0)
    clips = [noise(count) for count in rng.integers(5, 41, COUNT) * 100]
    texts = ["a" * count for count in rng.choice([1, 3, 4, 4, 4, 2, 12], COUNT)]
    frames = [[1] * (len(clip) // 100) for clip in clips]
    files = write_clips(tmp_path, clips, text=texts, phones=frames)

    def make(audio=RATE, fields=TEXT, **keys):
        return audio_job(tmp_path, files, audio, fields, **keys)

    return make


def stream(job):
    with reference(job) as loader:
        return snapshots(loader, 2)


@pytest.mark.parametrize("rate", [8000, 16000])
@pytest.mark.parametrize("others", [{}, {"text": 20}])
@pytest.mark.parametrize("streaming", [False, True])
def test_max_seconds_is_max_tokens_for_audio(make_job, rate, others, streaming):
    keys = {"audio": {"sample_rate": rate}, "source": {"streaming": streaming}}
    batch = {"max_seconds": 0.75, "max_rows": 30} | ({"max_tokens": others} if others else {})
    job = make_job(batch=batch, **keys)
    assert 0.6 * rate < max(each["audio"].size for each in read_epoch(job)) <= 0.75 * rate
    found, tokens = stream(job), others | {"audio": rate * 3 // 4}
    assert found == stream(make_job(batch={"max_tokens": tokens, "max_rows": 30}, **keys))


def test_a_state_holds_across_the_two_spellings_and_not_across_two_limits(make_job):
    with reference(make_job(batch={"max_tokens": {"audio": 8000}})) as loader:
        head = list(islice(loader, 3))
        state, tail = loader.state_dict(), snapshots(loader)
    with reference(make_job(batch={"max_seconds": 0.5})) as loader:
        loader.load_state_dict(state)
        assert snapshots(loader) == tail
    with reference(make_job(batch={"max_seconds": 1})) as loader:
        with pytest.raises(seqfeed.StateError, match="batch settings differ"):
            loader.load_state_dict(state)
        loader.load_state_dict(state, allow_changes=True)
        assert sorted(ids([*head, *loader])) == list(range(COUNT))


def test_max_seconds_carries_through_phases_until_one_limits_the_audio(make_job):
    until = {"steps": 4}
    phases = [
        {"name": "first", "until": until},
        {"name": "text", "until": until, "batch": {"max_tokens": {"text": 1000}}},
        {"name": "audio", "until": until, "batch": {"max_tokens": {"audio": 16000}}},
        {"name": "last", "until": until, "batch": {"max_tokens": {"text": 2000}}},
        {"name": "seconds", "until": until, "batch": {"max_seconds": 0.5}},
    ]
    largest = {}
    with reference(make_job(batch={"max_seconds": 0.5}, phase=phases)) as loader:
        while not loader.finished:
            for batch in loader:
                largest[batch.phase] = max(largest.get(batch.phase, 0), batch["audio"].size)
    assert [-(-size // 8000) for size in largest.values()] == [1, 1, 2, 2, 1]


@pytest.mark.parametrize(
    ("base", "child", "meant"),
    [
        ({"max_seconds": 1}, {}, {"audio": 16000}),
        ({"max_tokens": 4000}, {"max_seconds": 1}, {"audio": 16000}),
        (
            {"max_tokens": {"audio": 99, "text": 30}},
            {"max_seconds": 1},
            {"audio": 16000, "text": 30},
        ),
        ({"max_seconds": 0.3}, {"max_tokens": {"audio": 9000}}, {"audio": 9000}),
        ({"max_seconds": 0.3}, {"max_tokens": 9000}, 9000),
        ({"max_seconds": 1}, {"max_tokens": {"text": 30}}, {"audio": 16000, "text": 30}),
    ],
)
def test_a_childs_limit_on_audio_replaces_its_bases(make_job, tmp_path, base, child, meant):
    found = stream(write_job(tmp_path, "child", extends=make_job(batch=base).name, batch=child))
    assert found == stream(make_job(batch={"max_tokens": meant}))


def test_a_removed_field_takes_its_limit_and_shapes_along(make_job, tmp_path):
    base = make_job(batch={"max_seconds": 0.3, "max_rows": 8, "shapes": SHAPES})
    child = write_job(tmp_path, "child", extends=base.name, fields={"audio": False})
    assert {each["text"].shape for each in read_epoch(child)} == {(8, 4), (8, 12)}


def test_each_field_takes_the_least_of_its_own_shapes_that_holds_the_step(make_job):
    batch = {"max_seconds": 0.5, "max_tokens": {"text": 36}, "shapes": SHAPES, "per_step": 2}
    job = make_job(batch=batch)
    ranks = [read_epoch(job, rank=rank, world_size=2) for rank in range(2)]
    heights = {}
    for step in zip(*ranks, strict=True):
        for name, listed in SHAPES.items():
            longest = max(each.lengths[name].max() for each in step)
            width = min(each for each in listed if each >= longest)
            assert {each[name].shape for each in step} == {(step[0].size, width)}
        heights.setdefault((step[0]["audio"].shape[1], step[0]["text"].shape[1]), set()).add(
            step[0].size
        )
    assert heights == {(2000, 4): {4}, (2000, 12): {3}, (4000, 4): {2}, (4000, 12): {2}}
    plain = read_epoch(make_job())
    for name in SHAPES:
        assert rows([*ranks[0], *ranks[1]], name) == rows(plain, name)


def test_followers_go_by_their_leader_and_features_by_their_samples(make_job):
    fields = TEXT | {"phones": {"follows": "audio", "stride": 100}}
    job = make_job(fields=fields, transform=[FBANK], batch={"max_rows": 4, "shapes": SHAPES})
    found = {(each["audio"].shape, each["phones"].shape) for each in read_epoch(job)}
    assert found == {((4, 11, 80), (4, 20)), ((4, 23, 80), (4, 40))}


def test_a_field_that_a_row_transform_makes_gets_its_longest_shape(make_job, tmp_path):
    code = "def add(row, context):\n    return row | {'made': [1, 2]}\n"
    (tmp_path / "own_rows.py").write_text(code)
    keys = {"fields": TEXT | {"made": {}}, "transform": [{"call": "own_rows:add", "stage": "row"}]}
    job = make_job(batch={"max_rows": 4, "shapes": SHAPES | {"made": [3, 5]}}, **keys)
    assert {each["made"].shape for each in read_epoch(job)} == {(4, 5)}
    with pytest.raises(seqfeed.JobError, match="leaves out the field 'made'"):
        read_epoch(make_job(batch={"max_rows": 4, "shapes": SHAPES}, **keys))


def test_shapes_by_field_resume_as_they_are_and_on_more_ranks(make_job):
    job = make_job(batch={"max_seconds": 0.5, "shapes": SHAPES})
    with reference(job) as loader:
        head = list(islice(loader, 3))
        state, tail = loader.state_dict(), list(loader)
        loader.load_state_dict(state)
        assert snapshots(loader) == list(map(snapshot, tail))
    for rank in range(2):
        with reference(job, rank, 2) as loader:
            with pytest.warns(match="per_step was 1"):
                loader.load_state_dict(state)
            head += loader
    assert sorted(ids(head)) == list(range(COUNT))
    assert {each["text"].shape[1] for each in head} == {4, 12}


PHASE = [{"name": "p", "batch": {"max_tokens": 50}}]


@pytest.mark.parametrize(
    ("batch", "keys", "message"),
    [
        ({"max_seconds": 1}, {"audio": {}}, "set fields.audio.sample_rate"),
        ({"max_seconds": 1}, {"audio": {"type": "ints"}}, 'needs a field of type = "audio"'),
        ({"max_seconds": 3_200_000}, {}, "it is in seconds"),
        ({"max_seconds": 1e-9}, {}, "comes to 0 samples"),
        ({"max_seconds": 1, "max_tokens": 50}, {}, r"as in max_tokens = \{ text = 50 \}"),
        ({"max_seconds": 1}, {"phase": PHASE}, r"phase\[0\]\.batch: one number"),
        ({"max_seconds": 1, "max_tokens": {"audio": 50}}, {}, "both limit 'audio'"),
        ({"max_seconds": 1, "drop_last": True}, {}, "max_rows as the only limit"),
        ({"shapes": {"audio": [4000]}}, {}, "leaves out the field 'text'"),
        ({"shapes": SHAPES | {"txt": [4]}}, {}, "'txt', which is no field"),
        ({"shapes": SHAPES | {"text": [12, 4]}}, {}, r"shapes\.text must list .* rising"),
        ({"shapes": SHAPES | {"text": 12}}, {}, "a table of such lists"),
        (
            {"shapes": SHAPES | {"text": [4]}},
            {},
            r"length 12, and the longest of batch\.shapes\.text",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused(make_job, batch, keys, message):
    with pytest.raises((seqfeed.JobError, seqfeed.DataError), match=message):
        read_epoch(make_job(batch={"max_rows": 4} | batch, **keys))
