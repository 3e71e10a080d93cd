"""Prepares one gzip TSV, and one ten times as large: time should grow tenfold, and memory not.

python benchmarks/prepare_scale.py CORPORA [--pairs 1000000]
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from corpus import Corpora
from harness import SEQFEED, print_table, scratch_folder

FACTOR = 10
SAMPLE_EVERY_S = 0.1


class Cost(NamedTuple):
    wall_s: float
    peak_bytes: int


def private_bytes(root: psutil.Process) -> int:
    """Resident and not backed by a file, in all processes. The system can drop mapped blocks."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                total += memory.rss - memory.shared
    return total


def measure(corpora: Corpora, folder: Path, pairs: int, workers: int) -> Cost:
    job = corpora.write_text(folder, pairs)
    command = [*SEQFEED, "prepare", job, "--cache", folder / "cache", "--workers", str(workers)]
    started_s, peak_bytes = time.perf_counter(), 0
    with (
        tempfile.TemporaryFile("w+") as log,
        psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT) as process,
    ):
        while process.poll() is None:
            peak_bytes = max(peak_bytes, private_bytes(process))
            time.sleep(SAMPLE_EVERY_S)
        wall_s = time.perf_counter() - started_s
        log.seek(0)
        if f" {pairs:,} examples" not in (told := log.read()):
            raise SystemExit(f"not all {pairs:,} pairs were prepared:\n{told}")
    shutil.rmtree(folder)
    return Cost(wall_s, peak_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help=Corpora.__doc__)
    parser.add_argument("--pairs", type=int, default=1_000_000, help="in the smaller file")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    corpora, sizes = Corpora(options.corpora), (options.pairs, FACTOR * options.pairs)
    with scratch_folder() as folder:
        small, large = (measure(corpora, folder / str(n), n, options.workers) for n in sizes)
    rows = {
        f"{pairs:,} pairs": f"{cost.wall_s:.1f} s, {cost.peak_bytes / 1e6:,.0f} MB"
        for pairs, cost in zip(sizes, (small, large), strict=True)
    }
    rows["larger / smaller"] = (
        f"{large.wall_s / small.wall_s:.1f}x the time, "
        f"{large.peak_bytes / small.peak_bytes:.2f}x the memory"
    )
    print_table(f"Prepare with {options.workers} workers: time, and peak private memory", rows)


if __name__ == "__main__":
    main()
