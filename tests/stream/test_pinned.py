"""Two epochs of each kind of job. If a digest changes, users' runs no longer repeat."""

import hashlib
import json

import pytest

from support.jobs import reference, write_job, write_jsonl

MODULE = """
def thin(example, context):
    return example | {"x": example["x"][: 1 + int(context.rng.random() * len(example["x"]))]}

def mark(example, context):
    return example | {"x": example["x"] + int(context.rng.random() * 1000)}

def lose(record, context):
    return record if context.rng.random() < 0.9 else None
"""
JOBS = {
    "plain": ({}, "82dd8c82ef02"),
    "laplace": ({"order": "laplace", "laplace_bin": 100}, "b81590a3ae82"),
    "temperature": ({"mix": {"temperature": 3}}, "6aa37321ec07"),
    "polling": ({"mix": {"mode": "polling"}}, "a205762b0ed5"),
    "prepare": ({"prepare": [{"call": "mine:lose"}]}, "477392ab4a7d"),
    "example transform": ({"transform": [{"call": "mine:thin"}]}, "506ec21d5480"),
    "row transform": ({"transform": [{"call": "mine:mark", "stage": "row"}]}, "f499ad7da618"),
    "concat": ({"concat": {"max_segments": 3}}, "e61fdf15d9d1"),
    "chunk": ({"chunk": {"field": "x", "length": 8, "pick": "random"}}, "bc40349a31bd"),
    "pack": ({"pack": {"field": "x", "length": 32}}, "d13ad97c9cea"),
    "best fit": ({"pack": {"field": "x", "length": 32, "split": False}}, "0725a2d46467"),
}


@pytest.mark.parametrize("name", JOBS)
def test_the_stream_is_as_released(tmp_path, name):
    keys, expected = JOBS[name]
    (tmp_path / "mine.py").write_text(MODULE)
    sources = {}
    for source, count in (("a", 5000), ("b", 300)):  # Past and below the size of a whole shuffle.
        records = [{"x": [n + 1] * (1 + n * n % 37)} for n in range(count)]
        sources[source] = {"files": write_jsonl(tmp_path / f"{source}.jsonl", records)}
    batch = {"max_tokens": 512, "window": 2000}
    with reference(
        write_job(tmp_path, seed=7, sources=sources, batch=batch, **keys), per_step=3
    ) as loader:
        seen = [(b.step, b.sources, b["x"].tolist()) for _ in range(2) for b in loader]
    assert hashlib.sha256(json.dumps(seen).encode()).hexdigest()[:12] == expected
