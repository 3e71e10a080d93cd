import os
import subprocess
import sys

import kaldi_native_fbank as knf
import numpy as np
import pytest
import soundfile

import seqfeed
from support.jobs import SHARED, needs_shared, read_epoch, reference
from support.speech import assert_same, audio_job, encoded, heard, noise, unpadded, write_clips

FBANK = {"call": "fbank", "args": {"field": "audio"}}
MASKS = {"call": "spec_augment", "args": {"field": "audio"}}


def kaldi(samples, rate, bins=80, snip_edges=True):
    options = knf.FbankOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither = rate, 0
    options.frame_opts.snip_edges, options.mel_opts.num_bins = snip_edges, bins
    computer = knf.OnlineFbank(options)
    computer.accept_waveform(rate, samples * 32768)
    computer.input_finished()
    frames = [computer.get_frame(n) for n in range(computer.num_frames_ready)]
    return np.array(frames, np.float32).reshape(-1, bins)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("snip_edges", [True, False])
@pytest.mark.parametrize(("rate", "bins"), [(16000, 80), (8000, 40), (22050, 80), (44100, 23)])
def test_fbank_agrees_with_kaldi(tmp_path, rate, bins, snip_edges, fast):
    clips = [noise(count, count) for count in (30, 150, 399, 400, 560, 5000, 50_000)]
    clips += [np.zeros(2000, np.float32), noise(3000) + np.float32(0.25)]
    clips.append(np.full(2000, 0.25, np.float32))
    files = write_clips(tmp_path, [encoded(each, rate) for each in clips])
    args = {"field": "audio", "bins": bins, "snip_edges": snip_edges, "fast": fast}
    found = heard(audio_job(tmp_path, files, transform=[FBANK | {"args": args}]))
    assert_same(found, [kaldi(each, rate, bins, snip_edges) for each in clips], atol=5e-3)


def test_fast_changes_only_the_rounding(tmp_path):
    files = write_clips(tmp_path, [noise(50_000)])
    [usual], [fast] = (
        heard(audio_job(tmp_path, files, transform=[FBANK | {"args": {"field": "audio", **args}}]))
        for args in ({}, {"fast": True})
    )
    assert 0 < np.abs(np.subtract(usual, fast)).max() < 2e-3


@needs_shared
def test_fbank_of_real_speech_agrees_with_kaldi(tmp_path):
    speech = SHARED / "data/speech"
    paths = [speech / "long/libri-1088-134315-0000.wav", speech / "long/LJ002-0020.wav"]
    for path in [*paths, speech / "fsdd/0_george_0.wav"]:
        files = write_clips(tmp_path, [path.read_bytes()], path.stem)
        found = heard(audio_job(tmp_path, files, transform=[FBANK]))
        assert_same(found, [kaldi(*soundfile.read(path, dtype="float32"))], atol=5e-3)


def test_features_do_not_depend_on_how_many_threads_blas_has():
    code = """
import hashlib, numpy as np
from seqfeed_service.audio import fbank, whisper_fbank
samples = np.random.default_rng(0).uniform(-1, 1, 99_999).astype(np.float32)
made = [whisper_fbank._log_mel(samples, bins) for bins in (80, 128)]
for rate in (8000, 16000, 22050, 48000, 192_000):
    made += [fbank.log_mel(samples, rate, bins, True, fast=True) for bins in (3, 80)]
print([hashlib.sha256(each).hexdigest() for each in made])
"""

    def digests(threads):
        variables = os.environ | dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], threads)
        return subprocess.check_output([sys.executable, "-c", code], env=variables)

    assert digests("1") == digests("4")


def test_limits_count_samples_and_batches_hold_frames(tmp_path):
    files = write_clips(tmp_path, [noise(4000)] * 5 + [noise(100)])
    job = audio_job(tmp_path, files, transform=[FBANK], batch={"max_tokens": 20_000}, evaluate=True)
    batches = read_epoch(job)
    assert [batch["audio"].shape for batch in batches] == [(5, 23, 80), (1, 0, 80)]
    assert {batch["audio"].dtype for batch in batches} == {np.dtype(np.float32)}


def test_spec_augment_masks_whole_bands_anew_each_pass_and_never_in_evaluation(tmp_path):
    files = write_clips(tmp_path, [noise(16000, n) for n in range(8)])
    plain = heard(audio_job(tmp_path, files, transform=[FBANK]))
    with reference(audio_job(tmp_path, files, transform=[FBANK, MASKS])) as loader:
        visits = unpadded(loader) + unpadded(loader)
    masks = set()
    for id_, features in visits:
        masked = features != plain[id_]
        frames, bins = masked.all(axis=1), masked.all(axis=0)
        assert (masked == frames[:, None] | bins).all()
        assert frames.sum() <= 2 * int(0.2 * len(features))
        assert bins.sum() <= 2 * 27
        np.testing.assert_allclose(features[masked], plain[id_].mean(), rtol=1e-5)
        masks.add(masked.tobytes())
    assert len(masks) == 16
    assert_same(heard(audio_job(tmp_path, files, transform=[FBANK, MASKS], evaluate=True)), plain)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"transform": [MASKS]}, "put fbank before it"),
        (
            {
                "fields": {"text": {"tokenizer": "bytes"}},
                "transform": [MASKS | {"args": {"field": "text"}}],
            },
            "'text' holds tokens",
        ),
        (
            {
                "fields": {"text": {}},
                "transform": [{"call": "casing", "args": {"fields": ["text"]}}, MASKS],
            },
            "put fbank before it",
        ),
        ({"transform": [FBANK, FBANK]}, "fbank needs samples"),
        ({"transform": [{"call": "fbank"}]}, r"args\.field"),
        ({"transform": [FBANK | {"args": {"field": "adio"}}]}, "'adio' is no field"),
        ({"transform": [FBANK | {"args": {"field": "audio", "bin": 3}}]}, "bins"),
        ({"transform": [FBANK | {"args": {"field": "audio", "bins": 0}}]}, r"args\.bins"),
        ({"transform": [FBANK | {"stage": "example"}]}, "has the row stage"),
        ({"prepare": [FBANK]}, r"is a \[\[transform\]\]"),
        ({"transform": [FBANK]}, r"\[8000, 16000\]; set fields.audio.sample_rate"),
        ({"concat": {"probability": 1.0}}, "set fields.audio.sample_rate"),
        ({"audio": {"column": "wav"}, "transform": [FBANK]}, "no column 'wav', only 'audio'"),
        ({"audio": {"dtype": "int16"}}, "must be a float"),
        ({"audio": {"eos": 1}}, "does not go with audio"),
        ({"audio": {"speeds": [0.0]}}, "list of factors"),
        ({"fields": {"other": {"sample_rate": 8000}}}, 'needs type = "audio"'),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, keys, message):
    files = write_clips(tmp_path, [encoded(noise(900), rate) for rate in (8000, 16000)])
    with pytest.raises(seqfeed.JobError, match=message):
        read_epoch(audio_job(tmp_path, files, **keys))


def test_fixed_shapes_and_packed_rows_are_padded_in_frames(tmp_path):
    files = write_clips(tmp_path, [noise(count) for count in (1000, 3000, 3500, 7000, 7500)])
    batch = {"max_tokens": 16_000, "shapes": [4000, 8000]}
    batches = read_epoch(audio_job(tmp_path, files, transform=[FBANK], batch=batch))
    assert {each["audio"].shape for each in batches} == {(4, 23, 80), (2, 48, 80)}
    pack = {"field": "audio", "length": 8000}
    (only,) = read_epoch(audio_job(tmp_path, files, transform=[FBANK], pack=pack))
    assert only["audio"].shape == (3, 48, 80)


def test_dtype_rounds_the_features_and_not_the_samples(tmp_path):
    files = write_clips(tmp_path, [noise(4000)])
    (exact,) = heard(audio_job(tmp_path, files, transform=[FBANK]))
    (half,) = heard(audio_job(tmp_path, files, {"dtype": "float16"}, transform=[FBANK]))
    np.testing.assert_array_equal(half, exact.astype(np.float16), strict=True)
