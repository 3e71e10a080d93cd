"""Preparing once, and a cache that may be shared, pruned, damaged or too small."""

import errno
import gzip
import os
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest

import seqfeed
from seqfeed_service.batching import dataset
from seqfeed_service.batching.dataset import Dataset
from seqfeed_service.cache import claims, entry
from seqfeed_service.cache.cache import Cache
from seqfeed_service.cache.folder import cache_folder, stored_blocks
from seqfeed_service.job.resolve import resolve
from seqfeed_service.plan.span_shuffle import permute_by_spans
from seqfeed_service.prepare import block_reader, units
from seqfeed_service.prepare.preparer import Preparer
from seqfeed_service.util import retries
from support.jobs import (
    ids,
    pairs_job,
    read_epoch,
    reference,
    snapshots,
    write_job,
    write_jsonl,
    write_pairs,
)
from support.processes import run_seqfeed


@pytest.fixture
def root():
    return Path(os.environ["SEQFEED_CACHE"])


@pytest.fixture
def builds(monkeypatch):
    """The shard and first record of each block that is built."""
    built, make_block = [], units.make_block

    def spy(pieces, *args):
        built.append((Path(pieces[0].shard.files[0].path).name, pieces[0].first_in_shard))
        return make_block(pieces, *args)

    monkeypatch.setattr(units, "make_block", spy)
    return built


def stream(job, epochs=1, **options):
    with reference(job, **options) as loader:
        return snapshots(loader, epochs)


def sharded_job(folder, shards, size=100, **source):
    (folder / "d").mkdir(exist_ok=True)
    for shard in range(shards):
        write_pairs(folder / "d", f"part{shard}", size, seed=shard)
    return write_job(
        folder, sources={"a": {"files": "d", **source}}, batch={"max_rows": 25, "window": 50}
    )


def test_data_is_tokenized_once_whatever_the_filters_or_file_times(tmp_path, builds):
    def job(**field):
        sources = {"a": {"files": "a.jsonl"}}
        return write_job(
            tmp_path,
            fields={"x": {"tokenizer": "bytes"} | field},
            sources=sources,
            batch={"max_rows": 9},
        )

    write_jsonl(tmp_path / "a.jsonl", [{"x": "a"}, {"x": "abc"}])
    assert len(ids(read_epoch(job()))) == 2
    os.utime(tmp_path / "a.jsonl", (5, 5))
    assert ids(read_epoch(job(max_length=2))) == [0]
    assert len(builds) == 1
    assert read_epoch(job(max_length=3, bos=True))[0]["x"].tolist() == [[257, 97, 258]]
    write_jsonl(tmp_path / "a.jsonl", [{"x": "b"}, {"x": "abc"}])
    os.utime(tmp_path / "a.jsonl", (5, 5))  # The same size and time, as `cp -p` may leave.
    assert read_epoch(job(max_length=2))[0]["x"].tolist() == [[98, 258]]


def test_two_workers_divide_one_large_file_and_blocks_do_not_show(tmp_path, monkeypatch, builds):
    lines = "".join(f"{n:07d}{'x' * 1000}\tb\n" for n in range(13_000))
    (tmp_path / "a.tsv.gz").write_bytes(gzip.compress(lines.encode(), 1))
    sources = {"a": {"files": "a.tsv.gz", "columns": ["x", "y"]}}
    job = write_job(tmp_path, sources=sources, batch={"max_rows": 5000})
    whole = stream(job, cache=tmp_path / "whole")
    monkeypatch.setattr(units, "BLOCK_BYTES", 1)
    builds.clear()
    datasets = [Dataset(Cache(None), resolve(job)) for _ in range(2)]
    workers, done = [Preparer(each.cache, each.prepared) for each in datasets], Counter()
    while workers:
        worker, before = workers.pop(0), len(builds)
        if worker.step():
            workers.append(worker)
        done[worker] += len(builds) - before
    assert (len(set(builds)), sorted(done.values())) == (4, [2, 2])
    assert stream(job) == whole


def test_a_mistake_in_a_large_file_shows_before_it_is_hashed(tmp_path, root, monkeypatch):
    monkeypatch.setattr(units, "CHECKED_FIRST_BYTES_MIN", 1)
    with pytest.raises(seqfeed.JobError, match="no column 'source'"):
        reference(pairs_job(tmp_path, fields={"source": {}}))
    assert not list(root.glob("*/hashes/*"))
    assert len(ids(read_epoch(pairs_job(tmp_path)))) == 200


def test_the_work_of_a_frozen_worker_is_done_again(tmp_path, monkeypatch):
    job = pairs_job(tmp_path)
    (unit,) = Dataset(Cache(None), resolve(job)).sources[0].units
    monkeypatch.setattr(claims, "PATIENCE_S", 0.05)
    with claims.Claim(Cache(None), unit.block_name(0)) as claim:
        assert claim.is_mine
        assert len(ids(read_epoch(job))) == 200


@pytest.mark.long
def test_ten_thousand_shards_make_one_block_and_hold_no_file_open(tmp_path, root):
    (tmp_path / "d").mkdir()
    for shard in range(10_000):
        (tmp_path / f"d/{shard}.txt").write_text(f"{shard}\n")
    job = write_job(
        tmp_path, order="stored", sources={"a": {"files": "d"}}, batch={"max_rows": 10_000}
    )
    before = psutil.Process().num_fds()
    with reference(job) as loader:
        assert next(iter(loader))["text"] == list(map(str, range(10_000)))
        assert psutil.Process().num_fds() <= before + 2
    assert len(stored_blocks(root)) == 1


@pytest.mark.parametrize("kind", ["blocks", "summaries", "indexes", "hashes"])
@pytest.mark.parametrize("damage", ["flip", "cut", "empty", "remove"])
def test_a_damaged_entry_is_built_again_and_never_served(tmp_path, root, kind, damage):
    job = pairs_job(tmp_path)
    expected = stream(job)
    for path in list(root.glob(f"*/{kind}/*")):
        content, status = bytearray(path.read_bytes()), path.stat()
        content[len(content) // 3] ^= 1
        path.unlink()
        if damage != "remove":
            path.write_bytes({"flip": content, "cut": content[:-9], "empty": b""}[damage])
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    for path in root.glob("*/indexes/*") if kind == "summaries" else ():
        path.unlink()  # Or the summaries would not be read.
    assert stream(job) == expected


def test_an_entry_that_was_written_to_is_verified_past_the_budget(tmp_path):
    path = tmp_path / "entry"
    entry.write_entry(path, tmp_path, "meta", {"a": np.arange(100)})
    assert entry.read_entry(path, verify=False).arrays["a"].tolist() == list(range(100))
    with path.open("r+b") as file:
        file.write(b"\1")
    assert entry.read_entry(path, verify=False) is None


def test_a_full_disk_is_reported_and_leaves_nothing_half_written(tmp_path, root, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    job = pairs_job(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(seqfeed.Unavailable, match="disk is full"):
            reference(job)
    assert [path for path in root.rglob("*") if path.is_file()] == []
    assert len(ids(read_epoch(job))) == 200


def test_an_io_fault_is_retried_and_never_skipped(tmp_path, monkeypatch):
    read_shard, failures = block_reader.read_shard, [2]

    def flaky(*args):
        if failures[0]:
            failures[0] -= 1
            raise OSError(errno.EIO, "Input/output error")
        return read_shard(*args)

    monkeypatch.setattr(block_reader, "read_shard", flaky)
    monkeypatch.setattr(retries, "RETRY_WAITS_S", (0, 0))
    job = pairs_job(tmp_path, on_error="skip")
    assert len(ids(read_epoch(job))) == 200
    failures[0] = 3
    with pytest.raises(seqfeed.Unavailable, match="Input/output error"):
        reference(job, cache=tmp_path / "other")


def test_a_file_that_changes_under_a_job_is_refused_but_a_touched_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "_RECHECK_S", -1)
    with reference(pairs_job(tmp_path)) as loader:
        os.utime(tmp_path / "a.jsonl", (1, 1))
        assert len(ids(loader)) == 200
        write_pairs(tmp_path, "a", 200, seed=5)
        with pytest.raises(seqfeed.DataError, match=r"a\.jsonl changed under the running job"):
            list(loader)


def test_a_span_shuffle_is_a_permutation_for_any_range():
    edges = np.array([0, 5, 5, 9, 30, 31, 50])
    whole = permute_by_spans(0, 150, edges, 2, seed=7)
    assert [sorted(each) for each in whole.reshape(3, 50).tolist()] == [list(range(50))] * 3
    assert len({tuple(each) for each in whole.reshape(3, 50).tolist()}) == 3
    assert np.array_equal(permute_by_spans(17, 121, edges, 2, seed=7), whole[17:121])
    assert whole[:8].tolist() == [38, 37, 6, 41, 40, 31, 46, 48]


@pytest.mark.long
def test_a_corpus_several_times_the_cache_streams_without_thrashing(
    tmp_path, root, monkeypatch, builds
):
    monkeypatch.setattr(units, "UNIT_BYTES", 1)
    job = sharded_job(tmp_path, 24, shuffle_span=3)
    expected = stream(job, 2, cache=tmp_path / "large")
    limit = sum(block.size_bytes for block in stored_blocks(tmp_path / "large")) // 4
    cache_folder(root, limit)
    with reference(job) as loader:
        builds.clear()
        got = snapshots(loader, 1)
        assert 18 <= len(builds) == len(set(builds))
        got += snapshots(loader, 2)
    assert got == expected
    assert max(Counter(builds).values()) <= 2
    assert sum(block.size_bytes for block in stored_blocks(root)) <= limit
    shards = [{n // 100 for n in batch[2][0]} for batch in got[:12]]
    assert len(set().union(*shards)) == 3


def test_a_cache_too_small_for_a_window_says_so_and_still_gives_the_stream(
    tmp_path, root, monkeypatch, caplog
):
    monkeypatch.setattr(units, "UNIT_BYTES", 1)
    job = sharded_job(tmp_path, 6)
    cache_folder(root, 10_000)
    assert stream(job) == stream(job, cache=tmp_path / "large")
    assert "shuffle_span" in caplog.text


def test_the_cache_command_lists_and_prunes_the_least_recently_used(tmp_path, root):
    old, new = (
        pairs_job(tmp_path, {"x": 100}, name="old"),
        pairs_job(tmp_path, {"y": 101}, name="new"),
    )
    expected = [stream(job) for job in (new, old, new)]
    cache_folder(root, 10**9)
    listed = run_seqfeed("cache").stdout.splitlines()
    assert [
        "source y of new" in listed[0],
        "source x of old" in listed[1],
        "limit 1.0 GB" in listed[2],
    ] == [True] * 3
    pruned = run_seqfeed(
        "cache", "--prune", stored_blocks(root)[-1].size_bytes, "--no-limit"
    ).stdout
    assert ("of new" in pruned, "of old" in pruned, "no limit" in pruned) == (True, False, True)
    assert stream(old) == expected[1]


def test_the_looks_at_the_cache_grow_in_step_with_the_sources(tmp_path, monkeypatch):
    looks, stat = Counter(), os.stat
    for count in (30, 120):
        (folder := tmp_path / str(count)).mkdir()
        job = pairs_job(folder, {f"s{n}": 2 for n in range(count)}, {"max_rows": 999})
        read_epoch(job)
        with monkeypatch.context() as patch:
            patch.setattr(os, "stat", lambda *a, n=count, **k: looks.update([n]) or stat(*a, **k))
            read_epoch(job)
    assert 120 < looks[120] < 4.5 * looks[30]
