"""Real ranks under each trainer, beside one process that trains on one large batch a step."""

import json
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from support.jobs import ids, reference, write_job, write_jsonl
from support.processes import serving, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
each_trainer = pytest.mark.parametrize("trainer", ["ddp", "lightning", "hf"])
_RANDOM = np.random.default_rng(0)
DOCUMENTS = [_RANDOM.integers(1, 32, n).tolist() for n in _RANDOM.choice([2, 3, 5, 9, 30], 62)]
VALIDATION = 13  # The first documents. The last step has one.


def write_jobs(folder):
    def job(name, documents, batch, label=None, **keys):
        records = [{"input_ids": d} | ({"labels": label(d)} if label else {}) for d in documents]
        sources = {"all": {"files": write_jsonl(folder / f"{name}.jsonl", records)}}
        return write_job(folder, name, sources=sources, batch=batch, **keys)

    # The last window has two examples for four batches.
    steps = {"max_tokens": 40, "per_step": 4, "window": 30, "balance": False}
    job("skewed", DOCUMENTS, {"max_tokens": 40, "window": 20})
    job("two", DOCUMENTS[:2], {"max_tokens": 40})
    held_out, rows = DOCUMENTS[:VALIDATION], {"max_rows": 3, "window": 12}
    return [
        job("train", DOCUMENTS, steps),
        job("train-pairs", DOCUMENTS, steps, label=list),
        job("train-classes", DOCUMENTS, steps, label=lambda d: d[0] % 2),
        job("validation", held_out, rows, evaluate=True),
        job("validation-pairs", held_out, rows, label=list, evaluate=True),
        job("validation-classes", held_out, rows, label=lambda d: d[0] % 2, evaluate=True),
        job("packed", DOCUMENTS, {"max_rows": 4}, pack={"field": "input_ids", "length": 48}),
    ]


def make_plan(folder):
    with reference(folder / "train.toml", cache=folder / "cache") as loader:
        batches = [batch for _ in range(2) for batch in loader]
    assert any(batch.filler for batch in batches)
    steps = [sorted(ids(batches[start : start + 4])) for start in range(0, len(batches), 4)]
    last = sum(batch.epoch == 0 for batch in batches) // 4
    assert 3 < last < len(steps) - 2
    saves = {"middle": 3, "last": last}
    return {"steps": steps, "saves": saves, "kill": last + 2, "validation": [*range(VALIDATION)]}


class Runs:
    def __init__(self, folder, plan):
        self.folder, self.steps, self.saves = folder, plan["steps"], plan["saves"]

    def results(self, name, rank=0):
        return json.loads((self.folder / name / f"results-{rank}.json").read_text())

    def weights(self, name):
        return np.array(self.results(name)["weights"])

    def seen(self, name):
        """The examples of each update, over all ranks."""
        steps = defaultdict(list)
        for log in (self.folder / name).glob("seen-*"):
            for step, own in map(json.loads, log.read_text().splitlines()):
                steps[step] += [id_ for id_ in own if id_ >= 0]
        return {step: sorted(own) for step, own in steps.items()}

    def check(self, name, first_step=0, reference="reference"):
        assert self.seen(name) == dict(list(enumerate(self.steps))[first_step:])
        np.testing.assert_allclose(self.weights(name), self.weights(reference), atol=2e-5)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, run_python):
    @cache
    def attempt(trainer):
        folder = tmp_path_factory.mktemp(trainer)
        jobs, plan = write_jobs(folder), make_plan(folder)
        (folder / "plan.json").write_text(json.dumps(plan))
        script = Path(__file__).parent / "runs" / f"with_{trainer}.py"
        with serving(*jobs, workers=1, flags=["--cache", folder / "cache"]) as service:
            try:
                run_python(script, folder, service.address, cwd=folder)
            except AssertionError as failure:  # Kept, so that each test does not run it again.
                return failure
        return Runs(folder, plan)

    def of(trainer):
        if isinstance(outcome := attempt(trainer), AssertionError):
            raise outcome
        return outcome

    return of


@each_trainer
@pytest.mark.parametrize("world_size", [1, 2, 4])
def test_ranks_times_micro_batches_give_the_updates_of_large_batches(runs, trainer, world_size):
    runs(trainer).check(f"unbroken-{world_size}")


@each_trainer
@pytest.mark.parametrize("save", ["middle", "last"])
def test_a_killed_run_resumes_to_the_very_same_weights(runs, trainer, save):
    done = runs(trainer)
    done.check(f"{save}-2", done.saves[save])
    assert done.weights(f"{save}-2").tolist() == done.weights("unbroken-2").tolist()


@each_trainer
@pytest.mark.parametrize("world_size", [1, 4])
def test_another_world_size_resumes_with_the_same_steps(runs, trainer, world_size):
    runs(trainer).check(f"middle-{world_size}", runs(trainer).saves["middle"])


@pytest.mark.parametrize("stream", ["skewed", "two"])
def test_three_ranks_that_reduce_at_each_step_count_each_example_once(runs, stream):
    ranks = [runs("ddp").results("three", rank)[stream] for rank in range(3)]
    count = len(DOCUMENTS) if stream == "skewed" else 2
    assert sorted(id_ for rank in ranks for id_ in rank["ids"]) == sorted([*range(count)] * 2)
    assert ranks[0]["totals"] == ranks[1]["totals"] == ranks[2]["totals"]
    assert all(reduced == told for reduced, told in ranks[0]["totals"])


def test_the_ranks_of_a_machine_share_one_service_which_ends_with_them(runs):
    (address,) = {runs("ddp").results("three", rank)["two"]["address"] for rank in range(3)}
    assert Path(address.removeprefix("ipc://")).parent.parent.is_dir()
    wait_until(lambda: not Path(address.removeprefix("ipc://")).exists())


def test_tensor_parallel_twins_get_the_same_batches(runs):
    ranks = [runs("ddp").results("twins", rank)["batches"] for rank in range(4)]
    assert (ranks[0], ranks[2]) == (ranks[1], ranks[3])
    seen = [id_ for batch in ranks[0] + ranks[2] for id_ in batch if id_ >= 0]
    assert sorted(seen) == [*range(len(DOCUMENTS))]


@pytest.mark.parametrize(
    ("name", "save"),
    [("between-2", "last"), ("between-by-steps", "last"), ("inside", "middle"), ("late", "middle")],
)
def test_lightning_resumes_wherever_it_saved_and_whenever_it_restores(runs, name, save):
    runs("lightning").check(name, runs("lightning").saves[save])


@pytest.mark.parametrize("name", ["manual", "short-epochs"])
def test_lightning_loses_no_batch_to_manual_updates_or_epochs_of_its_own(runs, name):
    runs("lightning").check(name)


def test_lightning_predictions_go_back_into_stored_order(runs):
    lengths = runs("lightning").results("unbroken-1")["lengths"]
    assert lengths == [len(document) for document in DOCUMENTS[:VALIDATION]]


@pytest.mark.parametrize("trainer", ["lightning", "hf"])
@pytest.mark.parametrize("world_size", [1, 2, 4])
def test_the_validation_loss_counts_no_filler(runs, trainer, world_size):
    done = runs(trainer)
    with reference(done.folder / "validation.toml", 3, 4) as loader:
        assert any(batch.filler for batch in loader)
    wanted = done.results("reference")["loss"]
    assert done.results(f"unbroken-{world_size}")["loss"] == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("trainer", ["lightning", "hf"])
def test_accumulation_that_contradicts_per_step_is_refused(runs, trainer):
    assert "needs per_step = 3, not 4" in runs(trainer).results("refused")["error"]


def test_hf_gives_each_real_row_once_in_stored_order(runs):
    results = runs("hf").results("unbroken-4", rank=2)
    assert [[n for n in row if n != -100] for row in results["labels"]] == [
        document[1:] for document in DOCUMENTS[:VALIDATION]
    ]
    assert [[n - 1 for n in row if n > 0] for row in results["predictions"]] == [
        document[1:] for document in DOCUMENTS[:VALIDATION]
    ]


@pytest.mark.parametrize("name", ["t5", "classifier"])
def test_hf_weighs_labels_alike_in_a_model_that_takes_its_own_mean(runs, name):
    done, wanted = runs("hf"), f"{name}-reference"
    done.check(name, reference=wanted)
    assert done.results(name)["loss"] == pytest.approx(done.results(wanted)["loss"], rel=1e-5)


def test_hf_resumes_between_epochs_with_the_same_dropout(runs):
    runs("hf").check("between", runs("hf").saves["last"], reference="by-epoch")


def test_hf_logs_the_same_loss_on_any_world_size(runs):
    def logged(size):
        return np.mean(
            [runs("hf").results(f"unbroken-{size}", r)["train_loss"] for r in range(size)]
        )

    assert logged(4) == pytest.approx(logged(1), rel=1e-5)


def test_a_packed_batch_has_the_loss_of_its_documents_one_by_one(runs):
    for losses in runs("hf").results("packed")["losses"]:
        assert losses["rows"] == pytest.approx(losses["alone"], rel=1e-5)
        assert losses["flat"] == pytest.approx(losses["alone"], rel=1e-5)
    first = runs("hf").results("packed")["losses"][0]
    assert first["leaky"] != pytest.approx(first["alone"], rel=1e-4)


def test_plain_accelerate_shards_nothing_and_resumes(runs):
    runs("hf").check("accelerate", runs("hf").saves["middle"], "accelerate-reference")
