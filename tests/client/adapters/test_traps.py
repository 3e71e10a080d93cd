"""Uses of the trainers that would give other updates than one process makes, without an error."""

import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
needs_older = pytest.mark.skipif(
    not Path(sys.prefix, "older-transformers").is_dir(),
    reason="needs tests/setup/older_transformers.sh",
)


@pytest.mark.parametrize("name", ["tensor-parallel", "from-a-file", "each-alone"])
def test_lightning_gives_twins_the_same_batches(runs, name):
    done = runs("lightning_ranks")
    assert done.seen(name) == {step: sorted(ids * 2) for step, ids in enumerate(done.steps)}
    np.testing.assert_allclose(done.weights(name), done.weights("reference"), atol=2e-5)


def test_lightning_refuses_global_ranks_under_tensor_parallelism(runs):
    error = runs("lightning_ranks").results("global-ranks", rank=1)["error"]
    assert "is rank 1 of 2, but this process is data-parallel rank 0 of 1" in error


def test_lightning_does_not_train_on_a_loader_from_before_its_ranks_began(runs):
    runs("lightning_ranks").check("opened-early")


@pytest.mark.parametrize("name", ["evaluated", "evaluated-by-another", "compiled"])
def test_hf_synchronises_gradients_after_an_evaluation(runs, name):
    done = runs("hf_traps")
    assert done.results(name, rank=0)["weights"] == done.results(name, rank=1)["weights"]
    done.check(name)


def test_hf_synchronises_gradients_after_an_evaluation_in_mixed_precision(runs):
    first, second = (runs("hf_traps").results("mixed-precision", rank) for rank in range(2))
    assert first == second


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("model", ["bloom", "mpt", "mamba"])
def test_hf_refuses_packed_rows_if_their_documents_would_see_each_other(runs, model, rank):
    results = runs("hf_traps").results(model, rank)
    assert results["train"] == [None, None]
    for error in results["packed"]:
        assert f"{model}forcausallm lets the documents" in str(error).lower()


@pytest.mark.parametrize("model", ["gpt2", "llama", "mixtral"])
def test_hf_takes_packed_rows_if_their_documents_stay_apart(runs, model):
    results = runs("hf_traps").results(model)
    assert results["packed"] == [None, None]
    assert results["packed-loss"]["eval_loss"] == pytest.approx(results["alone"], rel=1e-6)


def test_hf_refuses_packed_rows_under_context_parallelism(runs):
    results = runs("hf_traps").results("context-parallel")
    assert "context or sequence parallelism lets the documents" in str(results["packed"])
    assert results["train"] is None


@needs_older
@pytest.mark.parametrize(("name", "wanted"), [("gpt2", "reference"), ("t5", "t5-reference")])
def test_an_older_hf_weighs_labels_alike(runs, name, wanted):
    done = runs("older_hf")
    done.check(name, reference=wanted)
    assert done.results(name)["loss"] == pytest.approx(done.results(wanted)["loss"], rel=1e-5)


@needs_older
def test_an_older_hf_is_refused_a_loss_function_that_it_would_not_weigh(runs):
    assert "compute_loss_func" in str(runs("older_hf").results("own-loss")["error"])
