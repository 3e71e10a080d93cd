"""Starts worker processes, and replaces those that die."""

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
from typing import Self

from seqfeed.errors import Error
from seqfeed.key import Key
from seqfeed_service.basics.activity import NOTE_BYTES, as_note, read_note
from seqfeed_service.store.folder import discard_scratch
from seqfeed_service.tasks import REFUSED_STATUS, Died

_STARTING = "starting"
_FAILED_STARTS_MAX = 5
_STOP_WAIT_S = 2.0
DEFAULT_WORKERS_MAX = 16


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, DEFAULT_WORKERS_MAX)


def python_command(module: str, *arguments: object) -> list[str]:
    """Not multiprocessing, whose spawn would run the trainer's script again.

    -P keeps the current folder off the path, where a `tokenizers.py` would hide the library.
    """
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


class _Child:
    def __init__(self, address: str, cache: Path, key: Key | None) -> None:
        self.name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._note = tempfile.TemporaryFile()  # noqa: SIM115
        self._note.write(as_note(_STARTING).ljust(NOTE_BYTES, b"\0"))
        self._note.flush()
        self._cache = cache
        descriptor = self._note.fileno()
        self.process = subprocess.Popen(
            python_command("seqfeed_service.worker", address, self.name, cache, descriptor),
            stdin=subprocess.PIPE,
            pass_fds=[descriptor],
            # Ctrl-C goes to the supervisor alone, which then stops its workers in good order.
            start_new_session=True,
            # The workers are the parallelism; a thread pool in each would only compete.
            env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | os.environ,
        )
        # Not in its arguments or its environment, which others may see or inherit.
        assert self.process.stdin
        with suppress(BrokenPipeError):
            os.write(
                self.process.stdin.fileno(), (key.secret.hex() if key else "").encode() + b"\n"
            )

    def ask_to_stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def bury(self) -> str:
        """Kill it if need be, and clean up. Returns its last note."""
        self.ask_to_stop()
        self.process.kill()
        self.process.wait()
        discard_scratch(self._cache, self.process.pid)
        with self._note as note:
            return read_note(os.pread(note.fileno(), NOTE_BYTES, 0))


class Pool:
    def __init__(self, address: str, count: int, cache: Path, key: Key | None = None) -> None:
        self._start = partial(_Child, address, cache, key)
        self._children = [self._start() for _ in range(count)]
        self._failed_starts = 0

    @property
    def names(self) -> set[str]:
        return {child.name for child in self._children}

    def tend(self, kill: Collection[str] = ()) -> list[Died]:
        """Replace the dead, and those named in `kill`. Returns what the coordinator should hear."""
        deaths = []
        for number, child in enumerate(self._children):
            if child.process.poll() is None and child.name not in kill:
                continue
            note, status = child.bury(), child.process.returncode
            self._failed_starts = self._failed_starts + 1 if note == _STARTING and status > 0 else 0
            if (status == REFUSED_STATUS and not note) or self._failed_starts >= _FAILED_STARTS_MAX:
                del self._children[number]
                raise Error("workers cannot run here; the reason is printed above")
            deaths.append(Died(child.name, _cause(status), note))
            self._children[number] = self._start()
        return deaths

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


def _cause(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"
