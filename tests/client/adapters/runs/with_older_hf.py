"""A release of transformers whose Trainer has no `loss_is_scaled_for_ga`."""

# ruff: noqa: E402
import sys
from pathlib import Path

sys.path.insert(0, str(Path(sys.prefix, "older-transformers")))
sys.modules["kernels"] = None  # If it is installed, it is too new for that release.

from ranks import in_large_batches, launch
from transformers import Trainer
from with_hf import gpt2, mean_loss, t5, train
from with_hf_traps import refusal, trainer_of


def own_loss(run):
    run.report(error=refusal(trainer_of(run, gpt2(), loss=lambda *_, **__: 0).__enter__))


assert not hasattr(Trainer, "loss_is_scaled_for_ga")
launch("reference", 1, in_large_batches, gpt2, mean_loss)
launch("gpt2", 2, train)
launch("t5-reference", 1, in_large_batches, t5, mean_loss)
launch("t5", 2, train, make=t5, stream="train-pairs")
launch("own-loss", 1, own_loss)
