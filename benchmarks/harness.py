"""What the benchmarks share: a daemon to read from, a stopwatch, and a table of results."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SEQFEED = [sys.executable, "-m", "seqfeed_service"]


class Timing(NamedTuple):
    wall_s: float
    cpu_s: float  # Of this process, all threads.


def timed(work: Callable[[], object]) -> Timing:
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    work()
    return Timing(time.perf_counter() - wall_s, time.process_time() - cpu_s)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="seqfeed-bench-") as folder:
        yield Path(folder)


def prepare(job: Path, cache: Path, workers: int = 2) -> None:
    command = [*SEQFEED, "prepare", job, "--cache", cache, "--workers", str(workers)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)


@contextmanager
def daemon(job: Path, cache: Path, workers: int = 2) -> Iterator[tuple[str, int]]:
    """`seqfeed serve` on a free TCP port: its address and its process id."""
    options = ["--bind", "tcp://127.0.0.1:0", "--cache", cache, "--workers", str(workers)]
    with tempfile.NamedTemporaryFile("w") as log:
        process = subprocess.Popen([*SEQFEED, "serve", job, *options], stderr=log)
        try:
            while " at tcp://" not in (text := Path(log.name).read_text()):
                if process.poll() is not None:
                    raise SystemExit(text)
                time.sleep(0.01)
            yield text.split(" at ")[1].split()[0], process.pid
        finally:
            process.terminate()
            process.wait()


def spread(values: Sequence[float], form: str) -> str:
    """The median, then the least and the most."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """Round by round, since the two sides of a round ran under the same conditions."""
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def print_table(title: str, rows: Mapping[str, str]) -> None:
    print(f"\n{title}")
    for label, value in rows.items():
        print(f"  {label:<{max(map(len, rows))}}  {value}", flush=True)
