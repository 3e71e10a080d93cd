"""`concat.context`: each example behind those that are stored just before it."""

from itertools import pairwise

import pytest

import seqfeed
from seqfeed import JobError
from support.containers import saved
from support.jobs import ids, read_epoch, reference, rows, snapshots, write_job, write_jsonl
from support.translation import ALL_NOISE, aligned_job, aligned_records, triples

# Each example is one token, which is its id, and then an eos.
RECORDS = [{"text": [n], "doc": doc, "weight": n + 5} for n, doc in enumerate("aaaaabbcaa")]
EOS = 99
USUAL = [[0], [0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4], [5], [5, 6], [7], [8], [8, 9]]


def context_job(folder, concat=None, source=None, records=RECORDS, **keys):
    rules = {"text": {"strip_last": EOS}}
    usual = {
        "fields": {"text": {"eos": EOS, "min_length": 2}, "doc": {}, "weight": {}},
        "sources": {"a": {"files": write_jsonl(folder / "a.jsonl", records), **(source or {})}},
        "concat": {"context": 2, "same": "doc", "fields": rules} | (concat or {}),
        "batch": {"max_rows": 2},
    }
    return write_job(folder, **usual | keys)


def texts(job):
    return [row[:-1] for row in rows(read_epoch(job), "text")]


@pytest.mark.parametrize("window", [2, 4, 100])
@pytest.mark.parametrize("order", ["shuffle", "reverse", "laplace"])
def test_a_row_has_its_predecessors_in_any_window(tmp_path, window, order):
    keys = {"order": order} | ({"laplace_bin": 3} if order == "laplace" else {})
    assert texts(context_job(tmp_path, batch={"max_rows": 2, "window": window}, **keys)) == USUAL


def test_the_row_is_named_and_weighed_by_its_own_example(tmp_path):
    batches = read_epoch(context_job(tmp_path, source={"key": "weight"}))
    assert sorted(ids(batches)) == list(range(10))
    assert rows(batches, "weight") == [record["weight"] for record in RECORDS]
    for batch in batches:
        assert list(map(int, batch.example_keys)) == batch["weight"].tolist()
        assert [[each.id for each in row] for row in batch.segments] == [
            USUAL[n] for n in batch.ids
        ]


def test_without_same_a_context_runs_through_the_source_and_with_0_there_is_none(tmp_path):
    job = context_job(tmp_path)
    job.write_text(job.read_text().replace('same = "doc"\n', ""))
    assert texts(job) == [list(range(max(n - 2, 0), n + 1)) for n in range(10)]
    assert texts(context_job(tmp_path, {"context": 0})) == [[n] for n in range(10)]


def test_max_length_leaves_out_the_oldest(tmp_path):
    assert texts(context_job(tmp_path, {"max_length": 3})) == [each[-2:] for each in USUAL]
    assert texts(context_job(tmp_path, {"max_length": 1})) == [each[-1:] for each in USUAL]


@pytest.mark.parametrize("by", ["a limit", "a transform"])
def test_a_context_does_not_reach_past_an_example_that_was_dropped(tmp_path, by):
    saved(
        tmp_path,
        "own.py",
        "def drop(example, context):\n    return example if context.id != 2 else None\n",
    )
    emptied = [record | {"text": []} if n == 2 else record for n, record in enumerate(RECORDS)]
    keys = {"records": emptied} if by == "a limit" else {"transform": [{"call": "own:drop"}]}
    assert texts(context_job(tmp_path, **keys)) == [[0], [0, 1], [3], [3, 4], *USUAL[5:]]


def test_an_evaluation_keeps_the_context_and_scores_each_token_once(tmp_path):
    job = context_job(tmp_path, evaluate=True)
    assert texts(job) == USUAL
    batches = read_epoch(job)
    labels = [n for batch in batches for n in batch.labels("text").reshape(-1) if n >= 0]
    assert sorted(labels) == [*range(10), *[EOS] * 10]
    assert all((batch.positions("text")[:, 1] == 1).all() for batch in batches)


def test_text_that_is_not_joined_is_warned_of_where_there_are_no_sequences(tmp_path):
    keys = {
        "fields": {"links": {"output": False}},
        "concat": {"fields": {"src": {"separator": " "}}},
    }
    with pytest.warns(match='field .trg. of one part only; .*concat.fields.trg.separator = " "'):
        read_epoch(aligned_job(tmp_path, aligned_records(9), **keys))


def test_a_sentence_has_the_same_noise_as_a_context(tmp_path):
    records = aligned_records(40)
    alone = [src for src, *_ in triples(aligned_job(tmp_path, records, transform=ALL_NOISE))]
    concat = {"context": 1, "fields": {"src": {"separator": " | "}, "trg": {"separator": " "}}}
    found = triples(aligned_job(tmp_path, records, transform=ALL_NOISE, concat=concat))
    assert [src for src, *_ in found[1:]] == [f"{a} | {b}" for a, b in pairwise(alone)]


def test_a_change_of_weights_two_ranks_and_workers_lose_no_example(tmp_path):
    files = write_jsonl(tmp_path / "b.jsonl", RECORDS * 10)
    sources = {name: {"files": files, "weight": 1} for name in "ab"}
    job = context_job(tmp_path, sources=sources, batch={"max_rows": 2, "window": 40})
    with reference(job, per_step=2) as loader:
        head = [next(iter(loader)) for _ in range(6)]
        loader.set_weights({"a": 1, "b": 0})
        state, tail = loader.state_dict(), list(loader)
        seen = [n for b in head + tail for n, s in zip(b.ids, b.sources, strict=True) if s == "a"]
        assert set(seen) == set(range(100))
        assert loader.progress()["a"]["examples"] == len(seen)
    with reference(job, 1, 2) as one, seqfeed.local(job, workers=2, rank=1, world_size=2) as other:
        one.load_state_dict(state), other.load_state_dict(state)
        assert snapshots(one) == snapshots(other) != []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"source": {"streaming": True}}, "needs an example's neighbours"),
        ({"concat": {"probability": 1}}, "is for a random choice, not with concat.context"),
        ({"concat": {"choose": "own:pick"}}, "both choose the parts"),
        ({"concat": {"context": 257}}, "256"),
        ({"pack": {"field": "text", "length": 8}}, "does not go with chunk or pack"),
    ],
)
def test_what_a_context_cannot_honour_is_refused(tmp_path, keys, message):
    with pytest.raises(JobError, match=message):
        reference(context_job(tmp_path, **keys))
