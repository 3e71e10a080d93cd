"""The release's client, as it was, reads from today's service."""

import json
import subprocess
import sys

import pytest

from support import release
from support.chat import chat_job, dialogue
from support.processes import serving
from support.speech import audio_job, noise, write_clips
from support.steering import documents_job

NAMES = ["every column", "schedule", "keys", "shapes", "collate", "pack", "bad records", "audio"]
TRAINER = """
import json, sys
import seqfeed
from support import release

address, key_file, names = sys.argv[1], sys.argv[2], sys.argv[3:]
states, found = json.loads((release.STORED / "states-v1.json").read_text()), {}
for name in names:
    stream = name.replace(" ", "_")
    with seqfeed.connect(address, stream, per_step=3, key_file=key_file) as loader:
        steps = loader.count_steps()
        whole = release.pinned_batches(loader, name)
        assert steps == sum(batch.ends_step for batch in whole if batch.epoch == 0)
        loader.load_state_dict(states[name]["state"])
        tail = release.pinned_batches(loader, name)
    found[name] = [release.digest(whole, name), release.digest(tail, name)]
print(json.dumps([seqfeed.__file__, found]))
"""


@pytest.mark.long
def test_the_released_client_reads_and_resumes(data, tmp_path):
    environment, key_file = release.unpack_release(tmp_path), tmp_path / "key"
    key_file.write_bytes((release.STORED / "key-v1.txt").read_bytes())
    key_file.chmod(0o600)
    jobs = [release.job_file(data, name) for name in NAMES]
    with serving(*jobs, workers=1, flags=["--key-file", key_file]) as daemon:
        command = [sys.executable, "-c", TRAINER, daemon.address, key_file, *NAMES]
        trainer = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert trainer.returncode == 0, trainer.stderr
    client, found = json.loads(trainer.stdout)
    assert client.startswith(str(tmp_path))
    streams, states = (
        json.loads((release.STORED / f"{stem}-v1.json").read_text())
        for stem in ("streams", "states")
    )
    assert found == {name: [streams[name], states[name]["tails"]["3"]] for name in NAMES}


@pytest.mark.long
@pytest.mark.parametrize(
    "keys",
    [{"phase": [{"name": "p"}]}, {"pack": {"field": "ids", "length": 8, "full_steps": True}}],
    ids=["phases", "full steps"],
)
def test_the_released_client_is_refused_what_it_cannot_follow(tmp_path, keys):
    job = documents_job(tmp_path, batch={"max_rows": 2}, **keys)
    assert "too old to follow; upgrade it" in refusal(tmp_path, job)


def test_the_released_client_is_refused_a_loss_mask_that_it_would_ignore(tmp_path):
    job = chat_job(tmp_path, [dialogue("Q", "A")])
    assert "too old to apply; upgrade it" in refusal(tmp_path, job)


def test_the_released_client_reads_shapes_by_field(tmp_path):
    files = write_clips(tmp_path, [noise(900), noise(3000)], text=["a", "abc"])
    batch = {"max_seconds": 0.5, "shapes": {"audio": [4000], "text": [8]}}
    fields = {"text": {"tokenizer": "bytes"}}
    job = audio_job(tmp_path, files, {"sample_rate": 16000}, fields, batch=batch)
    assert "{'audio': (2, 4000), 'text': (2, 8)}" in first_batch(tmp_path, job).stdout


def refusal(folder, job):
    return first_batch(folder, job).stderr


def first_batch(folder, job):
    environment = release.unpack_release(folder)
    code = "import seqfeed, sys; print(next(iter(seqfeed.connect(sys.argv[1]))))"
    with serving(job, workers=1) as daemon:
        command = [sys.executable, "-c", code, daemon.address]
        return subprocess.run(command, env=environment, capture_output=True, text=True)
