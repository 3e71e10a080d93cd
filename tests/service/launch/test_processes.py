"""Real processes are killed, frozen, late, slow, different or stuck, in the middle of an epoch."""

import os
import re
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager

import psutil
import pytest

import seqfeed
from seqfeed_service.launch.ask import ask_status
from support.jobs import ids, pairs_job, reference, snapshot, snapshots, write_job
from support.processes import SEQFEED, is_gone, running, serving, wait_until

FUNCTIONS = """
import os, signal, time
from pathlib import Path

HERE = Path(__file__).parent

def trap(example, context):
    if context.id == 150 and "DEADLY" in os.environ:
        os.kill(os.getpid(), signal.SIGKILL)
    if context.id == 150 and "STORAGE" in os.environ:
        open(os.environ["STORAGE"])  # A pipe that no one writes to.
    if "CRAWLS" in os.environ:
        time.sleep(4)
    if context.id == 150 and context.pass_number == 0:
        try:
            (HERE / "armed").rename(HERE / f"caught-{os.getpid()}")
        except FileNotFoundError:
            return example
        while (HERE / f"caught-{os.getpid()}").exists():
            time.sleep(0.05)
    return example

def record(row, context):
    if "RECORD" in os.environ:
        with open(os.environ["RECORD"], "a") as file:
            print(context.id, file=file)
    return row
"""
MOVES_WITHIN_S = 15


def job_with(folder, **keys):
    (folder / "functions.py").write_text(FUNCTIONS)
    return pairs_job(folder, {"a": 300}, {"max_tokens": 120, "window": 30}, order="stored", **keys)


@pytest.fixture
def job(tmp_path):
    return job_with(tmp_path, transform=[{"call": "functions:trap"}])


@pytest.fixture
def address():
    """One that a second coordinator can take for certain."""
    with tempfile.TemporaryDirectory(prefix="sf-") as folder:
        yield f"ipc://{folder}/socket"


def expected(job, world_size=2, epochs=2):
    with ExitStack() as stack:
        loaders = [stack.enter_context(reference(job, r, world_size)) for r in range(world_size)]
        return [snapshots(loader, epochs) for loader in loaders]


@contextmanager
def ranks(*addresses, **options):
    """Two ranks that hold little, so that what follows a fault must come from the service."""
    options = {"world_size": 2, "prefetch_bytes": 0, "timeout": 60} | options
    with (
        seqfeed.connect(addresses[0], rank=0, **options) as first,
        seqfeed.connect(addresses[-1], rank=1, **options) as second,
    ):
        yield first, second


def read(loaders, into, batches=None, epochs=2):
    """In step, as trainers do."""
    while loaders[0].epoch < epochs and len(into[0]) != batches:
        for loader, own in zip(loaders, into, strict=True):
            if (batch := next(iter(loader), None)) is not None:
                own.append(snapshot(batch))
    return into


def workers_for(address, count=1, flags=(), **variables):
    command = [*SEQFEED, "worker", address, "--workers", count, *flags]
    return running(command, env=os.environ | variables)


def wait_for_workers(address, count):
    wait_until(lambda: ask_status(address, 60)["streams"][0]["workers"] == count)


def read_until_a_worker_is_caught(job, loaders):
    """Returns what was read, and the worker that is now within the sixth window."""
    got = [[], []]
    deadline_s = time.monotonic() + 60
    while not (caught := list(job.parent.glob("caught-*"))):
        assert time.monotonic() < deadline_s
        if sum(len(batch[2][0]) for own in got for batch in own) < 120:
            read(loaders, got, len(got[0]) + 1)
        time.sleep(0.01)
    return got, psutil.Process(int(caught[0].name.partition("-")[2]))


@pytest.mark.long
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_workers_work_moves_and_no_byte_changes(job, blow):
    wanted = expected(job)
    (job.parent / "armed").touch()
    with serving(job, workers=2) as service:
        wait_for_workers(service.address, 2)
        with ranks(service.address) as loaders:
            got, worker = read_until_a_worker_is_caught(job, loaders)
            worker.send_signal(blow)
            struck_at_s = time.monotonic()
            assert read(loaders, got) == wanted
            assert time.monotonic() - struck_at_s < MOVES_WITHIN_S
        if blow == signal.SIGKILL:
            service.wait_for_log(r"signal 9 .* in functions:trap on source 'a', example 150")


@pytest.mark.slow
def test_a_frozen_sole_worker_is_replaced(job):
    wanted = expected(job)
    (job.parent / "armed").touch()
    with serving(job, workers=1) as service, ranks(service.address) as loaders:
        got, worker = read_until_a_worker_is_caught(job, loaders)
        worker.suspend()
        struck_at_s = time.monotonic()
        service.wait_for_log("was silent for 10 s.*its work moves")
        assert time.monotonic() - struck_at_s < MOVES_WITHIN_S
        assert read(loaders, got) == wanted
        assert is_gone(worker)


@pytest.mark.slow
def test_a_frozen_worker_elsewhere_rejoins_when_it_thaws(job):
    wanted = expected(job)
    (job.parent / "armed").touch()
    with serving(job, workers=0) as service, workers_for(service.address):
        with ranks(service.address) as loaders:
            got, worker = read_until_a_worker_is_caught(job, loaders)
            worker.suspend()
            service.wait_for_log("was silent for 10 s")
            (job.parent / f"caught-{worker.pid}").unlink()
            worker.resume()
            assert read(loaders, got) == wanted
        assert [each["pid"] for each in ask_status(service.address, 60)["workers"]] == [worker.pid]


@pytest.mark.long
def test_a_killed_coordinator_changes_no_byte(job, address):
    """The worker is up before the first coordinator, and outlives it."""
    wanted, got = expected(job), [[], []]
    with workers_for(address), ExitStack() as stack:
        service = stack.enter_context(serving(job, workers=0, bind=address))
        loaders = stack.enter_context(ranks(address))
        for batches in (7, len(wanted[0]) // 2):
            read(loaders, got, batches)
            service.process.kill()
            service.process.wait()
            service = stack.enter_context(serving(job, workers=0, bind=address))
        assert read(loaders, got) == wanted


@pytest.mark.slow
def test_unavailable_says_what_was_waited_for_and_the_loader_carries_on(job, address):
    with pytest.raises(seqfeed.Unavailable, match="no seqfeed service answered at ipc://"):
        seqfeed.connect(address, timeout=0.2)
    with serving(job, workers=0, bind=address) as service:
        ask_status(address, 60)
        with seqfeed.connect(address, timeout=3) as loader:
            with pytest.raises(seqfeed.Unavailable, match="waits for a worker to join"):
                next(iter(loader))
            service.process.send_signal(signal.SIGSTOP)
            time.sleep(1)  # A short silence is not yet reported as one.
            with pytest.raises(seqfeed.Unavailable, match="has been silent"):
                next(iter(loader))
            service.process.send_signal(signal.SIGCONT)
            with workers_for(address):
                (wanted,) = expected(job, world_size=1, epochs=1)
                wait_until(lambda: ask_status(address, 60)["streams"][0]["batches"] > len(wanted))
                assert snapshots(loader) == wanted


@pytest.mark.slow
def test_a_crawling_worker_holds_no_reader_back(job):
    """It needs two minutes for a window, and shows progress all the while."""
    wanted = expected(job)
    with serving(job, workers=0) as service, workers_for(service.address, CRAWLS="1"):
        wait_for_workers(service.address, 1)
        with ranks(service.address) as loaders:
            wait_until(lambda: ask_status(service.address, 60)["workers"][0]["tasks_held"])
            finished = ask_status(service.address, 60)["workers"][0]["tasks_finished"]
            with workers_for(service.address):
                assert read(loaders, [[], []]) == wanted
                report = ask_status(service.address, 60)
    assert report["workers"][0]["tasks_finished"] == finished
    assert report["workers_lost"] == 0


@pytest.mark.parametrize(
    ("file", "old", "new", "difference"),
    [
        pytest.param("a.txt", "x y", "y x", "the files of source 'a'", marks=pytest.mark.slow),
        pytest.param(
            "v.txt", "x\ny", "y\nx", "the tokenizer of source 'a'", marks=pytest.mark.slow
        ),
        ("own.py", "pass", "0", "the code of own:same"),
    ],
    ids=["data", "tokenizer", "function"],
)
def test_a_worker_that_differs_is_refused(tmp_path, file, old, new, difference):
    """The file changes after the first worker has read it, but keeps its size and time."""
    (tmp_path / "a.txt").write_text("x y\nx\ny y y\n" * 10)
    (tmp_path / "v.txt").write_text("</s>\n<unk>\nx\ny\n")
    (tmp_path / "own.py").write_text("def same(example, context):\n    pass\n    return example\n")
    job = write_job(
        tmp_path,
        fields={"text": {"tokenizer": "v.txt"}},
        sources={"a": {"files": "a.txt"}},
        batch={"max_rows": 4},
        transform=[{"call": "own:same"}],
    )
    wanted, path = expected(job), tmp_path / file
    with serving(job, workers=1) as service:
        wait_for_workers(service.address, 1)
        before = path.stat()
        with path.open("r+") as opened:
            text = opened.read().replace(old, new.ljust(len(old)))
            opened.seek(0)
            opened.write(text)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        with workers_for(service.address, flags=["--cache", tmp_path / "other"]):
            service.wait_for_log("cannot serve 'train': it differs .* in " + re.escape(difference))
            with ranks(service.address) as loaders:
                assert read(loaders, [[], []]) == wanted


def test_a_transform_that_kills_its_process_is_an_error_that_names_the_example(job):
    wanted, got = expected(job), [[], []]
    with serving(job, workers=2, env=os.environ | {"DEADLY": "1"}) as service:
        with ranks(service.address) as loaders:
            where = "workers in turn died in functions:trap on source 'a', example 150"
            with pytest.raises(seqfeed.DataError, match=where):
                read(loaders, got)
            with pytest.raises(seqfeed.DataError, match=where):
                read(loaders[1:], got[1:])
        assert service.process.poll() is None
    assert got == [own[: len(got[0])] for own in wanted]
    assert sum(len(batch[2][0]) for own in got for batch in own) == 150


@pytest.mark.slow
def test_a_record_that_kills_every_worker_while_preparing_is_named(tmp_path):
    job = job_with(tmp_path, prepare=[{"call": "functions:trap"}])
    with serving(job, workers=2, env=os.environ | {"DEADLY": "1"}) as service:
        assert service.process.wait(120) == 1
        assert re.search(
            r"workers in turn died in functions:trap on .*a\.jsonl.*151", service.log()
        )


@pytest.mark.slow
def test_hung_storage_ends_in_an_error_for_every_rank(job, tmp_path):
    """The limit is shortened here. test_races.py shows that the true one fits the timeout."""
    os.mkfifo(tmp_path / "storage")
    script = (
        "from seqfeed_service.cli.main import main; "
        "from seqfeed_service.coordinator import workers; "
        "workers.STALL_MAX_S = 8; main()"
    )
    command = [sys.executable, "-c", script, "serve", job, "--bind", "tcp://127.0.0.1:0"]
    variables = os.environ | {"STORAGE": str(tmp_path / "storage")}
    with (
        running([*command, "--workers", 2], env=variables) as service,
        ranks(service.address) as both,
    ):
        for loader in both:
            with pytest.raises(seqfeed.Unavailable, match=r"no progress.*example 150.*is storage"):
                list(loader)


@pytest.mark.slow
def test_a_timeout_names_the_call_that_hangs(job, tmp_path):
    os.mkfifo(tmp_path / "storage")
    with serving(
        job, workers=1, env=os.environ | {"STORAGE": str(tmp_path / "storage")}
    ) as service:
        wait_for_workers(service.address, 1)
        where = "window of epoch 0, from the worker .* functions:trap on source 'a', example 150"
        with (
            seqfeed.connect(service.address, timeout=5) as loader,
            pytest.raises(seqfeed.Unavailable, match=where),
        ):
            list(loader)


def test_two_coordinators_build_only_their_own_ranks_batches(tmp_path):
    job = job_with(
        tmp_path, evaluate=True, transform=[{"call": "functions:record", "stage": "row"}]
    )
    records = [tmp_path / "first", tmp_path / "second"]
    with (
        serving(job, workers=1, env=os.environ | {"RECORD": str(records[0])}) as first,
        serving(job, workers=1, env=os.environ | {"RECORD": str(records[1])}) as second,
        ranks(first.address, second.address) as loaders,
    ):
        assert read(loaders, [[], []]) == expected(job)
    for rank, record in enumerate(records):
        with reference(job, rank, 2) as loader:
            assert set(map(int, record.read_text().split())) == set(ids(list(loader)))
