"""A coordinator with workers of its own."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from seqfeed.errors import Error
from seqfeed.net.address import loopback
from seqfeed.net.auth import Key
from seqfeed_service.coordinator.core import MEMORY_BYTES
from seqfeed_service.coordinator.preparing import outage
from seqfeed_service.coordinator.server import Server
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.launch.pool import Pool
from seqfeed_service.launch.progress import ProgressBars
from seqfeed_service.util.heap import keep_freed_memory
from seqfeed_service.util.open_files import allow_open_files

_TURN_S = 0.05
_REPORT_EVERY_S = 1.0


class Service:
    """A running service. Its owner calls `turn` in a loop, until it sees fit to stop."""

    def __init__(
        self,
        jobs: Sequence[ResolvedJob],
        address: str,
        workers: int,
        cache: Path,
        memory_bytes: int = MEMORY_BYTES,
        key: Key | None = None,
        shared_cache: str = "",
    ) -> None:
        keep_freed_memory()
        allow_open_files()  # Each peer takes a descriptor, and so does each memory file.
        with ExitStack() as stack:
            self._server = stack.enter_context(Server(jobs, address, memory_bytes, key))
            self.address, self.core = self._server.address, self._server.core
            pool = Pool(_from_here(self.address), workers, cache, key, shared_cache)
            self._pool = stack.enter_context(pool)
            self._bars = stack.enter_context(ProgressBars())
            self._stack = stack.pop_all()
        self.core.workers.own = self._pool.names
        self._tended_at_s = self._reported_at_s = 0.0
        self._report: dict[str, Any] = {}

    def serve_metrics(self, address: str) -> str:
        """Serve metrics for as long as the service runs, and return their URL."""
        from seqfeed_service.coordinator.metrics import serve_metrics  # `local()` can skip this.

        self._report = self.core.report(time.monotonic())
        return self._stack.enter_context(serve_metrics(address, lambda: self._report))

    def turn(self) -> None:
        self._server.turn(_TURN_S)
        if (now_s := time.monotonic()) - self._tended_at_s < _TURN_S:
            return
        self._tended_at_s = now_s
        core = self.core
        for news in self._pool.tend(kill=core.workers.take_silenced()):
            core.handle(b"", news, now_s)
        core.workers.own = self._pool.names
        if self._report and now_s - self._reported_at_s >= _REPORT_EVERY_S:
            self._report, self._reported_at_s = core.report(now_s), now_s
        unready = [job for job in core.jobs.values() if not (job.catalog or job.error)]
        self._bars.show({job.name: job.progress for job in unready if len(core.workers)})

    def errors(self) -> dict[str, Error]:
        """Return the error of each job that has one. An `Unavailable` job is tried again."""
        return {name: job.error for name, job in self.core.jobs.items() if job.error}

    def check_preparing(self) -> None:
        """Raise any failure to prepare, for a command that should not wait for it to pass."""
        for job in self.core.jobs.values():
            if not job.catalog and (error := job.error or outage(self.core.workers, job)):
                raise error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _from_here(address: str) -> str:
    """Return the address at which this machine reaches a socket that is bound to `address`."""
    address = address.replace("tcp://0.0.0.0:", "tcp://127.0.0.1:")
    return address.replace("tcp://[::]:", f"tcp://{loopback()}:")  # It takes both families.
