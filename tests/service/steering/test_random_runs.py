"""Random runs of all the calls that steer, on every kind of job."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqfeed
from support.jobs import reference
from support.steering import (
    Ranks,
    all_tokens,
    assert_passes_whole,
    documents_job,
    full_snapshots,
    tokens_of,
)
from support.streaming import small_blocks

PACKED = {"pack": {"field": "ids", "length": 8}, "batch": {"max_rows": 2, "window": 40}}
FULL = PACKED | {"pack": PACKED["pack"] | {"full_steps": True}}
LONG = {"a": {"weight": 2, "lengths": (1, 40)}, "b": {"weight": 1}}
STREAMED = {
    "a": {"weight": 2, "streaming": True, "interleave": 2, "lengths": (1, 30)},
    "b": {"weight": 1, "sizes": (9,)},
    "c": {"weight": 1, "streaming": True, "sizes": (7, 0, 12)},
}
ONE_PASS = {"a": {"streaming": True, "interleave": 2, "lengths": (1, 30)}}
PHASES = [
    {"name": "first", "until": {"steps": 3}, "batch": {"max_rows": 1}},
    {"name": "second", "until": {"tokens": 300}, "weights": {"*": 3, "a": 1}, "ramp": True},
    {"name": "third", "until": {"examples": 25}, "batch": {"max_rows": 3}},
    {"name": "last"},
]
JOBS = {
    "sorted": {},
    "default window": {"batch": {"max_rows": 1}, "sources": {"a": {"sizes": (300,)}, "b": {}}},
    "unsorted": {"order": "stored"},
    "reverse": {"order": "reverse", "partition_epoch": 2},
    "laplace": {"order": "laplace", "laplace_bin": 20},
    "by length": {"order": "sorted"},
    "polling": {"mix": {"mode": "polling"}},
    "sequential": {"mix": {"mode": "sequential"}},
    "by tokens": {"mix": {"by": "ids"}, "sources": LONG},
    "shapes": {"batch": {"max_tokens": 36, "shapes": [6, 12], "window": 50}},
    "span": {"sources": {"a": {"weight": 1, "shuffle_span": 1}, "b": {"weight": 1}}},
    "concat": {"concat": {"probability": 0.7, "max_segments": 3}},
    "chunk": {"chunk": {"field": "ids", "length": 5}, "sources": LONG},
    "packed": PACKED | {"sources": LONG},
    "packed by tokens": PACKED | {"sources": LONG, "mix": {"by": "ids"}},
    "best fit": PACKED | {"pack": PACKED["pack"] | {"split": False}, "sources": LONG},
    "one packed": {"pack": PACKED["pack"] | {"sources": "a"}, "sources": LONG},
    "concat, chunk and pack": PACKED
    | {"concat": {}, "chunk": {"field": "ids", "length": 11}, "sources": LONG},
    "full steps": FULL | {"sources": LONG},
    "streaming": {"sources": STREAMED, "epoch_size": 150},
    "streaming by tokens": {"sources": STREAMED, "epoch_size": 150, "mix": {"by": "ids"}},
    "streaming packed": PACKED | {"sources": STREAMED, "epoch_size": 150, "mix": {"by": "ids"}},
    "streaming full steps": FULL | {"sources": STREAMED, "epoch_size": 150},
    "one pass": {"sources": ONE_PASS},
    "one pass, full steps": FULL | {"sources": ONE_PASS},
    "phases": {"phase": PHASES},
    "phases, full steps": FULL | {"phase": PHASES, "sources": LONG},
    "phases, streaming": {"phase": PHASES, "sources": STREAMED, "epoch_size": 150},
}
CALLS = st.lists(
    st.one_of(
        st.tuples(st.sampled_from(["take", "skip"]), st.integers(1, 14)),
        st.tuples(st.just("set_weights"), st.lists(st.integers(0, 4), min_size=3, max_size=3)),
        st.tuples(st.just("resume"), st.sampled_from([1, 2])),
    ),
    min_size=4,
    max_size=12,
)


def weights_for(names, numbers):
    weights = dict(zip(names, numbers, strict=False))
    return weights if any(weights.values()) else {"*": 1}


def run(ranks, calls, *, skips):
    """Return the state after each call, and the batches of each `take`."""
    seen, names = [], list(ranks.call("progress"))
    for call, argument in calls:
        if call == "take":
            seen.append(full_snapshots(ranks.take(argument)))
        elif call == "skip":
            ranks.call("skip", argument) if skips else ranks.take(argument)
        elif call == "set_weights":
            ranks.call("set_weights", weights_for(names, argument))
        else:
            assert not ranks.resume(argument)
        seen.append((ranks.call("state_dict"), ranks.call("progress"), ranks.call("fingerprint")))
    return seen


@pytest.mark.long
@pytest.mark.parametrize("name", JOBS)
@settings(max_examples=6)
@given(calls=CALLS)
def test_passes_stay_whole_and_a_skip_is_a_take(tmp_path, name, calls):
    job = documents_job(tmp_path, **JOBS[name])
    with small_blocks(), Ranks(job, per_step=2) as ranks, Ranks(job, per_step=2) as skipping:
        assert run(ranks, calls, skips=False) == run(skipping, calls, skips=True)

        # At the end of an epoch, all that was drawn has been handed out.
        ranks.call("set_weights", {"*": 1})
        for _ in range(5 if "phase" in JOBS[name] else 4):
            ranks.finish_epoch()
            ranks.call("set_weights", {"*": 1})
        progress, counts = ranks.call("progress"), tokens_of(ranks.batches)
    for source, own in progress.items():
        seen = [counts[source, token] for token in all_tokens(tmp_path, source)]
        assert own["tokens"] == {"ids": sum(seen)}
        firsts = [counts[source, t] for t in all_tokens(tmp_path, source) if t % 100 == 1]
        assert own["examples"] == sum(firsts)
        assert own["passes"] == pytest.approx(
            sum(firsts) / len(firsts), rel=0.5 * (min(firsts) == 0)
        )
        if "full steps" not in name:
            assert_passes_whole(tmp_path, ranks.batches, source)
    if "full steps" in name:
        assert_only_a_step_is_left_over(tmp_path, ranks.batches, progress)
        assert all((batch.lengths["ids"] == 8).all() for batch in ranks.batches)


def assert_only_a_step_is_left_over(folder, batches, sources):
    counts, lacking = tokens_of(batches), 0
    for source in sources:
        tokens = all_tokens(folder, source)
        most = Counter()
        for token in tokens:
            most[(token - 1) // 100] = max(most[(token - 1) // 100], counts[source, token])
        floor = max(most.values()) - 1
        lacking += sum(max(most[(t - 1) // 100], floor) - counts[source, t] for t in tokens)
    assert lacking < 2 * 3 * 8


@pytest.mark.long
@pytest.mark.parametrize("name", ["sorted", "packed", "phases, full steps", "streaming full steps"])
@settings(max_examples=3)
@given(calls=CALLS)
def test_workers_give_what_the_in_process_stream_does(tmp_path, name, calls):
    def served(job, rank, world_size, **options):
        return seqfeed.local(job, rank=rank, world_size=world_size, workers=2, **options)

    job = documents_job(tmp_path, **JOBS[name])
    with Ranks(job, 2, served, per_step=2) as ours, Ranks(job, 2, reference, per_step=2) as right:
        assert run(ours, calls, skips=True) == run(right, calls, skips=False)
