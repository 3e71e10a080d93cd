"""Races in the coordinator, each written as a list of events."""

import logging
from dataclasses import replace

import msgpack
import pytest

from seqfeed.net.protocol import Ask, Delivery, Failed, SessionStatus
from seqfeed.net.wire import size_bytes
from seqfeed.state import Position, from_state
from seqfeed_service.coordinator.work import RETRY_AFTER_S
from seqfeed_service.coordinator.workers import SILENCE_MAX_S, STALL_MAX_S
from seqfeed_service.plan import route
from seqfeed_service.plan.stream import Stream
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.protocol.tasks import (
    Answered,
    BuildTask,
    Built,
    Prepared,
    PrepareTask,
    QuestionTask,
    TaskFailed,
)
from support.jobs import pairs_job, reference
from support.rig import Rig


@pytest.fixture
def rig(tmp_path):
    with Rig(pairs_job(tmp_path)) as rig:
        yield rig


def failure_of(task, kind, text):
    return TaskFailed(task.incarnation, task.number, kind, text)


def test_a_silent_workers_task_moves_and_its_late_result_is_ignored(rig):
    rig.join("a")
    rig.open("reader")
    first = rig.task("a")
    rig.wait(int(SILENCE_MAX_S) + 1, silent=["a"])
    rig.join("b")
    assert rig.task("b").plan == first.plan
    rig.run("b")
    assert len(rig.got("reader", Delivery)) == 1
    rig.run("a")
    assert len(rig.got("reader", Delivery)) == 1


def test_a_reader_that_holds_back_starts_no_build(rig):
    rig.join("a")
    rig.open("reader", room_bytes=None, holds_back=True)
    assert not rig.task("a")
    rig.grant("reader", 1, 1 << 20)
    assert isinstance(rig.task("a"), BuildTask)


def test_a_lost_result_is_built_again_within_two_heartbeats(rig):
    rig.join("a")
    rig.open("reader")
    worker, first = rig.workers["a"], rig.task("a")
    worker.finish(rig.runner.run(first))
    worker.outbox.clear()
    rig.wait(1)
    rig.run("a")
    assert not rig.got("reader", Delivery), "the second window must wait for the first"
    assert rig.task("a").plan == first.plan
    rig.run("a")
    assert len(rig.got("reader", Delivery)) == 2


def test_an_idle_worker_overtakes_a_slow_one(rig):
    rig.join("slow")
    rig.open("reader")
    rig.join("quick")
    rig.drain("quick")
    assert not rig.got("reader", Delivery)
    rig.wait(2)
    rig.drain("quick")
    assert sum(each.ends_epoch for each in rig.got("reader", Delivery)) == 3
    rig.run("slow")
    assert [each["slow"] for each in rig.core.report(rig.now_s)["workers"]] == [True, False]


def test_runs_take_turns_at_one_busy_worker(rig):
    rig.join("a")
    names = [f"run {n}" for n in range(4)]
    for number, name in enumerate(names):
        rig.open(name, per_step=number + 1)
    for _ in range(8):
        rig.now_s += 0.01
        rig.run("a")
    assert all(rig.got(name, Delivery) for name in names)


def test_a_death_is_not_blamed_on_the_window_before(rig):
    """The first window's result is still in the worker when the second kills it."""
    rig.join("w0")
    rig.open("reader")
    first, deadly = (each.plan for each in rig.workers["w0"]._held)
    for number in range(6):
        name = f"w{number}"
        while (held := [each.plan for each in rig.workers[name]._held]) and deadly not in held:
            rig.run(name)
        rig.kill(name, doing="f on example 7")
        rig.join(f"w{number + 1}")
    assert [each.plan for each in rig.got("reader", Delivery)] == [first]
    (failed,) = rig.got("reader", Failed)
    assert (failed.kind, "f on example 7" in failed.text) == ("DataError", True)


def test_workers_that_die_while_they_join_do_not_end_a_running_job(rig):
    rig.join("a")
    rig.open("reader")
    for number in range(20):
        rig.join(f"preempted {number}", prepare=False)
        rig.kill(f"preempted {number}")
    rig.drain("a")
    assert rig.got("reader", Delivery)
    assert not rig.got("reader", Failed)


def test_two_stalls_end_in_an_error_within_the_default_timeout(rig):
    rig.open("reader")
    for name in ("a", "b"):
        rig.join(name)
        rig.signs[name].note = "f on example 7"
        rig.wait(int(STALL_MAX_S) + 1)
        assert rig.workers.pop(name).dismissed
    (failed,) = rig.got("reader", Failed)
    assert failed.kind == "Unavailable"
    assert "f on example 7" in failed.text
    assert rig.now_s < 120


def test_work_moves_from_a_worker_whose_storage_fails(rig):
    rig.join("a")
    rig.open("reader")
    rig.join("b")
    while rig.task("a"):
        rig.run("a", failure_of(rig.task("a"), "Unavailable", "storage failed"))
    rig.drain("b")
    assert rig.got("reader", Delivery)
    assert not rig.got("reader", Failed)


def test_storage_that_fails_everywhere_reaches_the_reader(rig):
    rig.join("a")
    rig.join("b")
    rig.open("reader")
    while name := next((name for name in "ab" if rig.task(name)), None):
        rig.run(name, failure_of(rig.task(name), "Unavailable", "storage failed"))
    assert [each.text for each in rig.got("reader", Failed)] == ["storage failed"]


def test_an_outage_that_has_passed_is_forgotten(rig):
    rig.join("a")
    rig.open("reader", room_bytes=None)
    rig.run("a")
    rig.run("a", failure_of(rig.task("a"), "Unavailable", "storage failed"))
    rig.drain("a")
    rig.join("b", prepare=False)
    rig.run("b", failure_of(rig.task("b"), "Unavailable", "storage failed"))
    assert not rig.task("b")
    rig.wait(int(RETRY_AFTER_S) + 1)
    assert isinstance(rig.task("b"), PrepareTask)
    rig.grant("reader", 1, 1 << 20)
    rig.drain("a")
    assert any(each.ends_epoch for each in rig.got("reader", Delivery))
    assert not rig.got("reader", Failed)


def test_questions_leave_workers_for_batches(rig):
    rig.join("a")
    rig.join("b")
    rig.open("asker", room_bytes=None)
    for name in "aba":
        rig.drain(name)
    for serial in range(10):
        rig.send("asker", Ask(1, serial, "count", Position(epoch=serial).pack()))
    rig.open("reader", Position(epoch=50))
    assert {type(rig.task(name)) for name in "ab"} == {QuestionTask, BuildTask}


def test_builds_far_larger_than_planned_stay_within_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(Stream, "size_bytes", lambda *_: 1)
    with Rig(pairs_job(tmp_path), memory_bytes=8000) as rig:
        for name in "abcd":
            rig.join(name)
        rig.open("reader", room_bytes=None)
        for name in "abcd" * 2:
            result = rig.runner.run(rig.task(name))
            rig.run(name, result)
            assert 0 < rig.core.buffer.held_bytes <= 8000 + size_bytes(result.payload)


@pytest.mark.parametrize(("pads", "differ"), [((0, 1), True), ((float("nan"),) * 2, False)])
def test_workers_must_pad_alike(rig, pads, differ):
    rig.join("a")
    packed = rig.core.jobs["train"].catalog.pack()
    ours, theirs = Catalog.unpack(packed), Catalog.unpack(packed)
    for catalog, pad in zip((ours, theirs), pads, strict=True):
        catalog.sources["a"].pads = {"src": float(str(pad))}
    assert bool(ours.difference(theirs)) == differ


def test_a_stranger_with_other_data_is_refused_even_if_it_is_first(rig):
    rig.core.workers.own = {"own"}
    rig.open("reader")
    rig.join("stranger", prepare=False)
    while not isinstance(done := rig.runner.run(rig.task("stranger")), Prepared):
        rig.run("stranger", done)
    catalog = msgpack.unpackb(done.catalog)
    catalog["sources"]["a"]["data"] = b"other"
    rig.run("stranger", replace(done, catalog=msgpack.packb(catalog)))
    assert not rig.task("stranger")
    rig.join("own", prepare=False)
    rig.run("own", replace(done, number=rig.task("own").number))
    rig.drain("own")
    stranger, own = rig.core.report(rig.now_s)["workers"]
    assert "the files of source 'a'" in stranger["refused"]["train"]
    assert own["ready"] == ["train"]
    assert rig.got("reader", Delivery)


@pytest.mark.parametrize("result", [Answered(0, 0, {}), Built(0, 0, 1, b"", [], [])])
def test_a_worker_with_malformed_results_is_refused(rig, result):
    rig.join("a")
    rig.open("reader")
    task = rig.task("a")
    rig.run("a", replace(result, incarnation=task.incarnation, number=task.number))
    rig.wait(1)
    assert "malformed" in rig.got("reader", SessionStatus)[-1].waiting_for


def test_a_pause_of_the_coordinator_is_no_ones_fault(rig):
    rig.join("a")
    rig.open("reader")
    rig.core.step(600)
    report = rig.core.report(600)
    assert (len(report["workers"]), len(report["readers"]), report["workers_lost"]) == (1, 1, 0)


def test_a_repeated_open_does_not_strand_its_reader(rig):
    rig.open("reader")
    rig.grant("reader", received=5, room_bytes=1000)
    assert not rig.got("reader", SessionStatus)[-1].known


def test_empty_parts_do_not_move_a_resumed_reader_back(tmp_path, monkeypatch):
    job = pairs_job(tmp_path, batch={"max_rows": 50, "window": 200, "per_step": 4})
    with reference(job) as loader:
        next(iter(loader))
        position = from_state(loader.state_dict())[0]
    monkeypatch.setattr(route, "_PART_BYTES", 4000)
    with Rig(job) as rig:
        rig.join("a")
        rig.open("reader", position)
        assert rig.task("a").parts > 1
        rig.drain("a")
    assert (
        rig.got("reader", Delivery)[0].position_at(rig.got("reader", Delivery)[0].stop, 1).consumed
        == 4
    )


def test_nothing_piles_up_for_a_paused_rank(rig):
    rig.join("a")
    rig.open("paused", rank=1, world_size=2, room_bytes=None)
    rig.open("reader", world_size=2)
    held = []
    for epoch in range(30):
        rig.grant("reader", len(rig.got("reader", Delivery)) + 1, 1 << 20, epoch=epoch)
        rig.drain("a")
        rig.wait(1)
        held.append(rig.core.buffer.held_bytes)
    assert rig.task("a") is None
    assert rig.got("reader", Delivery)[-1].epoch == 31
    assert held[-1] < 1.2 * held[5]


def test_the_verdict_says_who_waits_and_why(rig):
    def verdict():
        return rig.core.report(rig.now_s)["verdict"]

    def train(seconds, waited_s):
        for second in range(seconds):
            rig.wait(1, silent=["reader"])
            rig.grant("reader", 0, 1 << 20, waited_s=waited_s(second))

    assert verdict() == "No trainer is reading."
    rig.open("reader")
    assert verdict().startswith("Trainers wait for a worker to join")
    rig.join("a")
    train(12, lambda second: second / 2)
    assert verdict() == (
        "Trainers wait for data: rank 0 of 'train' for 50% of the last 10 s. "
        "The workers are busy: add more."
    )
    rig.drain("a")
    train(12, lambda _: 5.5)
    assert verdict() == "Trainers do not wait for data."


def test_many_readers_make_few_log_lines(rig, caplog):
    caplog.set_level(logging.INFO)
    for rank in range(64):
        rig.open(f"rank {rank}", rank=rank, world_size=64)
        rig.open(f"rank {rank}", Position(epoch=3), rank=rank, world_size=64, session=2)
    rig.wait(14, silent=["rank 3", "rank 4", "rank 9"])
    assert caplog.messages == [
        "ranks 0-63 of 64 of stream 'train' joined",
        "ranks 3-4, 9 of 64 of stream 'train' fell silent for 10 s",
    ]


def test_nothing_is_built_ahead_for_a_reader_that_has_just_changed_the_mix(rig):
    rig.join("a")
    rig.open("reader", room_bytes=None, holds_back=True)
    one_at_a_time = replace(rig.credits["reader"], empty=True, builds_ahead=False)
    rig.send("reader", one_at_a_time)
    assert (rig.drain("a"), len(rig.got("reader", Delivery))) == (1, 1)
    rig.send("reader", replace(one_at_a_time, builds_ahead=True))
    assert rig.drain("a") > 1
