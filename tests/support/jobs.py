"""Small jobs, and the reference stream that they give."""

import json
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import seqfeed

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real corpora are not here")


def write_job(folder, name="train", **keys):
    path = Path(folder, f"{name}.toml")
    path.write_text(tomli_w.dumps(keys))
    return path


def write_jsonl(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return Path(path).name


def write_pairs(folder, name, count, longest=30, seed=0):
    """Pairs of id lists of random lengths. Every token of example n is n + 1."""
    lengths = np.random.default_rng(seed).integers(1, longest + 1, (count, 2)).tolist()
    records = [{"src": [n + 1] * a, "trg": [n + 1] * b} for n, (a, b) in enumerate(lengths)]
    return write_jsonl(Path(folder, f"{name}.jsonl"), records)


def pairs_job(folder, sizes=None, batch=None, name="train", **keys):
    """A job over `write_pairs` sources. A size may come with the source's keys: (size, {...})."""
    sources = {}
    for number, (source, spec) in enumerate((sizes or {"a": 200}).items()):
        size, own = spec if isinstance(spec, tuple) else (spec, {})
        sources[source] = {"files": write_pairs(folder, source, size, seed=number), **own}
    batch = batch or {"max_tokens": 120, "window": 60}
    return write_job(folder, name, sources=sources, batch=batch, **keys)


def mt_job(folder, **batch):
    """The three real corpora."""
    mt = SHARED / "data/mt"
    return write_job(
        folder,
        seed=1,
        fields={name: {"tokenizer": str(mt / "spm8k.model")} for name in ("src", "trg")},
        sources={
            name: {"files": {"src": str(mt / f"{name}.en.gz"), "trg": str(mt / f"{name}.de.gz")}}
            for name in ("ntrex", "geneval", "tatoeba")
        },
        batch={"max_tokens": 4096} | batch,
    )


def reference(job, rank=0, world_size=1, **options):
    return seqfeed.local(job, in_process=True, rank=rank, world_size=world_size, **options)


def read_epoch(job, **options):
    with reference(job, **options) as loader:
        return list(loader)


def snapshot(batch):
    """All that a trainer can see of a batch, in a form that compares byte for byte."""

    def exact(value):
        if isinstance(value, np.ndarray):
            return value.dtype.str, value.shape, value.tobytes()
        return value

    return (
        {name: exact(value) for name, value in batch.items()},
        {name: exact(value) for name, value in batch.lengths.items()},
        (batch.ids.tolist(), batch.sources, batch.example_keys, batch.segments),
        (batch.epoch, batch.step, batch.ends_step, batch.filler),
        (batch.step_tokens, batch.step_examples),
    )


def snapshots(loader, epochs=1):
    """From where the loader stands to the end of epoch `epochs - 1`."""
    return [snapshot(batch) for _ in range(loader.epoch, epochs) for batch in loader]


def examples(batches):
    """The source and id of each real row."""
    pairs = (zip(batch.sources, batch.ids.tolist(), strict=True) for batch in batches)
    return [(source, id_) for own in pairs for source, id_ in own if id_ >= 0]


def ids(batches):
    return [id_ for _, id_ in examples(batches)]


def rows(batches, field):
    """A field's real rows without their padding, in stored order."""

    def unpadded(batch):
        if field not in batch.lengths:
            return np.asarray(batch[field], object).tolist()
        return [row[:n].tolist() for row, n in zip(batch[field], batch.lengths[field], strict=True)]

    return seqfeed.in_order((batch, unpadded(batch)) for batch in batches)
