"""Streaming jobs whose blocks, sections and runs of shards are a few hundred bytes."""

import gzip
import json
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np

from seqfeed_service.streaming import ledger, units
from support.jobs import write_job


@contextmanager
def small_blocks(piece_bytes=300):
    """It reaches this process alone: the in-process stream, the rig and the simulation."""
    sizes = {"PIECE_BYTES": piece_bytes, "SECTION_BYTES_MIN": 8 * piece_bytes}
    with patch.multiple(units, **sizes), patch.object(ledger, "SMALL_BYTES_MAX", 1000):
        yield


def write_shards(folder, name, sizes, suffix=".jsonl.gz", longest=12, seed=0):
    """Record n has the key n, and lists of random lengths in which every token is n + 1."""
    (folder := Path(folder, name)).mkdir(exist_ok=True)
    lengths = np.random.default_rng(seed).integers(1, longest + 1, (sum(sizes), 2)).tolist()
    lines = [
        json.dumps({"n": n, "src": [n + 1] * a, "trg": [n + 1] * b}) + "\n"
        for n, (a, b) in enumerate(lengths)
    ]
    for number, stop in enumerate(np.cumsum(sizes).tolist()):
        content = "".join(lines[stop - sizes[number] : stop]).encode()
        packed = gzip.compress(content, 1, mtime=0) if suffix.endswith(".gz") else content
        path = folder / f"{number:03}{suffix}"
        if not (path.exists() and path.read_bytes() == packed):  # A running job may have it open.
            path.write_bytes(packed)
    return f"{name}/*{suffix}"


def streaming_job(folder, sizes=(40, 0, 25, 60, 7, 33), source=None, batch=None, **keys):
    """One streaming source, `a`, with shards of these many records."""
    own = {"files": write_shards(folder, "a", sizes), "streaming": True, "interleave": 3}
    own = {key: each for key, each in (own | (source or {})).items() if each is not None}
    sources = {"a": own} | keys.pop("sources", {})
    batch = batch or {"max_tokens": 100, "window": 40}
    return write_job(folder, sources=sources, batch=batch, **keys)


def numbers(batches, source="a"):
    """The key of each of the source's real rows."""
    rows = ((s, n) for batch in batches for s, n in zip(batch.sources, batch["n"], strict=True))
    return [int(n) for own, n in rows if own == source]


def mixed_job(folder, **keys):
    """`a` and `c` stream, and `b` is prepared. Those of `c` are four times as long."""
    sources = {
        "b": {"files": write_shards(folder, "b", [30]), "weight": 1},
        "c": {"files": write_shards(folder, "c", [9, 8], longest=50), "weight": 2},
    }
    sources["c"]["streaming"] = True
    return streaming_job(folder, source={"weight": 5}, sources=sources, **keys)


def take(loader, count):
    return list(islice(loader, count))


_NOTING = """
import os

def note(record, context):
    with open(os.path.join(os.path.dirname(__file__), "noted.log"), "a") as log:
        log.write(f"{record.get('n', 0)}\\n")
    return record
"""


def noting(folder):
    """A `[[prepare]]` entry that notes each record that any process prepares."""
    Path(folder, "noting.py").write_text(_NOTING)
    Path(folder, "noted.log").touch()
    return {"call": "noting:note"}


def noted(folder):
    return list(map(int, Path(folder, "noted.log").read_text().split()))
