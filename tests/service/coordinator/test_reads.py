"""Which worker reads which block, one event at a time."""

from collections import defaultdict

import pytest

from seqfeed.net.protocol import Delivery, Failed
from seqfeed_service.protocol.tasks import BlockRead, ReadTask, TaskFailed
from support.rig import Rig
from support.streaming import small_blocks, streaming_job


@pytest.fixture
def rig(tmp_path):
    job = streaming_job(tmp_path, [600] * 8, {"interleave": 4}, {"max_rows": 50, "window": 2000})
    with small_blocks(), Rig(job) as made:
        yield made


def take_turns(rig, turns, wait=0.0):
    """Returns the workers that read each unit. Every read is said to take equally long."""
    readers = defaultdict(list)
    for name in list(rig.workers) * turns:
        if isinstance(task := rig.task(name), ReadTask):
            readers[task.unit].append(name)
            facts = rig.runner.run(task).facts | {"read_bytes": 1000}
            rig.run(name, BlockRead(task.incarnation, task.number, facts, 1.0, wait))
        elif task:
            rig.run(name)
    return readers


def reading(rig, *names):
    for name in names:
        rig.join(name)
    rig.open("reader")


def test_a_unit_stays_with_one_worker(rig):
    reading(rig, "one", "two")
    readers = take_turns(rig, 40)
    assert all(len(set(each[2:])) <= 1 for each in readers.values())
    assert (
        sorted(each[-1] for each in readers.values() if len(each) > 5) == ["one"] * 2 + ["two"] * 2
    )


def test_a_worker_that_joins_takes_over_its_share(rig):
    reading(rig, "one")
    take_turns(rig, 20)
    rig.join("two")
    take_turns(rig, 8)
    assert sorted(each[-1] for each in take_turns(rig, 8).values()) == ["one"] * 2 + ["two"] * 2


def test_more_workers_than_units_all_read(rig):
    reading(rig, *"abcdef")
    take_turns(rig, 6)
    assert {name for each in take_turns(rig, 6).values() for name in each} == set("abcdef")


def test_a_death_costs_only_the_reads_in_hand(rig):
    reading(rig, "one", "two")
    done = {(unit, n) for unit, each in take_turns(rig, 10).items() for n in range(len(each))}
    rig.kill("one")
    while not rig.got("reader", Delivery):
        if isinstance(task := rig.task("two"), ReadTask):
            assert (task.unit, task.block) not in done
        rig.run("two")


def test_a_read_that_is_overdue_goes_to_an_idle_worker(rig):
    reading(rig, "stuck", "other")
    while not rig.got("reader", Delivery):
        rig.run("other") if rig.task("other") else rig.wait(1)
    assert rig.task("stuck")
    assert rig.now_s < 10, "it did not have to be given up for lost"


def test_a_read_moves_from_a_worker_whose_storage_fails(rig):
    reading(rig, "bad", "good")
    while not rig.got("reader", Delivery):
        if task := rig.task("bad"):
            rig.run("bad", TaskFailed(task.incarnation, task.number, "Unavailable", "no storage"))
        if rig.task("good") or not task:
            rig.run("good")
    assert not rig.got("reader", Failed)


@pytest.mark.parametrize(("wait", "limit"), [(0.1, "cpu"), (0.8, "storage")])
def test_status_tells_whether_storage_is_the_limit(rig, wait, limit):
    reading(rig, "one")
    for _ in range(3):
        take_turns(rig, 3, wait=wait)
        rig.wait(1)
    (stream,) = rig.core.report(rig.now_s)["streams"]
    assert (stream["limit"], stream["storage_share"]) == (limit, pytest.approx(wait))
