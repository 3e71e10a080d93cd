"""Real ranks under each trainer, beside one Loader that is steered by the same calls."""

import numpy as np
import pytest

from support.training import steered_steps

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
each_trainer = pytest.mark.parametrize("trainer", ["lightning", "hf"])


@pytest.fixture
def done(runs):
    return runs("steering")


@each_trainer
def test_a_callback_steers_the_very_next_step_and_the_last_phase_ends_the_run(done, trainer):
    assert done.seen(trainer) == steered_steps(done.folder, "phases")


@each_trainer
def test_a_checkpoint_holds_the_call_that_was_made_after_its_step(done, trainer):
    steps = steered_steps(done.folder, "phases")
    assert done.seen(f"{trainer}-resumed") == {n: ids for n, ids in steps.items() if n >= 6}
    np.testing.assert_allclose(done.weights(f"{trainer}-resumed"), done.weights(trainer), atol=2e-5)


@each_trainer
def test_ranks_that_set_other_weights_are_all_stopped(done, trainer):
    for rank in range(2):
        assert "drifted apart" in done.results(f"{trainer}-drifts", rank)["error"]


@each_trainer
def test_a_per_step_that_changes_is_refused(done, trainer):
    assert "per_step of 4, 2" in done.results(f"{trainer}-per-step")["error"]


def test_manual_optimization_follows_a_per_step_that_changes(done):
    assert done.seen("manual") == steered_steps(done.folder, "phases-per-step")
