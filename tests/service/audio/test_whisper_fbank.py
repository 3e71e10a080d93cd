import numpy as np
import pytest
import soundfile
import soxr

import seqfeed
from seqfeed_service.audio import sound
from support.jobs import SHARED, needs_shared, read_epoch, reference
from support.speech import audio_job, encoded, noise, tone, write_clips

WHISPER = {"call": "whisper_fbank", "args": {"field": "audio"}}
# WhisperFeatureExtractor of transformers 5.27 gave these for `pinned_clip()`, at FRAMES and BINS.
FRAMES, BINS = [0, 3, 7, 2999], [0, 11, 40, 79]
PINNED = {
    80: [
        [0.9819, 1.1138, 0.1569, 0.2679],
        [0.0373, 1.4391, 0.3768, 0.3416],
        [0.6041, 0.7918, 0.0392, -0.1526],
        [-0.5609, -0.5609, -0.5609, -0.5609],
    ],
    128: [
        [0.9062, 1.1657, 0.7032, 0.2711],
        [-0.0384, 0.0883, 0.1632, 0.1439],
        [0.5283, 0.781, 0.3572, -0.2442],
        [-0.5137, -0.5137, -0.5137, -0.5137],
    ],
}


def pinned_clip():
    return np.round((tone(1000) + noise(1000) / 8) * 32768).astype(np.int16)


def features_of(folder, clips, bins=80, audio=None, **keys):
    """Each clip's padded features and its length."""
    transform = [WHISPER | {"args": {"field": "audio", "bins": bins}}, *keys.pop("then", ())]
    job = audio_job(folder, write_clips(folder, clips), audio, transform=transform, **keys)
    batches = read_epoch(job)
    return seqfeed.in_order((b, zip(b["audio"], b.lengths["audio"], strict=True)) for b in batches)


def assert_agrees(folder, clips, bins):
    from transformers import WhisperFeatureExtractor

    found = features_of(folder, clips, bins)
    for number, (features, length) in enumerate(found):
        samples, rate = soundfile.read(folder / f"clips/{number}.audio", dtype="float32")
        own = WhisperFeatureExtractor(bins)(samples, sampling_rate=rate, return_attention_mask=True)
        np.testing.assert_allclose(
            features.T, own.input_features[0], rtol=0, atol=1e-3, strict=True
        )
        assert length == own.attention_mask.sum()
    assert len(found) == len(clips)


@pytest.mark.slow
@pytest.mark.parametrize("bins", [80, 128])
def test_it_agrees_with_transformers_at_every_edge(tmp_path, bins):
    counts = [1, 119, 121, 160, 161, 200, 201, 5000, 479_300, 479_700, 479_999, 480_000]
    clips = [noise(count, count) for count in counts]
    assert_agrees(tmp_path, [*clips, np.zeros(900), tone(9000), noise(9000) / 8000], bins)


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("bins", [80, 128])
def test_it_agrees_with_transformers_on_real_speech(tmp_path, bins):
    speech = SHARED / "data/speech"
    paths = [*speech.glob("long/*.wav"), *sorted(speech.glob("fsdd/*.wav"))[::60]]
    assert_agrees(tmp_path, [soxr.resample(*soundfile.read(each), 16000) for each in paths], bins)


@pytest.mark.parametrize("bins", [80, 128])
def test_it_gives_what_transformers_gave(tmp_path, bins):
    ((features, length),) = features_of(tmp_path, [pinned_clip()], bins)
    assert (features.shape, features.dtype, length) == ((3000, bins), np.float32, 7)
    np.testing.assert_allclose(features[np.ix_(FRAMES, BINS)], PINNED[bins], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "batch", [{"pad_multiple": 16}, {"shapes": [4000, 8000]}, {"shapes": {"audio": [8000]}}]
)
def test_rows_have_3000_frames_under_any_padding(tmp_path, batch):
    clips = [noise(1000), noise(5000)]
    found = features_of(tmp_path, clips, batch={"max_rows": 3} | batch)
    np.testing.assert_equal(found, features_of(tmp_path, clips))
    assert [length for _, length in found] == [7, 32]


@pytest.mark.parametrize(
    ("keys", "lengths"),
    [
        ({"audio": {"speeds": [0.5], "sample_rate": 16000}}, {20}),
        ({"concat": {"probability": 1.0}}, {20}),
        ({"chunk": {"field": "audio", "length": 800}}, {5}),
        ({"pack": {"field": "audio", "length": 3200}}, {20}),
        ({"source": {"streaming": True}, "audio": {"sample_rate": 16000}}, {10}),
    ],
)
def test_lengths_count_the_frames_of_the_row(tmp_path, keys, lengths):
    found = features_of(tmp_path, [noise(1600)] * 2, **keys)
    assert {(len(features), length) for features, length in found} == {(3000, *lengths)}


def test_after_a_row_function_of_the_users_all_frames_count(tmp_path):
    code = "def longer(row, context):\n    return {'audio': row['audio'].repeat(2)}\n"
    (tmp_path / "own_audio.py").write_text(code)
    transform = [{"call": "own_audio:longer", "stage": "row"}, WHISPER]
    job = audio_job(tmp_path, write_clips(tmp_path, [noise(1600)]), transform=transform)
    assert read_epoch(job)[0].lengths["audio"].tolist() == [3000]


def test_spec_augment_masks_the_real_frames_alone(tmp_path):
    clips, masks = [noise(16000)] * 4, {"call": "spec_augment", "args": {"field": "audio"}}
    plain, _ = features_of(tmp_path, clips)[0]
    for features, length in features_of(tmp_path, clips, then=[masks]):
        assert (features[length:] == plain[length:]).all()
        assert 0 < (features != plain).all(axis=1).sum() <= 2 * length // 5


def test_a_part_holds_few_rows_however_short_the_clips_are(tmp_path, monkeypatch):
    job = audio_job(tmp_path, write_clips(tmp_path, [noise(200)] * 80), transform=[WHISPER])
    decode, calls = sound.decode, []
    monkeypatch.setattr(sound, "decode", lambda *args: calls.append(decode(*args)))
    with reference(job) as loader:
        next(iter(loader))
    assert 0 < len(calls) <= 20


def test_a_clip_over_30_seconds_is_an_error_that_names_it(tmp_path):
    clips = [noise(900), noise(480_001)]
    with pytest.raises(seqfeed.DataError, match=r"(?s)example 1: .*30\.00006 s.*max_seconds"):
        features_of(tmp_path, clips)
    assert len(features_of(tmp_path, clips, audio={"max_seconds": 30, "sample_rate": 16000})) == 1


@pytest.mark.parametrize(
    ("rates", "keys", "message"),
    [
        ([8000], {}, r"set fields\.audio\.sample_rate = 16000"),
        ([8000, 16000], {}, r"set fields\.audio\.sample_rate = 16000"),
        ([16000], {"audio": {"sample_rate": 8000}}, "needs audio at 16000 Hz"),
        ([16000], {"source": {"streaming": True}}, "not known to have"),
        ([16000], {"bins": 64}, r"args\.bins: input should be 80 or 128"),
        ([16000], {"bins": 80.0}, r"args\.bins"),
        ([16000], {"then": [WHISPER]}, "whisper_fbank needs samples"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, rates, keys, message):
    with pytest.raises(seqfeed.JobError, match=message):
        features_of(tmp_path, [encoded(noise(900), rate) for rate in rates], **keys)
