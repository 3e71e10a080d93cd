"""Stopping, saving and going on."""

import copy
import json
import os
import shutil
import warnings
from collections import Counter
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import pytest

import seqfeed
from seqfeed_service.batching.builder import Builder
from support.jobs import examples, ids, pairs_job, reference, snapshot, snapshots, write_pairs
from support.processes import serving

DRAWN = {"max_rows": 5, "window": 10, "sort": False, "shuffle": False}


def run_ranks(job, world_size, state=None, rounds=None, allow_changes=False, **options):
    """What all ranks take in so many rounds, or to the epoch's end, and the state after that."""
    with ExitStack() as stack:
        loaders = [
            stack.enter_context(reference(job, r, world_size, **options)) for r in range(world_size)
        ]
        for loader in loaders if state else ():
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "per_step was|the old mix goes on")
                loader.load_state_dict(state, allow_changes=allow_changes)
        taken = [list(islice(loader, rounds)) for loader in loaders]
        states = [loader.state_dict() for loader in loaders]
    assert all(each == states[0] for each in states)
    return [batch for turn in zip(*taken, strict=True) for batch in turn], states[0]


def check_every_stop(open_loader, expected):
    """Stop before the first batch, after each one, and after each epoch's end."""
    with open_loader() as first, open_loader() as second:
        states, count = [(0, first.state_dict())], 0
        for _ in range(2):
            for _batch in first:
                count += 1
                states.append((count, first.state_dict()))
            states.append((count, first.state_dict()))
        assert count == len(expected)
        for count, state in states:
            second.load_state_dict(json.loads(json.dumps(state)))
            assert second.state_dict() == state
            assert snapshots(second, 2) == expected[count:], f"{count=}"


@pytest.mark.parametrize("per_step", [2, 4])
def test_head_plus_tail_is_the_unbroken_run(tmp_path, per_step):
    job = pairs_job(tmp_path, {"a": 40, "b": 23}, {"max_tokens": 100, "window": 25})
    with reference(job, 1, 2, per_step=per_step) as loader:
        expected = snapshots(loader, 2)
    check_every_stop(lambda: reference(job, 1, 2, per_step=per_step), expected)


@pytest.mark.long
def test_the_prefetch_depth_does_not_show_in_a_state(tmp_path):
    job = pairs_job(tmp_path, {"a": 40}, {"max_tokens": 100, "window": 15})
    with reference(job) as loader:
        expected = snapshots(loader, 2)
    with serving(job) as service:
        for depth in (0, 2000, 1 << 30):
            check_every_stop(
                lambda n=depth: seqfeed.connect(service.address, prefetch_bytes=n), expected
            )


def test_a_break_continues_and_only_running_off_the_end_advances_the_epoch(tmp_path):
    job = pairs_job(tmp_path, {"a": 20}, DRAWN, order="stored")
    with reference(job) as loader:
        assert ids(islice(loader, 1)) == [0, 1, 2, 3, 4]
        assert ids(islice(loader, 3)) == list(range(5, 20))
        assert loader.epoch == 0
        assert list(loader) == []
        assert (loader.epoch, next(iter(loader)).step) == (1, 4)


def test_set_epoch_and_reset(tmp_path):
    job = pairs_job(tmp_path, {"a": (30, {"weight": 1}), "b": (11, {"weight": 2})}, DRAWN)
    with reference(job) as loader:
        epochs = [examples(loader) for _ in range(4)]
    with reference(job) as loader:
        head = examples(islice(loader, 2))
        loader.set_epoch(0)
        assert head + examples(islice(loader, 1)) == epochs[0][:15]
        loader.set_epoch(3)
        assert loader.state_dict()["step"] == 3
        assert examples(islice(loader, 2)) == epochs[3][:10]
        loader.reset()
        assert examples(loader) == epochs[3]
        with pytest.raises(seqfeed.Error, match="no epoch -1"):
            loader.set_epoch(-1)


@pytest.mark.parametrize("world_size", [1, 2, 3, 8])
def test_saved_on_four_ranks_and_resumed_on_others(tmp_path, world_size):
    job = pairs_job(tmp_path, {"a": 400}, {"max_tokens": 100, "window": 150})
    head, state = run_ranks(job, 4, rounds=3)
    tail, state = run_ranks(job, world_size, state)
    assert sorted(ids(head + tail)) == list(range(400))
    assert tail[0].step == 3
    assert sorted(ids(run_ranks(job, world_size, state)[0])) == list(range(400))


@pytest.mark.parametrize("world_size", [1, 2, 8])
def test_with_the_same_per_step_later_steps_hold_the_same_examples(tmp_path, world_size):
    job = pairs_job(tmp_path, {"a": 400}, {"max_tokens": 100, "window": 150, "per_step": 8})
    whole, _ = run_ranks(job, 4)
    head, state = run_ranks(job, 4, rounds=4)
    tail, _ = run_ranks(job, world_size, state)
    assert [(b.step, ids([b])) for b in head + tail] == [(b.step, ids([b])) for b in whole]


def test_a_changed_per_step_warns(tmp_path):
    job = pairs_job(tmp_path)
    _, state = run_ranks(job, 2, rounds=1)
    with reference(job) as loader, pytest.warns(UserWarning, match="per_step was 2 .* is 1"):
        loader.load_state_dict(state)


def test_several_resumes_within_one_window(tmp_path):
    job = pairs_job(tmp_path, {"a": 500}, {"max_tokens": 100, "per_step": 12})
    taken, state, steps = [], None, []
    for world_size, rounds in [(4, 1), (3, 1), (2, 7), (12, 1), (1, 5), (6, None)]:
        batches, state = run_ranks(job, world_size, state, rounds)
        taken += batches
        steps.append(batches[0].step)
    assert sorted(ids(taken)) == list(range(500))
    # A world size that does not divide what was consumed starts a new step.
    assert steps == [0, 1, 2, 4, 5, 6]
    assert len(state["position"]) < 2000
    assert sorted(ids(run_ranks(job, 3, state)[0])) == list(range(500))


def test_a_state_is_honoured_after_iter_and_is_not_changed(tmp_path):
    job = pairs_job(tmp_path)
    with reference(job) as first, reference(job) as second:
        list(islice(first, 7))
        state = first.state_dict()
        kept = copy.deepcopy(state)
        iterator = iter(second)
        next(iterator)
        second.load_state_dict(state)
        assert [snapshot(batch) for batch in iterator] == snapshots(first)
        assert state == kept
        assert set(state) == {"version", "epoch", "step", "position"}


def test_a_resume_builds_one_window_wherever_it_is(tmp_path, monkeypatch):
    job = pairs_job(tmp_path, {"a": 200}, {"max_rows": 1, "window": 50})
    built, build = [], Builder.build
    monkeypatch.setattr(Builder, "build", lambda *args: built.append(1) or build(*args))
    for epoch in (0, 500, 10**9):
        with reference(job) as first, reference(job) as second:
            first.set_epoch(epoch)
            list(islice(first, 110))
            state = first.state_dict()
            expected = snapshot(next(iter(first)))
            built.clear()
            second.load_state_dict(state)
            assert snapshot(next(iter(second))) == expected
            assert len(built) == 1


def test_moved_and_touched_files_resume(tmp_path):
    (tmp_path / "here").mkdir()
    job = pairs_job(tmp_path / "here")
    head, state = run_ranks(job, 1, rounds=5)
    moved = Path(shutil.move(tmp_path / "here", tmp_path / "there"))
    os.utime(moved / "a.jsonl", (1, 1))
    tail, _ = run_ranks(moved / job.name, 1, state, cache=tmp_path / "cold")
    assert sorted(ids(head + tail)) == list(range(200))


@pytest.mark.parametrize("allow_changes", [False, True])
def test_changed_data_is_refused_by_name_and_the_loader_stays_usable(tmp_path, allow_changes):
    job = pairs_job(tmp_path, {"a": 30, "b": 30})
    _, state = run_ranks(job, 1, rounds=2)
    write_pairs(tmp_path, "b", 30, seed=9)
    with seqfeed.local(job, workers=1) as loader:
        head = list(islice(loader, 2))
        with pytest.raises(seqfeed.StateError, match="data of source 'b'"):
            loader.load_state_dict(state, allow_changes=allow_changes)
        assert len(set(examples([*head, *loader]))) == 60


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"position": "AAAA"}, "damaged"),
        ({"position": 5}, "damaged"),
        ({"version": 99}, "version 99"),
        ({"epoch": 4}, "set_epoch"),
        ({"step": -1}, "no count"),
    ],
)
def test_a_broken_state_is_refused(tmp_path, edit, message):
    job = pairs_job(tmp_path)
    _, state = run_ranks(job, 1, rounds=2)
    with reference(job) as loader:
        with pytest.raises(seqfeed.StateError, match=message):
            loader.load_state_dict(state | edit)
        with pytest.raises(seqfeed.StateError, match="no seqfeed state"):
            loader.load_state_dict({"loader": state})


def test_other_batch_settings_need_the_flag_and_lose_nothing(tmp_path):
    head, state = run_ranks(pairs_job(tmp_path), 2, rounds=2)
    job = pairs_job(tmp_path, batch={"max_rows": 3, "window": 33})
    with pytest.raises(seqfeed.StateError, match=r"differ: max_\w+ was \w+ and is.*allow_changes"):
        run_ranks(job, 2, state)
    tail, _ = run_ranks(job, 2, state, allow_changes=True)
    assert sorted(ids(head + tail)) == list(range(200))
    assert max(batch.size for batch in tail) == 3


def weighted(folder, order="shuffle", mode="mix", **weights):
    sizes = {name: (300, {"weight": weight}) for name, weight in weights.items()}
    return pairs_job(folder, sizes, DRAWN, order=order, mix={"mode": mode})


@pytest.mark.parametrize("mode", ["mix", "polling", "sequential"])
def test_at_new_weights_each_source_goes_on_from_its_own_offset(tmp_path, mode):
    head, state = run_ranks(weighted(tmp_path, "stored", mode, a=1, b=1), 1, rounds=13)
    job = weighted(tmp_path, "stored", mode, a=2, b=1)
    with pytest.raises(seqfeed.StateError, match="weights"):
        run_ranks(job, 1, state)
    middle, state = run_ranks(job, 1, state, rounds=9, allow_changes=True)
    tail, state = run_ranks(job, 1, state)  # The new state is the new job's, and needs no flag.
    later, _ = run_ranks(job, 1, state)
    assert len(examples(head + middle + tail)) == 600
    assert Counter(source for source, _ in examples(later)) == {"a": 400, "b": 200}
    rest = Counter(source for source, _ in examples(middle[1:] + tail))
    assert rest["a"] / rest["b"] == pytest.approx(2, abs=0.03)
    for name in "ab":
        own = [n for source, n in examples(head + middle + tail + later) if source == name]
        assert own == [n % 300 for n in range(len(own))]


def test_under_a_sorted_order_new_weights_wait_for_the_next_epoch(tmp_path):
    whole, _ = run_ranks(weighted(tmp_path, "sorted", a=1, b=1), 1)
    head, state = run_ranks(weighted(tmp_path, "sorted", a=1, b=1), 1, rounds=13)
    job = weighted(tmp_path, "sorted", a=2, b=1)
    tail, state = run_ranks(job, 1, state, allow_changes=True)
    assert examples(head + tail) == examples(whole)
    assert Counter(source for source, _ in examples(run_ranks(job, 1, state)[0])) == {
        "a": 400,
        "b": 200,
    }


def test_new_weights_at_an_epochs_end(tmp_path):
    _, state = run_ranks(weighted(tmp_path, "stored", a=1, b=3), 1)
    drawn = examples(
        run_ranks(weighted(tmp_path, "stored", a=1, b=1), 1, state, allow_changes=True)[0]
    )
    assert [n for source, n in drawn if source == "a"] == [*range(150, 300), *range(150)]


def test_an_added_source_joins_this_epoch(tmp_path):
    head, state = run_ranks(pairs_job(tmp_path, {"a": 50}, DRAWN), 1, rounds=3)
    job = pairs_job(tmp_path, {"a": 50, "b": 20}, DRAWN)
    tail, state = run_ranks(job, 1, state, allow_changes=True)
    once = sorted([("a", n) for n in range(50)] + [("b", n) for n in range(20)])
    assert sorted(examples(head + tail)) == once
    assert sorted(examples(run_ranks(job, 1, state)[0])) == once


def test_without_a_source_the_window_starts_again_and_the_warning_counts(tmp_path):
    head, state = run_ranks(pairs_job(tmp_path, {"a": 50, "b": 50}, DRAWN), 1, rounds=3)
    with pytest.warns(UserWarning, match="up to 5 examples repeat"):
        tail, _ = run_ranks(pairs_job(tmp_path, {"a": 50}, DRAWN), 1, state, allow_changes=True)
    counts = Counter(n for source, n in examples(head + tail) if source == "a")
    assert sorted(counts) == list(range(50))
    assert {n for n in counts if counts[n] > 1} == {n for s, n in examples(head[2:]) if s == "a"}


def test_another_seed_starts_the_pass_again_and_says_so(tmp_path):
    _, state = run_ranks(pairs_job(tmp_path, {"a": 50}, DRAWN), 1, rounds=3)
    job = pairs_job(tmp_path, {"a": 50}, DRAWN, seed=5)
    with pytest.raises(seqfeed.StateError, match="seed"):
        run_ranks(job, 1, state)
    with pytest.warns(UserWarning, match="examples repeat"):
        tail, _ = run_ranks(job, 1, state, allow_changes=True)
    assert sorted(ids(tail)) == list(range(50))


def test_what_drop_last_leaves_out_of_a_new_cut_is_counted(tmp_path):
    job = pairs_job(tmp_path, {"a": 96}, {"max_rows": 2, "window": 48, "drop_last": True})
    before, state = run_ranks(job, 2, rounds=1)
    with pytest.warns(UserWarning, match="drop_last leaves out 2 of its examples"):
        after, _ = run_ranks(job, 3, state)
    assert len(set(ids(before + after))) == 96 - 2
