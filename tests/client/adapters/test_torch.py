"""seqfeed.torch in one process."""

import json
from itertools import islice

import numpy as np
import pytest

import seqfeed
from support.interrupts import interrupt_at
from support.jobs import ids, pairs_job, read_epoch, reference, snapshot, snapshots, write_job
from support.steering import documents_job, take_steps

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def job(tmp_path):
    return pairs_job(tmp_path, {"a": 30}, {"max_tokens": 120, "window": 16})


def ahead(job):
    return seqfeed.torch.DeviceLoader(reference(job), "cpu")


def two_epochs(loader):
    for _ in range(loader.epoch, 2):
        yield from loader


def test_tensors_hold_what_the_arrays_hold(torch, job):
    with ahead(job) as loader:
        for batch, host in zip(loader, read_epoch(job), strict=True):
            assert batch["src"].dtype == host.to_torch()["src"].dtype == torch.int64
            assert batch["src"].tolist() == host.to_torch()["src"].tolist() == host["src"].tolist()
            assert batch.lengths["src"].tolist() == host.lengths["src"].tolist()
            for name in ("mask", "labels", "positions", "cu_seqlens"):
                assert getattr(batch, name)("trg").tolist() == getattr(host, name)("trg").tolist()
            assert batch.cu_seqlens("src").dtype == torch.int32
            assert batch.loss_scale("src") == host.loss_scale("src")
            assert seqfeed.in_order([(batch, batch.ids)]) == sorted(host.ids)
            assert batch.to("meta")["src"].is_meta


def test_the_state_never_counts_the_batch_that_was_read_ahead(job):
    with reference(job) as plain, ahead(job) as loader:
        for _ in range(2):
            for wanted, batch in zip(plain, loader, strict=True):
                assert snapshot(batch.host) == snapshot(wanted)
                assert (loader.state_dict(), loader.epoch) == (plain.state_dict(), plain.epoch)
            assert (loader.state_dict(), loader.epoch) == (plain.state_dict(), plain.epoch)


def test_a_stop_at_any_batch_goes_on_in_the_same_loader_or_in_a_new_one(job):
    with reference(job) as plain:
        whole = snapshots(plain, epochs=2)
    for cut in range(len(whole) + 1):
        with ahead(job) as first, ahead(job) as second:
            head = [snapshot(batch.host) for batch in islice(two_epochs(first), cut)]
            next(iter(second))
            second.load_state_dict(json.loads(json.dumps(first.state_dict())))
            for loader in (first, second):
                assert head + [snapshot(batch.host) for batch in two_epochs(loader)] == whole


@pytest.mark.parametrize("call", ["reset", "count_steps", "estimate_steps", "set_epoch"])
def test_other_calls_act_where_the_trainer_is(job, call):
    for taken in (1, len(read_epoch(job))):
        with reference(job) as plain, ahead(job) as loader:
            outcomes = []
            for each in (plain, loader):
                list(islice(each, taken))
                answer = getattr(each, call)(*[1] * (call == "set_epoch"))
                outcomes.append((answer, each.state_dict(), ids(each)))
            assert outcomes[0] == outcomes[1]


def test_an_error_ahead_comes_after_the_good_batches(tmp_path):
    (tmp_path / "breaks.py").write_text("def at_20(e, c):\n    1 / (c.id - 20)\n    return e\n")
    keys = {"order": "stored", "transform": [{"call": "breaks:at_20"}]}
    job = pairs_job(tmp_path, {"a": 30}, {"max_rows": 5, "window": 5}, **keys)
    with ahead(job) as loader:
        assert ids(islice(loader, 4)) == [*range(20)]
        with pytest.raises(seqfeed.Error, match="division by zero"):
            next(iter(loader))
        assert loader.state_dict()["step"] == 4


def test_an_interrupt_while_reading_ahead_costs_no_batch(job, monkeypatch):
    """A trainer may save its state on Ctrl-C, or on a SIGTERM that it turns into SystemExit."""

    def interrupted(_):
        raise KeyboardInterrupt

    with reference(job) as plain, ahead(job) as loader:
        for each in (plain, loader):
            next(iter(each))
        with monkeypatch.context() as patch:
            patch.setattr(seqfeed.Loader, "__iter__", interrupted)
            with pytest.raises(KeyboardInterrupt):
                next(iter(loader))
        assert loader.state_dict() == plain.state_dict()
        assert ids(loader) == ids(plain)


def test_an_interrupt_at_any_point_costs_no_batch(job):
    with reference(job) as plain, ahead(job) as loader:
        start, wanted = loader.state_dict(), ids(plain)
        for point in range(0, 200, 3):
            loader.load_state_dict(start)
            got = []
            while loader.epoch == 0:
                try:
                    with interrupt_at(point, ("seqfeed",)):
                        batch = next(iter(loader), None)
                except KeyboardInterrupt:
                    assert loader.state_dict()["step"] == len(got)
                    batch = next(iter(loader), None) if loader.epoch == 0 else None
                got += [batch] if batch else []
            assert ids(got) == wanted, point


def test_a_closed_loader_hands_out_nothing_more(job):
    with ahead(job) as loader:
        next(iter(loader))
    assert loader.state_dict()["step"] == 1
    with pytest.raises(seqfeed.Error, match="closed"):
        next(iter(loader))


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")
@pytest.mark.parametrize("made", ["outside", "inside"])
def test_dataloader_workers_are_refused_and_the_parent_reads_on(torch, job, made):
    with seqfeed.local(job, workers=1) as loader:

        class Wrapped(torch.utils.data.IterableDataset):
            def __iter__(self):
                own = loader if made == "outside" else seqfeed.local(job, in_process=True)
                return (batch.ids for batch in own)

        def read(workers):
            context = "fork" if workers else None
            wrapper = torch.utils.data.DataLoader(
                Wrapped(), None, num_workers=workers, multiprocessing_context=context
            )
            batches = iter(wrapper)
            try:
                return sorted(torch.cat(list(batches)).tolist())
            finally:
                if workers:  # The traceback would keep them alive.
                    batches._shutdown_workers()

        with pytest.raises(seqfeed.Error, match="num_workers=0"):
            read(workers=2)
        assert read(workers=0) == [*range(30)]


def within(torch, tokens):
    def step(batch):
        assert batch.labels("trg").shape == batch.mask("src").shape == batch["src"].shape
        assert batch.loss_scale("trg") == 1 / batch["trg"].numel()
        if batch["src"].numel() > tokens:
            torch.empty(1 << 60, dtype=torch.uint8)

    return step


def test_fit_table_finds_the_rows_that_fit_and_a_job_takes_it(torch, tmp_path):
    step, fields = within(torch, 200), ["src", "trg"]
    table = seqfeed.torch.fit_table(step, [30, 1, 7], fields, max_rows=100, headroom=0)
    assert table == [[1, 100], [7, 28], [30, 6]]
    assert seqfeed.torch.fit_table(step, [1, 10], fields, max_rows=100) == [[1, 100], [10, 18]]
    pairs_job(tmp_path)
    job = write_job(tmp_path, sources={"a": {"files": "a.jsonl"}}, batch={"fit": table})
    with ahead(job) as loader:
        for batch in loader:
            assert max(batch["src"].numel(), batch["trg"].numel()) <= 200


def test_fit_table_takes_examples_of_any_shape_and_the_gpus_error(torch):
    def step(batch):
        assert (batch["audio"].shape[1:], batch["speaker"].shape) == ((8, 80), (batch.size,))
        if batch.size > 5:
            raise torch.cuda.OutOfMemoryError

    def example(length):
        return {"audio": np.zeros((length, 80), np.float32), "speaker": 3}

    assert seqfeed.torch.fit_table(step, [8], example, headroom=0) == [[8, 5]]


def test_fit_table_hides_no_other_failure(torch):
    with pytest.raises(seqfeed.Error, match="one row of length 300"):
        seqfeed.torch.fit_table(within(torch, 200), [300], ["src", "trg"])
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        seqfeed.torch.fit_table(lambda batch: batch["src"] @ batch["src"], [3], ["src"])


@pytest.mark.parametrize(("call", "argument"), [("set_weights", {"a": 0}), ("skip", 2)])
def test_steering_acts_where_the_trainer_is_and_not_where_it_has_read_to(tmp_path, call, argument):
    phases = [{"name": "one", "until": {"steps": 4}}, {"name": "two", "until": {"steps": 3}}]
    job = documents_job(tmp_path, phase=[phases[0], phases[1] | {"batch": {"per_step": 2}}])

    def standing(loader):
        return loader.progress(), loader.fingerprint(), loader.per_step, loader.finished

    for steps in range(8):
        with reference(job) as plain, ahead(job) as loader:
            outcomes = []
            for each in (plain, loader):
                take_steps(each, steps)
                before = standing(each)
                getattr(each, call)(argument)
                outcomes.append((before, ids(take_steps(each, 9)), standing(each)))
            assert outcomes[0] == outcomes[1]
