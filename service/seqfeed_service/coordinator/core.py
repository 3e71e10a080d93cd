"""The coordinator as a state machine: messages and the time go in, and messages come out.

It only routes. `ReaderRegistry` serves readers from the `ResultBuffer`, `WorkerRegistry` knows who
holds which task, `results` takes in what comes of a task, and the `Dispatcher` hands out the next.
Each job has a `ReadScheduler`, which has its blocks read where it streams or has a shared cache.

Invariants:
- It holds nothing that cannot be made again. Readers hold the positions, and any worker can
  build any part, so it may be killed at any time.
- A reader is sent its parts in route order, whatever order they were built in.
- No reader waits for another. Readers only share what happens to be in the result buffer.
- It touches no socket, file or clock.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from seqfeed.errors import JobError
from seqfeed.net.protocol import Ask, Close, Credit, Open, Status, StatusRequest
from seqfeed.net.wire import Message
from seqfeed_service.coordinator import results
from seqfeed_service.coordinator.buffer import ResultBuffer
from seqfeed_service.coordinator.dispatch import Dispatcher
from seqfeed_service.coordinator.readers import ReaderRegistry
from seqfeed_service.coordinator.reads import ReadScheduler
from seqfeed_service.coordinator.report import status_report
from seqfeed_service.coordinator.work import ServedJob
from seqfeed_service.coordinator.workers import LostTask, WorkerRegistry
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.protocol.tasks import Built, Died, Frozen, Heartbeat, Result
from seqfeed_service.util.messages import quoted

log = logging.getLogger(__name__)
MEMORY_BYTES = 512 << 20
_SWEEP_EVERY_S = 0.25
_PAUSE_S = 3.0


class Coordinator:
    def __init__(
        self, jobs: Sequence[ResolvedJob], memory_bytes: int, incarnation: int, now_s: float
    ) -> None:
        self.jobs = {job.name: ServedJob(job, job.pack()) for job in jobs}
        if len(self.jobs) < len(jobs):
            raise JobError(
                "streams are named after their job files, and these repeat: "
                + quoted(job.name for job in jobs)
            )
        self.buffer = ResultBuffer(memory_bytes)
        self.workers = WorkerRegistry(incarnation, self._send)
        self.schedulers = {
            n: ReadScheduler(job, self.workers, now_s) for n, job in self.jobs.items()
        }
        self.readers = ReaderRegistry(
            self.jobs, self.schedulers, self.workers, self.buffer, self._send, now_s
        )
        self._dispatcher = Dispatcher(self.jobs, self.schedulers, self.workers, self.buffer)
        self._outbox: list[tuple[bytes, Message]] = []
        self._swept_at_s = now_s
        self._should_dispatch = False

    def handle(self, peer: bytes, message: Message, now_s: float) -> None:
        self._should_dispatch |= self._route(peer, message, now_s)

    def step(self, now_s: float) -> list[tuple[bytes, Message]]:
        """Return what to send. Call it after each run of messages, and several times a second."""
        if should_sweep := now_s - self._swept_at_s >= _SWEEP_EVERY_S:
            self._sweep(now_s)
        should_dispatch, self._should_dispatch = self._should_dispatch, False
        if should_dispatch or should_sweep:
            self._dispatcher.dispatch(self.readers.sessions.values(), now_s)
        outbox, self._outbox = self._outbox, []
        return outbox

    def report(self, now_s: float) -> dict[str, Any]:
        """Return what `seqfeed status` shows, as plain data that shares nothing with `self`."""
        sessions, is_cramped = self.readers.sessions, self._dispatcher.is_cramped
        return status_report(
            self.jobs, self.schedulers, sessions, self.workers, self.buffer, is_cramped, now_s
        )

    def _route(self, peer: bytes, message: Message, now_s: float) -> bool:
        """Return whether there may now be new work, or a worker with room for it.

        Dispatching looks at every reader. Nearly all messages are credits and heartbeats, and most
        of those change nothing for the workers, so it pays to tell them from the rest.
        """
        match message:
            case Credit():
                return self.readers.on_credit(peer, message, now_s)
            case Heartbeat():
                is_new = message.worker not in self.workers.by_name
                lost = self.workers.on_heartbeat(peer, message, now_s)
                self._on_lost(lost, now_s)
                return is_new or bool(lost)
            case Open():
                self.readers.on_open(peer, message, now_s)
            case Ask():
                self.readers.on_ask(peer, message)
            case Result():
                self._on_result(message, now_s)
            case Died():
                self._on_lost(self.workers.on_died(message), now_s)
            case Close():
                self.readers.on_close(peer, message)
            case Frozen():
                self.workers.on_frozen(message)
            case StatusRequest():
                self._send(peer, Status(self.report(now_s)))
        return isinstance(message, Open | Ask | Result | Died)

    def _on_result(self, result: Result, now_s: float) -> None:
        if finished := self.workers.finish(result, now_s):
            assignment = finished.assignment
            if isinstance(result, Built) and assignment.ranks:
                self.buffer.trim(self._dispatcher.prefetch_plan)
            job = self.jobs[assignment.stream]
            scheduler = self.schedulers[job.name]
            results.on_result(self.workers, self.buffer, job, scheduler, finished, result)
            assignment.end(now_s)
            self.readers.wake(assignment, now_s)

    def _on_lost(self, lost: Iterable[LostTask], now_s: float) -> None:
        for assignment, failure in lost:
            results.on_lost(self.workers, self.jobs[assignment.stream], assignment, failure)
            assignment.end(now_s)
            self.readers.wake(assignment, now_s)

    def _sweep(self, now_s: float) -> None:
        """Do all that only the passing of time brings about."""
        passed_s, self._swept_at_s = now_s - self._swept_at_s, now_s
        if passed_s > _PAUSE_S:  # This process was paused, so the others' silence is no fault.
            log.warning("the coordinator did not run for %.0f s", passed_s)
            self.workers.excuse_silence(now_s)
            self.readers.excuse_silence(now_s)
        self._on_lost(self.workers.sweep(passed_s, now_s), now_s)
        for job in self.jobs.values():
            job.forgive(now_s)
            job.traffic.sample(now_s)
            job.time_left.note(*job.progress, now_s)
        self.readers.sweep(now_s)
        read = {each.job for each in self.readers.sessions.values()}
        for name, scheduler in self.schedulers.items():
            scheduler.sweep(now_s, has_readers=self.jobs[name] in read)
        self.buffer.sweep(self._dispatcher.prefetch_plan())

    def _send(self, peer: bytes, message: Message) -> None:
        self._outbox.append((peer, message))
