"""Orders. The literal ones are public: if one changes, users' runs no longer repeat."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqfeed
from seqfeed_service.util.hashing import permute, permute_passes, seed_of
from support.jobs import examples, ids, pairs_job, read_epoch, reference, write_job, write_jsonl

DRAWN = {"max_rows": 50, "sort": False, "shuffle": False}


def correlation(a, b):
    return abs(np.corrcoef(np.argsort(a), np.argsort(b))[0, 1])


def test_the_permutations_are_pinned():
    key = seed_of("shuffle", 0, "a")
    assert permute_passes(0, 12, 6, key).tolist() == [5, 1, 4, 3, 2, 0, 4, 0, 2, 5, 3, 1]
    assert permute_passes(999_997, 1_000_003, 1_000_000, key).tolist() == [
        591813,
        50608,
        646831,
        929959,
        181496,
        481842,
    ]


def test_a_whole_stream_is_pinned(tmp_path):
    def write(name, count):
        records = [
            {"src": [1] * (1 + n * 7 % 9), "trg": [1] * (1 + n * 5 % 7)} for n in range(count)
        ]
        return write_jsonl(tmp_path / f"{name}.jsonl", records)

    sources = {
        "a": {"files": write("a", 9), "weight": 2},
        "b": {"files": write("b", 15), "weight": 1},
    }
    job = write_job(tmp_path, seed=3, sources=sources, batch={"max_tokens": 24, "window": 12})
    batches = read_epoch(job, per_step=2)
    assert [" ".join(f"{s}{n}" for s, n in examples([batch])) for batch in batches] == [
        "b11 a4 a2",
        "a7 a3 a0 b0",
        "b14 a5",
        "a1 b10 a6",
        "a8 b7 a7 b3",
        "a3 b13 a0",
        "b5 a5",
        "a1 a6 a8",
    ]


@given(st.integers(1, 30_000), st.integers(0, 2**64 - 1), st.data())
def test_any_range_of_a_permutation_agrees_with_the_whole(size, key, data):
    whole = permute(np.arange(size), size, key)
    assert np.array_equal(np.sort(whole), np.arange(size))
    start = data.draw(st.integers(0, size - 1))
    assert np.array_equal(permute(np.arange(start, size), size, key), whole[start:])


def test_a_large_permutation_shows_no_pattern():
    size = 250_000
    order = permute(np.arange(size), size, seed_of("x"))
    for lag in (1, 500):  # Neighbours in a row, and in a column, of the network's grid.
        cells = np.histogram2d(order[:-lag], order[lag:], bins=30)[0]
        assert ((cells - cells.mean()) ** 2 / cells.mean()).sum() < 1100  # 899 degrees of freedom.
    cells = np.histogram2d(np.arange(size), order, bins=30)[0]
    assert ((cells - cells.mean()) ** 2 / cells.mean()).sum() < 1100


@pytest.mark.parametrize("size", [1500, 5000])
def test_epochs_seeds_and_equal_sources_have_unrelated_orders(tmp_path, size):
    orders = []
    for seed in (0, 1):
        job = pairs_job(tmp_path, {"a": size, "b": size}, DRAWN, seed=seed)
        with reference(job) as loader:
            for drawn in (examples(loader), examples(loader)):
                orders += [[n for source, n in drawn if source == name] for name in "ab"]
    for number, order in enumerate(orders):
        assert sorted(order) == list(range(size))
        assert all(correlation(order, other) < 0.1 for other in [*orders[:number], range(size)])


def test_the_shuffle_is_over_the_whole_source_whatever_the_window(tmp_path):
    first = read_epoch(pairs_job(tmp_path, {"a": 6000}, {"max_rows": 200, "window": 200}))[0]
    assert set(first.ids // 600) == set(range(10))


def test_ids_count_through_shards_in_natural_order(tmp_path):
    (tmp_path / "d").mkdir()
    for number in (10, 2, 1):
        write_jsonl(tmp_path / f"d/part{number}.jsonl", [{"n": number}] * 2)
    (tmp_path / "d/_SUCCESS").write_text("x")
    (tmp_path / "d/part3.jsonl").touch()
    job = write_job(tmp_path, order="stored", sources={"a": {"files": "d"}}, batch={"max_rows": 9})
    (batch,) = read_epoch(job)
    assert (batch["n"].tolist(), batch.ids.tolist()) == ([1, 1, 2, 2, 10, 10], [0, 1, 2, 3, 4, 5])


@pytest.mark.parametrize(("draw", "is_stored"), [("stored", True), ("shuffle", False)])
def test_draw_sets_one_sources_order(tmp_path, draw, is_stored):
    order = "shuffle" if is_stored else "stored"
    job = pairs_job(tmp_path, {"a": (40, {"draw": draw}), "b": 40}, DRAWN, order=order)
    drawn = examples(read_epoch(job))
    assert ([n for s, n in drawn if s == "a"] == list(range(40))) == is_stored
    assert ([n for s, n in drawn if s == "b"] == list(range(40))) != is_stored


@pytest.mark.parametrize("order", ["sorted", "sorted_reverse"])
def test_a_readers_order_holds_across_windows_sources_and_the_jobs_own_shuffle(tmp_path, order):
    batch = {"max_tokens": 90, "window": 25, "sort": True, "shuffle": True}
    job = pairs_job(tmp_path, {"a": 70, "b": 90}, batch, sort_by=["trg"])
    batches = read_epoch(job, order=order)
    lengths = np.concatenate([batch.lengths["trg"] for batch in batches]).tolist()
    sign = 1 if order == "sorted" else -1
    keyed = [(sign * n, example) for n, example in zip(lengths, examples(batches), strict=True)]
    assert keyed == sorted(keyed)
    assert len(keyed) == 160


def test_a_partition_of_a_sorted_order_is_no_band_of_lengths(tmp_path):
    job = pairs_job(tmp_path, {"a": 300}, order="sorted", partition_epoch=3, sort_by="src")
    with reference(job) as loader:
        for part in range(3):
            batches = list(loader)
            lengths = np.concatenate([batch.lengths["src"] for batch in batches])
            assert sorted(ids(batches)) == list(range(100 * part, 100 * part + 100))
            assert (np.diff(lengths) >= 0).all()
            assert lengths[0] < 4 < 27 < lengths[-1]


def test_a_readers_order_that_the_mode_cannot_keep_is_refused(tmp_path):
    job = pairs_job(tmp_path, {"a": 9, "b": 9}, mix={"mode": "sequential"})
    with pytest.raises(seqfeed.JobError, match="cannot hold across sources"):
        reference(job, order="sorted_reverse")
    with pytest.raises(seqfeed.JobError, match="did you mean 'sorted'"):
        reference(job, order="sortd")
    with pytest.raises(seqfeed.JobError, match="laplace_bin"):
        reference(job, order="laplace")
