"""Transforms with `batched = true`. The same work on each example is their reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqfeed
from seqfeed import DataError, JobError, Sequences, StateError
from support.containers import saved
from support.jobs import ids, read_epoch, reference, rows, snapshots, write_job, write_jsonl
from support.translation import ALL_NOISE, aligned_job, aligned_records, triples

MODULE = """
import numpy as np
from seqfeed import Sequences

def one(example, context, odd):
    if context.id % 3 == 0:
        return None
    ids = example["ids"]
    return example | {"ids": ids[ids % 2 == odd], "text": example["text"] + "!", "n": len(ids) / 2}

def many(examples, context, odd):
    ids = examples["ids"]
    examples["ids"] = ids.keep_items(ids.values % 2 == odd)
    examples["text"], examples["n"] = examples["text"] + "!", ids.lengths / 2
    kept = np.flatnonzero(context.id % 3)
    return {name: values.take(kept) for name, values in examples.items()}

def add_one(example, context):
    return example | {"ids": example["ids"] + 1}

def add_in_place(examples, context):
    examples["ids"].values[:] += 1
    return examples

def draw(examples, context):
    count = len(context.id)
    return examples | {"n": context.rng.integers(1 << 40, size=count) * 10_000 + count}

def same(examples, context):
    return examples

def broken(examples, context, code):
    ids = examples["ids"]
    return eval(code)
"""


def job_of(folder, *transform, count=50, source=None, **keys):
    saved(folder, "own.py", MODULE)
    records = [{"ids": list(range(n % 7)), "text": f"t{n}", "n": 0.5} for n in range(count)]
    usual = {
        "fields": {"ids": {}, "text": {"tokenizer": "bytes", "online": True}, "n": {}},
        "sources": {"a": {"files": write_jsonl(folder / "a.jsonl", records), **(source or {})}},
        "batch": {"max_tokens": 64},
        "transform": list(transform),
    }
    return write_job(folder, **usual | keys)


def each(name, **args):
    return {"call": f"own:{name}", "args": args}


def batched(name, **args):
    return each(name, **args) | {"batched": True}


def stream(job, **options):
    with reference(job, **options) as loader:
        return snapshots(loader, 2)


@pytest.mark.parametrize(
    "chain",
    [
        [batched("many", odd=1), batched("add_in_place")],
        [batched("many", odd=1), each("add_one")],
        [each("one", odd=1), batched("add_in_place")],
    ],
)
def test_it_gives_the_stream_of_the_same_work_on_each_example(tmp_path, chain):
    keys = {"source": {"key": "text"}, "concat": {}}
    wanted = stream(job_of(tmp_path, each("one", odd=1), each("add_one"), **keys))
    assert stream(job_of(tmp_path, *chain, **keys)) == wanted
    assert len(wanted) > 4


def test_examples_are_left_out_across_calls(tmp_path):
    batches = read_epoch(
        job_of(tmp_path, batched("many", odd=0), count=9000, batch={"max_rows": 900})
    )
    assert sorted(ids(batches)) == (kept := [n for n in range(9000) if n % 3])
    assert rows(batches, "ids") == [list(range(0, n % 7, 2)) for n in kept]


def test_its_calls_and_draws_go_by_the_job_alone(tmp_path):
    keys = {"count": 9000, "batch": {"max_rows": 500, "per_step": 2}}
    with reference(job := job_of(tmp_path, batched("draw"), **keys)) as loader:
        first, second = rows(list(loader), "n"), rows(list(loader), "n")
    assert {n % 10_000 for n in first} == {4096, 808}
    assert len({*first, *second}) == 18_000
    with reference(job, 1, 2) as loader:
        next(iter(loader))
        state, wanted = loader.state_dict(), snapshots(loader, 2)
    with seqfeed.local(job, workers=2, rank=1, world_size=2) as loader:
        loader.load_state_dict(state)
        assert snapshots(loader, 2) == wanted
    assert rows(read_epoch(job_of(tmp_path, batched("draw"), seed=1, **keys)), "n") != first


def test_a_state_knows_whether_a_transform_was_batched(tmp_path):
    with reference(job_of(tmp_path, each("same"))) as loader:
        next(iter(loader))
        state = loader.state_dict()
    with reference(job_of(tmp_path, batched("same"))) as loader, pytest.raises(StateError):
        loader.load_state_dict(state)


def test_it_stands_between_built_ins_and_their_alignments(tmp_path):
    saved(tmp_path, "own.py", MODULE)
    records, side = aligned_records(50), {"tokenizer": "bytes", "online": True}
    found = [
        triples(aligned_job(tmp_path, records, side, transform=[*ALL_NOISE[:4], own, ALL_NOISE[4]]))
        for own in (each("same"), batched("same"))
    ]
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1 / 0", "(?s)example .* and 49 more: own:broken raised an error.*ZeroDivisionError"),
        ("None", "returned a NoneType, where a dict"),
        ("examples | {'n': 1.5}", "its 'n' is a float"),
        (
            "{'ids': ids.take([0]), 'text': ['a'], 'n': [1]}",
            "take the rest of every entry, '_index'",
        ),
        ("examples | {'n': examples['n'][1:]}", "49 examples of 'n', for 50"),
        ("examples | {'_index': examples['_index'][::-1]}", "is not that of the examples"),
        ("examples | {'_index': examples['_index'] + 1}", "is not that of the examples"),
        ("examples | {'ids': Sequences(ids.values, ids.offsets[:-1] + 1)}", "must rise from 0"),
        ("examples | {'ids': Sequences(ids.values[1:], ids.offsets)}", "must rise from 0"),
        ("examples | {'ids': Sequences([1], [0, 9, 1])}", "must rise from 0"),
        ("examples | {'ids': Sequences(ids.values.astype(str), ids.offsets)}", "no array of num"),
        ("examples | {'ids': ids.take(ids.lengths > 0)}", "flatnonzero"),
        ("examples | {'ids': ids.keep_items(ids.lengths > 0)}", "the mask has 50 entries"),
    ],
)
def test_a_wrong_result_is_an_error_that_is_never_skipped(tmp_path, code, message):
    with pytest.raises(DataError, match=message):
        read_epoch(job_of(tmp_path, batched("broken", code=code), on_error="skip"))


@pytest.mark.parametrize(
    ("transform", "keys", "message"),
    [
        (batched("same") | {"stage": "row"}, {}, 'at stage "example"'),
        ({"call": "casing", "args": {"fields": ["text"]}, "batched": True}, {}, "your own func"),
        (batched("broken", code="examples | {'new': ids}"), {"fields": {}}, "adds 'new'"),
        (
            batched("same"),
            {"pack": {"field": "ids", "length": 8, "full_steps": True}, "batch": {"max_rows": 2}},
            r"a batched transform goes with \[pack\]",
        ),
    ],
)
def test_what_it_cannot_honour_is_refused(tmp_path, transform, keys, message):
    with pytest.raises(JobError, match=message):
        read_epoch(job_of(tmp_path, transform, **keys))


@given(st.lists(st.lists(st.integers(0, 9), max_size=4), min_size=1), st.data())
def test_sequences_do_as_lists_do(lists, data):
    def listed(sequences):
        return [each.tolist() for each in np.split(sequences.values, sequences.offsets[1:-1])]

    values = np.array([item for each in lists for item in each], np.int32)
    sequences = Sequences(values, np.cumsum([0, *map(len, lists)]))
    picked = data.draw(st.lists(st.integers(-len(lists), len(lists) - 1), min_size=1))
    assert listed(sequences.take(picked)) == [lists[n] for n in picked]
    assert listed(sequences.keep_items(values > 4)) == [[n for n in e if n > 4] for e in lists]
    assert sequences.take([]).lengths.tolist() == []


def test_a_batched_function_that_is_not_marked_so_is_recognised(tmp_path):
    with pytest.raises(seqfeed.Error, match="its transform needs batched = true"):
        stream(job_of(tmp_path, each("add_in_place")))
