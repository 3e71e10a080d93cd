"""Draws more from the sources on which the model is worst, on any number of ranks.

torchrun --standalone --nproc-per-node 2 examples/reweight.py [JOB]
"""

import argparse

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad
from toy_data import toy_job

import seqfeed

STEPS_BETWEEN_CHANGES = 20


class Predictor(nn.Module):
    def __init__(self, vocabulary: int, width: int = 64) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.body = nn.GRU(width, width, batch_first=True)
        self.output = nn.Linear(width, vocabulary)

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        """The loss of each row, summed over its labels."""
        states, _ = self.body(self.tokens(pad(tokens, (1, -1))))
        return cross_entropy(self.output(states).mT, labels, reduction="none").sum(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", help="with the field text, and without [pack]")
    parser.add_argument("--vocabulary", type=int, default=259, help="the tokenizer's size")
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()

    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    if torch.cuda.is_available():
        torch.cuda.set_device(dist.get_node_local_rank())
    torch.manual_seed(0)
    with seqfeed.torch.DeviceLoader(seqfeed.local(args.job or toy_job("reweight"))) as loader:
        train(loader, Predictor(args.vocabulary).to(loader.device), args.steps)
    dist.destroy_process_group()


def train(loader: seqfeed.torch.DeviceLoader, model: nn.Module, steps: int) -> None:
    model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    names = list(loader.progress())
    # Each source's summed loss and its count of labels, since the last change.
    totals = torch.zeros(len(names), 2, device=loader.device)
    while not loader.finished:
        for batch in loader:
            with seqfeed.torch.accumulate(model, batch):
                losses = model(batch["text"], labels := batch.labels("text"))
                (losses.sum() * batch.loss_scale("text")).backward()
            sources = torch.tensor(list(map(names.index, batch.sources)), device=loader.device)
            totals.index_add_(0, sources, torch.stack([losses, (labels >= 0).sum(1)], 1).detach())
            if not batch.ends_step:
                continue
            optimizer.step()
            optimizer.zero_grad()
            if (batch.step + 1) % STEPS_BETWEEN_CHANGES == 0:
                reweight(loader, names, totals, batch.step + 1)
                totals.zero_()
            if batch.step + 1 == steps:
                return


def reweight(
    loader: seqfeed.torch.DeviceLoader, names: list[str], totals: Tensor, step: int
) -> None:
    dist.all_reduce(totals)  # Every rank must arrive at the very same weights.
    losses = totals[:, 0] / totals[:, 1].clamp(min=1)
    # A fifth of the mix stays even, so that every source goes on being measured.
    weights = 0.8 * losses / losses.sum() + 0.2 / len(names)
    loader.set_weights(dict(zip(names, weights.tolist(), strict=True)))
    seqfeed.torch.check_ranks(loader)
    if loader.rank == 0:
        progress = loader.progress()
        for name, loss, weight in zip(names, losses, weights, strict=True):
            examples = progress[name]["examples"]
            print(f"step {step} {name}: loss {loss:.3f}, weight {weight:.2f}, {examples} examples")


if __name__ == "__main__":
    main()
