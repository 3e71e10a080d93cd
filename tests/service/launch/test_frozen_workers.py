"""Workers that run no Python: suspended, or in a call that holds the GIL."""

import os
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import seqfeed
from seqfeed.net.protocol import Failed
from seqfeed_service.coordinator.workers import SILENCE_MAX_S
from seqfeed_service.launch import pool
from seqfeed_service.launch.ask import ask_status
from support.jobs import pairs_job, reference, snapshots
from support.processes import SEQFEED, is_gone, run_seqfeed, running, serving, wait_until
from support.rig import Rig

# A function of a PyDLL is called with the GIL held.
MODULE = """
import ctypes

def hang(example, context):
    if context.id == 7:
        ctypes.PyDLL(None).sleep(1000)
    return example
"""
# The limits are shortened, and the supervisor's stays above the coordinator's.
IMPATIENT = [
    sys.executable,
    "-c",
    "from seqfeed_service.coordinator import workers; workers.SILENCE_MAX_S = 6; "
    "from seqfeed_service.launch import pool; pool.FROZEN_MAX_S = 7; "
    "from seqfeed_service.cli.main import main; main()",
]


@pytest.mark.slow
def test_the_worker_command_replaces_a_suspended_child(tmp_path):
    job = pairs_job(tmp_path)
    with (
        serving(job, workers=0) as service,
        running([*SEQFEED, "worker", service.address, "--workers", 1]) as host,
    ):
        wait_until(lambda: ask_status(service.address, 60)["ready"])
        (worker,) = host.children()
        worker.suspend()
        host.wait_for_log("was frozen, and is replaced")
        assert is_gone(worker)
        with seqfeed.connect(service.address) as loader, reference(job) as expected:
            assert snapshots(loader) == snapshots(expected)


@pytest.mark.slow
@pytest.mark.parametrize("own", [1, 0], ids=["own worker", "worker elsewhere"])
def test_a_function_that_hangs_with_the_gil_is_named(tmp_path, own):
    (tmp_path / "mine.py").write_text(MODULE)
    job = pairs_job(tmp_path, order="stored", transform=[{"call": "mine:hang"}])
    serve = [*IMPATIENT, "serve", job, "--bind", "127.0.0.1:0", "--workers", own]
    with running(serve) as service, ExitStack() as stack:
        if not own:
            stack.enter_context(running([*IMPATIENT, "worker", service.address, "--workers", 1]))
        where = "3 workers in turn hung in mine:hang on source 'a', example 7, .*GIL"
        with (
            seqfeed.connect(service.address, timeout=60) as loader,
            pytest.raises(seqfeed.Unavailable, match=where),
        ):
            list(loader)


@pytest.mark.long
def test_a_module_that_ends_its_process_when_imported_is_named(tmp_path):
    (tmp_path / "mine.py").write_text("import os\nos._exit(3)\n")
    ran = run_seqfeed(
        "prepare", pairs_job(tmp_path, transform=[{"call": "mine:f"}]), "--workers", 1
    )
    assert "3 workers in turn died in the import of mine:f" in ran.stderr


def test_silence_is_blamed_neither_on_memory_nor_on_a_call_that_returned(tmp_path):
    with Rig(pairs_job(tmp_path)) as rig:
        rig.open("reader")
        for name in "abcdef":
            rig.join(name)
            rig.signs[name].note = "f on example 7"
            rig.wait(1)
            del rig.workers[name]
            rig.wait(int(SILENCE_MAX_S) + 1)
        (failed,) = rig.got("reader", Failed)
    assert failed.text == (
        "6 workers in turn hung building a window of 'train': the last was silent for 10 s. "
        "Were their machines ended, paused, swapping or cut off?"
    )


def test_a_pause_of_the_supervisor_and_a_slow_start_get_no_worker_replaced(tmp_path, monkeypatch):
    """The child gives one heartbeat when told to, and the supervisor's clock is the test's."""
    script = (
        "import sys, time; from seqfeed_service.util.activity import activity; "
        "activity.share(int(sys.argv[1])); input(); input(); activity.beat(); "
        "open(sys.argv[2], 'w').close(); time.sleep(1000)"
    )
    clock, sign_of_life = SimpleNamespace(monotonic=lambda: now_s), tmp_path / "heartbeat"
    now_s = 0.0
    monkeypatch.setattr(pool, "time", clock)
    monkeypatch.setattr(
        pool, "python_command", lambda *a: [sys.executable, "-c", script, str(a[-1]), sign_of_life]
    )

    def names_after(*pauses_s):
        nonlocal now_s
        for pause_s in pauses_s:
            now_s += pause_s
            workers.tend()
        return workers.names

    with pool.Pool("unused", 1, tmp_path) as workers:
        first = workers.names
        assert names_after(*[1] * 100) == first
        os.write(workers._children[0].process.stdin.fileno(), b"\n")
        wait_until(sign_of_life.exists)
        assert names_after(1, 3600, *[1] * 15) == first
        assert names_after(*[1] * 5) != first
