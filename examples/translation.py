"""Trains a small Transformer on pairs, on any number of ranks. With --checkpoint, it resumes.

python examples/translation.py [JOB]
torchrun --standalone --nproc-per-node 2 examples/translation.py [JOB]
"""

import argparse
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from command_line import make_parser, open_loader, run
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

import seqfeed

STEPS_BETWEEN_SAVES = 10


class Translator(nn.Module):
    def __init__(self, vocabulary: int, width: int = 64, layers: int = 1) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.body = nn.Transformer(width, 4, layers, layers, 4 * width, 0.0, batch_first=True)
        self.output = nn.Linear(width, vocabulary)

    def embed(self, tokens: Tensor) -> Tensor:
        """Add sinusoids to the tokens' embeddings, so that a row may be of any length."""
        rates = torch.logspace(0, -4, self.tokens.embedding_dim // 2, device=tokens.device)
        angles = torch.arange(tokens.shape[1], device=tokens.device)[:, None] * rates
        return self.tokens(tokens) + torch.cat([angles.sin(), angles.cos()], 1)

    def forward(self, src: Tensor, src_mask: Tensor, trg: Tensor, labels: Tensor) -> Tensor:
        """Return the loss, summed over the labels."""
        states = self.body(
            self.embed(src),
            self.embed(pad(trg, (1, -1))),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(trg.shape[1], trg.device),
            src_key_padding_mask=~src_mask,
            memory_key_padding_mask=~src_mask,
        )
        counted = labels != -100
        return cross_entropy(self.output(states[counted]), labels[counted], reduction="sum")


def main() -> None:
    parser = make_parser(__doc__, "the fields src and trg", steps=200)
    parser.add_argument("--vocabulary", type=int, default=259, help="the tokenizer's size")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to resume from")
    args = parser.parse_args()

    backend = "nccl" if torch.cuda.is_available() else "gloo"
    if dist.is_torchelastic_launched():
        dist.init_process_group(backend)
    else:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    if torch.cuda.is_available():
        torch.cuda.set_device(dist.get_node_local_rank(0))
    torch.manual_seed(0)
    with seqfeed.torch.DeviceLoader(open_loader(args, "translation")) as loader:
        train(loader, Translator(args.vocabulary).to(loader.device), args)
    dist.destroy_process_group()


def train(loader: seqfeed.torch.DeviceLoader, model: nn.Module, args: argparse.Namespace) -> None:
    steps, checkpoint = args.steps, args.checkpoint
    model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    parts = {"model": model, "optimizer": optimizer, "data": loader}
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["data"], allow_changes=args.allow_changes)

    step, step_loss = loader.state_dict()["step"], torch.zeros((), device=loader.device)
    if step and loader.rank == 0:
        print(f"resuming after step {step}", flush=True)
    while step < steps and not loader.finished:
        for batch in loader:
            check_ids(batch.host, model.module.tokens.num_embeddings)
            with seqfeed.torch.accumulate(model, batch):
                summed = model(batch["src"], batch.mask("src"), batch["trg"], batch.labels("trg"))
                loss = summed * batch.loss_scale("trg")
                loss.backward()
            step_loss += loss.detach() / loader.world_size
            if not batch.ends_step:
                continue
            optimizer.step()
            optimizer.zero_grad()
            step += 1
            if step == 1 or step % STEPS_BETWEEN_SAVES == 0 or step == steps:
                dist.all_reduce(step_loss)
                if loader.rank == 0 and checkpoint:
                    save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
                if loader.rank == 0:
                    print(f"step {step} loss {step_loss:.3f}", flush=True)
            step_loss.zero_()
            if step == steps:
                break


def check_ids(batch: seqfeed.Batch, vocabulary: int) -> None:
    if (largest := max(batch["src"].max(), batch["trg"].max())) >= vocabulary:
        sys.exit(f"The data has the id {largest}. Give your tokenizer's size as --vocabulary.")


def save(states: dict[str, object], checkpoint: Path) -> None:
    """Write beside the checkpoint first, so that a kill never leaves half of one."""
    partial = checkpoint.with_name(f"{checkpoint.name}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    torch.save(states, partial)
    partial.replace(checkpoint)


if __name__ == "__main__":
    run(main)
