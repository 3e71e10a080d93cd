"""A streamed pass holds what a prepared one does, once, whatever the shards are like."""

import shutil
import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqfeed
from support.jobs import ids, read_epoch, reference, snapshots, write_job, write_pairs
from support.streaming import mixed_job, numbers, streaming_job, take, write_shards

pytestmark = pytest.mark.usefixtures("_small_blocks")
FIELDS = {"n": {}, "src": {}, "trg": {}}


@pytest.mark.long
@settings(max_examples=40)
@given(
    sizes=st.lists(st.integers(0, 50), min_size=1, max_size=9).filter(sum),
    interleave=st.integers(1, 12),
    window=st.integers(1, 90),
    suffix=st.sampled_from([".jsonl", ".jsonl.gz"]),
)
def test_each_epoch_is_one_pass(tmp_path_factory, sizes, interleave, window, suffix):
    folder = tmp_path_factory.mktemp("job")
    source = {"files": write_shards(folder, "b", sizes, suffix), "interleave": interleave}
    job = streaming_job(folder, [1], source, {"max_rows": 4, "window": window})
    with reference(job) as loader:
        epochs = [list(loader) for _ in range(2)]
    pairs = [sorted(zip(numbers(each), ids(each), strict=True)) for each in epochs]
    assert [n for n, _ in pairs[0]] == list(range(sum(sizes)))
    assert pairs[0] == pairs[1], "an example keeps its id"
    assert len(set(ids(epochs[0]))) == sum(sizes)


def test_each_pass_and_seed_has_an_order_of_its_own(tmp_path):
    orders = []
    for seed in (0, 1):
        with reference(streaming_job(tmp_path, seed=seed)) as loader:
            orders += [tuple(numbers(loader)) for _ in range(3)]
    assert len(set(orders)) == 6


def test_the_stream_is_the_same_from_a_warm_cache_and_after_a_move(tmp_path):
    (tmp_path / "here").mkdir()
    job = streaming_job(tmp_path / "here")
    with reference(job) as cold, reference(job) as warm:
        expected = snapshots(cold, 2)
        assert snapshots(warm, 2) == expected
    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copy)
    with reference(tmp_path / "there/train.toml") as moved:
        assert snapshots(moved, 2) == expected


@pytest.mark.parametrize("keys", [{"order": "stored"}, {"evaluate": True}])
def test_the_stored_order_is_that_of_the_files(tmp_path, keys):
    batches = read_epoch(streaming_job(tmp_path, **keys))
    assert numbers(batches) == list(range(165))
    assert seqfeed.in_order((each, each["n"].tolist()) for each in batches) == list(range(165))


def test_set_epoch_needs_no_earlier_pass(tmp_path):
    job = streaming_job(tmp_path)
    with reference(job) as straight, reference(job) as jumping:
        epochs = [numbers(straight) for _ in range(4)]
        for epoch in (3, 1, 2, 0):
            jumping.set_epoch(epoch)
            assert numbers(jumping) == epochs[epoch]
        jumping.set_epoch(10**9)
        assert sorted(numbers(jumping)) == list(range(165))


FUNCTIONS = """
def odd(record, context):
    return record | {"trg": [len(record["src"])]} if record["n"] % 2 else None

def with_id(record, context):
    return record | {"n": context.id}

def longer(example, context):
    return example | {"src": [*example["src"], 7]}
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("source", "keys"),
    [
        ({}, {"fields": FIELDS | {"src": {"min_length": 3}, "trg": {"max_length": 8}}}),
        ({}, {"fields": FIELDS | {"src": {"max_length": 4, "too_long": "crop"}}}),
        ({"max_length_ratio": 1.5}, {}),
        ({"split": [0.2, 0.7], "split_by": "n"}, {}),
        ({"key": "n", "keep_keys": "keys.txt"}, {}),
        ({"key": "n", "join": [{"files": "more.tsv", "key": "n", "missing": "drop"}]}, {}),
        ({}, {"prepare": [{"call": "functions:odd"}]}),
        ({}, {"transform": [{"call": "functions:longer"}]}),
        ({}, {"fields": {"n": {}, "src": {}}, "chunk": {"field": "src", "length": 3}}),
    ],
)
def test_a_pass_has_the_rows_of_the_prepared_source(tmp_path, source, keys):
    (tmp_path / "functions.py").write_text(FUNCTIONS)
    (tmp_path / "keys.txt").write_text("".join(f"{n}\n" for n in range(70, 165, 3)))
    (tmp_path / "more.tsv").write_text("n\tk\n" + "".join(f"{n}\tx{n}\n" for n in range(90)))

    def rows(**mode):
        batches = read_epoch(streaming_job(tmp_path, source=source | mode, **keys))
        return Counter(
            repr(
                [
                    (k, v[row][: b.lengths[k][row]] if k in b.lengths else v[row])
                    for k, v in b.items()
                ]
            )
            for b in batches
            for row in range(b.size)
        )

    assert rows() == rows(streaming=None, interleave=None)
    assert len(rows()) > 20


@pytest.mark.parametrize(
    "keys", [{"pack": {"field": "src", "length": 16}}, {"concat": {"max_segments": 3}}]
)
def test_regrouping_keeps_every_token(tmp_path, keys):
    def tokens(**mode):
        job = streaming_job(tmp_path, source=mode, fields={"src": {}}, **keys)
        return Counter(t for batch in read_epoch(job) for t in batch["src"].ravel().tolist() if t)

    assert tokens() == tokens(streaming=None, interleave=None)


def test_a_prepare_function_sees_the_id_that_the_batch_has(tmp_path):
    (tmp_path / "functions.py").write_text(FUNCTIONS)
    batches = read_epoch(streaming_job(tmp_path, prepare=[{"call": "functions:with_id"}]))
    assert numbers(batches) == ids(batches)


def test_drop_last_drops_only_the_rest_of_a_pass(tmp_path):
    job = streaming_job(tmp_path, batch={"max_rows": 8, "window": 32, "drop_last": True})
    assert len(set(found := numbers(read_epoch(job)))) == len(found) == 160


def test_epochs_of_a_mix_have_exact_shares_and_whole_passes(tmp_path):
    batch = {"max_rows": 4, "window": 24, "sort": False, "shuffle": False}
    with reference(mixed_job(tmp_path, epoch_size=200, batch=batch)) as loader:
        epochs = [list(loader) for _ in range(4)]
    for each in epochs:
        assert Counter(s for batch in each for s in batch.sources) == {"a": 125, "b": 25, "c": 50}
    for source, size in (("a", 165), ("b", 30), ("c", 17)):
        seen = [n for each in epochs for n in numbers(each, source)]
        passes = np.reshape(seen[: len(seen) // size * size], (-1, size))
        assert len(passes) >= 3
        assert (np.sort(passes) == np.arange(size)).all()


def test_set_epoch_walks_to_an_epoch_of_a_mix(tmp_path):
    job = mixed_job(tmp_path, epoch_size=90, mix={"by": "src"})
    with reference(job) as straight, reference(job) as jumping:
        epochs = [ids(straight) for _ in range(5)]
        for epoch in (4, 1, 3):
            jumping.set_epoch(epoch)
            assert ids(jumping) == epochs[epoch]
            jumping.set_epoch(epoch)
            next(iter(jumping))


@pytest.mark.long
def test_shares_by_tokens_hold_though_lengths_differ_between_shards(tmp_path):
    write_shards(tmp_path, "a", [300] * 4, longest=4)
    long = write_shards(tmp_path, "long", [300] * 4, longest=60)
    sources = {
        "a": {"files": ["a/*", long], "streaming": True, "interleave": 1, "weight": 3},
        "b": {"files": write_pairs(tmp_path, "b", 500), "weight": 1},
    }
    keys = {"mix": {"by": "src"}, "batch": {"max_rows": 50, "window": 200}}
    tokens = Counter()
    with reference(write_job(tmp_path, sources=sources, fields={"src": {}}, **keys)) as loader:
        for batch in take(loader, 100):
            for source, length in zip(batch.sources, batch.lengths["src"].tolist(), strict=True):
                tokens[source] += length
    assert tokens["a"] / tokens.total() == pytest.approx(0.75, abs=0.02)


def test_a_schedule_acts_at_its_example(tmp_path):
    schedule = [{"after": 80, "weights": {"a": 0, "b": 0, "c": 1}}]
    job = mixed_job(tmp_path, mix={"schedule": schedule}, batch={"max_rows": 2, "window": 48})
    with reference(job) as loader:
        sources = [source for batch in take(loader, 100) for source in batch.sources]
    assert Counter(sources[:80]) == {"a": 50, "b": 10, "c": 20}
    assert set(sources[80:]) == {"c"}


def test_a_mix_without_epoch_size_is_endless(tmp_path):
    with reference(mixed_job(tmp_path)) as loader:
        assert len(take(loader, 300)) == 300
        assert loader.typical_tokens("src") > 0
        with pytest.raises(seqfeed.JobError, match="endless; set epoch_size"):
            loader.estimate_steps()
        with pytest.raises(seqfeed.StateError, match="endless; set epoch_size"):
            loader.set_epoch(1)


@pytest.mark.long
def test_steps_are_estimated_and_not_counted(tmp_path):
    job = streaming_job(tmp_path, [200] * 30)
    with reference(job) as loader:
        assert loader.estimate_steps() == pytest.approx(len(list(loader)), rel=0.15)
        with pytest.raises(seqfeed.JobError, match=r"count_steps.*sources\.a\.streaming"):
            loader.count_steps()


def test_an_evaluation_tells_what_it_left_out(tmp_path):
    job = streaming_job(tmp_path, evaluate=True, fields=FIELDS | {"src": {"min_length": 4}})
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        kept = len(numbers(read_epoch(job)))
    (warning,) = heard
    assert f"evaluate leaves out {165 - kept} examples (src is too short)" in str(warning.message)


@pytest.mark.long
def test_classes_that_are_stored_in_turn_meet_in_batches(tmp_path):
    def classes_in_a_batch(interleave):
        source, batch = {"interleave": interleave}, {"max_rows": 128, "window": 128}
        job = streaming_job(tmp_path, [100] * 200, source, batch)
        with reference(job) as loader:
            return np.median([len(set(each["n"] // 1000)) for each in take(loader, 20)])

    assert classes_in_a_batch(None) >= 8
    assert classes_in_a_batch(200) == 20
