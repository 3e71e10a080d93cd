"""Where each source goes on after a resume under another job, however late in the run it comes.

The sources are drawn in stored order, so their ids show every example that is lost or repeated.
"""

import re
import warnings
from collections import Counter
from itertools import islice

import pytest

import seqfeed
from support.jobs import examples, ids, reference, write_job, write_jsonl

DRAWN = {"max_rows": 5, "window": 10}
MODES = ["mix", "polling", "sequential"]


@pytest.fixture
def job(tmp_path):
    """Makes a job from each source's weight, or its keys. Example n has 1 + n % 4 tokens."""

    def make(sources, *, size=1000, batch=DRAWN, order="stored", **keys):
        files = write_jsonl(tmp_path / "x.jsonl", [{"x": [n] * (1 + n % 4)} for n in range(size)])
        tables = {
            name: {"files": files} | (own if isinstance(own, dict) else {"weight": own})
            for name, own in sources.items()
        }
        return write_job(tmp_path, order=order, sources=tables, batch=batch, **keys)

    return make


def run(job, state=None, *, epochs=0, batches=0, **options):
    """The batches of so many epochs and then some more, the state after them, and the warnings."""
    with reference(job, **options) as loader, warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "the old mix goes on")
        if state:
            loader.load_state_dict(state, allow_changes=True)
        taken = [batch for _ in range(epochs) for batch in loader]
        taken += islice(loader, batches)
        return taken, loader.state_dict(), [str(each.message) for each in told]


def of_source(batches, name):
    return [id_ for source, id_ in examples(batches) if source == name]


def counts(batches):
    return Counter(source for source, _ in examples(batches))


def repeats(told):
    return [int(re.search(r"up to (\d+) examples repeat", each)[1]) for each in told]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("batches", [3, 15])
def test_new_weights_in_a_later_epoch_leave_it_as_long_as_it_was(job, mode, batches):
    keys = {"epoch_size": 120, "mix": {"mode": mode}}
    head, state, _ = run(job({"a": 1, "b": 1}, **keys), epochs=2, batches=batches)
    tail, _, told = run(job({"b": 1, "a": 3}, **keys), state, epochs=2)
    assert not told
    assert Counter(batch.epoch for batch in head + tail for _ in batch.ids) == dict.fromkeys(
        range(4), 120
    )
    assert counts(each for each in tail if each.epoch == 3) == {"a": 90, "b": 30}
    for name in "ab":
        own = of_source(head + tail, name)
        assert own == list(range(len(own)))


def test_an_epoch_that_is_now_over_ends_with_its_window(job):
    _, state, _ = run(job({"a": 1}, epoch_size=100), epochs=1, batches=9)
    tail, _, _ = run(job({"a": 1}, epoch_size=20), state, epochs=2)
    assert [ids(each for each in tail if each.epoch == n) for n in (1, 2)] == [
        list(range(145, 150)),
        list(range(150, 170)),
    ]


@pytest.mark.parametrize("batches", [3, 11])
def test_a_schedule_still_starts_at_its_example_after_a_change_within_an_epoch(job, batches):
    """The state is in the second of two epochs that the new job would have made longer."""
    mix = {"schedule": [{"after": 190, "weights": {"a": 0, "b": 1}}]}
    head, state, _ = run(job({"a": 1, "b": 0}, mix=mix, epoch_size=70), epochs=1, batches=batches)
    tail, _, _ = run(job({"a": 1, "b": 0}, mix=mix, epoch_size=130), state, epochs=2)
    assert examples(head + tail) == [("a", n) for n in range(190)] + [("b", n) for n in range(140)]


def test_a_schedule_in_the_rest_of_a_later_epoch_survives_a_new_source(job):
    mix = {"schedule": [{"after": 160, "weights": {"a": 0, "b": 1}}]}
    keys = {"mix": mix, "epoch_size": 100}
    head, state, _ = run(job({"a": 1, "b": 0}, **keys), epochs=1, batches=3)
    tail, _, _ = run(job({"new": 0, "a": 1, "b": 0}, **keys), state, epochs=2)
    assert examples(head + tail) == [("a", n) for n in range(160)] + [("b", n) for n in range(140)]


def test_without_weights_a_later_epoch_is_still_one_pass_when_a_source_joins(job):
    head, state, _ = run(job({"a": {}}, size=40), epochs=2, batches=3)
    tail, _, told = run(job({"new": {}, "a": {}}, size=40), state, epochs=2)
    assert not told
    assert of_source(head + tail, "a") == list(range(40)) * 4
    assert of_source(tail, "new") == list(range(40)) * 2


def test_a_source_that_has_given_more_than_its_new_repeat_gives_no_more_this_epoch(job):
    head, state, _ = run(job({"a": {}, "b": {}}, size=40), batches=8)
    tail, _, _ = run(job({"a": {"repeat": 0.25}, "b": {}}, size=40), state, epochs=2)
    assert counts(each for each in tail if each.epoch == 0) == {"b": 20}
    assert of_source(head + tail, "a") == list(range(30))


def test_a_sorted_epoch_is_finished_and_then_each_source_goes_on_from_its_own_offset(job):
    keys = {"order": "sorted", "epoch_size": 60}
    whole, _, _ = run(job({"a": 1, "b": 2}, **keys), epochs=2)
    head, state, _ = run(job({"a": 1, "b": 2}, **keys), epochs=1, batches=3)
    changed = job({"new": 1, "a": 1, "b": 1}, **keys)
    middle, state, told = run(changed, state, epochs=1)
    assert (examples(head + middle), told) == (examples(whole), [])
    tail, _, _ = run(changed, state, epochs=1)
    for name, first in {"new": 0, "a": 40, "b": 80}.items():
        assert sorted(of_source(tail, name)) == list(range(first, first + 20))


def test_a_sorted_epoch_that_loses_a_source_counts_all_that_it_had_handed_out(job):
    keys = {"order": "sorted", "size": 30}
    head, state, _ = run(job({"a": {}, "b": {}}, **keys), batches=5)
    tail, _, told = run(job({"b": {}}, **keys), state, epochs=1)
    assert repeats(told) == [len(examples(head))]
    assert sorted(ids(tail)) == list(range(30))


@pytest.mark.parametrize("mode", MODES)
def test_the_sources_that_stay_lose_nothing_when_the_first_is_gone(job, mode):
    keys = {"size": 40, "mix": {"mode": mode}}
    head, state, _ = run(job({"a": {}, "b": {}, "c": {}}, **keys), epochs=1, batches=5)
    tail, _, told = run(job({"b": {}, "c": {}}, **keys), state, epochs=1)
    twice = 0
    for name in "bc":
        before, after = of_source(head, name)[40:], of_source(tail, name)
        assert after == list(range(after[0], 40))
        assert after[0] <= len(before)
        twice += len(before) - after[0]
    assert twice <= repeats(told)[0] <= 15


def test_another_filter_starts_the_same_pass_of_the_shuffle_again(job):
    keys = {"size": 40, "order": "shuffle", "batch": DRAWN | {"sort": False, "shuffle": False}}
    _, state, _ = run(job({"a": {}}, **keys), epochs=2, batches=4)
    filtered = job({"a": {}}, fields={"x": {"max_length": 3}}, **keys)
    tail, _, told = run(filtered, state, epochs=2)
    assert ids(tail) == ids(run(filtered, epochs=4)[0])[60:]
    # The window of the last ten examples is given up, and then the ten before it.
    assert repeats(told) == [10, 10]


def test_another_filter_between_two_passes_repeats_nothing_and_is_silent(job):
    _, state, _ = run(job({"a": {}}, size=40), epochs=2)
    tail, _, told = run(job({"a": {}}, size=40, fields={"x": {"max_length": 3}}), state, epochs=1)
    assert (ids(tail), told) == ([n for n in range(40) if n % 4 < 3], [])


@pytest.mark.parametrize(("epoch", "first"), [(2, 50), (3, 75), (4, 200), (1, 50), (0, 0)])
def test_only_the_saved_epoch_and_the_next_start_from_the_saved_offsets(job, epoch, first):
    """Nothing was read at any other, so it starts where it does in a run of the new job alone."""
    with reference(job({"a": 1, "b": 1}, epoch_size=50)) as loader:
        loader.set_epoch(2)
        next(iter(loader))
        loader.reset()
        loader.set_epoch(epoch)
        state = loader.state_dict()
    tail, _, _ = run(job({"a": 1, "b": 0}, epoch_size=50), state, epochs=1)
    assert ids(tail) == list(range(first, first + 50))


def test_reset_after_new_weights_goes_back_to_where_they_took_over(job):
    _, state, _ = run(job({"a": 1, "b": 4}, epoch_size=50), epochs=2)
    with reference(job({"a": 1, "b": 0}, epoch_size=50)) as loader:
        loader.load_state_dict(state, allow_changes=True)
        assert ids(islice(loader, 3)) == list(range(20, 35))
        loader.reset()
        assert ids(loader) == list(range(20, 70))


@pytest.mark.parametrize(("batches", "step"), [(4, 2), (5, 3)])
@pytest.mark.parametrize("change", ["cut anew", "start again"])
def test_a_new_step_starts_only_if_the_saved_one_was_unfinished(job, change, batches, step):
    batch = {"max_rows": 5, "window": 40, "per_step": 2}
    _, state, _ = run(job({"a": {}, "b": {}}, size=40, batch=batch), batches=batches)
    if change == "cut anew":
        changed = job({"a": {}, "b": {}}, size=40, batch=batch | {"max_rows": 4})
    else:
        changed = job({"a": {}}, size=40, batch=batch)
    tail, _, _ = run(changed, state, batches=3)
    assert [each.step for each in tail] == [step, step, step + 1]


@pytest.mark.parametrize("per_step", [1, 4])
def test_another_per_step_between_epochs_warns_and_is_then_in_the_state(job, per_step):
    path = job({"a": {}}, size=40)
    _, state, _ = run(path, epochs=1, per_step=2)
    _, state, told = run(path, state, per_step=per_step)
    assert [f"per_step was 2 when this state was saved and is {per_step}" in t for t in told] == [
        True
    ]
    tail, _, told = run(path, state, epochs=1, per_step=per_step)
    assert (ids(tail), told) == (list(range(40)), [])


def test_a_change_that_was_allowed_between_epochs_needs_no_flag_again(job):
    _, state, _ = run(job({"a": 1, "b": 1}, size=20), epochs=1)
    changed = job({"a": 1, "b": 3}, size=20)
    _, state, _ = run(changed, state)
    with reference(changed) as loader:
        loader.load_state_dict(state)
        assert counts(loader) == {"a": 10, "b": 30}


SOURCES, MIX, ROWS, BATCH = (
    "the sources were",
    "epoch size differ",
    "functions of",
    "batch settings",
)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"sources": {"b": 1, "a": 1}}, [SOURCES]),
        ({"sources": {"a": 1}}, [SOURCES]),
        ({"sources": {"a": 1, "b": 1, "c": 1}}, [SOURCES]),
        *[({"sources": {"a": 1, "b": weight}}, [MIX]) for weight in (2, 3, 4, 5)],
        *[({"seed": seed}, [ROWS]) for seed in (1, 2, 3, 4)],
        *[({"batch": DRAWN | {"max_rows": rows}}, [BATCH]) for rows in (1, 2, 3, 4)],
        ({"epoch_size": 30}, [MIX]),
        ({"partition_epoch": 2}, [MIX]),
        ({"mix": {"mode": "sequential"}}, [MIX]),
        ({"order": "reverse"}, [MIX, ROWS]),
        ({"fields": {"x": {"eos": 99}}}, [ROWS]),
        ({"concat": {}}, [ROWS]),
        ({"chunk": {"field": "x", "length": 2}}, [ROWS]),
        ({"pack": {"field": "x", "length": 8}}, [ROWS]),
        ({"fields": {"x": {"pad": 7}}}, [BATCH]),
        ({"batch": DRAWN | {"window": 20}}, [BATCH]),
    ],
    ids=str,
)
def test_a_refusal_names_what_changed_and_nothing_else(job, keys, named):
    before = {"sources": {"a": 1, "b": 1}, "size": 20, "fields": {"x": {}}}
    _, state, _ = run(job(**before), batches=3)
    with reference(job(**before | keys)) as loader, pytest.raises(seqfeed.StateError) as refusal:
        loader.load_state_dict(state)
    assert [each for each in (SOURCES, MIX, ROWS, BATCH) if each in str(refusal.value)] == named


@pytest.mark.parametrize("first", range(1, 7))
def test_other_data_of_the_same_size_is_refused_whatever_the_flag(job, tmp_path, first):
    path = job({"a": {}}, size=4)
    _, state, _ = run(path, batches=1)
    write_jsonl(tmp_path / "x.jsonl", [{"x": [first + n] * (1 + n)} for n in range(4)])
    with pytest.raises(seqfeed.StateError, match="the data of source 'a'"):
        run(path, state)
