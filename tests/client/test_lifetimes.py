"""However a trainer or a service ends, nothing of it is left."""

import os
import re
import signal
import sys
import tempfile
from itertools import islice
from pathlib import Path

import psutil
import pytest

import seqfeed
from seqfeed import feed
from support.jobs import ids, pairs_job, reference, snapshot, snapshots
from support.processes import SEQFEED, is_gone, run_seqfeed, running, serving, wait_until

# No __main__ guard, and no close().
TRAINER = """
import sys
import seqfeed
loader = seqfeed.local(sys.argv[1], workers=2)
next(iter(loader))
print("ready", flush=True)
sys.stdin.read()
"""
FORKING = """
import os, sys
import seqfeed
loader = seqfeed.local(sys.argv[1], workers=1)
count = next(iter(loader)).size
if not (child := os.fork()):
    try:
        next(iter(loader))
    except seqfeed.Error as refusal:
        print(refusal, flush=True)
    sys.exit()
os.waitpid(child, 0)
print(count + sum(batch.size for batch in loader))
"""


@pytest.fixture
def private_tmp():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder), os.environ | {"TMPDIR": folder}


@pytest.mark.long
@pytest.mark.parametrize("ending", ["end of script", signal.SIGINT, signal.SIGKILL])
def test_a_private_service_ends_with_its_trainer(tmp_path, private_tmp, ending):
    folder, environment = private_tmp
    job = pairs_job(tmp_path)
    for _ in range(2 if ending == signal.SIGKILL else 1):  # A restart works at once.
        with running([sys.executable, "-c", TRAINER, job], stdin=-1, env=environment) as trainer:
            trainer.wait_for_log("ready")
            children = trainer.children()
            assert len(children) == 3
            if ending != "end of script":
                trainer.process.send_signal(ending)
                trainer.process.wait(30)
            trainer.process.communicate(timeout=30)
            wait_until(lambda children=children: all(map(is_gone, children)), 30)
            # Ctrl-C leaves Python's own traceback of the script, and nothing after it.
            assert re.fullmatch(
                r"ready\n(Traceback.*\n(  .*\n)+KeyboardInterrupt\n)?", trainer.log()
            )
        assert not list(folder.iterdir())


def test_readers_share_a_private_service_that_outlives_the_one_that_started_it(tmp_path):
    job = pairs_job(tmp_path)
    with running([sys.executable, "-c", TRAINER, job], stdin=-1) as starter:
        starter.wait_for_log("ready")
        service = starter.children()
        with seqfeed.local(job, workers=2) as loader, reference(job) as expected:
            assert len(psutil.Process().children(recursive=True)) == 1 + len(service)
            starter.process.communicate(timeout=30)
            assert snapshots(loader, 6) == snapshots(expected, 6)
            assert not any(map(is_gone, service))
    wait_until(lambda: all(map(is_gone, service)), 30)


def test_a_killed_private_service_is_started_again(tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "_QUIET_S", 0.2)
    job = pairs_job(tmp_path)
    with seqfeed.local(job, workers=1) as loader, reference(job) as expected:
        head = [snapshot(batch) for batch in islice(loader, 3)]
        (service,) = psutil.Process().children()
        service.kill()
        assert head + snapshots(loader, 6) == snapshots(expected, 6)


def test_a_forked_child_is_refused_and_harms_nothing(tmp_path):
    with running([sys.executable, "-c", FORKING, pairs_job(tmp_path)]) as trainer:
        assert trainer.process.wait(60) == 0
        assert re.fullmatch(r"this Loader belongs to the process .*\n200\n", trainer.log())


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_services_workers_end_with_it_and_a_restart_works_at_once(tmp_path, number):
    job = pairs_job(tmp_path)
    with serving(job) as service, seqfeed.connect(service.address) as loader:
        head, workers = list(islice(loader, 2)), service.children()
        service.process.send_signal(number)
        assert service.process.wait(30) == (-number if number == signal.SIGKILL else 0)
        assert "Traceback" not in service.log()
        with serving(job, bind=service.address), reference(job) as expected:
            assert [*map(snapshot, head), *snapshots(loader, 6)] == snapshots(expected, 6)
        assert len(workers) == 2
        wait_until(lambda: all(map(is_gone, workers)), 30)


def test_a_dead_worker_is_replaced(tmp_path):
    job = pairs_job(tmp_path)
    with (
        serving(job, workers=1) as service,
        seqfeed.connect(service.address) as loader,
        reference(job) as expected,
    ):
        head = [snapshot(next(iter(loader)))]
        service.children()[0].kill()
        assert head + snapshots(loader, 6) == snapshots(expected, 6)
        assert len(service.children()) == 1


@pytest.mark.long
def test_workers_may_join_a_service_that_has_none(tmp_path):
    with serving(pairs_job(tmp_path), workers=0) as service:
        with (
            seqfeed.connect(service.address, timeout=2) as loader,
            pytest.raises(seqfeed.Unavailable, match="waits for a worker to join"),
        ):
            next(iter(loader))
        with (
            running([*SEQFEED, "worker", service.address, "--workers", 1]) as host,
            seqfeed.connect(service.address) as loader,
        ):
            assert loader.count_steps() == len(batches := list(loader))
            assert len(ids(batches)) == 200
            assert "200 examples" in run_seqfeed("status", service.address).stdout
            host.process.terminate()
            assert host.process.wait(30) == 0
