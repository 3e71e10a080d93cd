"""The worker's side of the protocol, with no socket, thread or clock.

It holds its tasks in the order of their numbers, and takes none whose number it has heard before.
When a new incarnation of the coordinator speaks, it forgets the tasks of the old one.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from seqfeed.net.protocol import HEARTBEAT_S
from seqfeed.net.wire import Message
from seqfeed.version import VERSION
from seqfeed_service.protocol.tasks import Ack, Dismiss, Heartbeat, Result, Task
from seqfeed_service.worker.usage import process_usage


class Signs(Protocol):
    """The signs of life that a heartbeat reports: a count of progress, and the current call."""

    ticks: int

    @property
    def note(self) -> str: ...


class Worker:
    def __init__(
        self,
        name: str,
        host: str,
        pid: int,
        signs: Signs,
        usage: Callable[[], tuple[float, int]] = process_usage,
        machine: str = "",
    ) -> None:
        self.outbox: list[Message] = []
        self.dismissed: Dismiss | None = None
        self._identity = (name, host, pid)
        self._signs = signs
        self._usage = usage
        self._machine = machine
        self._incarnation = 0
        self._heard = 0
        self._held: deque[Task] = deque()  # The first is the one that runs.
        self._heartbeat_at_s: float | None = None

    def next_task(self) -> Task | None:
        """Return the task to run, if there is one. It stays held until `finish`."""
        return self._held[0] if self._held else None

    def finish(self, result: Result) -> None:
        task = self.next_task()
        if task and (task.incarnation, task.number) == (result.incarnation, result.number):
            self._held.popleft()
            self.outbox.append(result)

    def on_message(self, message: Message, now_s: float) -> None:
        if isinstance(message, Dismiss) and message.worker == self._identity[0]:
            self.dismissed = message
        if not isinstance(message, Ack | Task):
            return
        if message.incarnation != self._incarnation:
            self._incarnation, self._heard = message.incarnation, 0
            self._held.clear()
        if isinstance(message, Ack):
            self._heard = max(self._heard, message.latest)
        elif message.number > self._heard:  # An older one was given up for lost, or is a repeat.
            self._heard = message.number
            self._held.append(message)

    def on_tick(self, now_s: float) -> None:
        if self._heartbeat_at_s is None or now_s - self._heartbeat_at_s >= HEARTBEAT_S:
            self._heartbeat_at_s = now_s
            held = [each.number for each in self._held]
            tasks = (self._incarnation, self._heard, held)
            signs = (self._signs.ticks, self._signs.note)
            heartbeat = Heartbeat(VERSION, *self._identity, *tasks, *signs, *self._usage())
            self.outbox.append(replace(heartbeat, machine=self._machine))
