"""A new coordinator numbers its tasks from 1 again, while workers still speak of the old ones."""

from dataclasses import replace

import pytest

from seqfeed.bundle import Bundle
from seqfeed.net.protocol import Delivery, Failed
from seqfeed.state import Position
from seqfeed_service.coordinator.core import MEMORY_BYTES, Coordinator
from seqfeed_service.job.resolve import resolve
from seqfeed_service.protocol.tasks import PrepareTask, TaskFailed
from support.jobs import pairs_job
from support.rig import Rig


@pytest.fixture
def job(tmp_path):
    """Epoch n is one window, of the examples from 10 n up to 10 n + 10."""
    return pairs_job(tmp_path, {"a": 100}, {"max_rows": 10}, order="stored", epoch_size=10)


@pytest.fixture
def rig(job):
    with Rig(job) as rig:
        yield rig


def restart(rig, job):
    rig.core = Coordinator([resolve(job)], MEMORY_BYTES, 2, rig.now_s)


def delivered_ids(rig, name):
    return [Bundle.decode(each.payload).ids.tolist() for each in rig.got(name, Delivery)]


@pytest.mark.parametrize("is_error", [False, True])
def test_a_result_for_the_coordinator_before_is_ignored(rig, job, is_error):
    rig.join("old")
    rig.open("earlier reader", Position(epoch=5))
    stale = rig.task("old")
    result = rig.runner.run(stale)
    if is_error:
        result = TaskFailed(stale.incarnation, stale.number, "DataError", "example 57")

    restart(rig, job)
    rig.join("new", prepare=False)
    rig.open("reader")
    while isinstance(rig.task("new"), PrepareTask):
        rig.run("new")
    # How many tasks it takes to prepare depends on the cache, so the numbers are made to meet.
    rig.send("old", replace(result, number=rig.task("new").number))
    rig.drain("new")
    assert not rig.got("reader", Failed)
    assert delivered_ids(rig, "reader")[0] == list(range(10))


def test_a_heartbeat_about_the_coordinator_before_takes_no_task_back(rig, job):
    rig.join("a")
    rig.open("earlier reader")
    rig.drain("a")
    worker = rig.workers["a"]
    worker.on_tick(1)
    heartbeat = worker.outbox.pop()

    # Both heartbeats left before the worker heard of the new coordinator. The second says
    # that the worker has heard of task 1 and does not hold it, but it means the old task 1.
    restart(rig, job)
    rig.send("a", heartbeat)
    first = rig.task("a")
    assert first.number <= heartbeat.heard
    rig.send("a", heartbeat)
    assert rig.core.report(rig.now_s)["tasks_moved"] == 0
