"""Starts worker processes, and replaces those that die or freeze.

Each worker shares a small file with this process, in which it counts heartbeats and notes the call
that it is in. So that call can be named even when the worker can no longer speak. A worker exits
when its standard input closes, so it does not outlive this process.
"""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Self

from seqfeed.errors import Error
from seqfeed.net.auth import Key
from seqfeed.net.protocol import HEARTBEAT_S
from seqfeed_service.cache.folder import discard_scratch
from seqfeed_service.cache.shared import SHARED_VARIABLE
from seqfeed_service.protocol.tasks import REFUSED_STATUS, Died, Frozen
from seqfeed_service.util.activity import SHARED_BYTES, as_note, read_beats, read_note

_STARTING = "starting"
_FAILED_STARTS_MAX = 5
_STOP_WAIT_S = 2.0
DEFAULT_WORKERS_MAX = 16
# This is longer than the coordinator waits, so a worker whose work has moved can still come back.
FROZEN_MAX_S = 20.0
_START_MAX_S = 300.0  # Imports from a cold network folder can take minutes.
_FROZEN_MIN_S = 2.0
_DEFAULT_ENVIRONMENT = {
    # The workers are the parallelism; a thread pool in each would only compete.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # With its heap in huge pages, a worker indexes arrays at random places faster.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, DEFAULT_WORKERS_MAX)


def python_command(module: str, *arguments: object) -> list[str]:
    """Return the command that runs a module in a new Python.

    multiprocessing is of no use, since its spawn would run the trainer's script again. -P keeps the
    current folder off the path, where a `tokenizers.py` would hide the library.
    """
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


class _Child:
    def __init__(self, address: str, cache: Path, key: Key | None, shared_cache: str) -> None:
        self.name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._heartbeats = 0
        self._still_s = 0.0  # How long its count of heartbeats has stood still.
        self._note = _unnamed_file()
        self._note.write(as_note(_STARTING).ljust(SHARED_BYTES, b"\0"))
        self._note.flush()
        self._cache = cache
        descriptor = self._note.fileno()
        self.process = subprocess.Popen(
            python_command("seqfeed_service.worker", address, self.name, cache, descriptor),
            stdin=subprocess.PIPE,
            pass_fds=[descriptor],
            # Ctrl-C goes to the supervisor alone, which then stops its workers in good order.
            start_new_session=True,
            env=_DEFAULT_ENVIRONMENT | os.environ | {SHARED_VARIABLE: shared_cache},
        )
        # The key stays out of its arguments and environment, which others may see or inherit.
        secret = key.secret.hex() if key else ""
        assert self.process.stdin
        with suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), f"{secret}\n".encode())

    def watch(self, passed_s: float) -> Frozen | None:
        """Return a Frozen if the worker's heartbeats have stopped.

        They stop if it is suspended, or is in a call that holds the GIL.
        """
        content = os.pread(self._note.fileno(), SHARED_BYTES, 0)
        heartbeats = read_beats(content)
        self._still_s = self._still_s + passed_s if heartbeats == self._heartbeats else 0.0
        self._heartbeats = heartbeats
        return Frozen(self.name, read_note(content)) if self._still_s > _FROZEN_MIN_S else None

    @property
    def is_frozen_for_good(self) -> bool:
        return self._still_s > (FROZEN_MAX_S if self._heartbeats else _START_MAX_S)

    def ask_to_stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def bury(self) -> str:
        """Kill the worker if need be, clean up after it, and return its last note."""
        self.ask_to_stop()
        self.process.kill()
        self.process.wait()
        discard_scratch(self._cache, self.process.pid)
        with self._note as note:
            return read_note(os.pread(note.fileno(), SHARED_BYTES, 0))


class Pool:
    def __init__(
        self, address: str, count: int, cache: Path, key: Key | None = None, shared_cache: str = ""
    ) -> None:
        self._start = partial(_Child, address, cache, key, shared_cache)
        self._children = [self._start() for _ in range(count)]
        self._failed_starts = 0
        self._watched_at_s = time.monotonic()

    @property
    def names(self) -> set[str]:
        return {child.name for child in self._children}

    def tend(self, kill: Collection[str] = ()) -> list[Died | Frozen]:
        """Replace the dead, the frozen and those in `kill`. Return news for the coordinator."""
        news: list[Died | Frozen] = [*self._watch()]
        for number, child in enumerate(self._children):
            is_frozen = child.is_frozen_for_good
            if child.process.poll() is None and child.name not in kill and not is_frozen:
                continue
            note, status = child.bury(), child.process.returncode
            self._failed_starts = self._failed_starts + 1 if note == _STARTING and status > 0 else 0
            if (status == REFUSED_STATUS and not note) or self._failed_starts >= _FAILED_STARTS_MAX:
                del self._children[number]
                raise Error("workers cannot run here; the reason is printed above")
            news.append(Died(child.name, "was frozen" if is_frozen else _cause(status), note))
            self._children[number] = self._start()
        return news

    def stop(self) -> list[Died]:
        children, self._children = self._children, []
        for child in children:
            child.ask_to_stop()
        deadline_s = time.monotonic() + _STOP_WAIT_S
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(max(deadline_s - time.monotonic(), 0))
            child.bury()
        return [Died(child.name, "", "") for child in children]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _watch(self) -> list[Frozen]:
        if (passed_s := time.monotonic() - self._watched_at_s) < HEARTBEAT_S:
            return []
        self._watched_at_s += passed_s
        # If this process was paused, its workers may have been too, and need time to show life.
        passed_s = min(passed_s, 2 * HEARTBEAT_S)
        return [frozen for child in self._children if (frozen := child.watch(passed_s))]


def _unnamed_file() -> IO[bytes]:
    """Open a file with no name, in memory if possible, so that workers start on a full disk too."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("seqfeed-note"), "r+b")
    return tempfile.TemporaryFile()


def _cause(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"
