"""Limits, steps, fillers and the `[batch]` switches."""

import numpy as np
import pytest

import seqfeed
from seqfeed_service.batching import bundles
from seqfeed_service.plan import route
from support.jobs import (
    ids,
    pairs_job,
    read_epoch,
    reference,
    rows,
    snapshots,
    write_job,
    write_jsonl,
)


def job_of(folder, lengths, order="stored", **batch):
    files = write_jsonl(folder / "a.jsonl", [{"x": [7] * n} for n in lengths])
    return write_job(folder, order=order, sources={"a": {"files": files}}, batch=batch)


def sizes(job, **options):
    return [batch.size for batch in read_epoch(job, **options)]


def test_step_totals_and_loss_scale_cover_all_ranks(tmp_path):
    job = pairs_job(tmp_path)
    ranks = [read_epoch(job, rank=rank, world_size=2, per_step=6) for rank in range(2)]
    assert [batch.ends_step for batch in ranks[0]] == [False, False, True] * (len(ranks[0]) // 3)
    for step in range(len(ranks[0]) // 3):
        batches = [batch for own in ranks for batch in own if batch.step == step]
        tokens = sum(int(batch.lengths["trg"].sum()) for batch in batches)
        assert len(batches) == 6
        for batch in batches:
            assert batch.step_tokens["trg"] == tokens
            assert batch.step_examples == sum(each.size for each in batches)
            assert batch.loss_scale("trg") == 2 / tokens


def test_fillers_stand_in_when_there_are_fewer_examples_than_ranks(tmp_path):
    job = job_of(tmp_path, [3, 5], max_tokens=100)
    batches = [batch for rank in range(3) for batch in read_epoch(job, rank=rank, world_size=3)]
    assert [(batch.ids.tolist(), batch.filler) for batch in batches] == [
        ([0], False),
        ([1], False),
        ([-1], True),
    ]
    filler = batches[2]
    assert filler["x"].tolist() == [[7] * 5]
    assert (filler.loss_scale("x"), filler.step_tokens, filler.step_examples) == (0, {"x": 8}, 2)
    assert (filler.labels("x") == -100).all()


def test_three_ranks_with_skewed_lengths_get_equal_counts_and_each_example_once(tmp_path):
    job = job_of(tmp_path, [90, 95, 99] + [2] * 200, "shuffle", max_tokens=100, window=70)
    ranks = [read_epoch(job, rank=rank, world_size=3) for rank in range(3)]
    assert len({len(own) for own in ranks}) == 1
    assert sorted(ids(batch for own in ranks for batch in own)) == list(range(203))


def test_balance_leaves_no_runt_and_joins_a_short_last_window(tmp_path):
    assert sizes(job_of(tmp_path, [10] * 21, max_tokens=100)) == [10, 10, 1]
    assert sorted(sizes(job_of(tmp_path, [10] * 21, max_tokens=100, balance=True))) == [5, 6, 10]
    assert sizes(job_of(tmp_path, [10] * 24, max_tokens=80, window=20)) == [8, 8, 4, 4]
    assert sizes(job_of(tmp_path, [10] * 24, max_tokens=80, window=20, balance=True)) == [8, 8, 8]


@pytest.mark.parametrize("per_step", [1, 3, 8])
def test_no_batch_is_under_a_quarter_full(tmp_path, per_step):
    job = pairs_job(tmp_path, {"a": 3000}, {"max_tokens": 400, "window": 450})
    fullest = [max(b["src"].size, b["trg"].size) for b in read_epoch(job, per_step=per_step)]
    assert 100 <= min(fullest) <= max(fullest) <= 400


def test_batches_limited_by_rows_alone_stay_full(tmp_path):
    job = job_of(tmp_path, [3] * 100, "shuffle", max_rows=8, window=20, shuffle=False)
    assert sizes(job) == [8] * 12 + [4]
    assert sizes(job, per_step=2) == [8] * 12 + [2, 2]


@pytest.mark.parametrize("order", ["stored", "sorted"])
@pytest.mark.parametrize("window", [4, 100])
def test_drop_last_chooses_before_sorting(tmp_path, order, window):
    job = job_of(
        tmp_path, [9, 8, 1, 2, 3, 4, 5, 6, 7, 1], order, max_rows=2, drop_last=True, window=window
    )
    assert sorted(ids(read_epoch(job, per_step=2))) == list(range(8))


def test_sort_and_shuffle_are_separate_switches(tmp_path):
    lengths = [n * 7 % 31 + 1 for n in range(31)]

    def seen(**batch):
        batches = read_epoch(job_of(tmp_path, lengths, max_rows=1, **batch))
        return [batch["x"].size for batch in batches]

    assert seen() == lengths
    assert seen(sort=True) == sorted(lengths, reverse=True)
    assert seen(shuffle=True) != lengths
    assert sorted(seen(shuffle=True)) == sorted(lengths)


def test_limits_by_field(tmp_path):
    files = write_jsonl(
        tmp_path / "a.jsonl", [{"src": [1] * 10, "trg": [1] * (1 + n % 2)} for n in range(12)]
    )

    def cut(**batch):
        return sizes(
            write_job(tmp_path, order="stored", sources={"a": {"files": files}}, batch=batch)
        )

    assert cut(max_tokens=30) == [3] * 4
    assert cut(max_tokens={"trg": 8}) == [4] * 3
    assert cut(max_unpadded_tokens=50) == [5, 5, 2]
    assert cut(max_unpadded_tokens={"trg": 9}) == [6, 6]
    assert cut(max_tokens=50, max_rows=2) == [2] * 6
    assert cut(fit=[[5, 9], [10, 4], [20, 1]]) == [4] * 3


def test_pad_multiple_counts_towards_the_limit(tmp_path):
    batches = read_epoch(job_of(tmp_path, [5] * 6, max_tokens=30, pad_multiple=8))
    assert [batch["x"].shape for batch in batches] == [(3, 8), (3, 8)]


@pytest.mark.parametrize(
    "limit", [{"max_tokens": 10}, {"max_unpadded_tokens": 10}, {"fit": [[5, 2]]}]
)
def test_a_row_over_the_limit_is_a_batch_of_one_with_a_warning(tmp_path, limit):
    with pytest.warns(UserWarning, match="over the batch limit"):
        assert sizes(job_of(tmp_path, [2, 50, 2, 2], **limit)) == [1, 1, 2]


def test_shapes_give_every_batch_of_a_step_one_of_a_few_shapes(tmp_path):
    job = pairs_job(tmp_path, {"a": 101}, {"max_tokens": 96, "shapes": [8, 16, 32], "window": 50})
    ranks = [read_epoch(job, rank=rank, world_size=3) for rank in range(3)]
    for step in zip(*ranks, strict=True):
        (shape,) = {batch[field].shape for batch in step for field in ("src", "trg")}
        assert shape in [(12, 8), (6, 16), (3, 32)]
    batches = [batch for own in ranks for batch in own]
    assert rows(batches, "src") == rows(read_epoch(pairs_job(tmp_path, {"a": 101})), "src")
    empty = np.concatenate([b.lengths["src"][b.ids < 0] for b in batches if not b.filler])
    assert len(empty)
    assert not empty.any()
    with pytest.raises(seqfeed.DataError, match=r"longest of batch\.shapes is 8"):
        read_epoch(pairs_job(tmp_path, batch={"max_tokens": 96, "shapes": [8]}))


def test_the_world_size_must_divide_per_step(tmp_path):
    job = pairs_job(tmp_path, batch={"max_tokens": 99, "per_step": 4})
    with reference(job, 0, 2) as loader, reference(job, 0, 3, per_step=6) as other:
        assert (loader.per_step, other.per_step) == (4, 6)
    with pytest.raises(seqfeed.JobError, match="world size, 3, must divide per_step, 4"):
        reference(job, 0, 3)


def test_parts_and_bundles_do_not_show_in_the_stream(tmp_path, monkeypatch):
    job = pairs_job(tmp_path, {"a": 150, "b": 50})
    with reference(job, 1, 2, per_step=4) as loader:
        whole = snapshots(loader, 2)
    monkeypatch.setattr(route, "_PART_BYTES", 700)
    monkeypatch.setattr(bundles, "BUNDLE_BYTES", 300)
    with reference(job, 1, 2, per_step=4) as loader:
        assert snapshots(loader, 2) == whole


def test_steps_are_counted_and_estimated(tmp_path):
    job = pairs_job(tmp_path, {"a": 2000}, {"max_tokens": 200, "window": 200})
    with reference(job, per_step=2) as loader:
        counted, estimated, typical = (
            loader.count_steps(),
            loader.estimate_steps(),
            loader.typical_tokens("trg"),
        )
        steps = [batch.step_tokens["trg"] for batch in loader if batch.ends_step]
        assert counted == len(steps)
        assert estimated == pytest.approx(counted, rel=0.05)
        assert typical == pytest.approx(np.mean(steps), rel=0.05)
        assert loader.typical_tokens("trg") == typical
        with pytest.raises(seqfeed.Error, match="src, trg"):
            loader.typical_tokens("target")
