"""Steered runs keep their streams and their states, at the real sizes of windows.

Run as a program, this prints the samples. Add one for a new kind of job, and never change one.
"""

import json
import tempfile
from pathlib import Path

import pytest

from support import release
from support.jobs import reference
from support.steering import documents_job, take_steps

SAMPLES = release.STORED / "steering-v1.json"
SOURCES = {
    "a": {"weight": 2, "sizes": (900, 700), "lengths": (1, 99)},
    "b": {"weight": 1, "sizes": (1500,)},
}
STREAMING = {name: own | {"streaming": True} for name, own in SOURCES.items()}
PACKED = {"pack": {"field": "ids", "length": 32}, "batch": {"max_rows": 4}, "mix": {"by": "ids"}}
PHASES = [
    {"name": "one", "until": {"tokens": 3000}},
    {"name": "two", "until": {"steps": 150}, "weights": {"b": 9}, "ramp": True},
    {"name": "three", "pack": {"length": 64}},
]
JOBS = {
    "sorted": {"sources": SOURCES, "batch": {"max_tokens": 300}},
    "packed": PACKED | {"sources": SOURCES},
    "streaming": PACKED | {"sources": STREAMING},
    "full_steps": PACKED | {"sources": SOURCES, "pack": PACKED["pack"] | {"full_steps": True}},
    "phases": PACKED | {"sources": SOURCES, "phase": PHASES},
}


def head(loader):
    batches = take_steps(loader, 20)
    loader.set_weights({"a": 0.3})
    return release.digest(batches + take_steps(loader, 50), "plain")


def tail(loader):
    return [release.digest(take_steps(loader, 400), "plain"), loader.progress()]


def sample(folder, name):
    with reference(documents_job(folder, **JOBS[name])) as loader:
        return {"head": head(loader), "state": loader.state_dict(), "tail": tail(loader)}


@pytest.mark.long
@pytest.mark.parametrize("name", JOBS)
def test_the_stream_is_as_released_and_so_is_a_resume(tmp_path, name):
    stored, job = json.loads(SAMPLES.read_text())[name], documents_job(tmp_path, **JOBS[name])
    with reference(job) as fresh, reference(job) as resumed:
        assert head(fresh) == stored["head"]
        resumed.load_state_dict(stored["state"])
        assert tail(resumed) == stored["tail"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps({name: sample(Path(scratch), name) for name in JOBS}, indent=1))
