"""Four runs that read one job together should cost the workers little more than one run does.

python benchmarks/sharing.py CORPORA
"""

import multiprocessing
import time
from multiprocessing.synchronize import Barrier

import psutil

import seqfeed
from corpus import Corpora, corpora_parser
from harness import SETTLE_S, cpu_s, daemon, epochs_of, print_table, ratios, scratch_folder, spread

PAIRS, SHARDS, EPOCHS = 1_000_000, 20, 5
RUNS = 4


def train(address: str, together: Barrier) -> None:
    """Only the start is agreed on. Each run then reads as fast as it can."""
    together.wait()
    with seqfeed.connect(address) as loader:
        assert sum(len(batch["src"]) for batch in epochs_of(loader, EPOCHS)) == EPOCHS * PAIRS


def workers_cpu_s(address: str, pid: int, runs: int) -> float:
    workers, together = psutil.Process(pid).children(), multiprocessing.Barrier(runs)
    before_s = cpu_s(workers)
    trainers = [
        multiprocessing.Process(target=train, args=(address, together)) for _ in range(runs)
    ]
    for trainer in trainers:
        trainer.start()
    for trainer in trainers:
        trainer.join()
    if any(trainer.exitcode for trainer in trainers):
        raise SystemExit("a run failed: see above")
    time.sleep(SETTLE_S)  # What the workers had begun for the trainers counts too.
    return cpu_s(workers) - before_s


def main() -> None:
    parser = corpora_parser(__doc__)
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
