"""Streaming jobs keep their streams and their states, at the real sizes of units and blocks.

Run as a program, this prints the samples. Add one for a new kind of job, and never change one.
"""

import json
import tempfile
from itertools import chain, islice, repeat
from pathlib import Path

import pyarrow as pa
import pytest

from support import release
from support.jobs import reference, write_job

SAMPLES = release.STORED / "streaming-v1.json"
TEXT = {"text": {"tokenizer": "bytes"}}
SECTIONS, SHARDS, MERGED = (
    {"files": f, "streaming": True} for f in ("big.txt", "s*.txt", "tiny/*")
)
ROWS = {"batch": {"max_rows": 500}}
JOBS = {
    "sections": {"sources": {"a": SECTIONS}, **ROWS},
    "merged": {"sources": {"a": MERGED}, "batch": {"max_rows": 50}},
    "table": {"sources": {"a": {"files": "table.arrow", "streaming": True}}, **ROWS},
    "packed": {
        "sources": {"a": SHARDS},
        "pack": {"field": "text", "length": 4096},
        "batch": {"max_rows": 32},
    },
    "by_tokens": {
        "sources": {"a": SHARDS | {"weight": 2, "interleave": 3}, "b": MERGED | {"weight": 1}},
        "mix": {"by": "text"},
        "epoch_size": 30_000,
        **ROWS,
    },
}


def write_data(folder):
    def lines(first, count):
        return [f"{n} " * (1 + n * 7919 % 41) + "\n" for n in range(first, first + count)]

    (folder / "big.txt").write_text("".join(lines(0, 140_000)))
    for shard in range(20):
        (folder / f"s{shard}.txt").write_text("".join(lines(shard * 9000, 300 + 450 * shard)))
    (folder / "tiny").mkdir()
    for shard in range(700):
        (folder / f"tiny/{shard}.txt").write_text("".join(lines(shard * 3, 3)))
    table = pa.table({"text": lines(0, 30_000)})
    with pa.ipc.new_file(folder / "table.arrow", table.schema) as file:
        file.write_table(table, 7000)
    return folder


def digest(loader, count):
    return release.digest(list(islice(chain.from_iterable(repeat(loader)), count)), "plain")


def sample(folder, name):
    with reference(write_job(folder, name, fields=TEXT, **JOBS[name])) as loader:
        return {
            "head": digest(loader, 45),
            "state": loader.state_dict(),
            "tail": digest(loader, 45),
        }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("streaming"))


@pytest.mark.long
@pytest.mark.parametrize("name", JOBS)
def test_the_stream_is_as_released_and_so_is_a_resume(folder, name):
    stored, job = (
        json.loads(SAMPLES.read_text())[name],
        write_job(folder, fields=TEXT, **JOBS[name]),
    )
    with reference(job) as fresh, reference(job) as resumed:
        assert digest(fresh, 45) == stored["head"]
        resumed.load_state_dict(stored["state"])
        assert digest(resumed, 45) == stored["tail"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        data = write_data(Path(scratch))
        print(json.dumps({name: sample(data, name) for name in JOBS}, indent=1))
