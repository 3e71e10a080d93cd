"""A resume loses and repeats nothing, from a cold cache and on any world size."""

import json
import os
import warnings
from collections import Counter
from itertools import chain, islice, repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqfeed
from seqfeed.state import from_state, to_state
from seqfeed_service.plan.window_plan import WindowPlan
from seqfeed_service.streaming.series import Slot
from support.jobs import reference, snapshot, write_job
from support.streaming import mixed_job, noted, noting, numbers, streaming_job, take, write_shards

pytestmark = pytest.mark.usefixtures("_small_blocks")
FIELDS = {"n": {}, "src": {}, "trg": {}}
BATCH = {"max_rows": 8, "window": 32, "sort": False, "shuffle": False}
JOBS = {
    "one pass": streaming_job,
    "default window": lambda folder: streaming_job(folder, batch={"max_rows": 9}),
    "packed": lambda folder: streaming_job(
        folder, fields={"src": {}}, pack={"field": "src", "length": 32}
    ),
    "by tokens": lambda folder: mixed_job(folder, epoch_size=100, mix={"by": "src"}),
}


@pytest.mark.long
@pytest.mark.parametrize("name", JOBS)
def test_a_resume_at_any_batch_is_exact(tmp_path, name):
    job, states, expected = JOBS[name](tmp_path), [], []
    with reference(job) as loader:
        while loader.epoch < 2:
            states.append((len(expected), json.dumps(loader.state_dict())))
            expected += map(snapshot, take(loader, 1))
    for number, (done, state) in enumerate(states):
        assert len(state) < 1000
        cache = tmp_path / f"cold{number}" if number % 5 == 0 else None
        with reference(job, cache=cache) as loader:
            loader.load_state_dict(json.loads(state))
            rest = expected[done:]
            assert (
                list(map(snapshot, islice(chain.from_iterable(repeat(loader)), min(len(rest), 8))))
                == rest[:8]
            )


@pytest.mark.long
@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 6)), min_size=1, max_size=4))
@pytest.mark.filterwarnings("ignore:per_step was")
def test_other_world_sizes_finish_the_pass(tmp_path_factory, runs):
    job, state, seen = streaming_job(tmp_path_factory.mktemp("job")), None, []
    for world_size, rounds in [*runs, (2, 1000)]:
        for rank in range(world_size):
            with reference(job, rank, world_size) as loader:
                loader.load_state_dict(state or loader.state_dict())
                batches = take(loader, rounds) if loader.epoch == 0 else []
                seen += numbers(each for each in batches if not each.filler)
                after = loader.state_dict()
        state = after
    assert sorted(seen) == list(range(165))


@pytest.mark.long
def test_a_resume_tokenizes_none_of_what_it_passes(tmp_path):
    job = streaming_job(tmp_path, [2000] * 3, prepare=[noting(tmp_path)])
    with reference(job) as loader:
        take(loader, 500)
        state = loader.state_dict()
    before = len(noted(tmp_path))
    with reference(job, cache=tmp_path / "cold") as loader:
        loader.load_state_dict(state)
        next(iter(loader))
    assert before > 4000
    assert 0 < len(noted(tmp_path)) - before < 200


def changed(tmp_path, before, after, batches=9):
    """The batches before a change of the job, and a loader that goes on after it."""
    with reference(before(tmp_path)) as loader:
        seen, state = take(loader, batches), loader.state_dict()
    loader = reference(after(tmp_path))
    with pytest.raises(seqfeed.StateError, match="allow_changes"):
        loader.load_state_dict(state)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the old mix goes on")
        loader.load_state_dict(state, allow_changes=True)
    return seen, loader


@pytest.mark.parametrize("batches", [1, 9, 19])
def test_a_new_source_leaves_the_pass_whole(tmp_path, batches):
    def plain(folder):
        return streaming_job(folder, batch=BATCH)

    def mixed(folder):
        return mixed_job(folder, batch=BATCH)

    seen, loader = changed(tmp_path, plain, mixed, batches)
    with loader:
        seen += take(loader, 80)
    found = numbers(seen)
    assert sorted(found[:165]) == sorted(found[165:330]) == list(range(165))
    assert sorted(numbers(seen, "c")[:17]) == list(range(17))


def test_new_weights_go_on_through_epochs_and_further_resumes(tmp_path):
    def weighed(weight):
        def make(folder):
            other = {"files": write_shards(folder, "b", [30]), "weight": 1}
            keys = {"sources": {"b": other}, "batch": BATCH, "epoch_size": 120}
            return streaming_job(folder, source={"weight": weight}, **keys)

        return make

    seen, loader = changed(tmp_path, weighed(1), weighed(3), 5)
    with loader, reference(weighed(3)(tmp_path)) as later:
        seen += list(loader)
        assert sum(each.size for each in seen) == 120
        epochs = [list(loader) for _ in range(3)]
        later.load_state_dict(loader.state_dict())
        later.set_epoch(2)
        assert numbers(later) == numbers(epochs[1])
    assert [len(numbers(each)) for each in epochs] == [90] * 3
    assert sorted(numbers(sum(epochs, seen))[:165]) == list(range(165))


def test_a_new_filter_repeats_only_the_last_blocks(tmp_path):
    def limited(longest):
        fields = FIELDS | {"src": {"max_length": longest}}
        return lambda folder: streaming_job(folder, [300] * 6, fields=fields, batch=BATCH)

    with pytest.warns(UserWarning, match="repeat") as heard:
        seen, loader = changed(tmp_path, limited(12), limited(10), 100)
    assert "pass starts again" not in str([each.message for each in heard])
    with loader, reference(limited(10)(tmp_path)) as fresh:
        rest, wanted = numbers(loader), set(numbers(fresh))
    assert wanted - set(numbers(seen)) <= set(rest) <= wanted
    assert len(set(rest)) == len(rest)
    assert len(set(rest) & set(numbers(seen))) < 100


def test_a_new_seed_starts_the_pass_again(tmp_path):
    with pytest.warns(UserWarning, match="repeat") as heard:
        _, loader = changed(tmp_path, streaming_job, lambda folder: streaming_job(folder, seed=5))
    assert "pass starts again" in str([each.message for each in heard])
    with loader:
        assert sorted(numbers(loader)) == list(range(165))


def test_a_change_in_the_last_window_does_not_lengthen_the_epoch(tmp_path):
    def with_weight(folder):
        return streaming_job(folder, source={"weight": 2}, batch=BATCH)

    seen, loader = changed(tmp_path, lambda f: streaming_job(f, batch=BATCH), with_weight, 20)
    with loader:
        assert Counter(numbers([*seen, *loader])) == Counter(range(165))
        assert Counter(numbers(loader)) == Counter(range(165))


@pytest.mark.parametrize("change", ["a new shard", "not streaming"])
def test_other_files_are_refused(tmp_path, change):
    with reference(job := streaming_job(tmp_path)) as loader:
        take(loader, 3)
        state = loader.state_dict()
    if change == "not streaming":
        job = write_job(tmp_path, sources={"a": {"files": "a/*"}}, batch={"max_rows": 4})
    else:
        write_shards(tmp_path, "a", (40, 0, 25, 60, 7, 33, 1))
    with reference(job) as loader, pytest.raises(seqfeed.StateError, match="other names"):
        loader.load_state_dict(state, allow_changes=True)


@pytest.mark.parametrize("edited", ["02\n5", "9999"])
def test_an_edit_of_the_saved_window_that_keeps_the_size_is_noticed(tmp_path, edited):
    (tmp_path / "a.txt").write_text("".join(f"{n:04}\n" for n in range(400)))
    source = {"files": "a.txt", "streaming": True}
    job = write_job(tmp_path, sources={"a": source}, batch={"max_rows": 5, "window": 20})
    with reference(job) as loader:
        take(loader, 50)
        state = loader.state_dict()
    (tmp_path / "a.txt").write_text((tmp_path / "a.txt").read_text().replace("0245", edited))
    os.utime(tmp_path / "a.txt", (0, 0))
    with reference(job) as loader:
        loader.load_state_dict(state)
        with pytest.raises(seqfeed.StateError, match="file was edited"):
            list(loader)


@pytest.mark.parametrize(
    "forged",
    [
        {"slots": (Slot(99, 0),)},
        {"slots": (Slot(0, 0),) * 50, "units_begun": 50},
        {"slots": (Slot(0, 10**9),), "units_begun": 1},
        {"units_begun": 10**9},
        {"offset": 10**12},
        {"pass_number": 7},
    ],
)
def test_a_forged_cycle_is_refused(tmp_path, forged):
    with reference(streaming_job(tmp_path, batch=BATCH)) as loader:
        take(loader, 9)
        position, step = from_state(loader.state_dict())
        assert position.consumed < position.total
        plan = WindowPlan.unpack(position.plan)
        plan = plan.model_copy(update={"cycles": {"a": plan.cycles["a"]._replace(**forged)}})

        def go_on():
            loader.load_state_dict(to_state(position._replace(plan=plan.pack()), step))
            list(loader)

        with pytest.raises(seqfeed.StateError):
            go_on()


@pytest.mark.long
@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_run_goes_on_once_a_cut_shard_is_written_again(tmp_path, is_emptied):
    job, seen = streaming_job(tmp_path, [200] * 12, batch=BATCH), []
    with reference(job) as loader:
        order = numbers(loader)
    late = next(n // 200 for n in reversed(order) if n // 200 != order[-1] // 200)
    path = tmp_path / f"a/{late:03}.jsonl.gz"
    path.write_bytes((whole := path.read_bytes())[: len(whole) // 2])
    with reference(job) as loader:
        with pytest.raises(seqfeed.DataError, match="cut short"):
            seen.extend(loader)
        state = loader.state_dict()
    path.write_bytes(b"" if is_emptied else whole)
    with reference(job) as loader:
        with pytest.raises(seqfeed.StateError, match="a streamed file does"):
            loader.load_state_dict(state)
        with pytest.warns(UserWarning, match="repeat"):
            loader.load_state_dict(state, allow_changes=True)
        found = numbers([*seen, *loader])
    assert set(found) >= {n for n in order if not (is_emptied and n // 200 == late)}
    assert len(found) - len(set(found)) < 100
