"""Preparing fails for a reason that may pass, such as a full disk."""

import sys
from pathlib import Path

import pytest

import seqfeed
from seqfeed.net.protocol import Delivery, Failed, SessionStatus
from seqfeed_service.coordinator.work import RETRY_AFTER_S
from seqfeed_service.coordinator.workers import STALL_MAX_S
from seqfeed_service.protocol.tasks import PrepareTask, Preparing, TaskFailed
from support.jobs import pairs_job, reference, snapshots
from support.namespaces import needs_namespaces
from support.processes import run_seqfeed, running
from support.rig import Rig

FULL = "the cache's disk is full"
MODULE = """
import errno
from pathlib import Path

def write(example, context):
    if Path(__file__).with_name("full").exists():
        raise OSError(errno.ENOSPC, "No space left on device")
    return example
"""
IMPATIENT = [
    sys.executable,
    "-c",
    "from seqfeed_service.coordinator import work; work.RETRY_AFTER_S = 0.5; "
    "from seqfeed_service.cli.main import main; main()",
]


@pytest.fixture(params=[{"a"}, set()], ids=["own worker", "worker elsewhere"])
def rig(request, tmp_path):
    with Rig(pairs_job(tmp_path)) as rig:
        rig.core.workers.own = request.param
        rig.open("reader")
        yield rig


@pytest.fixture
def job(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)
    (tmp_path / "full").touch()
    return pairs_job(tmp_path, prepare=[{"call": "mine:write"}])


def fail(rig, name="a"):
    task = rig.task(name)
    rig.run(name, TaskFailed(task.incarnation, task.number, "Unavailable", FULL))


def advance(rig, done_bytes):
    task = rig.task("a")
    rig.run("a", Preparing(task.incarnation, task.number, done_bytes, 100))


def work_a_second(rig, name="a"):
    rig.signs[name].ticks += 1
    rig.wait(1)
    return rig.got("reader", SessionStatus)[-1]


def test_readers_hear_why_they_wait_and_go_on_once_there_is_room(rig):
    rig.join("a", prepare=False)
    rig.inboxes.clear()
    for _ in range(3):
        fail(rig)
        assert not rig.task("a")
        rig.wait(int(RETRY_AFTER_S) + 1)
        assert isinstance(rig.task("a"), PrepareTask)
        work_a_second(rig)
    pulses = rig.got("reader", SessionStatus)
    assert all(FULL in each.waiting_for for each in pulses)
    assert len({each.progress for each in pulses}) == 1, "the reader's timeout must run out"
    assert rig.core.report(rig.now_s)["streams"][0]["outage"] == FULL
    rig.drain("a")
    assert rig.got("reader", Delivery)
    assert not rig.got("reader", Failed)
    assert rig.core.report(rig.now_s)["streams"][0]["outage"] is None


def test_filling_an_emptied_cache_is_progress_but_failing_at_one_offset_is_not(rig):
    rig.join("a", prepare=False)
    advance(rig, 50)
    seen = []
    for done_bytes in (10, 10, 20):
        fail(rig)
        rig.wait(int(RETRY_AFTER_S) + 1)
        advance(rig, done_bytes)
        seen.append(work_a_second(rig).progress)
    assert seen[0] == seen[1] != seen[2]
    advance(rig, 60)
    assert FULL not in work_a_second(rig).waiting_for


def test_one_full_disk_does_not_hide_the_progress_of_another_worker(rig):
    for name in "ab":
        rig.join(name, prepare=False)
    fail(rig)
    first, second = work_a_second(rig, "b"), work_a_second(rig, "b")
    assert first.progress != second.progress
    assert not rig.got("reader", Failed)


def test_a_mistake_that_shows_after_the_outage_still_ends_the_job(rig):
    rig.join("a", prepare=False)
    fail(rig)
    rig.wait(int(RETRY_AFTER_S) + 1)
    rig.run("a", TaskFailed(1, rig.task("a").number, "JobError", "no such module"))
    assert [each.text for each in rig.got("reader", Failed)] == ["no such module"]


def test_storage_that_hung_at_preparing_is_tried_again(tmp_path):
    with Rig(pairs_job(tmp_path)) as rig:
        rig.open("early")
        for name in "ab":
            rig.join(name, prepare=False)
            rig.wait(int(STALL_MAX_S) + 1)
            del rig.workers[name]
        assert [each.kind for each in rig.got("early", Failed)] == ["Unavailable"]
        rig.wait(int(RETRY_AFTER_S) + 1)
        rig.join("c")
        rig.open("late")
        rig.drain("c")
        assert rig.got("late", Delivery)


@pytest.mark.long
def test_serve_outlasts_a_full_disk(job):
    with running([*IMPATIENT, "serve", job, "--bind", "127.0.0.1:0", "--workers", 1]) as service:
        service.wait_for_log(FULL)
        with seqfeed.connect(service.address, timeout=5) as loader:
            with pytest.raises(seqfeed.Unavailable, match=f"is tried again: {FULL}"):
                next(iter(loader))
            assert FULL in run_seqfeed("status", service.address, "--timeout", 60).stdout
            (job.parent / "full").unlink()
            service.wait_for_log("is ready")
            with reference(job) as expected:
                assert snapshots(loader) == snapshots(expected)


def test_prepare_ends_at_a_full_disk(job):
    ran = run_seqfeed("prepare", job, "--workers", 1)
    assert ran.returncode == 1
    assert f"seqfeed: {FULL}" in ran.stderr


@pytest.mark.slow
@needs_namespaces
def test_a_worker_is_replaced_while_a_real_disk_is_full(tmp_path):
    """The disk holds the temporary folder too, and is mounted for the service alone."""
    job, disk = pairs_job(tmp_path), tmp_path / "disk"
    disk.mkdir()
    fill = 'mount -t tmpfs -o size=1m none "$0"; cat /dev/zero >"$0/filler"; TMPDIR=$0 exec "$@"'
    serve = [*IMPATIENT, "serve", job, "--bind", "127.0.0.1:0", "--workers", 1, "--cache", disk]
    with running(["unshare", "--mount", "sh", "-c", fill, disk, *serve]) as service:
        service.wait_for_log(FULL)
        (worker,) = service.children()
        worker.kill()
        service.wait_for_log(f"(?s)signal 9.*joined.*{FULL}")
        Path(f"/proc/{service.process.pid}/root{disk}/filler").unlink()
        with seqfeed.connect(service.address) as loader, reference(job) as expected:
            assert snapshots(loader) == snapshots(expected)
