"""The worker's core, one event at a time."""

from types import SimpleNamespace

import pytest

from seqfeed.net.protocol import HEARTBEAT_S
from seqfeed_service.protocol.tasks import Ack, Dismiss, JobUnknown, PrepareTask
from seqfeed_service.worker.core import Worker


@pytest.fixture
def worker():
    return Worker("a", "host", 1, SimpleNamespace(ticks=0, note=""), lambda: (0.0, 0))


def assign(worker, *tasks, incarnation=5):
    for task in tasks:
        worker.on_message(PrepareTask(incarnation, task, "train", []), now_s=0)


def heartbeat(worker):
    worker.on_tick(0)
    return worker.outbox.pop()


def test_a_task_that_is_repeated_or_was_given_up_is_not_taken(worker):
    assign(worker, 1, 1, 3, 2)
    worker.on_message(Ack(5, latest=6), now_s=0)
    worker.on_message(Ack(5, latest=4), now_s=0)
    assign(worker, 5, 6, 7)
    told = heartbeat(worker)
    assert (told.incarnation, told.heard, told.held) == (5, 7, [1, 3, 7])


@pytest.mark.parametrize("incarnation", [4, 6])
def test_another_coordinator_ends_the_tasks_of_the_one_before(worker, incarnation):
    """Incarnations are not in order, and each numbers its tasks from 1."""
    assign(worker, 1, 2)
    assign(worker, 1, incarnation=incarnation)
    worker.finish(JobUnknown(5, 1))
    assert not worker.outbox
    told = heartbeat(worker)
    assert (told.incarnation, told.heard, told.held) == (incarnation, 1, [1])


def test_only_the_result_of_the_running_task_is_sent(worker):
    assign(worker, 2, 3)
    for task in (1, 3, 2, 2):
        worker.finish(JobUnknown(5, task))
    assert [each.number for each in worker.outbox] == [2]
    assert worker.next_task().number == 3


def test_a_dismissal_counts_only_for_the_worker_that_it_names(worker):
    worker.on_message(Dismiss("b", "stalled", for_good=False), now_s=0)
    assert worker.dismissed is None
    worker.on_message(dismissal := Dismiss("a", "stalled", for_good=False), now_s=0)
    assert worker.dismissed == dismissal


def test_it_sends_a_heartbeat_at_once_and_then_at_each_interval(worker):
    counts = []
    for intervals in (10, 10.5, 11, 11.5, 12.5):
        worker.on_tick(intervals * HEARTBEAT_S)
        counts.append(len(worker.outbox))
    assert counts == [1, 1, 2, 2, 3]
