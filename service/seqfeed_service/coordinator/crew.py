"""The workers: who is there, what each holds, and which tasks have been lost."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from seqfeed.codec import Frame
from seqfeed.errors import Error
from seqfeed.version import VERSION
from seqfeed.wire import Message
from seqfeed_service.coordinator.work import Mishap, Work
from seqfeed_service.tasks import Ack, Assign, Beat, Died, Dismiss

log = logging.getLogger(__name__)
Send = Callable[[bytes, Message], None]

SILENCE_MAX_S = 10.0
STALL_MAX_S = 50.0
TASKS_HELD_MAX = 2  # One runs while the next is on its way.
_GONE_KEPT = 4096


class Task(NamedTuple):
    stream: str
    work: Work
    ranks: tuple[int, ...] = ()


class Loss(NamedTuple):
    task: Task
    mishap: Mishap | None  # Only for the task that was running.


@dataclass(eq=False)
class Member:
    name: str
    peer: bytes
    beat: Beat
    heard_at_s: float
    moved_at_s: float
    latest: int = 0
    tasks: dict[int, Task] = field(default_factory=dict)  # The first is the one that runs.
    defined: set[str] = field(default_factory=set)
    ready: set[str] = field(default_factory=set)
    refused: dict[str, Error] = field(default_factory=dict)
    finished: int = 0


class Crew:
    def __init__(self, incarnation: int, send: Send) -> None:
        self.members: dict[str, Member] = {}
        self.silenced: list[str] = []  # For a supervisor to kill, if they are its own.
        self.ticks = 0
        self._incarnation = incarnation
        self._send = send
        self._serial = 0
        self._holders: dict[int, Member] = {}
        self._gone: dict[str, Dismiss | None] = {}  # A late beat must not bring these back.

    def free(self) -> list[Member]:
        """Those with room for a task, the least busy first."""
        room = [each for each in self.members.values() if len(each.tasks) < TASKS_HELD_MAX]
        return sorted(room, key=lambda each: len(each.tasks))

    def assign(
        self,
        member: Member,
        task: Task,
        kind: str,
        args: dict[str, Any],
        payload: list[Frame],
        now_s: float,
    ) -> None:
        self._serial += 1
        if not member.tasks:
            member.moved_at_s = now_s
        member.tasks[self._serial], member.latest = task, self._serial
        self._holders[self._serial] = member
        self._send(
            member.peer, Assign(self._incarnation, self._serial, task.stream, kind, args, payload)
        )

    def finish(self, incarnation: int, number: int, now_s: float) -> tuple[Member, Task] | None:
        """None for a result that is late or repeated."""
        if incarnation != self._incarnation or not (member := self._holders.pop(number, None)):
            return None
        member.heard_at_s = member.moved_at_s = now_s
        member.finished += 1
        return member, member.tasks.pop(number)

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
            log.info("worker %s joined", beat.worker)
            member = self.members[beat.worker] = Member(beat.worker, peer, beat, now_s, now_s)
        if beat.ticks != member.beat.ticks:
            member.moved_at_s = now_s
            self.ticks += bool(member.tasks)
            for task in member.tasks.values():
                task.work.ticks += 1
        member.peer, member.beat, member.heard_at_s = peer, beat, now_s
        self._send(peer, Ack(self._incarnation, member.latest))
        heard = beat.heard if beat.incarnation == self._incarnation else 0
        lost = [number for number in member.tasks if number <= heard and number not in beat.held]
        return [Loss(self._take_back(member, number), None) for number in lost]

    def on_died(self, died: Died) -> list[Loss]:
        self._remember_gone(died.worker, None)
        if died.worker not in self.members:
            return []
        if died.cause:
            log.warning("worker %s %s; its work moves to another", died.worker, died.cause)
        return self._remove(died.worker, Mishap(died.cause, died.doing) if died.cause else None)

    def expire(self, now_s: float) -> Iterator[Loss]:
        for name, member in list(self.members.items()):
            if now_s - member.heard_at_s > SILENCE_MAX_S:
                mishap = Mishap(f"was silent for {SILENCE_MAX_S:g} s", member.beat.doing)
            elif member.tasks and now_s - member.moved_at_s > STALL_MAX_S:
                mishap = Mishap(f"made no progress for {STALL_MAX_S:g} s", member.beat.doing, True)
                self._remember_gone(name, dismissal := Dismiss(name, mishap.cause, for_good=False))
                self._send(member.peer, dismissal)
            else:
                continue
            log.warning("worker %s %s; its work moves to another", name, mishap.cause)
            self.silenced.append(name)
            yield from self._remove(name, mishap)

    def _remove(self, name: str, mishap: Mishap | None) -> list[Loss]:
        member = self.members.pop(name)
        tasks = [self._take_back(member, number) for number in list(member.tasks)]
        return [Loss(task, mishap if place == 0 else None) for place, task in enumerate(tasks)]

    def _take_back(self, member: Member, number: int) -> Task:
        del self._holders[number]
        return member.tasks.pop(number)

    def _remember_gone(self, name: str, dismissal: Dismiss | None) -> None:
        self._gone[name] = dismissal
        if len(self._gone) > _GONE_KEPT:
            del self._gone[next(iter(self._gone))]
