"""An exception at any point of any call leaves a Loader whole."""

import signal
import threading
from contextlib import suppress
from itertools import count, islice

import pytest

import seqfeed
from support.interrupts import interrupt_at, interrupts_every
from support.jobs import pairs_job, reference, snapshot, snapshots
from support.processes import serving

ROUTES = ["in process", "service"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("interrupts")
    job = pairs_job(folder, {"a": 12}, {"max_rows": 2, "window": 4})
    with serving(job, workers=1, flags=["--cache", folder / "cache"]) as service:
        yield job, service.address


@pytest.fixture
def wanted(served):
    with reference(served[0]) as loader:
        return snapshots(loader, 2)


@pytest.fixture(params=ROUTES)
def loader(request, served):
    job, address = served
    with reference(job) if request.param == "in process" else seqfeed.connect(address) as own:
        yield own


@pytest.mark.long
def test_an_interrupted_loop_goes_on_with_nothing_lost_or_repeated(loader, wanted):
    """Each round is hit at a later point: in a bundle, between two, and at an epoch's end."""
    start, hits = loader.state_dict(), 0
    for point in range(150):
        loader.load_state_dict(start)
        got = []
        while loader.epoch < 2:
            batches = iter(loader)
            try:
                with interrupt_at(point):
                    batch = next(batches, None)
            except KeyboardInterrupt:
                hits += 1
                assert loader.state_dict()["step"] == len(got)
                batch = next(batches, None)
            got += [snapshot(batch)] if batch else []
        assert got == wanted, point
    assert hits > 500


def test_an_interrupted_build_in_the_caller_is_begun_again(served, wanted):
    for point in count(0, 29):
        with reference(served[0]) as loader:
            try:
                with interrupt_at(point, ("seqfeed_service",)):
                    next(iter(loader))
            except KeyboardInterrupt:
                assert snapshots(loader, 2) == wanted, point
            else:
                break
    assert point > 1000


@pytest.mark.long
@pytest.mark.parametrize("call", ["load_state_dict", "set_epoch", "reset", "count_steps"])
def test_an_interrupted_call_has_happened_wholly_or_not_at_all(loader, wanted, call):
    start = loader.state_dict()
    list(islice(loader, 5))
    arguments = {"load_state_dict": [loader.state_dict()], "set_epoch": [1]}.get(call, [])
    goal = {"load_state_dict": 5, "set_epoch": 6, "reset": 0, "count_steps": 3}[call]
    for point in count():
        loader.load_state_dict(start)
        list(islice(loader, 3))
        before, is_done = loader.state_dict(), False
        with suppress(KeyboardInterrupt), interrupt_at(point):
            getattr(loader, call)(*arguments)
            is_done = True
        first = goal if is_done or loader.state_dict() != before else 3
        assert [each[0] for each in snapshots(loader, 2)] == [e[0] for e in wanted[first:]], point
        if is_done:
            break
    assert point > 20


@pytest.mark.long
@pytest.mark.parametrize(("call", "argument"), [("skip", 4), ("set_weights", {"a": 2})])
def test_interrupted_steering_has_happened_wholly_or_not_at_all(loader, call, argument):
    list(islice(loader, 1))
    before, rest = loader.state_dict(), snapshots(loader, 2)
    loader.load_state_dict(before)
    getattr(loader, call)(argument)
    after, steered = loader.state_dict(), snapshots(loader, 2)
    for point in count(0, 7):
        loader.load_state_dict(before)
        is_done = False
        with suppress(KeyboardInterrupt), interrupt_at(point):
            getattr(loader, call)(argument)
            is_done = True
        assert (loader.state_dict(), snapshots(loader, 2)) in [(before, rest), (after, steered)]
        if is_done:
            break
    assert point > 100


def test_an_interrupted_close_can_be_finished(served):
    threads = threading.active_count()
    for point in count():
        loader, is_done = seqfeed.connect(served[1]), False
        with suppress(KeyboardInterrupt), interrupt_at(point, ("seqfeed",)):
            loader.close()
            is_done = True
        loader.close()
        assert threading.active_count() == threads
        if is_done:
            break
    assert point > 10


@pytest.mark.long
def test_hundreds_of_real_signals_cost_no_batch(tmp_path):
    job = pairs_job(tmp_path, {"a": 3000}, {"max_rows": 1, "window": 100})
    with reference(job) as plain:
        epoch = [int(batch.ids[0]) for batch in plain]
    with seqfeed.local(job, workers=1) as loader, interrupts_every(0.0005) as raised:
        while len(raised) < 200:
            got, now = [], 0
            while now == 0:
                with suppress(KeyboardInterrupt):
                    if (now := loader.epoch) == 0:
                        for batch in loader:
                            got.append(batch)
            while now:
                with suppress(KeyboardInterrupt):
                    loader.set_epoch(0)
                    now = loader.epoch
            signal.setitimer(signal.ITIMER_PROF, 0)
            assert [int(batch.ids[0]) for batch in got] == epoch
            signal.setitimer(signal.ITIMER_PROF, 0.0005, 0.0005)
        signal.setitimer(signal.ITIMER_PROF, 0)


def test_a_signal_handler_may_save_and_close_while_the_trainer_waits(tmp_path):
    saved = []

    def save_and_close(*_):
        saved.append(loader.state_dict())
        loader.close()

    before = signal.signal(signal.SIGUSR1, save_and_close)
    sender = threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    try:
        with serving(pairs_job(tmp_path), workers=0) as service:
            loader = seqfeed.connect(service.address)
            sender.start()
            with pytest.raises(seqfeed.Error, match="closed"):
                next(iter(loader))
    finally:
        sender.join()
        signal.signal(signal.SIGUSR1, before)
    assert [each["step"] for each in saved] == [0]


@pytest.mark.parametrize("epoch", [-1, 2**48, 2**64])
def test_an_epoch_that_cannot_be_is_refused(loader, wanted, epoch):
    with pytest.raises(seqfeed.Error, match="there is no epoch"):
        loader.set_epoch(epoch)
    assert snapshots(loader, 2) == wanted


def test_an_epoch_beyond_any_position_is_refused_in_the_caller_too(tmp_path):
    with reference(pairs_job(tmp_path, epoch_size=2**40)) as loader:
        with pytest.raises(seqfeed.StateError, match="earlier epoch"):
            loader.set_epoch(2**40)
        assert next(iter(loader)).epoch == 0


@pytest.mark.parametrize("option", ["per_step", "world_size"])
def test_a_count_too_large_to_send_is_refused(served, option):
    with pytest.raises(seqfeed.JobError, match=option):
        seqfeed.connect(served[1], **{"rank": 0, "world_size": 1} | {option: 2**64})
