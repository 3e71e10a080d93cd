"""`set_weights`: when it acts, what it puts back, and what it refuses."""

import json
import math
from collections import Counter

import numpy as np
import pytest

import seqfeed
from seqfeed_service.batching import steer
from support.jobs import SHARED, examples, mt_job, needs_shared, reference, write_job
from support.steering import (
    Ranks,
    all_tokens,
    assert_passes_whole,
    documents_job,
    full_snapshots,
    take_steps,
    tokens_of,
)
from support.streaming import small_blocks

# The sources share no length, so that every batch of a sorted window is of one source.
APART = {
    "a": {"weight": 1, "sizes": (9000,), "lengths": (1, 20)},
    "b": {"weight": 1, "sizes": (9000,), "lengths": (21, 40)},
    "c": {"weight": 1, "sizes": (9000,), "lengths": (41, 60)},
}
PACKED = {"pack": {"field": "ids", "length": 128}, "batch": {"max_rows": 4}}


def shares(batches):
    counts = Counter(s.source for b in batches for row in b.segments for s in row if not s.begin)
    return {name: count / counts.total() for name, count in counts.items()}


@pytest.mark.long
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    "keys", [{"batch": {"max_rows": 16}}, {"batch": {"max_tokens": 500}}, PACKED]
)
def test_the_next_step_has_the_new_mix(tmp_path, keys, streaming):
    sources = {name: own | {"streaming": streaming} for name, own in APART.items()}
    with reference(documents_job(tmp_path, sources, **keys)) as loader:
        for steps in (100, 1, 7, 45):
            take_steps(loader, steps)
            loader.set_weights({"a": 0.7, "b": 0, "c": 0.3})
            assert shares(take_steps(loader, 30)) == pytest.approx({"a": 0.7, "c": 0.3}, abs=0.04)
            later = take_steps(loader, 300)
            assert {source for source, _ in tokens_of(later)} == {"a", "c"}
            loader.set_weights({"*": 1})


@needs_shared
def test_the_next_steps_of_real_corpora_have_the_new_mix(tmp_path):
    with reference(mt_job(tmp_path, max_tokens=1024)) as loader:
        for steps, wanted in ((20, (0.6, 0.4)), (3, (0.1, 0.9)), (31, (0.5, 0.5))):
            take_steps(loader, steps)
            weights = dict(zip(("ntrex", "tatoeba"), wanted, strict=True))
            loader.set_weights(weights | {"geneval": 0})
            assert shares(take_steps(loader, 30)) == pytest.approx(weights, abs=0.04)


@needs_shared
def test_the_next_steps_of_real_documents_have_the_new_shares_of_tokens(tmp_path):
    halves = {"first": [0, 0.5], "second": [0.5, 1]}
    own = {"files": str(SHARED / "data/lm/peps.jsonl.gz"), "split_by": "position", "weight": 1}
    job = write_job(
        tmp_path,
        fields={"text": {"tokenizer": str(SHARED / "data/mt/spm8k.model")}},
        sources={name: own | {"split": split} for name, split in halves.items()},
        mix={"by": "text"},
        pack={"field": "text", "length": 2048},
        batch={"max_rows": 32},
    )
    with reference(job) as loader:
        for steps, share in ((5, 0.2), (3, 0.7), (11, 0.5)):
            take_steps(loader, steps)
            loader.set_weights({"first": share, "second": 1 - share})
            before = loader.progress()["first"]["tokens"]["text"]
            tokens = sum(batch.step_tokens["text"] for batch in take_steps(loader, 30))
            first = loader.progress()["first"]["tokens"]["text"] - before
            assert first / tokens == pytest.approx(share, abs=0.04)


@pytest.mark.long
@pytest.mark.parametrize("streaming", [False, True])
def test_frequent_changes_favour_neither_short_documents_nor_large_shares(tmp_path, streaming):
    """Long documents are put back in part, and the rare source has less than one in a stretch."""
    sources = {
        "long": {"weight": 49.5, "sizes": (500,), "lengths": (60, 99)},
        "short": {"weight": 49.5, "sizes": (500,), "lengths": (1, 4)},
        "rare": {"weight": 1, "sizes": (50,), "lengths": (30, 40)},
    }
    keys = {"pack": {"field": "ids", "length": 8}, "mix": {"by": "ids"}, "epoch_size": 10**9}
    sources = {name: own | {"streaming": streaming} for name, own in sources.items()}
    with reference(documents_job(tmp_path, sources, {"max_rows": 4}, **keys)) as loader:
        for _ in range(200):
            loader.set_weights({"rare": 1})
            loader.skip(16)
        tokens = {name: own["tokens"]["ids"] for name, own in loader.progress().items()}
    percent = {name: 100 * own / sum(tokens.values()) for name, own in tokens.items()}
    assert percent["long"] == pytest.approx(49.5, abs=1)
    assert percent["rare"] == pytest.approx(1, abs=0.4)


def test_a_source_at_weight_0_keeps_its_place_across_epochs(tmp_path):
    with Ranks(documents_job(tmp_path, epoch_size=70)) as ranks:
        ranks.take(3)
        ranks.call("set_weights", {"b": 0})
        for _ in range(3):
            ranks.finish_epoch()
            ranks.resume(1)
        ranks.call("set_weights", {"a": 0, "b": 1})
        ranks.finish_epoch()
    own = [id_ for source, id_ in examples(ranks.batches) if source == "b"]
    assert len(own) > 70
    assert_passes_whole(tmp_path, ranks.batches, "b")


def test_calls_add_up_and_a_name_beats_a_glob(tmp_path):
    with reference(documents_job(tmp_path, APART, {"max_rows": 16})) as loader:
        loader.set_weights({"a": 6, "*": 1})
        loader.set_weights({"c": np.float32(3)})
        wanted = {"a": 0.6, "b": 0.1, "c": 0.3}
        assert shares(take_steps(loader, 32)) == pytest.approx(wanted, abs=0.005)


def test_without_weights_in_the_job_a_source_can_be_switched_off(tmp_path):
    sources = {"a": {"sizes": (300,)}, "b": {"sizes": (100,)}, "c": {"sizes": (200,)}}
    with reference(documents_job(tmp_path, sources)) as loader:
        loader.set_weights({"c": 0})
        assert Counter(source for source, _ in examples(loader)) == {"a": 450, "b": 150}
        with pytest.raises(seqfeed.JobError, match="leaves out 'a', 'b', which has no weight"):
            loader.set_weights({"c": 1})


def test_it_takes_over_from_a_schedule_and_says_so(tmp_path):
    schedule = [{"after": 20, "weights": {"a": 3}}, {"after": 100, "weights": {"a": 0}}]
    with reference(documents_job(tmp_path, mix={"schedule": schedule})) as loader:
        take_steps(loader, 8)
        with pytest.warns(UserWarning, match="takes over from mix.schedule"):
            loader.set_weights({"b": 3})
        list(loader)
        assert shares(list(loader)) == {"a": 0.5, "b": 0.5}


def test_it_is_the_same_before_and_after_the_loop_has_run_off_the_epoch(tmp_path):
    job = documents_job(tmp_path, APART, {"max_rows": 16}, epoch_size=2000)
    with reference(job) as early, reference(job) as late:
        take_steps(early, len(list(late)))
        for loader in (early, late):
            loader.set_weights({"a": 5})
        assert full_snapshots(take_steps(early, 200)) == full_snapshots(take_steps(late, 200))


def test_reset_goes_back_to_the_epochs_start_under_the_new_weights(tmp_path):
    with Ranks(documents_job(tmp_path)) as ranks:
        ranks.take(4)
        ranks.call("set_weights", {"b": 0})
        ranks.finish_epoch()
        kept = list(ranks.batches)
        ranks.call("set_weights", {"a": 0, "b": 1})
        ranks.take(5)
        ranks.call("reset")
        ranks.batches = kept
        ranks.finish_epoch()
    for source in "ab":
        assert_passes_whole(tmp_path, ranks.batches, source)


@pytest.mark.parametrize("streaming", [False, True])
def test_what_a_transform_drops_counts_towards_a_pass_once(tmp_path, streaming):
    (tmp_path / "thin.py").write_text(
        "def thin(e, context):\n    return e if context.id % 3 else None\n"
    )
    sources = {"a": {"sizes": (90,), "streaming": streaming}}
    job = documents_job(tmp_path, sources, transform=[{"call": "thin:thin"}])
    with small_blocks(), reference(job) as loader:
        seen = []
        for batch in loader:
            seen += batch.ids.tolist()
            loader.set_weights({"a": 1})
        assert sorted(seen) == [n for n in range(90) if n % 3]
        assert loader.progress()["a"]["passes"] == 1


def test_overlapping_chunks_come_once_each(tmp_path):
    sources = {"a": {"lengths": (1, 60)}}
    job = documents_job(tmp_path, sources, chunk={"field": "ids", "length": 8, "hop": 4})

    def chunks(batches):
        return sorted((s.id, s.begin, s.extents["ids"]) for b in batches for (s,) in b.segments)

    with reference(job) as plain, reference(job) as loader:
        steered = []
        for batch in loader:
            steered.append(batch)
            loader.set_weights({"a": 1})
        assert chunks(steered) == chunks(plain)


def test_with_an_overlap_of_one_every_token_is_predicted_once(tmp_path):
    pack = {"field": "ids", "length": 8, "overlap": 1}
    job = documents_job(tmp_path, {"a": {"lengths": (1, 60)}}, {"max_rows": 3}, pack=pack)
    with reference(job) as loader:
        predicted = []
        for batch in loader:
            predicted += batch.labels("ids")[:, 1:].reshape(-1).tolist()
            loader.set_weights({"a": 1})
    wanted = [token for token in all_tokens(tmp_path, "a") if token % 100 != 1]
    assert sorted(token for token in predicted if token > 0) == wanted


def test_drop_last_drops_no_more_for_a_change(tmp_path):
    job = documents_job(tmp_path, {"a": {}}, {"max_rows": 4, "window": 20, "drop_last": True})
    with reference(job) as loader:
        seen = []
        for batch in loader:
            seen += batch.ids.tolist()
            loader.set_weights({"a": 1})
    assert len(seen) == len(set(seen)) == 68


@pytest.mark.long
@pytest.mark.parametrize("keys", [{"batch": {"max_tokens": 500}}, PACKED], ids=["sorted", "packed"])
def test_the_state_stays_small_through_a_thousand_changes(tmp_path, keys):
    random, sizes = np.random.default_rng(0), []
    with reference(documents_job(tmp_path, APART, epoch_size=10**9, **keys)) as loader:
        for _ in range(1000):
            take_steps(loader, 2)
            loader.set_weights(dict(zip("abc", random.random(3), strict=True)))
            sizes.append(len(json.dumps(loader.state_dict())))
    assert max(sizes) < 64_000
    assert max(sizes[-250:]) < 1.2 * max(sizes[250:500])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"aa": 1}, "'aa' names no source; did you mean 'a'"),
        ({"*": 0}, "every source has weight 0"),
        ({"a": -1}, "finite number from 0 up"),
        ({"a": math.nan}, "'a': nan"),
        ({"a": math.inf}, "'a': inf"),
        ({"a": "0.5"}, "finite number"),
        ({"a": True}, "finite number"),
        ({"a": None}, "finite number"),
        ({"a": np.ones(2)}, "finite number"),
        ({0: 1}, "the name of a source"),
        ({}, "takes a dict"),
        ([0.5, 0.5], "takes a dict"),
    ],
)
def test_bad_weights_are_refused_and_change_nothing(tmp_path, weights, message):
    job = documents_job(tmp_path)
    with reference(job) as loader, reference(job) as plain:
        take_steps(loader, 3), take_steps(plain, 3)
        with pytest.raises(seqfeed.JobError, match=message):
            loader.set_weights(weights)
        assert loader.state_dict() == plain.state_dict()
        assert full_snapshots(loader) == full_snapshots(plain)


def test_a_service_refuses_alike_and_goes_on(tmp_path):
    job = documents_job(tmp_path)
    with seqfeed.local(job, workers=1) as loader, reference(job) as plain:
        take_steps(loader, 3), take_steps(plain, 3)
        with pytest.raises(seqfeed.JobError, match="names no source"):
            loader.set_weights({"nothing": 1})
        assert full_snapshots(loader) == full_snapshots(plain)


def test_a_call_within_a_step_is_refused(tmp_path):
    with reference(documents_job(tmp_path), per_step=2) as loader:
        next(iter(loader))
        with pytest.raises(seqfeed.Error, match="call it after a batch with ends_step"):
            loader.set_weights({"a": 0})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"evaluate": True}, "evaluate gives every example once"),
        (PACKED | {"order": "sorted"}, r"order 'sorted' goes with \[pack\]"),
    ],
)
def test_a_job_that_cannot_put_back_says_why(tmp_path, keys, message):
    with reference(documents_job(tmp_path, {"a": {}}, **keys)) as loader:
        with pytest.raises(seqfeed.JobError, match=message):
            loader.set_weights({"a": 1})
        assert list(loader)


def test_a_change_that_no_state_could_hold_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(steer, "POSITION_BYTES_MAX", 2000)
    with reference(documents_job(tmp_path, APART, {"max_rows": 16})) as loader:
        take_steps(loader, 100)
        with pytest.raises(seqfeed.StateError, match=r"set a smaller batch\.window"):
            loader.set_weights({"a": 0})


def test_ranks_that_made_other_calls_have_other_fingerprints(tmp_path):
    with Ranks(documents_job(tmp_path), 2) as ranks:
        ranks.take(2)
        before = ranks.call("fingerprint")
        for loader, weight in zip(ranks.loaders, (2.0, 2.0000001), strict=True):
            loader.set_weights({"a": weight})
        for _ in range(3):
            assert len({before, *(loader.fingerprint() for loader in ranks.loaders)}) == 3
            for loader in ranks.loaders:
                list(loader)
