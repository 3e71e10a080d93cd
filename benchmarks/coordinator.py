"""One coordinator under many ranks, and over many short epochs.

python benchmarks/coordinator.py
"""

import argparse
import ctypes
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Barrier

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import seqfeed
from harness import cpu_s, daemon, prepare, print_table, scratch_folder
from seqfeed_service.launch.ask import ask_status

RANKS_A_PROCESS = 64
TRAINER_BATCHES_PER_S = 10
IDLE_S = 5
RECONNECT_EVERY_EPOCHS = 5
# Allocators take memory in steps, so flat means less than this after the first quarter.
GROWTH_BYTES_MAX = 4 << 20
# A connection that has just closed may not have been let go yet.
GROWTH_DESCRIPTORS_MAX = 2
PR_SET_THP_DISABLE = 41


def write_job(folder: Path, pairs: int, batch: str) -> Path:
    """Write and prepare pairs of random ids, which have the lengths of sentences."""
    random, columns = np.random.default_rng(0), {}
    typical = random.lognormal(3.1, 0.55, pairs)
    for name in ("src", "trg"):
        lengths = np.clip(typical * random.normal(1, 0.1, pairs), 1, 200).astype(np.int32)
        offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
        ids = random.integers(1, 32_000, offsets[-1], np.int32)
        columns[name] = pa.ListArray.from_arrays(offsets, ids)
    folder.mkdir()
    pq.write_table(pa.table(columns), folder / "ids.parquet", row_group_size=100_000)
    job = folder / "train.toml"
    job.write_text(f'[sources.pairs]\nfiles = "ids.parquet"\n[batch]\n{batch}\n')
    prepare(job, folder / "cache")
    return job


def train(
    address: str, ranks: range, world_size: int, epochs: int, barrier: Barrier
) -> tuple[int, int]:
    """Read as several ranks in step, and return how many batches and real rows they got."""
    batches = rows = 0
    with ExitStack() as stack:
        loaders = [
            stack.enter_context(seqfeed.connect(address, rank=rank, world_size=world_size))
            for rank in ranks
        ]
        for _ in range(2):  # All have joined; then the clock starts.
            barrier.wait()
        for _ in range(epochs):
            for step in zip(*loaders, strict=True):
                batches += len(step)
                rows += sum(len(batch["src"]) for batch in step if not batch.filler)
        for _ in range(2):  # All have read; then they have idled.
            barrier.wait()
    return batches, rows


def many_ranks(folder: Path, world_size: int, pairs: int, epochs: int) -> None:
    job = write_job(folder, pairs, "max_tokens = 4096")
    shares = [
        range(world_size)[n : n + RANKS_A_PROCESS] for n in range(0, world_size, RANKS_A_PROCESS)
    ]
    spawn = multiprocessing.get_context("spawn")
    with (
        daemon(job, folder / "cache") as (address, pid),
        spawn.Manager() as manager,
        ProcessPoolExecutor(len(shares), spawn) as pool,
    ):
        coordinator, barrier = psutil.Process(pid), manager.Barrier(len(shares) + 1, timeout=600)

        runs = [pool.submit(train, address, own, world_size, epochs, barrier) for own in shares]
        barrier.wait()
        sent_before = settle(address)
        started_cpu_s = cpu_s([coordinator])
        barrier.wait()
        barrier.wait()
        sent = settle(address) - sent_before
        busy_cpu_s = cpu_s([coordinator]) - started_cpu_s
        time.sleep(IDLE_S)
        idle_cores = (cpu_s([coordinator]) - started_cpu_s - busy_cpu_s) / IDLE_S
        memory_bytes = coordinator.memory_info().rss
        barrier.wait()
        batches, rows = map(sum, zip(*(run.result() for run in runs), strict=True))
    assert rows == epochs * pairs, f"the ranks got {rows} rows, not {epochs * pairs}"
    batch_s, reader_cores = busy_cpu_s / sent, idle_cores / world_size
    trainers = 1 / (TRAINER_BATCHES_PER_S * batch_s + reader_cores)
    print_table(
        f"{world_size} ranks on one coordinator, over TCP, 4,096 tokens a batch",
        {
            "read": f"{batches:,} batches, each example once an epoch",
            "coordinator's CPU a batch": f"{batch_s * 1e6:.0f} us, all threads and heartbeats",
            "and for an idle reader": f"{reader_cores * 1e6:.0f} us each second",
            "coordinator's memory": f"{memory_bytes / 1e6:.0f} MB",
            "so one core of it feeds": f"about {trainers:,.0f} trainers at "
            f"{TRAINER_BATCHES_PER_S} batches/s each (extrapolated)",
        },
    )


def settle(address: str) -> int:
    """Wait until all that is built ahead has been sent, and return the batches sent so far."""
    before = None
    while True:
        report = ask_status(address, 60)
        sent = report["streams"][0]["batches"]
        if sent and sent == before and not any(each["tasks_held"] for each in report["workers"]):
            return sent
        before = sent
        time.sleep(0.5)


def soak(folder: Path, epochs: int) -> bool:
    """Return whether nothing grows while rank 0 reads and reconnects, and rank 1 stays paused."""
    # Else Linux merges sparse heap into huge pages at some moment, which looks like growth.
    ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)
    job = write_job(folder, 2_000, "max_tokens = 1024\nwindow = 500")
    with daemon(job, folder / "cache") as (address, pid), ExitStack() as stack:
        paused = stack.enter_context(seqfeed.connect(address, rank=1, world_size=2))
        next(iter(paused))
        state, uses = None, []
        for first in range(0, epochs, RECONNECT_EVERY_EPOCHS):
            with seqfeed.connect(address, rank=0, world_size=2) as loader:
                if state:
                    loader.load_state_dict(state)
                for epoch in range(first, first + RECONNECT_EVERY_EPOCHS):
                    assert {batch.epoch for batch in loader} == {epoch}
                state = loader.state_dict()
                uses.append(use_by_role(psutil.Process(pid)))
        assert {batch.epoch for batch in paused} == {0}
    early, late = uses[len(uses) // 4], uses[-1]
    rows, is_flat = {}, True
    for name in early:
        (memory, descriptors), (memory_later, descriptors_later) = early[name], late[name]
        rows[name] = (
            f"{memory / 1e6:.1f} to {memory_later / 1e6:.1f} MB, "
            f"{descriptors} to {descriptors_later} file descriptors"
        )
        is_flat &= memory_later - memory < GROWTH_BYTES_MAX
        is_flat &= descriptors_later - descriptors <= GROWTH_DESCRIPTORS_MAX
    title = f"{epochs:,} short epochs, {len(uses)} reconnects, one paused reader"
    rows["verdict"] = "flat" if is_flat else "GROWING"
    print_table(f"{title}: from the first quarter to the end", rows)
    return is_flat


def use_by_role(coordinator: psutil.Process) -> dict[str, tuple[int, int]]:
    """Return the resident bytes and the file descriptors that each kind of process holds."""
    trainer, workers = psutil.Process(), coordinator.children()
    roles = {"coordinator": [coordinator], "workers": workers, "trainer": [trainer]}
    return {
        role: (sum(each.memory_info().rss for each in own), sum(each.num_fds() for each in own))
        for role, own in roles.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=256, help="0 leaves the many ranks out")
    parser.add_argument("--pairs", type=int, default=1_000_000)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--soak-epochs", type=int, default=1000, help="0 leaves the soak out")
    options = parser.parse_args()
    with scratch_folder() as folder:
        if options.ranks:
            many_ranks(folder / "ranks", options.ranks, options.pairs, options.epochs)
        if options.soak_epochs and not soak(folder / "soak", options.soak_epochs):
            raise SystemExit(1)


if __name__ == "__main__":
    main()
