"""Real processes pass bundles through shared memory, or fall back, and the stream is the same."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqfeed
from seqfeed.net import shared_memory
from seqfeed_service.launch.ask import ask_status
from support.jobs import reference, snapshot, snapshots, write_job
from support.processes import SEQFEED, is_gone, running, serving, wait_until

pytestmark = pytest.mark.slow
NAME = "seqfeed-bundles-"
needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("unshare"), reason="it needs root and unshare"
)


@pytest.fixture
def job(tmp_path):
    """Its ids are too large to be narrowed, so batches need no widening."""
    ids = np.random.default_rng(0).integers(1 << 20, 1 << 30, (12_000, 100), np.int32)
    column = pa.ListArray.from_arrays(np.arange(0, ids.size + 1, 100, np.int32), ids.ravel())
    pq.write_table(pa.table({"ids": column}), tmp_path / "ids.parquet")
    batch = {"max_rows": 100, "window": 1000}
    return write_job(tmp_path, sources={"a": {"files": "ids.parquet"}}, batch=batch)


@pytest.fixture
def shared_reads(monkeypatch):
    """Whether each try to read a bundle from shared memory worked."""
    outcomes, read = [], shared_memory.Receiver.read

    def counted(receiver, reference):
        outcomes.append(bool(frames := read(receiver, reference)))
        return frames

    monkeypatch.setattr(shared_memory.Receiver, "read", counted)
    return outcomes


def expected(job, epochs=1, **ranks):
    with reference(job, **ranks) as loader:
        return snapshots(loader, epochs)


def open_files(process):
    """The entries in /proc of the memory files that a process has open. A map keeps one too."""
    found = []
    with suppress(OSError):
        for entry in Path(f"/proc/{process}/fd").iterdir():
            with suppress(OSError):
                found += [entry] * (NAME in os.readlink(entry))
    return found


def test_kept_batches_twins_and_a_far_reader_all_get_the_stream(job, shared_reads, monkeypatch):
    ranks = {"rank": 1, "world_size": 2}
    with serving(job, flags=["--memory", "8MB"]) as daemon:
        twins = [seqfeed.connect(daemon.address, **ranks) for _ in range(2)]
        monkeypatch.setattr(shared_memory, "machine", lambda: "another")
        far, got = seqfeed.connect(daemon.address, **ranks), []
        for _ in range(4):
            for spoilt, kept, sent in zip(*twins, far, strict=True):
                spoilt["ids"][:] = 0
                got.append((kept, sent))
            memory = ask_status(daemon.address, 60)["memory"]
            assert memory["shared_bytes"] <= memory["budget_bytes"]
        assert memory["shared_bytes"] > 0
        readers = ask_status(daemon.address, 60)["readers"]
        assert sorted(each["shares_memory"] for each in readers) == [False, True, True]
        for loader in (*twins, far):
            loader.close()
        wait_until(lambda: ask_status(daemon.address, 60)["memory"]["held_bytes"] > 0)
        wait_until(lambda: ask_status(daemon.address, 60)["memory"]["shared_bytes"] == 0)
    assert shared_reads.count(True) >= 2 * 4 * 12
    for own in zip(*got, strict=True):
        assert list(map(snapshot, own)) == expected(job, epochs=4, **ranks)


def test_killed_processes_change_nothing_and_leave_nothing(job, shared_reads):
    before, got, ours = set(os.listdir("/dev/shm")), [], set()
    with tempfile.TemporaryDirectory(prefix="sf-") as folder:
        address = f"ipc://{folder}/socket"
        with serving(job, bind=address) as daemon:
            loader = seqfeed.connect(address, prefetch_bytes=1 << 20)
            got += map(snapshot, islice(loader, 25))
            assert open_files(daemon.process.pid)
            workers = daemon.children()
            ours |= {daemon.process.pid, *(each.pid for each in workers)}
            for worker in workers:
                worker.kill()
            wait_until(lambda: all(map(is_gone, workers)))
            got += map(snapshot, islice(loader, 50))
        reads = shared_reads.count(True)
        with serving(job, bind=address) as daemon, loader:
            got += map(snapshot, chain(loader, loader))
            ours |= {daemon.process.pid, *(each.pid for each in daemon.children())}
    assert got == expected(job, epochs=2)
    assert shared_reads.count(True) > reads > 0
    assert not any(map(open_files, ours))
    assert set(os.listdir("/dev/shm")) <= before


def test_a_killed_trainer_frees_what_it_held(job):
    trainer = (
        "import seqfeed, sys; l = seqfeed.connect(sys.argv[1]); b = list(l); print('!'); input()"
    )
    with serving(job) as daemon:
        command = [sys.executable, "-uc", trainer, daemon.address]
        with running(command, stdin=subprocess.PIPE) as killed:
            killed.wait_for_log("!")
            assert open_files(killed.process.pid)
        with seqfeed.connect(daemon.address) as loader:
            assert snapshots(loader) == expected(job)
        wait_until(lambda: not open_files(daemon.process.pid))


def test_without_room_bundles_take_the_socket(job, shared_reads):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    whole = expected(job)  # This fills the cache, which the limit would stop too.
    with serving(job, preexec_fn=limit_files) as daemon, seqfeed.connect(daemon.address) as loader:
        assert snapshots(loader) == whole
    assert not shared_reads


@needs_root
def test_a_full_dev_shm_does_not_matter(job, shared_reads):
    fill = "mount -t tmpfs -o size=4k none /dev/shm && head -c 4096 /dev/zero > /dev/shm/full"
    command = ["unshare", "--mount", "sh", "-c", f'{fill} && exec "$@"', "-", *SEQFEED, "serve"]
    with (
        running([*command, job, "--bind", "tcp://127.0.0.1:0", "--workers", 1]) as daemon,
        seqfeed.connect(daemon.address) as loader,
    ):
        assert snapshots(loader) == expected(job)
    assert shared_reads.count(True) >= 12


def test_a_reader_that_may_not_open_the_files_takes_the_socket(job, shared_reads, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(shared_memory, "locked", refuse)
    with serving(job, workers=1) as daemon, seqfeed.connect(daemon.address) as loader:
        assert snapshots(loader) == expected(job)
    assert shared_reads == [False, False]


@needs_root
def test_another_user_cannot_read_the_files(job):
    with serving(job, workers=1) as daemon, seqfeed.connect(daemon.address) as loader:
        next(iter(loader))
        path = open_files(daemon.process.pid)[0]
        own, other = (
            subprocess.run(["head", "-c1", path], user=user, cwd="/", capture_output=True)
            for user in (0, 65534)
        )
    assert (own.returncode, len(own.stdout)) == (0, 1)
    assert (other.returncode, other.stdout) == (1, b"")
