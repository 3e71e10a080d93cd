"""A coordinator with workers of its own."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from seqfeed.errors import Error
from seqfeed.key import Key
from seqfeed_service.basics.heap import keep_freed_memory
from seqfeed_service.coordinator.core import MEMORY_BYTES
from seqfeed_service.coordinator.server import Server
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.launch.pool import Pool
from seqfeed_service.launch.progress import ProgressBars

TURN_S = 0.05
_REPORT_EVERY_S = 1.0


class Daemon:
    """Its owner calls `turn` in a loop, until it sees fit to stop."""

    def __init__(
        self,
        jobs: Sequence[Resolved],
        address: str,
        workers: int,
        cache: Path,
        memory_bytes: int = MEMORY_BYTES,
        key: Key | None = None,
    ) -> None:
        keep_freed_memory()
        with ExitStack() as stack:
            self._server = stack.enter_context(Server(jobs, address, memory_bytes, key))
            self.address, self.core = self._server.address, self._server.core
            self._pool = stack.enter_context(Pool(_from_here(self.address), workers, cache, key))
            self._bars = stack.enter_context(ProgressBars())
            self._stack = stack.pop_all()
        self.core.own_workers = self._pool.names
        self._tended_at_s = self._reported_at_s = 0.0
        self._report: dict[str, Any] = {}

    def serve_metrics(self, address: str) -> str:
        """For as long as the daemon runs. Returns the URL."""
        from seqfeed_service.coordinator.metrics import serve_metrics  # `local()` has no need.

        self._report = self.core.report(time.monotonic())
        return self._stack.enter_context(serve_metrics(address, lambda: self._report))

    def turn(self) -> None:
        self._server.turn(TURN_S)
        if (now_s := time.monotonic()) - self._tended_at_s < TURN_S:
            return
        self._tended_at_s = now_s
        core = self.core
        silenced, core.crew.silenced = core.crew.silenced, []
        for died in self._pool.tend(kill=silenced):
            core.handle(b"", died, now_s)
        core.own_workers = self._pool.names
        if self._report and now_s - self._reported_at_s >= _REPORT_EVERY_S:
            self._report, self._reported_at_s = core.report(now_s), now_s
        unready = [job for job in core.jobs.values() if not (job.catalog or job.error)]
        self._bars.show({job.name: job.progress for job in unready if core.crew.members})

    def errors(self) -> dict[str, Error]:
        """Of the jobs that cannot be served."""
        return {name: job.error for name, job in self.core.jobs.items() if job.error}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _from_here(address: str) -> str:
    """Where this machine reaches a socket that is bound to `address`."""
    return address.replace("tcp://0.0.0.0:", "tcp://127.0.0.1:").replace(
        "tcp://[::]:", "tcp://[::1]:"
    )


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that SIGTERM, SIGHUP and Ctrl-C set, in place of ending the process."""
    stop = threading.Event()
    # One that is ignored stays so: that is what nohup asked for.
    hangup = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    numbers = [signal.SIGINT, signal.SIGTERM, *hangup]
    before = [signal.signal(number, lambda *_: stop.set()) for number in numbers]
    try:
        yield stop
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
