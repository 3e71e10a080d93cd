"""Shares, epochs and evaluation."""

from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqfeed
from seqfeed_service.plan.mix import Shares
from support.jobs import (
    examples,
    ids,
    pairs_job,
    read_epoch,
    reference,
    rows,
    write_job,
    write_jsonl,
)

DRAWN = {"max_rows": 100, "sort": False, "shuffle": False}


def counts(batches):
    return Counter(source for source, _ in examples(batches))


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=60).filter(any), st.integers(0, 10**15))
def test_counts_add_up_never_fall_and_stay_near_their_share(weights, draws):
    shares = Shares(weights)
    here, after = shares.counts(draws), shares.counts(draws + 1)
    assert sum(here) == draws
    assert all(b >= a for a, b in zip(here, after, strict=True))
    for count, weight in zip(here, weights, strict=True):
        assert abs(count - Fraction(draws * weight, sum(weights))) < 2
    assert shares.counts(3 * sum(weights)) == [3 * weight for weight in weights]


def test_shares_hold_in_every_window_after_filters(tmp_path):
    sizes = {"a": (3000, {"weight": 0.3}), "b": (1000, {"weight": 0.7})}
    fields = {"src": {"max_length": 15}, "trg": {}}
    batches = read_epoch(
        pairs_job(tmp_path, sizes, {"max_rows": 200, "window": 200}, fields=fields)
    )
    total = counts(batches)
    assert total["a"] / total.total() == pytest.approx(0.3, abs=0.001)
    assert all(abs(counts([batch])["a"] - 0.3 * batch.size) <= 15 for batch in batches[-2:])
    assert all(abs(counts([batch])["a"] - 60) <= 1 for batch in batches[:-2])


def test_a_tiny_share_is_not_rounded_away(tmp_path):
    sizes = {"big": (500, {"weight": 0.999}), "tiny": (50, {"weight": 0.001})}
    job = pairs_job(tmp_path, sizes, {"max_rows": 300, "window": 300}, epoch_size=300)
    with reference(job) as loader:
        assert counts(batch for _ in range(100) for batch in loader)["tiny"] == 30


@pytest.mark.long
def test_two_hundred_sources(tmp_path):
    sizes = {f"s{n}": (5 + n % 7, {"weight": n + 1}) for n in range(200)}
    job = pairs_job(tmp_path, sizes, {"max_tokens": 2000, "window": 7000}, epoch_size=20_100)
    with reference(job) as loader:
        head = [next(iter(loader))]
        state = loader.state_dict()
        loader.load_state_dict(state)
        assert counts([*head, *loader]) == {f"s{n}": n + 1 for n in range(200)}
    assert len(state["position"]) < 12_000


def test_half_and_half_by_tokens(tmp_path):
    sources = {
        name: {
            "files": write_jsonl(tmp_path / f"{name}.jsonl", [{"x": [1] * n}] * count),
            "weight": 1,
        }
        for name, n, count in (("short", 10, 5000), ("long", 1000, 50))
    }
    job = write_job(tmp_path, sources=sources, mix={"by": "x"}, batch={"max_tokens": 4000})
    drawn = counts(read_epoch(job))
    assert drawn["short"] * 10 == drawn["long"] * 1000


def test_shares_by_tokens_count_what_filters_and_crops_leave(tmp_path):
    sizes = {
        "a": (3000, {"weight": 1, "fields": {"src": {"max_length": 8}}}),
        "b": (2000, {"weight": 3, "fields": {"src": {"max_length": 20, "too_long": "crop"}}}),
    }
    job = pairs_job(tmp_path, sizes, {"max_tokens": 900}, fields={"src": {}}, mix={"by": "src"})
    tokens = Counter()
    for batch in read_epoch(job):
        for source, length in zip(batch.sources, batch.lengths["src"].tolist(), strict=True):
            tokens[source] += length
    assert tokens["a"] / tokens.total() == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, (100, 400)),
        ({"mix": {"temperature": 2}}, (167, 333)),
        ({"mix": {"sizes": "truncate_to_least"}}, (100, 100)),
        ({"mix": {"sizes": "pad_to_most"}}, (400, 400)),
        ({"epoch_size": 50}, (10, 40)),
        ({"partition_epoch": 4}, (25, 100)),
    ],
)
def test_what_an_epoch_holds(tmp_path, keys, expected):
    drawn = counts(read_epoch(pairs_job(tmp_path, {"a": 100, "b": 400}, DRAWN, **keys)))
    assert (drawn["a"], drawn["b"]) == expected


def test_repeat_is_rounded_down_exactly(tmp_path):
    sizes = {
        "a": (300, {"repeat": 0.41}),
        "b": (10, {"repeat": 2.55}),
        "c": 7,
        "d": (5, {"repeat": 0}),
    }
    assert counts(read_epoch(pairs_job(tmp_path, sizes, DRAWN))) == {"a": 123, "b": 25, "c": 7}


def test_every_example_is_seen_before_any_is_seen_again(tmp_path):
    with reference(pairs_job(tmp_path, {"a": 70}, DRAWN, epoch_size=30)) as loader:
        drawn = ids(batch for _ in range(7) for batch in loader)
    assert [sorted(drawn[n : n + 70]) for n in (0, 70, 140)] == [list(range(70))] * 3


def test_a_schedule_changes_the_shares_at_the_example(tmp_path):
    sizes = {
        name: (size, {"weight": 1}) for name, size in (("web1", 100), ("web2", 100), ("news", 400))
    }
    schedule = [
        {"after": 150, "weights": {"web*": 0, "web2": 1}},
        {"after": 750, "temperature": 1},
    ]
    with reference(pairs_job(tmp_path, sizes, DRAWN, mix={"schedule": schedule})) as loader:
        drawn = [source for _ in range(3) for source, _ in examples(loader)]
    assert Counter(drawn[:150]) == {"web1": 50, "web2": 50, "news": 50}
    assert Counter(drawn[150:750]) == {"web2": 300, "news": 300}
    assert Counter(drawn[750:1350]) == {"web1": 100, "web2": 100, "news": 400}


def test_under_a_sorted_order_a_schedule_waits_for_the_next_epoch(tmp_path):
    sizes = {"a": (50, {"weight": 1}), "b": (50, {"weight": 1})}
    mix = {"schedule": [{"after": 30, "weights": {"a": 0}}]}
    with reference(pairs_job(tmp_path, sizes, DRAWN, mix=mix, order="sorted")) as loader:
        assert [counts(loader), counts(loader)] == [{"a": 50, "b": 50}, {"b": 100}]


def test_a_long_filtered_stretch_does_not_end_the_epoch(tmp_path):
    files = write_jsonl(
        tmp_path / "a.jsonl", [{"x": [1] * n} for n in [2] * 4 + [20] * 500 + [2] * 4]
    )
    job = write_job(
        tmp_path,
        order="stored",
        fields={"x": {"max_length": 10}},
        sources={"a": {"files": files}},
        batch={"max_rows": 2, "window": 2},
    )
    assert ids(read_epoch(job)) == [0, 1, 2, 3, 504, 505, 506, 507]


def test_splits_never_overlap_whatever_the_seed_or_name(tmp_path):
    most, rest = ({"split": each, "split_by": "position"} for each in ([0, 0.9], [0.9, 1]))
    train = ids(read_epoch(pairs_job(tmp_path, {"a": (500, most)}, seed=1)))
    valid = ids(read_epoch(pairs_job(tmp_path, {"b": (500, rest)}, seed=2)))
    assert (len(valid), sorted(train + valid)) == (50, list(range(500)))
    assert min(valid) < 100 < 400 < max(valid)


def test_an_empty_epoch_or_an_empty_weighted_source_is_an_error(tmp_path):
    fields = {"src": {"min_length": 99}, "trg": {}}
    with pytest.raises(seqfeed.DataError, match=r"empty.*src is too short: 200"):
        reference(pairs_job(tmp_path, fields=fields))
    with pytest.raises(seqfeed.DataError, match=r"source 'b' keeps 0 .* its share"):
        reference(pairs_job(tmp_path, {"a": (5, {"weight": 1}), "b": (0, {"weight": 1})}))
    with pytest.raises(seqfeed.DataError, match="epoch 0 is empty"):
        read_epoch(pairs_job(tmp_path, {"a": 3}, {"max_rows": 4, "drop_last": True}))


def test_an_evaluation_that_extends_the_training_job(tmp_path):
    sizes = {"a": (90, {"weight": 1}), "b": (30, {"weight": 5})}
    pairs_job(tmp_path, sizes, {"max_tokens": 120, "window": 25}, epoch_size=10)
    (tmp_path / "dev").mkdir()
    job = write_job(tmp_path / "dev", "valid", extends="../train.toml", evaluate=True)
    with reference(job, per_step=3) as loader:
        first, second = list(loader), list(loader)
    assert examples(first) == examples(second)
    assert sorted(examples(first)) == [
        (s, n) for s, size in (("a", 90), ("b", 30)) for n in range(size)
    ]
    longest = [max(batch["src"].shape[1], batch["trg"].shape[1]) for batch in first]
    assert longest == sorted(longest, reverse=True)
    assert [row[0] - 1 for row in rows(first, "src")] == [*range(90), *range(30)]


def test_a_job_with_its_own_sources_inherits_no_mix_and_fails_on_long_rows(tmp_path):
    fields = {"src": {"max_length": 20}, "trg": {}}
    pairs_job(
        tmp_path, {"a": 90, "b": 30}, fields=fields, mix={"temperature": 3}, partition_epoch=2
    )
    job = write_job(tmp_path, "own", extends="train.toml", sources={"c": {"files": "b.jsonl"}})
    kept = [
        len(row) <= 20
        for row in rows(read_epoch(pairs_job(tmp_path, {"a": 90, "b": 30}, name="all")), "src")
    ]
    assert counts(read_epoch(job)) == {"c": sum(kept[90:])}
    job = write_job(tmp_path, "valid", extends="own.toml", evaluate=True)
    with pytest.raises(
        seqfeed.DataError, match=rf"b\.jsonl, line {kept[90:].index(False) + 1}: field 'src'"
    ):
        reference(job)


def test_a_child_inherits_nothing_that_would_undo_its_own_keys(tmp_path):
    pairs_job(
        tmp_path,
        {"a": 40, "b": 40},
        {"max_rows": 3, "sort": True, "shuffle": True},
        fields={"src": {"max_length": 25, "too_long": "drop"}},
        concat={"sources": ["b"], "probability": 1},
    )
    own = {"extends": "train.toml", "sources": {"dev": {"files": "a.jsonl"}}}
    batches = read_epoch(write_job(tmp_path, "child", order="sorted", **own))
    lengths = [n for batch in batches for n in batch.lengths["src"].tolist()]
    assert lengths == sorted(lengths)
    with pytest.raises(seqfeed.DataError, match="over its max_length"):
        reference(write_job(tmp_path, "child", evaluate=True, **own))


def test_a_source_that_keeps_nothing_is_a_warning(tmp_path):
    sizes = {"a": 5, "b": (5, {"fields": {"src": {"min_length": 99}}})}
    with pytest.warns(
        UserWarning, match="source 'b' keeps none of its 5 records: src is too short"
    ):
        assert counts(read_epoch(pairs_job(tmp_path, sizes, fields={"src": {}}))) == {"a": 5}


def test_an_estimate_does_not_walk_a_huge_epoch(tmp_path):
    with reference(
        pairs_job(tmp_path, batch={"max_rows": 10, "window": 50}, epoch_size=10**12)
    ) as loader:
        assert loader.estimate_steps() == 10**11
