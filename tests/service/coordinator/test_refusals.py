"""What the coordinator refuses, and that the refusal reaches whoever is waiting."""

from dataclasses import replace

import pytest

from seqfeed.errors import DataError, JobError
from seqfeed.net.protocol import (
    PROTOCOL_VERSION,
    Answer,
    Ask,
    Close,
    Delivery,
    Failed,
    ReaderSpec,
    SessionStatus,
)
from seqfeed.net.reader import Reader
from seqfeed.state import Position
from seqfeed_service.coordinator import session
from seqfeed_service.coordinator.core import MEMORY_BYTES, Coordinator
from seqfeed_service.job.resolve import resolve
from seqfeed_service.plan.bounds import POSITION_BYTES_MAX
from seqfeed_service.protocol.tasks import TaskFailed
from support.jobs import pairs_job
from support.rig import Rig


@pytest.fixture
def job(tmp_path):
    return pairs_job(tmp_path)


@pytest.fixture
def rig(job):
    with Rig(job) as rig:
        yield rig


def failure(rig):
    (failed,) = rig.got("reader", Failed)
    return f"{failed.kind}: {failed.text}"


def break_task(rig, name, kind, text):
    task = rig.task(name)
    rig.run(name, TaskFailed(task.incarnation, task.number, kind, text))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"version": PROTOCOL_VERSION - 1}, "different protocols"),
        ({"version": PROTOCOL_VERSION + 1}, "different protocols"),
        ({"stream": "x" * 256}, "over 255 characters"),
        ({"rank": False}, "not True or False"),
        ({"position": Position(0, bytes(POSITION_BYTES_MAX), 0)}, "damaged"),
    ],
    ids=["older", "newer", "long name", "truth value", "long position"],
)
def test_a_request_that_makes_no_sense_gets_an_error_and_no_batch(rig, fields, message):
    rig.join("a")
    rig.open("reader", **fields)
    assert message in failure(rig)
    assert rig.task("a") is None


def test_of_several_streams_none_is_chosen_for_a_reader(rig, job, tmp_path):
    jobs = [resolve(job), resolve(pairs_job(tmp_path, name="dev"))]
    rig.core = Coordinator(jobs, MEMORY_BYTES, 1, rig.now_s)
    rig.open("reader")
    assert "name one" in failure(rig)


def test_two_jobs_of_one_name_are_refused(job):
    with pytest.raises(JobError, match="these repeat: 'train'"):
        Coordinator([resolve(job)] * 2, MEMORY_BYTES, 1, 0.0)


def test_a_worker_of_another_version_is_dismissed_for_good_and_given_nothing(rig):
    rig.join("a", prepare=False)
    worker = rig.workers["a"]
    worker.on_tick(1)
    heartbeat = worker.outbox.pop()
    rig.core = Coordinator([each.resolved for each in rig.core.jobs.values()], MEMORY_BYTES, 2, 0.0)
    rig.send("a", replace(heartbeat, version="0.0.0"))
    assert worker.dismissed.for_good
    assert not rig.core.report(rig.now_s)["workers"]


@pytest.mark.parametrize(("kind", "ends_job"), [("DataError", True), ("JobError", False)])
def test_bad_data_ends_a_job_at_once_but_one_machines_lack_does_not(rig, kind, ends_job):
    rig.join("a", prepare=False)
    rig.join("b", prepare=False)
    rig.open("reader")
    break_task(rig, "a", kind, "line 7")
    assert [each.text for each in rig.got("reader", Failed)] == ["line 7"] * ends_job
    rig.drain("b")
    assert bool(rig.got("reader", Delivery)) != ends_job


def test_a_late_workers_bad_data_does_not_end_a_job_that_is_prepared(rig):
    rig.join("a")
    rig.join("b", prepare=False)
    break_task(rig, "b", "DataError", "line 7")
    rig.open("reader")
    rig.drain("a")
    assert rig.got("reader", Delivery)


def test_a_job_that_would_draw_nothing_fails_for_every_reader(tmp_path):
    with Rig(pairs_job(tmp_path, {"a": (5, {"repeat": 0.1})})) as rig:
        rig.join("a")
        rig.open("reader")
        assert "an epoch would be empty" in failure(rig)
        assert "an epoch would be empty" in rig.core.report(rig.now_s)["streams"][0]["error"]


def test_six_deaths_at_no_one_example_end_in_an_error(rig):
    rig.open("reader")
    for number in range(6):
        assert not rig.got("reader", Failed)
        rig.join(f"worker {number}")
        rig.kill(f"worker {number}")
    assert failure(rig).startswith("Unavailable: 6 workers in turn died")


def test_a_route_that_cannot_go_on_ends_in_an_error_after_its_last_batch(rig, monkeypatch):
    monkeypatch.setattr(session, "part_after", lambda *_: 1 / 0)
    rig.join("a")
    rig.open("reader")
    rig.drain("a")
    told = rig.got("reader", Delivery | Failed)
    assert [type(each) for each in told] == [Delivery, Failed]
    assert failure(rig).startswith("StateError: this position leads nowhere")


@pytest.mark.parametrize(
    ("question", "position"),
    [("x" * 256, b""), ("count", bytes(POSITION_BYTES_MAX + 1))],
    ids=["question", "position"],
)
def test_a_question_that_is_too_long_reaches_no_worker(rig, question, position):
    rig.join("a")
    rig.open("reader", room_bytes=None, holds_back=True)
    rig.send("reader", Ask(1, 1, question, position))
    assert [each.text for each in rig.got("reader", Answer)] == ["the question is too long"]
    assert rig.task("a") is None


def test_a_reader_that_has_closed_is_forgotten_at_once(rig):
    rig.open("reader")
    rig.send("reader", Close(1))
    rig.grant("reader", 0, 100)
    assert not rig.got("reader", SessionStatus)[-1].known


def test_a_reader_takes_no_answer_to_an_earlier_question_and_raises_an_error_in_one():
    reader = Reader(ReaderSpec(None, 0, 1, None, None), prefetch_bytes=100, first_serial=0, now_s=0)
    reader.ask("count", Position(epoch=0))
    earlier = reader.outbox[-1]
    reader.ask("count", Position(epoch=1))
    reader.on_message(Answer(earlier.serial, {"steps": 3}), now_s=0)
    assert reader.answer() is None
    reader.on_message(Answer(reader.outbox[-1].serial, {}, "DataError", "example 7"), now_s=0)
    with pytest.raises(DataError, match="example 7"):
        reader.answer()
