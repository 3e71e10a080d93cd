"""A Transformer on a mixed corpus, on any number of ranks. With --checkpoint, it resumes.

torchrun --standalone --nproc-per-node 2 examples/translation.py [JOB]
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad
from toy_data import toy_job

import seqfeed


class Translator(nn.Module):
    def __init__(self, vocabulary: int, width: int = 64, layers: int = 1) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.places = nn.Embedding(1024, width)
        self.body = nn.Transformer(width, 4, layers, layers, 4 * width, 0.0, batch_first=True)
        self.output = nn.Linear(width, vocabulary)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.tokens(tokens) + self.places.weight[: tokens.shape[1]]

    def forward(self, src: Tensor, src_mask: Tensor, trg: Tensor, labels: Tensor) -> Tensor:
        """The loss, summed over the labels."""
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", help="with the fields src and trg")
    parser.add_argument("--vocabulary", type=int, default=259, help="the tokenizer's size")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--checkpoint", type=Path)
    args = parser.parse_args()

    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    if torch.cuda.is_available():
        torch.cuda.set_device(dist.get_node_local_rank())
    torch.manual_seed(0)
    with seqfeed.torch.DeviceLoader(seqfeed.local(args.job or toy_job("translation"))) as loader:
        train(loader, Translator(args.vocabulary).to(loader.device), args.steps, args.checkpoint)
    dist.destroy_process_group()


def train(
    loader: seqfeed.torch.DeviceLoader, model: nn.Module, steps: int, checkpoint: Path | None
) -> None:
    model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    parts = {"model": model, "optimizer": optimizer, "data": loader}
    if checkpoint and checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)

    step, step_loss = loader.state_dict()["step"], torch.zeros((), device=loader.device)
    while step < steps:
        for batch in loader:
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
            if step == 1 or step % 10 == 0 or step == steps:
                dist.all_reduce(step_loss)
                if loader.rank == 0:
                    print(f"step {step} loss {step_loss:.3f}", flush=True)
                if loader.rank == 0 and checkpoint:
                    partial = checkpoint.with_name(f"{checkpoint.name}.partial")
                    torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
                    partial.replace(checkpoint)
            step_loss.zero_()
            if step == steps:
                break


if __name__ == "__main__":
    main()
