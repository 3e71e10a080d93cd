"""Functions are called on a few examples at a time, which must not show."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqfeed
from seqfeed_service.batching import examples
from seqfeed_service.columns.builder import ColumnBuilder
from seqfeed_service.columns.ragged import Ragged
from support.jobs import pairs_job, reference, snapshots

MODULE = """
def thin(example, context):
    source = example["src"][: 1 + int(context.rng.random() * len(example["src"]))]
    return None if context.id % 5 == 0 else example | {"src": source}

def vary(example, context):
    return example | {"trg": example["trg"].astype("int64" if context.id == 33 else "int16")}

def fail(example, context):
    return example["nope"] if context.id == 33 else example

def spoil(example, context):
    return example | {"trg": None} if context.id == 33 else example
"""
VALUES = st.one_of(
    st.builds(np.arange, st.integers(0, 3), dtype=st.sampled_from(["int32", "int32", "float32"])),
    st.sampled_from([None, "text", [1, 2], np.ones((2, 2)), np.array(3), np.array(["a"])]),
)


def job_calling(folder, *names):
    (folder / "mine.py").write_text(MODULE)
    return pairs_job(folder, transform=[{"call": f"mine:{name}"} for name in names])


@given(st.lists(st.lists(st.none() | st.fixed_dictionaries({"x": VALUES}), max_size=3), max_size=3))
def test_it_gives_back_what_it_was_given(runs):
    builder, results = ColumnBuilder(["x"]), [each for run in runs for each in run]
    for run in runs:
        builder.add(run)
    values = builder.values("x")
    assert builder.kept == [at for at, each in enumerate(results) if each]
    found = values.rows() if isinstance(values, Ragged) else values
    assert repr(found) == repr([each["x"] for each in results if each])


@pytest.mark.parametrize("at_once", [1, 7])
def test_the_stream_is_the_same_however_few_are_taken_at_once(tmp_path, monkeypatch, at_once):
    job = job_calling(tmp_path, "thin", "vary")
    with reference(job) as loader:
        expected = snapshots(loader)
    monkeypatch.setattr(examples, "_EXAMPLES_AT_ONCE", at_once)
    with reference(job) as loader:
        assert snapshots(loader) == expected


@pytest.mark.parametrize("name", ["fail", "spoil"])
def test_a_fault_names_its_own_example(tmp_path, monkeypatch, name):
    monkeypatch.setattr(examples, "_EXAMPLES_AT_ONCE", 2)
    job = job_calling(tmp_path, "thin", name)
    with pytest.raises(seqfeed.DataError, match=r"'a', example 33\b"), reference(job) as loader:
        list(loader)
