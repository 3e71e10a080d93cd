"""Real ranks under each trainer, beside one process that trains on one large batch a step."""

from pathlib import Path

import numpy as np
import pytest

from support.jobs import reference
from support.processes import wait_until
from support.training import DOCUMENTS, VALIDATION

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
each_trainer = pytest.mark.parametrize("trainer", ["ddp", "lightning", "hf"])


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
