"""`allow_changes="now"`: new weights, sources and files act at the next step."""

import shutil
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqfeed
from support.jobs import examples, reference
from support.steering import (
    Ranks,
    all_tokens,
    assert_passes_whole,
    documents_job,
    full_snapshots,
    take_steps,
    tokens_of,
    write_documents,
)
from support.streaming import small_blocks

PACKED = {"pack": {"field": "ids", "length": 8}, "batch": {"max_rows": 2, "window": 40}}
KINDS = {
    "sorted": {},
    "one window": {"batch": {"max_tokens": 40}},
    "stored": {"order": "stored"},
    "packed": PACKED,
    "full steps": PACKED | {"pack": PACKED["pack"] | {"full_steps": True}},
}
each_kind = pytest.mark.parametrize("kind", KINDS)
each_mode = pytest.mark.parametrize("streaming", [False, True])


@pytest.fixture(autouse=True)
def _small_blocks():
    with small_blocks():
        yield


def job_of(folder, kind, streaming, **weights):
    sources = {name: {"weight": each, "streaming": streaming} for name, each in weights.items()}
    return documents_job(folder, sources, epoch_size=200, **KINDS[kind])


def assert_nothing_lost_or_repeated(folder, ranks, kind, sources):
    # A window that holds two passes mixes them, so go on until what it put back has all come.
    for _ in range(2):
        ranks.finish_epoch()
    for source in sources if kind != "full steps" else ():
        assert_passes_whole(folder, ranks.batches, source)
    counts = tokens_of(ranks.batches)
    for source in sources:
        times = [counts[source, token] for token in all_tokens(folder, source)]
        assert max(times) - min(times) <= 1


@pytest.mark.long
@each_kind
@each_mode
def test_new_weights_and_a_new_source_act_at_the_next_step(tmp_path, kind, streaming):
    with Ranks(job_of(tmp_path, kind, streaming, a=1, b=1), 2) as ranks:
        ranks.take(3)
        job_of(tmp_path, kind, streaming, c=3, a=1, b=0)
        assert not ranks.resume(2, "now")
        assert {source for source, _ in tokens_of(ranks.take(4))} == {"a", "c"}
        job_of(tmp_path, kind, streaming, c=1, a=1, b=1)
        assert not ranks.resume(2, "now")
        assert_nothing_lost_or_repeated(tmp_path, ranks, kind, "abc")


@pytest.mark.long
@each_kind
@each_mode
@pytest.mark.parametrize("kept", ["a", "bc"])
def test_a_removed_source_repeats_nothing_of_the_others(tmp_path, kind, streaming, kept):
    with Ranks(job_of(tmp_path, kind, streaming, a=1, b=1, c=1), 2) as ranks:
        ranks.take(3)
        job_of(tmp_path, kind, streaming, **dict.fromkeys(kept, 1))
        assert not ranks.resume(2, "now")
        assert {source for source, _ in tokens_of(ranks.take(4))} == set(kept)
        assert list(ranks.call("progress")) == list(kept)
        assert_nothing_lost_or_repeated(tmp_path, ranks, kind, kept)


@pytest.mark.long
def test_workers_remove_a_source_as_the_in_process_stream_does(tmp_path):
    with seqfeed.local(job_of(tmp_path, "sorted", False, a=1, b=1, c=1), workers=2) as loader:
        take_steps(loader, 2)
        loader.set_weights({"a": 5})
        take_steps(loader, 2)
        state = loader.state_dict()
    job, got = job_of(tmp_path, "sorted", False, a=1, c=1), []
    for opener in (seqfeed.local, reference):
        with opener(job) as loader:
            with pytest.warns(UserWarning, match="set_weights gave to 'a' still hold"):
                loader.load_state_dict(state, "now")
            got.append(list(loader))
    assert full_snapshots(got[0]) == full_snapshots(got[1])
    counts = Counter(source for source, _ in examples(got[0]))
    assert counts["a"] == pytest.approx(5 * counts["c"], abs=5)


@pytest.mark.parametrize("lost", ["cache", "files", "content"])
def test_a_removal_that_cannot_be_exact_is_refused_with_a_way_out(tmp_path, lost):
    with reference(job_of(tmp_path, "sorted", False, a=1, b=1), cache=tmp_path / "cache") as loader:
        take_steps(loader, 3)
        state = loader.state_dict()
    if lost == "content":
        write_documents(tmp_path, "b", (30, 25, 15), seed=7)
    else:
        shutil.rmtree(tmp_path / ("cache" if lost == "cache" else "b"))
    with reference(job_of(tmp_path, "sorted", False, a=1), cache=tmp_path / "cache") as loader:
        with pytest.raises(seqfeed.StateError, match=r"to remove 'b' at once.*weight = 0"):
            loader.load_state_dict(state, "now")
        assert next(iter(loader)).step == 0


@pytest.mark.long
@each_kind
@each_mode
@settings(max_examples=4)
@given(steps=st.lists(st.integers(0, 9), min_size=2, max_size=2), steers=st.booleans())
def test_added_files_join_the_current_pass(tmp_path_factory, kind, streaming, steps, steers):
    folder, sizes = tmp_path_factory.mktemp("added"), [30, 25, 15]
    source = {"streaming": streaming} | ({"interleave": 2} if streaming else {})
    job = documents_job(folder, {"a": source}, **KINDS[kind])
    with Ranks(job) as ranks:
        for count in steps:
            ranks.take(count // 2)
            if steers:
                ranks.call("set_weights", {"a": 1})
            ranks.take(count // 2)
            sizes += [20, 4]
            write_documents(folder, "a", sizes, first_file=len(sizes) - 2)
            ranks.resume(1, "now")
        tokens = all_tokens(folder, "a")
        for epochs in (1, 2):
            ranks.finish_epoch()
            counts = Counter(tokens_of(ranks.batches)["a", token] for token in tokens)
            assert counts.keys() <= {epochs, epochs - 1}
            assert counts[epochs - 1] < (16 if kind == "full steps" else 1)
            ranks.resume(1)


@each_mode
def test_files_that_are_added_between_epochs_are_in_the_next(tmp_path, streaming):
    with Ranks(documents_job(tmp_path, {"a": {"streaming": streaming}})) as ranks:
        ranks.finish_epoch(), ranks.finish_epoch()
        write_documents(tmp_path, "a", [30, 25, 15, 40], first_file=3)
        assert not ranks.resume(1, "now")
        for _ in range(2):
            ranks.batches.clear()
            ranks.finish_epoch()
            assert sorted(t for _, t in tokens_of(ranks.batches).elements()) == all_tokens(
                tmp_path, "a"
            )


def test_added_examples_are_shuffled_among_the_old(tmp_path):
    job = documents_job(tmp_path, {"a": {"sizes": (1000,)}}, {"max_rows": 10, "window": 100})
    with Ranks(job) as ranks:
        ranks.take(5)
        write_documents(tmp_path, "a", [1000, 1000], first_file=1)
        ranks.resume(1, "now")
        new = [id_ >= 1000 for _, id_ in examples(ranks.take(45))]
    assert 0.35 < sum(new) / len(new) < 0.6


@each_mode
@pytest.mark.parametrize(
    ("change", "message"),
    [("first", "list them after the old ones"), ("filter", "old ones give other examples")],
)
def test_added_files_that_cannot_be_followed_are_refused(tmp_path, streaming, change, message):
    source = {"streaming": streaming}
    with reference(documents_job(tmp_path, {"a": source}, fields={"ids": {}})) as loader:
        take_steps(loader, 3)
        state = loader.state_dict()
    job = documents_job(
        tmp_path, {"a": source}, fields={"ids": {"min_length": 3 * (change == "filter")}}
    )
    shutil.copy(
        tmp_path / "a/001.jsonl.gz", tmp_path / f"a/00{'0-' if change == 'first' else 9}.jsonl.gz"
    )
    with reference(job) as loader, pytest.raises(seqfeed.StateError, match=message):
        loader.load_state_dict(state, "now")


def test_with_the_same_job_it_is_a_plain_resume(tmp_path):
    job = documents_job(tmp_path)
    with reference(job) as loader, reference(job) as other:
        take_steps(loader, 3)
        other.load_state_dict(loader.state_dict(), "now")
        assert full_snapshots(other) == full_snapshots(loader)


def test_within_a_step_it_starts_a_new_one(tmp_path):
    with reference(job_of(tmp_path, "sorted", False, a=1, b=1), per_step=2) as loader:
        batches, state = [next(iter(loader))], loader.state_dict()
    with reference(job_of(tmp_path, "sorted", False, a=1, b=3), per_step=2) as loader:
        loader.load_state_dict(state, "now")
        batches += loader
    assert [batch.step for batch in batches[:4]] == [0, 1, 1, 2]
    assert_passes_whole(tmp_path, batches, "a")


def test_true_warns_how_long_the_old_mix_lasts(tmp_path):
    with Ranks(job_of(tmp_path, "stored", False, a=1, b=1)) as ranks:
        ranks.take(3)
        job_of(tmp_path, "stored", False, a=1, b=0)
        (warning,) = ranks.resume(1, True)
        later = ranks.take(30)
    lasts = max(n for n, batch in enumerate(later, 1) if "b" in batch.sources)
    assert f"the old mix goes on for {lasts} more steps" in warning


@each_mode
def test_true_keeps_what_was_put_back(tmp_path, streaming):
    with Ranks(job_of(tmp_path, "packed", streaming, a=1, b=1)) as ranks:
        ranks.take(5)
        ranks.call("set_weights", {"b": 0})
        ranks.take(2)
        job_of(tmp_path, "packed", streaming, c=1, b=1, a=2)
        assert any("'b' still hold" in each for each in ranks.resume(1, True))
        ranks.finish_epoch()
        ranks.call("set_weights", {"b": 1})
        assert_nothing_lost_or_repeated(tmp_path, ranks, "packed", "abc")


def test_another_word_is_refused(tmp_path):
    with reference(documents_job(tmp_path)) as loader, pytest.raises(seqfeed.Error, match='"now"'):
        loader.load_state_dict(loader.state_dict(), "later")
