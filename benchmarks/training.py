"""The translation example's model, fed by seqfeed and by a DataLoader of shuffled batches.

python benchmarks/training.py CORPORA
"""

import sys
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import seqfeed
from corpus import FIELDS, Corpora, corpora_parser
from harness import daemon, epochs_of, print_table, ratios, scratch_folder, spread

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from translation import Translator

WARM_UP_STEPS = 2
Inputs = tuple[Tensor, Tensor, Tensor, Tensor]  # src, its mask, trg, labels.


class Result(NamedTuple):
    tokens_per_s: float
    waiting: float  # The share of the time that goes into getting the next batch's tensors.
    padding: float


def from_seqfeed(loader: seqfeed.torch.DeviceLoader) -> Iterator[Inputs]:
    for batch in epochs_of(loader):
        yield batch["src"], batch.mask("src"), batch["trg"], batch.labels("trg")


def from_dataloader(pairs: list[list[Tensor]], rows: int, device: torch.device) -> Iterator[Inputs]:
    """Its ids are already tensors in memory, so it only draws and pads. The pad id is 0."""

    def collate(examples: list[list[Tensor]]) -> list[Tensor]:
        return [pad_sequence(list(side), batch_first=True) for side in zip(*examples, strict=True)]

    loader = torch.utils.data.DataLoader(pairs, rows, shuffle=True, collate_fn=collate)
    for sides in epochs_of(loader):
        src, trg = (side.to(device) for side in sides)
        yield src, src != 0, trg, trg.masked_fill(trg == 0, -100)


def train(model: Translator, batches: Iterable[Inputs], steps: int) -> Result:
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    real = padded = 0
    waiting_s = 0.0
    started_s = ready_s = time.perf_counter()
    for src, mask, trg, labels in islice(batches, steps):
        waiting_s += time.perf_counter() - ready_s
        count = (labels != -100).sum()
        (model(src, mask, trg, labels) / count).backward()
        optimizer.step()
        optimizer.zero_grad()
        real, padded = real + int(mask.sum() + count), padded + src.numel() + trg.numel()
        ready_s = time.perf_counter()
    total_s = ready_s - started_s
    return Result(real / total_s, waiting_s / total_s, 1 - real / padded)


def main() -> None:
    parser = corpora_parser(__doc__)
    parser.add_argument("--pairs", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=25, help="in each round, on each side")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--layers", type=int, default=1)
    args = parser.parse_args()

    torch.manual_seed(0)
    with scratch_folder() as folder:
        job = Corpora(args.corpora).write_ids(folder, args.pairs, shards=1)
        table = pq.read_table(folder / "ids").to_pydict()
        sides = zip(*(table[name] for name in FIELDS), strict=True)
        pairs = [[torch.tensor(ids) for ids in pair] for pair in sides]
        vocabulary = 1 + max(max(map(max, table[name])) for name in FIELDS)
        with (
            daemon(job, folder / "cache", workers=1) as (address, _),
            seqfeed.torch.DeviceLoader(seqfeed.connect(address)) as loader,
        ):
            rows = round(len(pairs) / loader.count_steps())  # The same real tokens in an update.
            model = Translator(vocabulary, args.width, args.layers).to(loader.device)
            feeds = from_seqfeed(loader), from_dataloader(pairs, rows, loader.device)
            for feed in feeds:
                train(model, feed, WARM_UP_STEPS)
            rounds = [
                [train(model, feed, args.steps) for feed in feeds] for _ in range(args.rounds)
            ]

    ours, theirs = (Result(*zip(*side, strict=True)) for side in zip(*rounds, strict=True))
    table = {"seqfeed / DataLoader": spread(ratios(ours.tokens_per_s, theirs.tokens_per_s), ".2f")}
    for name, side in (("seqfeed", ours), (f"DataLoader of {rows} rows", theirs)):
        table[f"{name}: real tokens/s"] = spread(side.tokens_per_s, ",.0f")
        table[f"{name}: waiting for data"] = spread(side.waiting, ".2%")
        table[f"{name}: padding"] = spread(side.padding, ".1%")
    print_table(f"Training on {loader.device}, {args.steps} steps a round", table)


if __name__ == "__main__":
    main()
