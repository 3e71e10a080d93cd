"""Real workers give the in-process stream, and stay within their bounds."""

import json
import os
import signal
from collections import Counter

import psutil
import pytest

import seqfeed
from seqfeed_service.cache.folder import cache_folder, stored_blocks
from seqfeed_service.launch.ask import ask_status
from support.jobs import reference, snapshot, snapshots
from support.processes import run_seqfeed, serving, wait_until
from support.streaming import (
    mixed_job,
    noted,
    noting,
    numbers,
    small_blocks,
    streaming_job,
    take,
)

BATCH = {"max_rows": 500, "window": 4000}
SIZES = [9000, 3000, 0, 12000, 500, 6000]  # The larger shards have several blocks.


@pytest.mark.long
@pytest.mark.parametrize("workers", [1, 3])
def test_workers_give_the_reference_stream(tmp_path, workers):
    job = streaming_job(tmp_path, SIZES, batch=BATCH, prepare=[noting(tmp_path)])
    with serving(job, workers=workers) as service:
        ranks = [seqfeed.connect(service.address, rank=r, world_size=2) for r in range(2)]
        with ranks[0], ranks[1]:
            found = [snapshots(loader, 2) for loader in ranks]
    if workers == 1:  # Idle workers may race a late block, and here one is a fifth of the data.
        assert len(noted(tmp_path)) == sum(SIZES)
    for rank in range(2):
        with reference(job, rank, 2, cache=tmp_path / "other") as loader:
            assert snapshots(loader, 2) == found[rank]


@pytest.mark.long
def test_a_mix_is_the_same_through_seeks_and_questions(tmp_path):
    job = mixed_job(tmp_path, epoch_size=150, mix={"by": "src"})

    def run(loader):
        found = [loader.estimate_steps(), list(map(snapshot, take(loader, 5)))]
        state = loader.state_dict()
        loader.set_epoch(4)
        found += [snapshots(loader, 6), loader.state_dict()]
        loader.load_state_dict(state)
        return [*found, state, snapshots(loader, 2)]

    with reference(job) as ours, seqfeed.local(job, workers=2, cache=tmp_path / "c") as served:
        assert run(served) == run(ours)


@pytest.mark.long
def test_killing_workers_changes_no_byte(tmp_path):
    job = streaming_job(tmp_path, SIZES * 2, batch=BATCH)
    with reference(job, cache=tmp_path / "other") as loader:
        expected = snapshots(loader)
    with (
        serving(job, flags=["--memory", "1MB"]) as service,
        seqfeed.connect(service.address, prefetch_bytes=0) as loader,
    ):
        found = []
        for number in range(2):
            found += map(snapshot, take(loader, 10))
            os.kill(ask_status(service.address, 30)["workers"][-number]["pid"], signal.SIGKILL)
        assert found + snapshots(loader) == expected


@pytest.mark.long
def test_a_corpus_far_over_the_limit_streams_with_flat_disk_and_descriptors(tmp_path):
    cache, limit_bytes = tmp_path / "cache", 60_000
    cache_folder(cache, limit_bytes)
    job = streaming_job(tmp_path, [200] * 30, batch={"max_rows": 50, "window": 200})
    me, seen, sizes, descriptors = psutil.Process(), Counter(), [], []
    with small_blocks(2000), reference(job, cache=cache) as loader:
        for number, batch in enumerate(batch for _ in range(2) for batch in loader):
            seen.update(numbers([batch]))
            if number % 5 == 0:
                sizes.append(sum(path.stat().st_size for path in cache.rglob("*/*/*")))
                descriptors.append(me.num_fds())
    assert seen == Counter(2 * list(range(6000)))
    assert limit_bytes / 2 < max(sizes) <= 1.05 * limit_bytes
    assert max(descriptors) - min(descriptors) <= 4
    assert sum(each.size_bytes for each in stored_blocks(cache)) <= limit_bytes


def test_without_a_limit_streamed_blocks_have_one_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr("seqfeed_service.cache.cache.STREAMED_BYTES_MAX", 8000)
    with small_blocks(), reference(mixed_job(tmp_path), cache=tmp_path / "cache") as loader:
        take(loader, 100)
    blocks = stored_blocks(tmp_path / "cache")
    assert 4000 < sum(b.size_bytes for b in blocks if b.path.parent.name == "streamed") <= 8000
    assert any(each.path.parent.name == "blocks" for each in blocks), "prepared ones are spared"


@pytest.mark.long
def test_status_tells_the_share_read_the_reach_and_the_limit(tmp_path):
    job = streaming_job(tmp_path, [1000] * 60, batch={"max_rows": 500, "window": 1000})
    with serving(job) as service, seqfeed.connect(service.address, prefetch_bytes=0) as loader:

        def stream():
            take(loader, 1)
            (found,) = ask_status(service.address, 30)["streams"]
            return found["limit"] and found

        found = wait_until(stream)
        text = run_seqfeed("status", service.address).stdout
    own = found["streaming"]["a"]
    assert (own["units"], own["shuffled_units"], own["shuffled_examples"]) == (60, 3, 3000)
    assert 0 < own["share_read"] <= 1
    assert found["limit"] == "cpu"
    assert "3,000 examples of 3 of its 60 units" in text


@pytest.mark.long
def test_inspect_says_that_it_saw_a_sample(tmp_path):
    job = streaming_job(tmp_path, [1000] * 60, batch={"max_rows": 500, "window": 1000})
    report = json.loads(run_seqfeed("inspect", job, "--json", "--steps", 6).stdout)
    own = report["sources"]["a"]["streaming"]
    assert own["examples"] == pytest.approx(60_000, rel=0.1)
    assert report["epoch"]["steps"] == pytest.approx(120, rel=0.1)
    assert (own["shuffled_units"], own["units_in_batch"]) == (3, 3)
    assert 0.05 <= own["share_read"] <= 0.15
    text = run_seqfeed("inspect", job, "--steps", 6).stdout
    assert "are of a sample" in text
    assert "within 3 of 60 units" in text
    assert "limit:    the CPU" in text
    assert "an epoch: endless" in run_seqfeed("inspect", mixed_job(tmp_path), "--steps", 3).stdout
