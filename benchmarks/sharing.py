"""Four runs that read one job together should cost the workers little more than one run does.

python benchmarks/sharing.py CORPORA
"""

import argparse
import multiprocessing
import time
from multiprocessing.synchronize import Barrier
from pathlib import Path

import psutil

import seqfeed
from corpus import Corpora
from harness import daemon, print_table, ratios, scratch_folder, spread

PAIRS, SHARDS, EPOCHS = 1_000_000, 20, 5
RUNS = 4
SETTLE_S = 0.5  # What the workers had begun for a reader that has left counts too.


def train(address: str, together: Barrier) -> None:
    """Only the start is agreed on. Each run then reads as fast as it can."""
    together.wait()
    with seqfeed.connect(address) as loader:
        assert sum(len(b["src"]) for _ in range(EPOCHS) for b in loader) == EPOCHS * PAIRS


def workers_cpu_s(address: str, pid: int, runs: int) -> float:
    workers, together = psutil.Process(pid).children(), multiprocessing.Barrier(runs)
    before_s = sum(sum(each.cpu_times()[:2]) for each in workers)
    trainers = [
        multiprocessing.Process(target=train, args=(address, together)) for _ in range(runs)
    ]
    for trainer in trainers:
        trainer.start()
    for trainer in trainers:
        trainer.join()
    if any(trainer.exitcode for trainer in trainers):
        raise SystemExit("a run failed: see above")
    time.sleep(SETTLE_S)
    return sum(sum(each.cpu_times()[:2]) for each in workers) - before_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help=Corpora.__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    alone, shared = [], []
    with scratch_folder() as folder:
        job = Corpora(options.corpora).write_ids(folder, PAIRS, SHARDS)
        with daemon(job, folder / "cache") as (address, pid):
            workers_cpu_s(address, pid, 1)  # It prepares the job.
            for _ in range(options.rounds):
                alone.append(workers_cpu_s(address, pid, 1))
                shared.append(workers_cpu_s(address, pid, RUNS))
    print_table(
        f"The workers' CPU time for {EPOCHS} epochs of {PAIRS:,} pairs, {options.rounds} rounds",
        {
            "one run, s": spread(alone, ".2f"),
            f"{RUNS} runs, s": spread(shared, ".2f"),
            "ratio": spread(ratios(shared, alone), ".2f"),
        },
    )


if __name__ == "__main__":
    main()
