"""The worker's side of the protocol, with no socket, thread or clock."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from seqfeed.protocol import BEAT_S
from seqfeed.version import VERSION
from seqfeed.wire import Message
from seqfeed_service.tasks import Ack, Assign, Beat, Broke, Dismiss, Done
from seqfeed_service.worker.usage import process_usage


class Signs(Protocol):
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
    ) -> None:
        self.outbox: list[Message] = []
        self.dismissed: Dismiss | None = None
        self._identity = (name, host, pid)
        self._signs = signs
        self._usage = usage
        self._incarnation = 0
        self._heard = 0
        self._held: deque[Assign] = deque()  # The first is the one that runs.
        self._beat_at_s: float | None = None

    def next_task(self) -> Assign | None:
        """It stays held until `finish`."""
        return self._held[0] if self._held else None

    def finish(self, result: Done | Broke) -> None:
        task = self.next_task()
        if task and (task.incarnation, task.task) == (result.incarnation, result.task):
            self._held.popleft()
            self.outbox.append(result)

    def on_message(self, message: Message, now_s: float) -> None:
        if isinstance(message, Dismiss) and message.worker == self._identity[0]:
            self.dismissed = message
        if not isinstance(message, Ack | Assign):
            return
        if message.incarnation != self._incarnation:
            self._incarnation, self._heard = message.incarnation, 0
            self._held.clear()
        if isinstance(message, Ack):
            self._heard = max(self._heard, message.latest)
        elif message.task > self._heard:  # An older one was given up for lost, or is a repeat.
            self._heard = message.task
            self._held.append(message)

    def on_tick(self, now_s: float) -> None:
        if self._beat_at_s is None or now_s - self._beat_at_s >= BEAT_S:
            self._beat_at_s = now_s
            held = [each.task for each in self._held]
            place = (self._incarnation, self._heard, held)
            signs = (self._signs.ticks, self._signs.note)
            self.outbox.append(Beat(VERSION, *self._identity, *place, *signs, *self._usage()))
