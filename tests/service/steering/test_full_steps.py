"""`pack.full_steps`."""

from itertools import groupby

import pytest

import seqfeed
from support.jobs import read_epoch, reference, write_job
from support.steering import Ranks, all_tokens, documents_job, full_snapshots, take_steps, tokens_of
from support.streaming import small_blocks

PACK = {"field": "ids", "length": 16, "full_steps": True}
BATCH = {"max_rows": 3, "per_step": 2, "window": 24}
each_mode = pytest.mark.parametrize("streaming", [False, True])


def full_job(folder, streaming=False, **keys):
    source = {"lengths": (1, 90), "streaming": streaming}
    return documents_job(folder, **{"sources": {"a": source}, "batch": BATCH, "pack": PACK} | keys)


@pytest.mark.long
@each_mode
@pytest.mark.parametrize("window", [6, 24, 1000])
def test_every_step_is_full_and_the_rest_goes_into_the_next_epoch(tmp_path, streaming, window):
    job, batches = full_job(tmp_path, streaming, batch=BATCH | {"window": window}), []
    tokens = all_tokens(tmp_path, "a")
    with small_blocks(), reference(job) as loader:
        for epochs in range(1, 7):
            batches += loader
            assert len(batches) == epochs * len(tokens) // 96 * 2
            counts = tokens_of(batches)
            assert {counts["a", token] for token in tokens} <= {epochs - 1, epochs}
    assert {batch.step_tokens["ids"] for batch in batches} == {96}
    assert all(batch.mask("ids").shape == (3, 16) and batch.mask("ids").all() for batch in batches)


@pytest.mark.long
@each_mode
def test_a_resume_anywhere_equals_the_unbroken_run(tmp_path, streaming):
    job = full_job(tmp_path, streaming)
    with small_blocks(), reference(job) as loader, reference(job) as other:
        states, batches = [], []
        for _ in range(3):
            states.append((len(batches), loader.state_dict()))
            for batch in loader:
                batches.append(batch)
                states.append((len(batches), loader.state_dict()))
        for taken, state in states[:-20]:
            other.load_state_dict(state)
            got = take_steps(other, 6)
            assert full_snapshots(got) == full_snapshots(batches[taken : taken + len(got)])


@each_mode
def test_another_per_step_keeps_steps_full_and_loses_nothing(tmp_path, streaming):
    job = full_job(tmp_path, streaming, batch={"max_rows": 3, "window": 24})
    with small_blocks(), Ranks(job, 2) as ranks:
        for world_size in (3, 1, 4, 2):
            ranks.take(2)
            ranks.resume(world_size)
        ranks.finish_epoch()
        ranks.resume(3)
        ranks.finish_epoch()
    counts, tokens = tokens_of(ranks.batches), all_tokens(tmp_path, "a")
    assert all(batch.mask("ids").sum() == 48 for batch in ranks.batches)
    assert {counts["a", token] for token in tokens} <= {1, 2}
    assert 0 <= 2 * len(tokens) - counts.total() < 3 * 48


@each_mode
def test_set_epoch_gives_the_epochs_of_the_unbroken_run(tmp_path, streaming):
    job = full_job(tmp_path, streaming)
    with small_blocks(), reference(job) as loader:
        run = take_steps(loader, 150)
        epochs = [[b["ids"].tolist() for b in own] for _, own in groupby(run, lambda b: b.epoch)]
        for epoch in (2, 0, 3):
            loader.set_epoch(epoch)
            if not streaming:
                assert loader.count_steps() == len(epochs[epoch]) // 2
            assert [batch["ids"].tolist() for batch in loader] == epochs[epoch]


def test_rows_may_overlap(tmp_path):
    with reference(full_job(tmp_path, pack=PACK | {"overlap": 1})) as loader:
        batches = [*loader, *loader]
    assert all(batch.mask("ids").all() for batch in batches)
    predicted = [t for b in batches for t in b.labels("ids")[:, 1:].reshape(-1).tolist() if t > 0]
    times = [predicted.count(token) for token in all_tokens(tmp_path, "a") if token % 100 != 1]
    assert set(times) <= {1, 2}
    assert times.count(1) < 96


def test_a_transform_may_change_the_lengths(tmp_path):
    (tmp_path / "own.py").write_text(
        "def cut(e, context):\n    return {'ids': e['ids'][: context.rng.integers(1, 40)]}\n"
    )
    batches = read_epoch(full_job(tmp_path, transform=[{"call": "own:cut"}]))
    assert {batch.step_tokens["ids"] for batch in batches} == {96}
    assert set(tokens_of(batches).values()) == {1}


def test_an_epoch_of_less_than_a_step_says_so(tmp_path):
    job = full_job(tmp_path, sources={"a": {"sizes": (3,)}})
    with pytest.raises(seqfeed.DataError, match="too few for one step"):
        read_epoch(job)


def test_an_evaluation_does_not_inherit_it(tmp_path):
    full_job(tmp_path)
    batches = read_epoch(write_job(tmp_path, "valid", extends="train.toml", evaluate=True))
    assert tokens_of(batches).total() == len(all_tokens(tmp_path, "a"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pack": PACK | {"split": False}}, "needs pack.split = true"),
        ({"pack": PACK | {"max_segments": 2}}, "max_segments"),
        ({"pack": PACK | {"sources": "a"}, "sources": {"a": {}, "b": {}}}, "every source"),
        ({"batch": {"max_tokens": 64}}, "max_rows as the only limit"),
        ({"phase": [{"name": "p", "batch": {"max_tokens": 64}}]}, "max_rows as the only limit"),
        ({"mix": {"mode": "polling"}}, "mix.mode"),
        ({"evaluate": True, "order": "stored"}, "does not evaluate"),
        ({"order": "laplace", "laplace_bin": 9}, "equally long"),
        ({"concat": {"merge": "a:b"}}, r"concat.merge goes with \[pack\]"),
    ],
)
def test_what_would_leave_a_step_short_is_refused(tmp_path, keys, message):
    with pytest.raises(seqfeed.JobError, match=message):
        reference(full_job(tmp_path, **keys))
