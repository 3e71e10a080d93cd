"""What the training scripts here share. Each is run as `SCRIPT FOLDER ADDRESS`.

A script imports its framework once and forks the ranks of each run, since importing takes far
longer than training. A run leaves, in FOLDER/NAME, what each rank saw and the final weights.
"""

import json
import multiprocessing
import os
import signal
import sys
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path

import torch
import torch._dynamo  # Optimizers import it, which each rank would otherwise do by itself.
import torch.distributed as dist
from torch.nn.functional import cross_entropy, pad

FOLDER, ADDRESS = Path(sys.argv[1]), sys.argv[2]
PLAN = json.loads((FOLDER / "plan.json").read_text())
DOCUMENTS = [
    json.loads(line)["input_ids"] for line in (FOLDER / "train.jsonl").read_text().splitlines()
]
EPOCHS, VOCABULARY, RATE = 2, 32, 0.1


class Run:
    def __init__(self, name):
        self.folder = FOLDER / name

    def saw(self, batch, step):
        """`step` is the trainer's own count of updates."""
        with open(self.folder / f"seen-{dist.get_rank()}.jsonl", "a") as log:
            print(json.dumps([step, batch.ids.tolist()]), file=log)

    def report(self, model=None, **results):
        if model is not None:
            results["weights"] = torch.cat([p.flatten() for p in model.parameters()]).tolist()
        (self.folder / f"results-{dist.get_rank()}.json").write_text(json.dumps(results))

    def die(self):
        (self.folder / "killed").touch()
        dist.barrier()
        os.kill(os.getpid(), signal.SIGKILL)


def launch(name, world_size, work, *arguments, killed=False, **options):
    run = Run(name)
    run.folder.mkdir()

    def as_rank(rank):
        for prefix in ("", "LOCAL_"):
            os.environ[f"{prefix}RANK"] = str(rank)
            os.environ[f"{prefix}WORLD_SIZE"] = str(world_size)
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
        store = dist.FileStore(str(run.folder / "store"), world_size)
        patience = timedelta(seconds=120)
        dist.init_process_group(
            "gloo", store=store, rank=rank, world_size=world_size, timeout=patience
        )
        work(run, *arguments, **options)
        dist.barrier()
        dist.destroy_process_group()

    fork = multiprocessing.get_context("fork")
    alive = [fork.Process(target=as_rank, args=[rank]) for rank in range(world_size)]
    for process in alive:
        process.start()
    codes = []
    while alive:
        ended = wait([process.sentinel for process in alive])
        for process in [each for each in alive if each.sentinel in ended]:
            process.join()
            alive.remove(process)
            codes.append(process.exitcode)
        if any(codes):
            for process in alive:
                process.kill()
    assert killed == any(codes) == (run.folder / "killed").exists(), (name, codes)


class Bigram(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = torch.nn.Embedding(VOCABULARY, 4)
        self.output = torch.nn.Linear(4, VOCABULARY)

    def forward(self, tokens, labels):
        """The summed loss."""
        logits = self.output(self.embed(pad(tokens, (1, -1))).tanh())
        return cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum")


def sgd(model):
    return torch.optim.SGD(model.parameters(), RATE, momentum=0.5)


def large_batch(ids):
    """Tokens and labels straight from the file."""
    rows = [torch.tensor(DOCUMENTS[id_]) for id_ in ids]
    labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
    return labels.clamp(min=0), labels


def bigram_mean(model, tokens, labels):
    return model(tokens, labels) / (labels != -100).sum()


def in_large_batches(run, make=Bigram, mean_loss=bigram_mean):
    """The reference: no seqfeed, no trainer, one batch a step."""
    model = make()
    optimizer = sgd(model)
    for ids in PLAN["steps"]:
        mean_loss(model, *large_batch(ids)).backward()
        optimizer.step()
        optimizer.zero_grad()
    run.report(model, loss=mean_loss(model, *large_batch(PLAN["validation"])).item())
