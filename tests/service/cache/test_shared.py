"""The shared cache saves work, and nothing that befalls it changes a stream."""

import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

import seqfeed
from seqfeed_service.cache import shared
from seqfeed_service.cache.cache import Cache
from seqfeed_service.launch.ask import ask_status
from seqfeed_service.prepare import units
from support.jobs import reference, snapshots
from support.processes import SEQFEED, run_seqfeed, running, serving, wait_until
from support.streaming import noted, noting, streaming_job

MODES = {"streaming": {}, "prepared": {"streaming": None, "interleave": None}}
RECORDS = 165
both_modes = pytest.mark.parametrize("mode", MODES)


def job_of(folder, mode, *sizes, **keys):
    return streaming_job(folder, *sizes, source=MODES[mode], prepare=[noting(folder)], **keys)


def stream(job, node, shared_cache=None):
    shared_cache = job.parent / "shared" if shared_cache is None else shared_cache
    with reference(job, cache=job.parent / node, shared_cache=shared_cache) as loader:
        return snapshots(loader, 2)


def entries(folder):
    return sorted(path for path in Path(folder, "shared").rglob("*") if path.is_file())


@both_modes
@pytest.mark.parametrize("url", ["", "memory://"])
def test_a_second_node_builds_nothing(tmp_path, mode, url):
    job, location = job_of(tmp_path, mode), f"{url}{tmp_path}/shared"
    assert stream(job, "one", location) == stream(job, "two", location)
    assert len(noted(tmp_path)) == RECORDS


def test_the_variable_names_it_too(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQFEED_SHARED_CACHE", str(tmp_path / "shared"))
    with seqfeed.local(job := job_of(tmp_path, "streaming"), workers=1) as loader:
        assert snapshots(loader, 2) == stream(job, "two")
    assert len(noted(tmp_path)) == RECORDS


@pytest.mark.long
@both_modes
@pytest.mark.parametrize("harm", ["flipped", "cut", "emptied", "swapped", "removed"])
def test_a_harmed_entry_is_built_again_and_mended(tmp_path, monkeypatch, mode, harm):
    monkeypatch.setattr(units, "UNIT_BYTES", 1)
    expected = stream(job := job_of(tmp_path, mode), "one")
    contents = {path: path.read_bytes() for path in entries(tmp_path)}
    for path, other in zip(contents, reversed(contents), strict=True):
        own = contents[path]
        harmed = {"flipped": bytes([own[0] ^ 1]) + own[1:], "cut": own[:-9], "emptied": b""}
        path.write_bytes(harmed.get(harm, contents[other]))
        if harm == "removed":
            path.unlink()
    assert stream(job, "two") == expected
    built = len(noted(tmp_path))
    assert built > RECORDS
    assert stream(job, "three") == expected
    assert len(noted(tmp_path)) == built


@both_modes
def test_one_that_cannot_be_reached_is_tried_once_and_named(tmp_path, mode, caplog):
    job = job_of(tmp_path, mode)
    (tmp_path / "file").touch()
    assert stream(job, "one", tmp_path / "file/shared") == stream(job, "two", "")
    assert 1 <= len(caplog.messages) <= 2
    assert "the shared cache" in caplog.messages[0]


def test_one_that_hangs_is_given_up(tmp_path, monkeypatch, caplog):
    from fsspec.implementations.local import LocalFileSystem

    thaw = threading.Event()
    monkeypatch.setattr(LocalFileSystem, "get_file", lambda *_: thaw.wait())
    monkeypatch.setattr(shared, "PATIENCE_S", 0.1)
    cache = Cache(tmp_path / "own", tmp_path / "shared")
    try:
        assert not any(cache.fetch("blocks", str(number)) for number in range(1000))
    finally:
        thaw.set()
    assert ["it does not answer" in each for each in caplog.messages] == [True]


def test_a_function_that_asks_for_ids_is_shared_too(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "UNIT_BYTES", 1)
    (tmp_path / "ids.py").write_text("def put(r, context):\n    return r | {'id': context.id}\n")
    calls = [{"call": "ids:put"}, noting(tmp_path)]
    job = streaming_job(tmp_path, source=MODES["prepared"], prepare=calls)
    assert stream(job, "one") == stream(job, "two")
    assert len(noted(tmp_path)) == RECORDS


def many_units(folder):
    """Many prepared sources stand in for many large files, since each has a unit of its own."""
    sources = {f"s{n}": {"files": f"a/{n:03}.jsonl.gz", "weight": 1} for n in range(30)}
    own = {"files": [f"a/{n:03}.jsonl.gz" for n in range(30, 120)], "weight": 90}
    keys = {"prepare": [noting(folder)], "epoch_size": 3600, "batch": {"max_rows": 100}}
    return streaming_job(folder, [30] * 120, own, sources=sources, **keys)


@pytest.mark.long
def test_parts_together_prepare_all_and_none_twice(tmp_path):
    job, counts = many_units(tmp_path), []
    for part in range(3):
        flags = ["--cache", tmp_path / f"cpu{part}", "--shared-cache", tmp_path / "shared"]
        done = run_seqfeed("prepare", job, "--part", f"{part}/3", "--workers", 1, *flags)
        assert f"prepared part {part}/3" in done.stdout, done.stderr
        counts.append(len(noted(tmp_path)))
    assert counts == [1200, 2400, 3600]
    found = stream(job, "gpu")
    assert sorted(noted(tmp_path)) == list(range(3600))
    assert found == stream(job, "alone", "")


@pytest.mark.long
def test_prepare_shares_what_a_node_had_before(tmp_path):
    job = many_units(tmp_path)
    expected = stream(job, "one", "")
    flags = ["--cache", tmp_path / "one", "--shared-cache", tmp_path / "shared"]
    assert "all in the shared cache" in run_seqfeed("prepare", job, *flags).stdout
    assert stream(job, "two") == expected
    assert len(noted(tmp_path)) == 3600


@pytest.mark.long
def test_prepare_fails_if_it_cannot_fill_the_shared_cache(tmp_path):
    (tmp_path / "file").touch()
    done = run_seqfeed("prepare", many_units(tmp_path), "--shared-cache", tmp_path / "file/shared")
    assert done.returncode == 1
    assert "cannot write to the shared cache" in done.stderr.splitlines()[-1]


@pytest.mark.long
@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--part", "3/3"], "from 0 to N - 1"),
        (["--part", "1"], "write I/N"),
        (["--ray"], "needs --shared-cache"),
        (["--shared-cache", "nothing://x"], "cannot open nothing://x"),
        (["--shared-cache", "s3:/bucket"], "lacks a slash"),
    ],
)
def test_mistaken_flags_are_explained(tmp_path, flags, told):
    done = run_seqfeed("prepare", streaming_job(tmp_path), *flags)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert told in done.stderr


@pytest.mark.long
def test_nodes_divide_the_work_of_both_kinds_of_source(tmp_path):
    job = many_units(tmp_path)
    with serving(job, workers=0) as service, ExitStack() as stack:
        for node in range(3):
            flags = ["--cache", tmp_path / f"node{node}", "--shared-cache", tmp_path / "shared"]
            command = [*SEQFEED, "worker", service.address, "--workers", 1, *flags]
            stack.enter_context(running(command))
        wait_until(lambda: ask_status(service.address, 30)["streams"][0]["workers"] == 3)
        with seqfeed.connect(service.address) as loader:
            found = snapshots(loader, 2)
    assert len(noted(tmp_path)) <= 1.15 * 3600
    assert found == stream(job, "alone", "")


def test_pruning_takes_the_oldest_entries_and_nothing_else(tmp_path):
    expected = stream(job := job_of(tmp_path, "streaming"), "one")
    (notes := tmp_path / "shared/notes.txt").write_text("mine")
    before = {path: path.stat() for path in entries(tmp_path) if path != notes}
    half = sum(each.st_size for each in before.values()) // 2
    done = run_seqfeed("cache", "--shared-cache", tmp_path / "shared", "--prune", half)
    left = set(entries(tmp_path)) - {notes}
    assert f"in {len(left)} entries" in done.stdout
    assert 0 < sum(before[path].st_size for path in left) <= half
    gone = [before[path].st_mtime for path in before.keys() - left]
    assert max(gone) <= min(before[path].st_mtime for path in left)
    assert notes.exists()
    assert stream(job, "two") == expected
