"""The workers: who is there, what each holds, and which tasks have been lost."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from seqfeed.codec import Frame
from seqfeed.errors import Error
from seqfeed.version import VERSION
from seqfeed.wire import Message
from seqfeed_service.coordinator.meter import Meter
from seqfeed_service.coordinator.work import Mishap, Question, Task, Work
from seqfeed_service.store.catalog import Catalog
from seqfeed_service.tasks import Ack, Assign, Beat, Died, Dismiss, Frozen

log = logging.getLogger(__name__)
Send = Callable[[bytes, Message], None]

SILENCE_MAX_S = 10.0
STALL_MAX_S = 50.0
TASKS_HELD_MAX = 2  # One runs while the next is on its way.
_GONE_KEPT = 4096


class Loss(NamedTuple):
    task: Task
    mishap: Mishap | None  # Only for the task that was running.


@dataclass
class Retry:
    """Of preparing, after a failure that may pass. It lasts until the worker gets further."""

    error: Error
    reached: set[int] = field(default_factory=set)  # Each count of bytes done that it has reported.


@dataclass(eq=False)
class Member:
    name: str
    peer: bytes
    beat: Beat
    heard_at_s: float
    moved_at_s: float
    finished_at_s: float = -math.inf
    frozen: Frozen | None = None  # What its supervisor has said since its last beat.
    latest: int = 0
    tasks: dict[int, Task] = field(default_factory=dict)  # The first is the one that runs.
    defined: set[str] = field(default_factory=set)
    ready: set[str] = field(default_factory=set)
    refused: dict[str, Error] = field(default_factory=dict)
    refused_at_s: float = 0.0
    retries: dict[str, Retry] = field(default_factory=dict)
    offered: dict[str, Catalog] = field(default_factory=dict)  # Not yet compared with the job's.
    finished: int = 0
    is_slow: bool = False  # Its last build was overtaken, or failed where another's may not.
    cpu: Meter = field(default_factory=Meter)
    busy: Meter = field(default_factory=Meter)

    @property
    def doing(self) -> str:
        return (self.frozen or self.beat).doing

    @property
    def has_room(self) -> bool:
        """Nothing waits behind a question, which may take long.

        Nor behind work that saw a worker die, so that the next death is surely its own.
        """
        for task in self.tasks.values():
            if self.is_slow or task.work.mishaps or isinstance(task.work, Question):
                return False
        return len(self.tasks) < TASKS_HELD_MAX

    def has_prepared(self, stream: str) -> bool:
        return stream in self.ready or stream in self.refused or stream in self.offered


class Finished(NamedTuple):
    member: Member
    task: Task
    took_s: float


class Crew:
    def __init__(self, incarnation: int, send: Send) -> None:
        self.members: dict[str, Member] = {}
        self.silenced: list[str] = []  # For a supervisor to kill, if they are its own.
        self.own: set[str] = set()  # Those beside the coordinator, which see the files it saw.
        self.ticks = 0
        self.workers_lost = 0
        self.tasks_moved = 0
        self._incarnation = incarnation
        self._send = send
        self._serial = 0
        self._holders: dict[int, Member] = {}
        self._gone: dict[str, Dismiss | None] = {}  # A late beat must not bring these back.

    def free(self) -> list[Member]:
        return [each for each in self.members.values() if each.has_room]

    def able(self, stream: str, work: Work) -> list[Member]:
        """Those that have prepared the stream. One that failed at `work` is the last resort."""
        ready = [each for each in self.members.values() if stream in each.ready]
        return [each for each in ready if each.name not in work.failed_on] or ready

    def assign(
        self, member: Member, task: Task, kind: str, args: dict[str, Any], payload: list[Frame]
    ) -> None:
        self._serial += 1
        if not member.tasks:
            member.moved_at_s = task.given_at_s
        member.tasks[self._serial], member.latest = task, self._serial
        self._holders[self._serial] = member
        self._send(
            member.peer, Assign(self._incarnation, self._serial, task.stream, kind, args, payload)
        )

    def finish(self, incarnation: int, number: int, now_s: float) -> Finished | None:
        """None for a result that is late or repeated."""
        if incarnation != self._incarnation or not (member := self._holders.pop(number, None)):
            return None
        task = member.tasks.pop(number)
        took_s = now_s - max(task.given_at_s, member.finished_at_s)
        member.heard_at_s = member.moved_at_s = member.finished_at_s = now_s
        member.finished += 1
        return Finished(member, task, took_s)

    def on_beat(self, peer: bytes, beat: Beat, now_s: float) -> list[Loss]:
        if beat.version != VERSION:
            reason = (
                f"it runs seqfeed {beat.version}, and the coordinator {VERSION}; install the same"
            )
            log.warning("refused the worker %s: %s", beat.worker, reason)
            self._send(peer, Dismiss(beat.worker, f"refused: {reason}", for_good=True))
            return []
        if beat.worker in self._gone:
            if dismissal := self._gone[beat.worker]:
                self._send(peer, dismissal)
            return []
        member = self.members.get(beat.worker)
        if member is None:
            log.info("worker %s joined, as process %d on %s", beat.worker, beat.pid, beat.host)
            member = self.members[beat.worker] = Member(beat.worker, peer, beat, now_s, now_s)
        if beat.ticks != member.beat.ticks:
            member.moved_at_s = now_s
            # Failing again is no progress, or no reader's timeout would ever run out.
            moving = [each for each in member.tasks.values() if each.stream not in member.retries]
            self.ticks += bool(moving)
            for task in moving:
                task.work.ticks += 1
        member.peer, member.beat, member.heard_at_s = peer, beat, now_s
        member.frozen = None
        member.cpu.hear(beat.cpu_s, now_s)
        self._send(peer, Ack(self._incarnation, member.latest))
        heard = beat.heard if beat.incarnation == self._incarnation else 0
        lost = [number for number in member.tasks if number <= heard and number not in beat.held]
        return [Loss(self._take_back(member, number), None) for number in lost]

    def on_frozen(self, frozen: Frozen) -> None:
        if member := self.members.get(frozen.worker):
            member.frozen = frozen

    def on_died(self, died: Died) -> list[Loss]:
        self._remember_gone(died.worker, None)
        if died.worker not in self.members:
            return []
        if not died.cause:
            log.info("worker %s left", died.worker)
        return self._remove(died.worker, Mishap(died.cause, died.doing) if died.cause else None)

    def expire(self, now_s: float) -> Iterator[Loss]:
        for name, member in list(self.members.items()):
            if now_s - member.heard_at_s > SILENCE_MAX_S:
                # The last beat came before the trouble, and may name a call that did return.
                doing = member.frozen.doing if member.frozen else ""
                mishap = Mishap(f"was silent for {SILENCE_MAX_S:g} s", doing, silent=True)
            elif member.tasks and now_s - member.moved_at_s > STALL_MAX_S:
                mishap = Mishap(f"made no progress for {STALL_MAX_S:g} s", member.beat.doing, True)
                self._remember_gone(name, dismissal := Dismiss(name, mishap.cause, for_good=False))
                self._send(member.peer, dismissal)
            else:
                continue
            self.silenced.append(name)
            yield from self._remove(name, mishap)

    def _remove(self, name: str, mishap: Mishap | None) -> list[Loss]:
        member = self.members.pop(name)
        if mishap:
            self.workers_lost += 1
            where = f" in {mishap.doing}" if mishap.doing else ""
            log.warning("worker %s %s%s; its work moves to another", name, mishap.cause, where)
        tasks = [self._take_back(member, number) for number in list(member.tasks)]
        return [Loss(task, mishap if place == 0 else None) for place, task in enumerate(tasks)]

    def _take_back(self, member: Member, number: int) -> Task:
        del self._holders[number]
        self.tasks_moved += 1
        return member.tasks.pop(number)

    def _remember_gone(self, name: str, dismissal: Dismiss | None) -> None:
        self._gone[name] = dismissal
        if len(self._gone) > _GONE_KEPT:
            del self._gone[next(iter(self._gone))]
