"""What must hold for any job, whatever its options."""

import tempfile
import warnings
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqfeed
from support.jobs import reference, snapshot, write_job, write_jsonl

ORDERS = ["shuffle", "stored", "reverse", "sorted", "sorted_reverse", "laplace"]
LIMITS = [
    {"max_rows": 3},
    {"max_tokens": 40},
    {"max_tokens": 64, "pad_multiple": 4, "max_rows": 5},
    {"max_unpadded_tokens": 36},
    {"fit": [[4, 7], [12, 3], [40, 1]]},
    {"max_tokens": 80, "shapes": [6, 12, 40]},
]
STAGES = {
    "concat": [{}, {"probability": 0.9, "max_segments": 3, "max_length": 20}],
    "chunk": [{"field": "x", "length": 5}],
    "pack": [
        {"field": "x", "length": 16},
        {"field": "x", "length": 7, "max_segments": 2},
        {"field": "x", "length": 10, "split": False, "max_segments": 3},
    ],
}


@st.composite
def jobs(draw):
    lengths = draw(
        st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=23), min_size=1, max_size=3)
    )
    flags = {key: st.booleans() for key in ("sort", "shuffle", "balance")}
    batch = draw(st.fixed_dictionaries({}, optional=flags | {"window": st.integers(1, 30)}))
    stages = {
        key: st.sampled_from(options)
        for key, options in STAGES.items()
        if draw(st.integers(0, 2)) == 0
    }
    keys = {
        "seed": draw(st.integers(0, 3)),
        "order": draw(st.sampled_from(ORDERS)),
        "laplace_bin": 4,
        "mix": {"mode": draw(st.sampled_from(["mix", "polling", "sequential"]))},
        "batch": batch | draw(st.sampled_from(LIMITS)),
        **draw(st.fixed_dictionaries(stages)),
    }
    return lengths, [draw(st.integers(1, 2)) for _ in lengths], keys


def write(folder, lengths, repeats, keys):
    """Every token in the data is a number of its own."""
    sources, quota, serial = {}, Counter(), iter(range(1, 10_000))
    for number, (own, repeat) in enumerate(zip(lengths, repeats, strict=True)):
        records = [{"x": list(islice(serial, n))} for n in own]
        sources[f"s{number}"] = {
            "files": write_jsonl(folder / f"{number}.jsonl", records),
            "repeat": repeat,
        }
        quota.update({token: repeat for record in records for token in record["x"]})
    return write_job(folder, sources=sources, **keys), quota


def tokens(batches):
    return Counter(n for b in batches if not b.filler for n in b["x"][b.mask("x")].tolist())


def check_limits(batch, limits):
    height, width = batch["x"].shape
    assert height <= limits.get("max_rows", height)
    assert height * width <= limits.get("max_tokens", height * width)
    assert batch.lengths["x"].sum() <= limits.get("max_unpadded_tokens", 10_000)
    assert height <= next(
        rows for length, rows in limits.get("fit", [[width, height]]) if length >= width
    )
    assert width % limits.get("pad_multiple", 1) == 0
    assert width in limits.get("shapes", [width])


def refusal_for(keys):
    if keys["batch"].get("sort") and keys["order"] in ("sorted", "laplace"):
        return "would undo order"
    if keys["mix"]["mode"] == "polling" and (
        keys["batch"].get("shuffle") or "shapes" in keys["batch"]
    ):
        return "polling"
    if (
        keys["order"].startswith("sorted")
        and keys.keys() & {"concat", "chunk"}
        and "pack" not in keys
    ):
        return "cannot be kept"
    return None


@pytest.mark.long
@settings(max_examples=150)
@given(jobs(), st.integers(1, 3), st.integers(1, 2), st.integers(1, 4), st.data())
def test_quotas_limits_equal_counts_and_resuming(job, world_size, accumulated, other_world, data):
    with tempfile.TemporaryDirectory() as folder:
        path, quota = write(Path(folder), *job)
        keys, per_step = job[2], world_size * accumulated
        try:
            loaders = [
                reference(path, rank, world_size, per_step=per_step) for rank in range(world_size)
            ]
        except seqfeed.JobError as refusal:
            assert str(refusal_for(keys)) in str(refusal)  # noqa: PT017
            return
        assert refusal_for(keys) in (None, "cannot be kept")  # That one, only with several windows.
        states, ranks = [loaders[0].state_dict()], [[], *(list(loader) for loader in loaders[1:])]
        for batch in loaders[0]:
            ranks[0].append(batch)
            states.append(loaders[0].state_dict())
        in_turn = [batch for turn in zip(*ranks, strict=True) for batch in turn]
        assert len(in_turn) % per_step == 0
        assert tokens(in_turn) == tokens(b for loader in loaders for b in loader) == quota
        for batch in in_turn:
            check_limits(batch, keys["batch"])
            assert np.diff(batch.cu_seqlens("x")).sum() == batch.lengths["x"].sum()
            if keys["mix"]["mode"] != "mix":
                assert len({part.source for row in batch.segments for part in row}) == 1

        for stop in data.draw(st.lists(st.integers(0, len(states) - 1), min_size=1, max_size=3)):
            loaders[-1].load_state_dict(states[stop])
            assert list(map(snapshot, loaders[-1])) == list(map(snapshot, ranks[-1][stop:]))
        tails = []
        for rank in range(other_world):
            with reference(path, rank, other_world) as loader, warnings.catch_warnings():
                warnings.filterwarnings("ignore", "per_step was")
                loader.load_state_dict(states[stop])
                tails.append(list(loader))
        tail = [batch for turn in zip(*tails, strict=True) for batch in turn]
        assert tokens(in_turn[: stop * world_size] + tail) == quota
