"""What the benchmarks share: a service to read from, gauges of time and memory, and tables.

The peers' venv imports this module too, so it may not import seqfeed.
"""

import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import psutil

SEQFEED = [sys.executable, "-m", "seqfeed_service"]
SETTLE_S = 0.5  # Time for the workers to finish what they had begun for a reader that has left.
POLL_S = 0.002


def cpu_s(processes: Iterable[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes)


def tree_bytes(pid: int) -> int:
    """Return the proportional set size of a process and its offspring: shared pages count once."""
    maps = _ask_tree(pid, psutil.Process.memory_full_info)
    return sum(each.pss for each in maps) + _memory_file_bytes(pid)


def private_bytes(pid: int) -> int:
    """Return the resident memory of that tree without mapped files, which the system can drop."""
    maps = _ask_tree(pid, psutil.Process.memory_info)
    return sum(each.rss - each.shared for each in maps) + _memory_file_bytes(pid)


def _memory_file_bytes(pid: int) -> int:
    """Return the size of seqfeed's shared memory, which no process's size has unless it is read."""
    sizes = {}
    for own in _ask_tree(pid, lambda process: process.pid):
        with suppress(OSError):
            for entry in Path(f"/proc/{own}/fd").iterdir():
                if (name := str(entry.readlink())).startswith("/memfd:seqfeed"):
                    sizes[name] = entry.stat().st_size
    return sum(sizes.values())


def _ask_tree(pid: int, ask: Callable[[psutil.Process], Any]) -> Iterator[Any]:
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):  # It may have ended meanwhile.
                yield ask(process)


@contextmanager
def sampling(gauge: Callable[[], int], every_s: float) -> Iterator[list[int]]:
    """Give a list, to which a thread adds the gauge's readings until the block ends."""
    samples, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(every_s):
            samples.append(gauge())

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def wait_until(is_done: Callable[[], bool]) -> None:
    while not is_done():
        time.sleep(POLL_S)


def epochs_of(loader: Iterable[Any], epochs: int = sys.maxsize) -> Iterator[Any]:
    """Return the batches of so many epochs, which by default never end."""
    return chain.from_iterable(repeat(loader, epochs))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="seqfeed-bench-") as folder:
        yield Path(folder)


def prepare(job: Path, cache: Path, workers: int = 2) -> tuple[float, str]:
    """Run `seqfeed prepare`, and return the seconds that it took and what it printed."""
    command = [*SEQFEED, "prepare", job, "--cache", cache, "--workers", str(workers)]
    began_s = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - began_s, done.stdout + done.stderr


@contextmanager
def daemon(job: Path, cache: Path, workers: int = 2) -> Iterator[tuple[str, int]]:
    """Run `seqfeed serve` on a free TCP port, and give its address and its process id."""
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
    """Format the median, with the least and the most in brackets."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """Divide round by round, since the two sides of a round ran under the same conditions."""
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def print_table(title: str, rows: Mapping[str, str]) -> None:
    print(f"\n{title}")
    for label, value in rows.items():
        print(f"  {label:<{max(map(len, rows))}}  {value}", flush=True)
