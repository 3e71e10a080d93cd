"""Whisper's inputs, and whisper-tiny under the Trainer's mixin."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr

import seqfeed
from seqfeed.adapters.speech import transcripts, whisper_features
from support.jobs import ROOT, SHARED, needs_shared, read_epoch, write_job
from support.speech import noise, write_clips

START = 99
FEATURES = {"call": "whisper_fbank", "args": {"field": "input_features"}}


def batches_of(folder, labels, rank=0, world_size=1, **keys):
    files = write_clips(folder, [noise(500, n) for n in range(len(labels))], labels=labels)
    fields = {"input_features": {"type": "audio", "column": "audio"}, "labels": {}}
    keys = {"batch": {"max_rows": 4}, "order": "stored", "transform": [FEATURES]} | keys
    job = write_job(folder, fields=fields, sources={"a": {"files": files}}, **keys)
    return read_epoch(job, rank=rank, world_size=world_size)


def test_features_are_turned_round_and_others_than_the_models_are_refused(tmp_path):
    (batch,) = batches_of(tmp_path, [[1], [2]])
    found = whisper_features(batch, SimpleNamespace(num_mel_bins=80, max_source_positions=1500))
    np.testing.assert_array_equal(found[1], batch["input_features"][1].T, strict=True)
    with pytest.raises(seqfeed.JobError, match="bins = 128"):
        whisper_features(batch, SimpleNamespace(num_mel_bins=128, max_source_positions=1500))


def test_only_rows_that_have_the_start_token_lose_it(tmp_path):
    (batch,) = batches_of(tmp_path, [[START, 1, 2], [3, 4, 5], [START, 6]])
    assert transcripts(batch, START).tolist() == [[1, 2, -100], [3, 4, 5], [6, -100, -100]]
    assert transcripts(batch, None)[:, 0].tolist() == [START, 3, START]
    (filler,) = batches_of(tmp_path, [[START, 1]], rank=1, world_size=2)
    assert transcripts(filler, START).tolist() == [[-100, -100]]


def test_joined_clips_keep_all_their_labels_but_may_not_start_twice(tmp_path):
    concat = {"probability": 1.0}
    (batch,) = batches_of(tmp_path, [[1, 2], [1, 2]], concat=concat)
    assert transcripts(batch, START)[0].tolist() == [1, 2, 1, 2]
    with pytest.raises(seqfeed.JobError, match="after its first place"):
        transcripts(batch, 1)


@pytest.mark.slow
@needs_shared
@pytest.mark.timeout(900)
def test_whisper_tiny_starts_at_transformers_own_loss_and_learns(tmp_path, run_python):
    speech = SHARED / "data/speech"
    lines = [line.split("\t") for line in (speech / "fsdd.tsv").read_text().splitlines()][::23]
    lines = [[path, text] for path, _, text in lines] + [
        ["long/LJ002-0020.wav", "in eighteen thirteen"]
    ]
    clips = [soxr.resample(*soundfile.read(speech / path), 16000) for path, _ in lines]
    texts = [text for _, text in lines]
    files = write_clips(tmp_path, clips, text=texts, kind=[n % 2 for n in range(len(texts))])
    job = write_job(
        tmp_path,
        extends=str(ROOT / "examples/whisper.toml"),
        fields={"input_features": {"column": "audio"}},
        sources={"digits": {"files": files}},
        batch={"per_step": 2},
    )
    few = {"digits": {"files": files, "where": {"text": texts[-1:] + texts[:1]}}}
    valid = write_job(tmp_path, "valid", extends=job.name, evaluate=True, sources=few)
    fields = {"input_features": {"type": "audio", "column": "audio"}, "labels": {"column": "kind"}}
    keys = {"sources": few, "transform": [FEATURES], "batch": {"max_rows": 2, "per_step": 2}}
    write_job(tmp_path, "classes", fields=fields, **keys)

    output = run_python(Path(__file__).parent / "runs/with_whisper.py", tmp_path)
    found = json.loads(output.splitlines()[-1])
    print(found)
    assert found["losses"][0] == pytest.approx(found["own_loss"], rel=1e-4)
    assert found["losses"][-1] < 0.6 * found["losses"][0]
    assert found["masks"][0] == found["masks"][1]
    assert found["labels"][0] == found["labels"][1]
    assert found["predictions"] == sum(each.size for each in read_epoch(valid) if not each.filler)
    assert found["classifier"] == ["input_features", "labels"]
