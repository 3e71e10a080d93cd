"""The workers: who is there, what each one holds, and which tasks have been lost.

A task is lost when its worker dies, falls silent or stalls, or when a heartbeat shows that the task
or its result never arrived. Once it is taken back, a late result for it is ignored.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from seqfeed.net.wire import Message
from seqfeed.version import VERSION
from seqfeed_service.coordinator.admission import Admission
from seqfeed_service.coordinator.meter import Meter
from seqfeed_service.coordinator.work import (
    Assignment,
    Question,
    Read,
    ServedJob,
    Work,
    WorkerFailure,
)
from seqfeed_service.protocol.tasks import Ack, Died, Dismiss, Frozen, Heartbeat, Result, Task

log = logging.getLogger(__name__)
Send = Callable[[bytes, Message], None]

SILENCE_MAX_S = 10.0
STALL_MAX_S = 50.0
TASKS_HELD_MAX = 2  # One runs while the next is on its way.
_GONE_KEPT = 4096


class LostTask(NamedTuple):
    assignment: Assignment
    failure: WorkerFailure | None  # Only the task that was running has one.


@dataclass(eq=False)
class WorkerState:
    name: str
    peer: bytes
    heartbeat: Heartbeat
    heard_at_s: float
    moved_at_s: float
    finished_at_s: float = -math.inf
    frozen: Frozen | None = None  # Its supervisor has said this since its last heartbeat.
    latest: int = 0  # This is the number of the last task that it was given.
    held: dict[int, Assignment] = field(default_factory=dict)  # The first is the one that runs.
    admissions: defaultdict[str, Admission] = field(default_factory=lambda: defaultdict(Admission))
    finished: int = 0
    is_slow: bool = False  # Its last build was overdue, or failed where another's may not.
    cpu: Meter = field(default_factory=Meter)
    busy: Meter = field(default_factory=Meter)

    @property
    def doing(self) -> str:
        return (self.frozen or self.heartbeat).doing

    @property
    def has_room(self) -> bool:
        """Whether the worker may be given another task.

        Nothing waits in a slow worker, or behind a question, which may take long. Nor does it wait
        behind work that saw a worker die, so that the next death is surely that work's own.
        """
        for each in self.held.values():
            if self.is_slow or each.work.failures or isinstance(each.work, Question):
                return False
        return len(self.held) < TASKS_HELD_MAX

    @property
    def is_preparing(self) -> bool:
        return any(isinstance(each.work, ServedJob) for each in self.held.values())

    def judge(self, *, is_slow: bool) -> None:
        self.is_slow = is_slow


class Finished(NamedTuple):
    worker: WorkerState
    assignment: Assignment
    took_s: float


class WorkerRegistry:
    def __init__(self, incarnation: int, send: Send) -> None:
        self.by_name: dict[str, WorkerState] = {}
        self.own: set[str] = set()  # These run beside the coordinator, and see the files it saw.
        self.ticks = 0  # It changes while any task moves on.
        self.workers_lost = 0
        self.tasks_moved = 0
        self._incarnation = incarnation
        self._send = send
        self._serial = 0
        self._holders: dict[int, WorkerState] = {}
        self._silenced: list[str] = []
        self._gone: dict[str, Dismiss | None] = {}  # A late heartbeat must not bring these back.

    def __iter__(self) -> Iterator[WorkerState]:
        return iter(self.by_name.values())

    def __len__(self) -> int:
        return len(self.by_name)

    @property
    def open_tasks(self) -> Container[int]:
        """The numbers of the tasks whose results are awaited."""
        return self._holders

    def free(self) -> list[WorkerState]:
        return [each for each in self if each.has_room]

    def able(self, stream: str, work: Work) -> list[WorkerState]:
        """Return those that are ready for the stream. Any that failed at `work` are a fallback."""
        ready = self.able_to_read(stream, only_shares=isinstance(work, Read) and work.only_shares)
        return [each for each in ready if each.name not in work.failed_on] or ready

    def able_to_read(self, stream: str, *, only_shares: bool) -> list[WorkerState]:
        if only_shares:
            return [each for each in self if each.admissions[stream].helps]
        return [each for each in self if each.admissions[stream].is_ready]

    def assign(
        self, worker: WorkerState, assignment: Assignment, task: Callable[[int, int, str], Task]
    ) -> None:
        """Send a task, which `task` makes from the three fields that every task has."""
        self._serial += 1
        if not worker.held:
            worker.moved_at_s = assignment.given_at_s
        worker.held[self._serial], worker.latest = assignment, self._serial
        self._holders[self._serial] = worker
        self._send(worker.peer, task(self._incarnation, self._serial, assignment.stream))

    def count_move(self) -> None:
        """Count a task that goes to a second worker, though the first has not lost it."""
        self.tasks_moved += 1

    def finish(self, result: Result, now_s: float) -> Finished | None:
        """Take a task off its worker's hands. Return None if the result is late or repeated."""
        if result.incarnation != self._incarnation or result.number not in self._holders:
            return None
        worker = self._holders.pop(result.number)
        assignment = worker.held.pop(result.number)
        took_s = now_s - max(assignment.given_at_s, worker.finished_at_s)
        worker.heard_at_s = worker.moved_at_s = worker.finished_at_s = now_s
        worker.finished += 1
        return Finished(worker, assignment, took_s)

    def on_heartbeat(self, peer: bytes, heartbeat: Heartbeat, now_s: float) -> list[LostTask]:
        name = heartbeat.worker
        if heartbeat.version != VERSION:
            reason = (
                f"it runs seqfeed {heartbeat.version}, and the coordinator {VERSION}; "
                "install the same"
            )
            log.warning("refused the worker %s: %s", name, reason)
            self._send(peer, Dismiss(name, f"refused: {reason}", for_good=True))
            return []
        if name in self._gone:
            if dismissal := self._gone[name]:
                self._send(peer, dismissal)
            return []
        if (worker := self.by_name.get(name)) is None:
            log.info("worker %s joined, as process %d on %s", name, heartbeat.pid, heartbeat.host)
            worker = self.by_name[name] = WorkerState(name, peer, heartbeat, now_s, now_s)
        if heartbeat.ticks != worker.heartbeat.ticks:
            worker.moved_at_s = now_s
            # Failing again is no progress, or no reader's timeout would ever run out.
            moving = [a for a in worker.held.values() if not worker.admissions[a.stream].outage]
            self.ticks += bool(moving)
            for assignment in moving:
                assignment.work.tick()
        worker.peer, worker.heartbeat, worker.heard_at_s = peer, heartbeat, now_s
        worker.frozen = None
        worker.cpu.hear(heartbeat.cpu_s, now_s)
        self._send(peer, Ack(self._incarnation, worker.latest))
        heard = heartbeat.heard if heartbeat.incarnation == self._incarnation else 0
        lost = [n for n in worker.held if n <= heard and n not in heartbeat.held]
        return [LostTask(self._take_back(worker, number), None) for number in lost]

    def on_frozen(self, frozen: Frozen) -> None:
        if worker := self.by_name.get(frozen.worker):
            worker.frozen = frozen

    def on_died(self, died: Died) -> list[LostTask]:
        self._remember_gone(died.worker, None)
        if died.worker not in self.by_name:
            return []
        if not died.cause:
            log.info("worker %s left", died.worker)
        failure = WorkerFailure(died.cause, died.doing) if died.cause else None
        return self._remove(died.worker, failure)

    def excuse_silence(self, now_s: float) -> None:
        for worker in self:
            worker.heard_at_s = worker.moved_at_s = now_s

    def sweep(self, passed_s: float, now_s: float) -> list[LostTask]:
        """Give up on silent or stalled workers, and update the others' meters and refusals."""
        lost = []
        for worker in list(self):
            if failure := self._failure_of(worker, now_s):
                self._silenced.append(worker.name)
                lost += self._remove(worker.name, failure)
        for worker in self:
            worker.busy.hear(worker.busy.total + passed_s * bool(worker.held), now_s)
            for admission in worker.admissions.values():
                admission.lift_refusal(now_s)
        return lost

    def take_silenced(self) -> list[str]:
        """Return those that were given up on since the last call, for a supervisor to kill."""
        silenced, self._silenced = self._silenced, []
        return silenced

    def _failure_of(self, worker: WorkerState, now_s: float) -> WorkerFailure | None:
        if now_s - worker.heard_at_s > SILENCE_MAX_S:
            # The last heartbeat came before the trouble, and may name a call that did return.
            doing = worker.frozen.doing if worker.frozen else ""
            return WorkerFailure(f"was silent for {SILENCE_MAX_S:g} s", doing, silent=True)
        if worker.held and now_s - worker.moved_at_s > STALL_MAX_S:
            cause = f"made no progress for {STALL_MAX_S:g} s"
            self._remember_gone(worker.name, dismissal := Dismiss(worker.name, cause, False))
            self._send(worker.peer, dismissal)
            return WorkerFailure(cause, worker.heartbeat.doing, stalled=True)
        return None

    def _remove(self, name: str, failure: WorkerFailure | None) -> list[LostTask]:
        worker = self.by_name.pop(name)
        if failure:
            self.workers_lost += 1
            where = f" in {failure.doing}" if failure.doing else ""
            log.warning("worker %s %s%s; its work moves to another", name, failure.cause, where)
        held = [self._take_back(worker, number) for number in list(worker.held)]
        return [LostTask(each, failure if each is held[0] else None) for each in held]

    def _take_back(self, worker: WorkerState, number: int) -> Assignment:
        del self._holders[number]
        self.tasks_moved += 1
        return worker.held.pop(number)

    def _remember_gone(self, name: str, dismissal: Dismiss | None) -> None:
        self._gone[name] = dismissal
        if len(self._gone) > _GONE_KEPT:
            del self._gone[next(iter(self._gone))]
