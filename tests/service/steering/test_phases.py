"""`[[phase]]`."""

from collections import Counter
from itertools import groupby

import pytest

import seqfeed
from support.jobs import examples, read_epoch, reference, write_job
from support.steering import (
    Ranks,
    assert_passes_whole,
    documents_job,
    full_snapshots,
    take_steps,
    times_seen,
    tokens_of,
)
from support.streaming import small_blocks

CURRICULUM = [
    {"name": "start", "until": {"steps": 7}, "weights": {"b": 0}, "batch": {"max_rows": 2}},
    {"name": "main", "until": {"tokens": 700}, "weights": {"b": 3}, "batch": {"per_step": 4}},
    {
        "name": "anneal",
        "until": {"passes": {"a": 1}},
        "weights": {"b": 1},
        "batch": {"max_rows": 9},
    },
]


def sources(streaming, **keys):
    return {name: {"weight": 1, "streaming": streaming} | keys for name in "ab"}


def whole_run(job, **options):
    with reference(job, **options) as loader:
        return take_steps(loader, 10**9)


def by_phase(batches):
    return {phase: list(own) for phase, own in groupby(batches, lambda batch: batch.phase)}


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("window", [20, 100_000])
def test_a_phase_of_301_steps_has_301_across_epochs(tmp_path, streaming, window):
    phases = [{"name": "one", "until": {"steps": 301}}, {"name": "two", "until": {"steps": 2}}]
    batch = {"max_tokens": 40, "window": window, "per_step": 2}
    job = documents_job(tmp_path, sources(streaming), batch, phase=phases, epoch_size=500)
    with reference(job) as loader:
        batches = take_steps(loader, 302)
        assert not loader.finished
        batches += take_steps(loader, 1)
        assert loader.finished
        state = loader.state_dict()
        assert list(loader) == list(loader) == []
        loader.skip(5), loader.set_weights({"a": 0})
        assert loader.state_dict() == state
    assert batches[-1].epoch > 2
    assert Counter(batch.phase for batch in batches) == {"one": 602, "two": 4}
    with reference(job) as loader:
        loader.load_state_dict(state)
        assert loader.finished


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("until", "goal", "count"),
    [
        ({"tokens": 1e3}, 1000, lambda batches: tokens_of(batches).total()),
        ({"examples": 333}, 333, lambda batches: len(examples(batches))),
        ({"passes": {"b": 2}}, 140, lambda batches: sum(s == "b" for s, _ in examples(batches))),
    ],
    ids=["tokens", "examples", "passes"],
)
def test_a_phase_ends_with_the_first_step_that_reaches_it(tmp_path, streaming, until, goal, count):
    phases = [{"name": "before", "until": {"steps": 5}}, {"name": "own", "until": until}]
    job = documents_job(tmp_path, sources(streaming), phase=phases)
    with small_blocks():
        own = by_phase(whole_run(job, per_step=3))["own"]
    assert count(own[:-3]) < goal <= count(own)


@pytest.mark.long
@pytest.mark.parametrize("streaming", ["", "a", "b", "ab"])
@pytest.mark.parametrize("keys", [{}, {"pack": {"field": "ids", "length": 16}}], ids=["", "packed"])
@pytest.mark.parametrize("other", [0, 1])
def test_a_phase_of_whole_passes_has_each_token_just_so_often(tmp_path, streaming, keys, other):
    own = {n: {"weight": w, "streaming": n in streaming} for n, w in (("a", 5), ("b", other))}
    phases = [{"name": f"x{n}", "until": {"passes": {"a": n}}} for n in (1, 3)]
    batch = {"max_rows": 3, "window": 500}
    with (
        small_blocks(),
        reference(documents_job(tmp_path, own, batch, phase=phases, **keys)) as loader,
    ):
        batches = take_steps(loader, 4)
        loader.set_weights({"a": 4})
        batches += take_steps(loader, 10**9)
    for times, of_phase in zip((1, 3), by_phase(batches).values(), strict=True):
        assert list(times_seen(tmp_path, of_phase, "a").values()) == [{times}] * 70


@pytest.mark.long
@pytest.mark.parametrize("streaming", [False, True])
def test_a_resume_after_any_batch_equals_the_unbroken_run(tmp_path, streaming):
    job = documents_job(tmp_path, sources(streaming), phase=CURRICULUM, epoch_size=100)
    with reference(job, per_step=2) as loader, reference(job, per_step=2) as other:
        states, batches = [loader.state_dict()], []
        while not loader.finished:
            for batch in loader:
                batches.append(batch)
                states.append(loader.state_dict())
        assert list(by_phase(batches)) == ["start", "main", "anneal"]
        for taken, state in enumerate(states):
            other.load_state_dict(state)
            assert full_snapshots(take_steps(other, 10**9)) == full_snapshots(batches[taken:])
            assert other.state_dict() == states[-1]


def test_what_a_phase_leaves_out_carries_on(tmp_path):
    job = documents_job(tmp_path, phase=CURRICULUM)
    with Ranks(job, 2) as ranks:
        per_steps = {}
        while taken := ranks.take(1):
            per_steps[taken[0].phase] = (len(taken), ranks.loaders[1].per_step)
    assert per_steps == {"start": (2, 2), "main": (4, 4), "anneal": (4, 4)}
    phases = by_phase(ranks.batches)
    assert {source for source, _ in examples(phases["start"])} == {"a"}
    assert [max(batch.size for batch in own) for own in phases.values()][:2] == [2, 2]
    assert 2 < max(batch.size for batch in phases["anneal"]) <= 9


def test_phases_that_change_only_the_batch_keep_each_epoch_one_pass(tmp_path):
    phases = [{"name": f"{n}", "until": {"steps": 3}, "batch": {"max_rows": n}} for n in (1, 2, 3)]
    job = documents_job(tmp_path, {"a": {}, "b": {"sizes": (9,)}}, phase=[*phases, {"name": "on"}])
    seen = examples(read_epoch(job))
    assert len(seen) == len(set(seen)) == 79


def test_a_ramp_moves_evenly(tmp_path):
    ramp = {"name": "ramp", "until": {"steps": 400}, "weights": {"a": 0, "b": 5}, "ramp": True}
    phases = [{"name": "a", "until": {"steps": 1}, "weights": {"b": 0}}, ramp]
    phases.append({"name": "b", "until": {"steps": 20}})
    job = documents_job(tmp_path, sources(False, sizes=(3000,)), {"max_rows": 20}, phase=phases)
    batches = by_phase(whole_run(job))
    for first in range(0, 400, 50):
        seen = [source for source, _ in examples(batches["ramp"][first : first + 50])]
        assert seen.count("b") / len(seen) == pytest.approx((first + 25) / 400, abs=0.03)
    assert {source for source, _ in examples(batches["b"])} == {"b"}


def test_a_temperature_may_be_a_phases_weights(tmp_path):
    phases = [{"name": "warm", "until": {"steps": 32}, "temperature": 2}]
    sizes = {"a": {"sizes": (900,)}, "b": {"sizes": (100,)}}
    seen = examples(whole_run(documents_job(tmp_path, sizes, {"max_rows": 10}, phase=phases)))
    assert Counter(source for source, _ in seen) == {"a": 240, "b": 80}


def test_the_packed_length_follows_the_phase_and_no_token_is_lost(tmp_path):
    phases = [
        {"name": "short", "until": {"steps": 4}},
        {"name": "long", "pack": {"length": 32}, "batch": {"max_rows": 1}},
    ]
    pack, long = {"field": "ids", "length": 8}, {"a": {"lengths": (1, 60)}}
    batches = read_epoch(documents_job(tmp_path, long, {"max_rows": 4}, pack=pack, phase=phases))
    shapes = {name: {b["ids"].shape for b in own} for name, own in by_phase(batches).items()}
    assert shapes == {"short": {(4, 8)}, "long": {(1, 32)}}
    assert set(tokens_of(batches).values()) == {1}
    assert_passes_whole(tmp_path, batches, "a")


@pytest.mark.parametrize("stage", ["example", "row"])
def test_a_transform_runs_in_its_phases_alone(tmp_path, stage):
    (tmp_path / "own.py").write_text("def negate(e, context):\n    return {'ids': -e['ids']}\n")
    phases = [{"name": name, "until": {"steps": 4}} for name in ("clean", "noisy", "end")]
    transform = [{"call": "own:negate", "phases": ["noisy"], "stage": stage}]
    batches = whole_run(documents_job(tmp_path, phase=phases, transform=transform))
    assert [bool(batch["ids"][0, 0] < 0) for batch in batches] == [False] * 4 + [True] * 4 + [
        False
    ] * 4


def test_set_weights_holds_until_the_next_phase(tmp_path):
    phases = [{"name": "one", "until": {"steps": 10}}, {"name": "two", "until": {"steps": 30}}]
    with reference(documents_job(tmp_path, phase=[*phases, {"name": "three"}])) as loader:
        take_steps(loader, 4)
        loader.set_weights({"b": 0})
        assert {source for source, _ in examples(take_steps(loader, 6))} == {"a"}
        assert {source for source, _ in examples(take_steps(loader, 30))} == {"a", "b"}
        loader.set_weights({"a": 0})  # The next step is the third phase's first.
        later = take_steps(loader, 50)
    assert {(batch.phase, source) for batch in later for source in batch.sources} == {
        ("three", "b")
    }


def test_switching_off_the_source_that_a_phase_waits_for_warns(tmp_path):
    job = documents_job(tmp_path, phase=[{"name": "one", "until": {"passes": {"b": 1}}}])
    with reference(job) as loader, pytest.warns(UserWarning, match="waits for passes of 'b'"):
        loader.set_weights({"b": 0})


def test_set_epoch_reset_and_count_steps_agree_with_the_unbroken_run(tmp_path):
    job = documents_job(tmp_path, phase=CURRICULUM, epoch_size=60)
    epochs = [list(own) for _, own in groupby(whole_run(job), lambda batch: batch.epoch)]

    def content(batches):
        return [(examples([batch]), batch.phase) for batch in batches]

    with reference(job) as loader:
        for epoch in (2, 3, 1, len(epochs) - 1, 0):
            before = loader.progress(), loader.state_dict()["step"]
            loader.set_epoch(epoch)
            assert (loader.progress(), loader.state_dict()["step"]) == before
            take_steps(loader, 1)
            assert loader.count_steps() == sum(batch.ends_step for batch in epochs[epoch])
            loader.reset()
            assert content(loader) == content(epochs[epoch])
        loader.set_epoch(99)
        assert loader.finished


@pytest.mark.parametrize("allow_changes", [True, "now"])
def test_a_finished_run_goes_on_when_a_phase_is_added(tmp_path, allow_changes):
    first = [{"name": "one", "until": {"steps": 5}}]
    with Ranks(documents_job(tmp_path, phase=first)) as ranks:
        assert len(ranks.take(9)) == 5
        documents_job(tmp_path, phase=[*first, {"name": "two", "weights": {"a": 2}}])
        ranks.resume(1, allow_changes)
        ranks.finish_epoch()
    assert [batch.phase for batch in ranks.batches[4:6]] == ["one", "two"]
    for source in "ab":
        assert_passes_whole(tmp_path, ranks.batches, source)


def test_a_run_without_phases_may_be_given_some(tmp_path):
    with Ranks(documents_job(tmp_path)) as ranks:
        ranks.take(6)
        documents_job(tmp_path, phase=[{"name": "end", "until": {"steps": 9}, "weights": {"a": 0}}])
        assert not ranks.resume(1, "now")
        last = ranks.take(99)
    assert [(batch.phase, *set(batch.sources)) for batch in last] == [("end", "b")] * 9


def test_a_state_whose_phase_is_gone_is_refused(tmp_path):
    with reference(documents_job(tmp_path, phase=[{"name": "old"}])) as loader:
        take_steps(loader, 1)
        state = loader.state_dict()
    with reference(documents_job(tmp_path, phase=[{"name": "new"}])) as loader:
        with pytest.raises(seqfeed.StateError, match="phases"):
            loader.load_state_dict(state)
        with pytest.raises(seqfeed.StateError, match="saved in phase 'old'"):
            loader.load_state_dict(state, "now")
        assert next(iter(loader)).step == 0


def test_an_evaluation_inherits_no_phases(tmp_path):
    transform = [{"call": "missing:function", "phases": "main"}]
    documents_job(tmp_path, phase=CURRICULUM, transform=transform)
    batches = read_epoch(write_job(tmp_path, "valid", extends="train.toml", evaluate=True))
    assert (len(examples(batches)), batches[0].phase) == (140, None)


STEPS = {"name": "p", "until": {"steps": 1}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"phase": [{"name": "p"}, {"name": "q"}]}, r"phase\[0\] needs until"),
        ({"phase": [STEPS, STEPS]}, "2 phases have the name 'p'"),
        ({"phase": [{"until": {"steps": 1}}]}, "name"),
        ({"phase": [STEPS | {"until": {}}]}, "exactly one of"),
        ({"phase": [STEPS | {"until": {"steps": 1, "tokens": 1}}]}, "exactly one of"),
        ({"phase": [STEPS | {"until": {"steps": 0}}]}, "steps"),
        ({"phase": [STEPS | {"until": {"step": 5}}]}, "did you mean 'steps'"),
        ({"phase": [STEPS | {"until": {"passes": 2}}]}, "one source with its number of passes"),
        ({"phase": [STEPS | {"until": {"passes": {"x": 1}}}]}, "'x' is no source"),
        ({"phase": [STEPS | {"until": {"passes": {"a": 1}}, "weights": {"a": 0}}]}, "never end"),
        ({"phase": [STEPS | {"weights": {"x": 1}}]}, r"phase\[0\].weights: 'x' names no source"),
        ({"phase": [STEPS | {"weights": {"*": 0}}]}, "every source has weight 0"),
        ({"phase": [STEPS | {"weights": {"a": 1}, "temperature": 2}]}, "keep one"),
        ({"phase": [STEPS | {"weights": {"a": 1}}], "sources": {"a": {}, "b": {}}}, "leaves out"),
        ({"phase": [STEPS | {"ramp": True}]}, "ramp needs the weights"),
        ({"phase": [{"name": "p", "ramp": True, "weights": {"a": 2}}]}, "ramp needs until"),
        ({"phase": [STEPS | {"pack": {"length": 8}}]}, r"overrides \[pack\]"),
        ({"phase": [STEPS | {"batch": {"window": 8}}]}, "window"),
        ({"phase": [STEPS | {"batch": {"per_step": 3}}]}, r"must divide phase\[0\].batch.per_step"),
        ({"phase": [STEPS | {"batch": {"max_tokens": {"x": 8}}}]}, "'x', which is no field"),
        (
            {
                "phase": [STEPS | {"batch": {"max_tokens": 9}}],
                "batch": {"max_rows": 2, "drop_last": True},
            },
            r"in phase\[0\], batch.drop_last",
        ),
        ({"phase": [STEPS], "mix": {"schedule": [{"after": 1, "temperature": 2}]}}, "keep the"),
        ({"phase": [STEPS], "evaluate": True, "sources": {"a": {}}}, "evaluate"),
        ({"phase": [STEPS], "transform": [{"call": "a:b", "phases": "q"}]}, "'q' is no phase"),
        ({"transform": [{"call": "a:b", "phases": "q"}]}, r"has no \[\[phase\]\]"),
        ({"phase": [STEPS | {"temperature": 2}], "sources": sources(True)}, "every source's size"),
        (
            {"phase": [STEPS | {"until": {"passes": {"a": 0.5}}}], "sources": sources(True)},
            "count whole passes",
        ),
    ],
)
def test_an_impossible_phase_is_refused(tmp_path, keys, message):
    with pytest.raises(seqfeed.JobError, match=message):
        reference(documents_job(tmp_path, **keys), 0, 2)


def test_tokens_cannot_be_counted_without_a_sequence(tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    keys = {"sources": {"a": {"files": "a.txt"}}, "batch": {"max_rows": 1}}
    job = write_job(tmp_path, **keys, phase=[STEPS, {"name": "q", "until": {"tokens": 5}}])
    with pytest.raises(seqfeed.JobError, match="no field is a sequence"):
        reference(job)
