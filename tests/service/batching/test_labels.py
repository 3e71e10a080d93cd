"""`labels()` and `loss_scale()` agree: a step's loss is the mean over its real labels."""

import pickle
from collections import Counter

import numpy as np
import pytest

import seqfeed
from support.jobs import read_epoch, rows, write_job, write_jsonl

FUNCTIONS = """
import numpy as np

def masked(example, context, field):
    x = example["x"]
    return example | {field: np.where(context.rng.random(len(x)) < 0.3, x, -100)}
"""


def job_of(folder, fields, batch=None, **keys):
    (folder / "own.py").write_text(FUNCTIONS)
    lengths = np.random.default_rng(0).integers(1, 20, 45).tolist()
    tokens = iter(range(1, 10**6))
    examples = [[next(tokens) for _ in range(length)] for length in lengths]
    records = [{"x": x, "some": [-100 if t % 4 else t for t in x]} for x in examples]
    sources = {"s": {"files": write_jsonl(folder / "a.jsonl", records)}}
    batch = {"max_rows": 3, "per_step": 4, "window": 24} | (batch or {})
    return write_job(folder, fields=fields, sources=sources, batch=batch, **keys)


def assert_scales_count_labels(job, field):
    for world_size in (1, 2):
        batches = [
            b for r in range(world_size) for b in read_epoch(job, rank=r, world_size=world_size)
        ]
        counts = Counter()
        for batch in batches:
            counts[batch.step] += int((batch.labels(field) != -100).sum())
        assert 0 < counts.total() < sum(batch.lengths[field].sum() for batch in batches)
        for batch in [*batches, pickle.loads(pickle.dumps(batches[-1]))]:
            wanted = (
                0 if batch.filler or not counts[batch.step] else world_size / counts[batch.step]
            )
            assert batch.loss_scale(field) == wanted
    return batches


@pytest.mark.parametrize(("keys", "fill"), [({}, -100), ({"pad": 7}, 7)])
def test_an_added_special_token_gets_no_class(tmp_path, keys, fill):
    sources = {"s": {"files": write_jsonl(tmp_path / "a.jsonl", [{"x": "ab", "labels": [3, 4]}])}}
    fields = {"x": {"tokenizer": "bytes", "bos": True}, "labels": {"follows": "x", **keys}}
    job = write_job(tmp_path, fields=fields, sources=sources, batch={"max_rows": 1})
    assert rows(read_epoch(job), "labels") == [[fill, 3, 4, fill]]


PACK = {"pack": {"field": "x", "length": 32}}
LAYOUTS = [
    {},
    PACK,
    {"concat": {}},
    {"batch": {"shapes": [10, 20]}},
    {"chunk": PACK["pack"] | {"length": 8}},
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_stored_labels_that_are_ignored_do_not_count(tmp_path, layout):
    job = job_of(tmp_path, {"x": {}, "some": {"follows": "x"}}, **layout)
    batches = assert_scales_count_labels(job, "some")
    assert all(-100 not in batch.labels("some", ignore=-1) for batch in batches)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("stage", "name", "keys"),
    [
        ("row", "labels", {}),
        ("row", "targets", {"follows": "x"}),
        ("row", "labels", {"follows": "x", "column": "x"}),
        ("example", "targets", {"follows": "x", "column": "x"}),
    ],
)
def test_nor_do_those_that_a_transform_makes(tmp_path, layout, stage, name, keys):
    transform = [{"call": "own:masked", "stage": stage, "args": {"field": name}}]
    job = job_of(tmp_path, {"x": {}, name: keys}, transform=transform, **layout)
    for batch in assert_scales_count_labels(job, name):
        assert np.array_equal(batch.positions(name), batch.positions("x"))


def test_labels_that_could_not_be_foreseen_are_an_error_that_names_the_cure(tmp_path):
    transform = [{"call": "own:masked", "stage": "row", "args": {"field": "y"}}]
    job = job_of(tmp_path, {"x": {}, "y": {"column": "x"}}, transform=transform)
    with pytest.raises(seqfeed.Error, match=r"set fields\.y\.pad = -100"):
        read_epoch(job)[0].loss_scale("y")
    job = job_of(tmp_path, {"x": {}, "y": {"column": "x", "pad": -100}}, transform=transform)
    assert_scales_count_labels(job, "y")


def test_an_evaluation_scores_each_token_of_overlapping_chunks_once(tmp_path):
    chunk = {"field": "x", "length": 8, "hop": 3}
    job = job_of(tmp_path, {"x": {}}, evaluate=True, order="stored", chunk=chunk)
    batches = assert_scales_count_labels(job, "x")
    scored = [t for each in batches for t in each.labels("x").ravel().tolist() if t > 0]
    documents = rows(read_epoch(job_of(tmp_path, {"x": {}})), "x")
    assert sorted(scored) == sorted(token for each in documents for token in each)


@pytest.mark.parametrize("more", [{}, {"max_segments": 2}])
@pytest.mark.parametrize("batch", [{}, {"shapes": [16]}])
def test_an_evaluation_scores_each_token_of_overlapping_rows_once(tmp_path, more, batch):
    pack = {"field": "x", "length": 16, "overlap": 6} | more
    job = job_of(tmp_path, {"x": {}}, batch, evaluate=True, pack=pack)
    batches = assert_scales_count_labels(job, "x")
    scored = Counter(t for each in batches for t in each.labels("x").ravel().tolist() if t > 0)
    documents = rows(read_epoch(job_of(tmp_path, {"x": {}})), "x")
    assert set(scored.values()) == {1}
    assert scored.keys() >= {token for each in documents for token in each[1:]}
