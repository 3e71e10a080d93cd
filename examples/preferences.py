"""Trains SmolLM2 on preference pairs with DPO, in one process.

python examples/preferences.py [JOB]
"""

import argparse
import copy
from itertools import chain, islice, repeat

import torch
from torch.nn.functional import cross_entropy, logsigmoid
from toy_data import toy_job
from transformers import AutoModelForCausalLM

import seqfeed
import seqfeed.hf

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BETA = 0.1


def margins(model: torch.nn.Module, batch: seqfeed.Batch) -> torch.Tensor:
    """Return, for each pair, how much more likely the model finds the chosen answer, as a log."""
    losses = []
    for side in ("chosen", "rejected"):
        inputs = seqfeed.hf.causal_inputs(batch, side, device=model.device)
        labels = inputs.pop("labels")[:, 1:]
        logits = model(**inputs).logits[:, :-1]
        losses.append(cross_entropy(logits.transpose(1, 2), labels, reduction="none").sum(1))
    return losses[1] - losses[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", help="with the chat fields chosen and rejected")
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    reference = copy.deepcopy(model).requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5)
    with seqfeed.local(args.job or toy_job("preferences"), per_step=1) as loader:
        for batch in islice(chain.from_iterable(repeat(loader)), args.steps):
            loss = -logsigmoid(BETA * (margins(model, batch) - margins(reference, batch))).mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            print(f"step {batch.step + 1} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
