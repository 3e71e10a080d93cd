"""Resuming under a job that has changed, as the table in docs/python.md describes it."""

from itertools import islice

import pytest

import seqfeed
from support.jobs import examples, ids, reference, write_job, write_jsonl

DRAWN = {"max_rows": 5, "window": 10}
MODULE = """
def shift(example, context, by=0):
    return example | {"x": example["x"] + by}

def other(example, context, by=0):
    return example | {"x": example["x"] - by}
"""


def stored_job(folder, sizes, batch=DRAWN, order="stored", **keys):
    """Example n has 1 + n % 4 tokens. A size may come with the source's keys: (size, {...})."""
    (folder / "mine.py").write_text(MODULE)
    sources = {}
    for name, spec in sizes.items():
        size, own = spec if isinstance(spec, tuple) else (spec, {})
        records = [{"x": [n] * (1 + n % 4)} for n in range(size)]
        sources[name] = {"files": write_jsonl(folder / f"{name}.jsonl", records), **own}
    return write_job(folder, order=order, sources=sources, batch=batch, **keys)


def state_after(job, *, epochs=0, batches=0):
    with reference(job) as loader:
        for _ in range(epochs):
            list(loader)
        list(islice(loader, batches))
        return loader.state_dict()


def resumed(job, state, *, epochs=1):
    """The batches of each of the next epochs, the first being the one that the state is in."""
    with reference(job) as loader:
        loader.load_state_dict(state, allow_changes=True)
        return [list(loader) for _ in range(epochs)]


@pytest.mark.parametrize(
    "transforms",
    [
        [],
        [{"call": "mine:shift", "args": {"by": 2}}],
        [{"call": "mine:other", "args": {"by": 1}}],
        [{"call": "mine:shift", "args": {"by": 1}}] * 2,
    ],
    ids=["removed", "other arguments", "other function", "one more"],
)
def test_other_example_transforms_need_the_flag_and_start_the_window_again(tmp_path, transforms):
    before = [{"call": "mine:shift", "args": {"by": 1}}]
    state = state_after(stored_job(tmp_path, {"a": 30}, transform=before), batches=3)
    job = stored_job(tmp_path, {"a": 30}, transform=transforms)
    with reference(job) as loader, pytest.raises(seqfeed.StateError, match="functions of 'a'"):
        loader.load_state_dict(state)
    with pytest.warns(UserWarning, match="up to 5 examples repeat"):
        (rest,) = resumed(job, state)
    assert ids(rest) == list(range(10, 30))


@pytest.mark.parametrize("epoch_size", [20, 130])
def test_a_schedule_counts_the_examples_drawn_under_an_earlier_epoch_size(tmp_path, epoch_size):
    sizes = {"a": (50, {"weight": 1}), "b": (50, {"weight": 0})}
    mix = {"schedule": [{"after": 170, "weights": {"a": 0, "b": 1}}]}
    state = state_after(stored_job(tmp_path, sizes, mix=mix, epoch_size=100), epochs=1)
    job = stored_job(tmp_path, sizes, mix=mix, epoch_size=epoch_size)
    drawn = [each for epoch in resumed(job, state, epochs=5) for each in examples(epoch)]
    assert drawn[:100] == [("a", n % 50) for n in range(100, 170)] + [("b", n) for n in range(30)]


def test_under_another_filter_a_later_pass_starts_again_at_its_first_example(tmp_path):
    state = state_after(stored_job(tmp_path, {"a": 40}), epochs=2, batches=3)
    job = stored_job(tmp_path, {"a": 40}, fields={"x": {"max_length": 3}})
    with pytest.warns(UserWarning, match="examples repeat"):
        rest, following = resumed(job, state, epochs=2)
    assert ids(rest) == ids(following) == [n for n in range(40) if n % 4 < 3]
