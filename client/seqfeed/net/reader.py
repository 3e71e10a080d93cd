"""The reader's side of the protocol, with no socket, thread or clock.

Invariants:
- `_queue` holds the stream in order, without gaps, from the last `seek`.
- `_position` is the position just after the queue's end, so a new session carries on from there.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from seqfeed import errors
from seqfeed.net.protocol import (
    HEARTBEAT_S,
    PROTOCOL_VERSION,
    Answer,
    Ask,
    Close,
    Credit,
    Delivery,
    Failed,
    Open,
    Opened,
    Outline,
    ReaderSpec,
    SessionStatus,
)
from seqfeed.net.wire import Frame, Message, from_plain, size_bytes
from seqfeed.state import Position

# A new reader asks for nothing for this long, unless its trainer does. Most states are loaded by
# then, and would otherwise wait behind builds of the stream's start. For as long after a change of
# the mix, it asks for one bundle at a time, since the next change would waste the rest.
_HOLD_BACK_S = 0.2
# A bundle in shared memory is lost with its coordinator or session. If the next session's first is
# out of reach too, this process has no access.
_SHARED_FAILURES_MAX = 2
_Numbered = Opened | Delivery | Failed


class Reader:
    def __init__(
        self,
        spec: ReaderSpec,
        prefetch_bytes: int,
        first_serial: int,
        now_s: float,
        machine: str = "",
        read_shared: Callable[[list[Any]], list[Frame] | None] = lambda _: None,
    ) -> None:
        """`first_serial` should be random, so that no two readers' sessions share a number.

        Without `machine` and `read_shared`, from `shared_memory`, all comes through the socket.
        """
        self.outbox: list[Message] = []
        self.spec = spec
        self.outline = Outline()
        self.progress_at_s = now_s
        self.heard_at_s: float | None = None
        self.waiting_for = ""
        self.waited_s = 0.0
        self.run_progress: Callable[[], bytes] = bytes
        self._prefetch_bytes = prefetch_bytes
        self._machine, self._read_shared, self._shared_failures = machine, read_shared, 0
        self._serial = first_serial
        self._queue: deque[Delivery] = deque()
        self._heartbeat_at_s = now_s
        self._progress = 0
        self._missed = False  # Whether the trainer has asked in vain since the last heartbeat.
        self._missed_before = False  # Whether it did so in the interval before that.
        self._waiting_s = 0.0  # The length of a wait that goes on, and is not yet in `waited_s`.
        self._greeted = False
        self._ask: Ask | None = None
        self._answer: Answer | None = None
        self._holds_back_until_s: float | None = now_s + _HOLD_BACK_S
        self._counts_only = False
        self._now_s = now_s
        self._builds_ahead_from_s: float | None = None
        self._start_at(Position(), allow_changes=False)

    def seek(self, position: Position, *, allow_changes: bool, counts_only: bool = False) -> None:
        self._holds_back_until_s, self._counts_only = None, counts_only
        self._start_at(position, allow_changes=allow_changes)

    def ask(self, question: str, position: Position, argument: bytes = b"") -> None:
        self._serial += 1
        self._ask = Ask(self._session, self._serial, question, position.pack(), argument)
        self._answer = None
        self.outbox.append(self._ask)
        if question == "change":
            self._builds_ahead_from_s = self._now_s + _HOLD_BACK_S
            self._grant(is_heartbeat=False)

    def close(self) -> None:
        if self.spec.rank == 0 and self.run_progress():
            self._grant(is_heartbeat=True)
        self.outbox.append(Close(self._session))

    # Each of the next four gives None until its result has come, and raises what the service said.

    def per_step(self) -> int | None:
        return self.spec.per_step if self._greeted else self._raise_failure()

    def opened(self) -> Opened | None:
        return self._opened or self._raise_failure()

    def take(self) -> Delivery | None:
        if not self._queue:
            self._raise_failure()
            self._stop_holding_back()
            self._missed = True
            return None
        self._missed = self._missed_before = False
        self._waiting_s = 0.0
        delivery = self._queue.popleft()
        self._held_bytes -= size_bytes(delivery.payload)
        self._epoch = delivery.epoch
        self._grant(is_heartbeat=False)
        return delivery

    def answer(self) -> dict[str, Any] | None:
        if self._answer is None:
            return None if self._opened and self._is_open else self._raise_failure()
        if self._answer.kind:
            raise errors.rebuild(self._answer.kind, self._answer.text)
        return self._answer.value

    def on_tick(self, now_s: float) -> None:
        self._now_s = now_s
        if self._builds_ahead_from_s is not None and now_s >= self._builds_ahead_from_s:
            self._builds_ahead_from_s = None
            self._grant(is_heartbeat=False)
        if self._holds_back_until_s is not None and now_s >= self._holds_back_until_s:
            self._stop_holding_back()
        if now_s - self._heartbeat_at_s >= HEARTBEAT_S:
            if self._missed and self._missed_before:
                self._waiting_s += now_s - self._heartbeat_at_s
            self._missed_before, self._missed = self._missed, False
            self._heartbeat_at_s = now_s
            self._grant(is_heartbeat=True)
            self._repeat_ask()

    def on_message(self, message: Message, now_s: float) -> None:
        self.heard_at_s = now_s
        match message:
            case Answer(serial=serial) if self._ask and serial == self._ask.serial:
                self._ask, self._answer = None, message
            case SessionStatus(session=self._session):
                self._on_status(message, now_s)
            case Opened() | Delivery() | Failed() if message.session == self._session:
                if message.number > self._received:
                    self._open()
                elif message.number == self._received and (whole := self._with_payload(message)):
                    self._received += 1
                    self._accept(whole, now_s)

    def _with_payload(self, message: _Numbered) -> _Numbered | None:
        """Fetch a payload from shared memory. If it is not there, its message counts as lost."""
        if not (isinstance(message, Delivery) and message.shared):
            return message
        if payload := self._read_shared(message.shared):
            self._shared_failures = 0
            return replace(message, payload=payload, shared=None)
        self._shared_failures += 1
        self._open()
        return None

    def _start_at(self, position: Position, *, allow_changes: bool) -> None:
        self._queue.clear()
        self._held_bytes = 0
        self._position = position
        self._epoch = position.epoch
        self._allow_changes = allow_changes
        self._opened: Opened | None = None
        self._failed: Failed | None = None
        self._open()

    def _stop_holding_back(self) -> None:
        if self._holds_back_until_s is not None:
            self._holds_back_until_s = None
            self._grant(is_heartbeat=False)

    def _on_status(self, status: SessionStatus, now_s: float) -> None:
        if not status.known or status.sent > self._received:
            self._open()
            return
        if status.per_step:
            # It is pinned, so that a service restarted with another job cannot change it unseen.
            self.spec = self.spec._replace(per_step=status.per_step)
            self.outline = from_plain(Outline, status.outline)
            self._greeted = True
        if status.progress != self._progress:
            self._progress, self.progress_at_s = status.progress, now_s
        self.waiting_for = status.waiting_for

    def _accept(self, message: _Numbered, now_s: float) -> None:
        if isinstance(message, Failed):
            self._failed = message
        elif isinstance(message, Opened):
            self._opened = self._opened or message
            self._position = Position.unpack(message.position)
            self._allow_changes = False
        else:
            self.progress_at_s = now_s
            self._queue.append(message)
            self._held_bytes += size_bytes(message.payload)
            self._position = message.position_at(message.stop, self.spec.world_size)
            if message.ends_epoch:
                self._position = message.next_epoch

    def _open(self) -> None:
        self._serial += 1
        self._session = self._serial
        self._received = 0
        self._is_open = not self._failed  # It would only fail again, perhaps at a worker's cost.
        if not self._is_open:
            return
        start, holds_back = self._position.pack(), self._holds_back_until_s is not None
        request = (*self.spec, start, self._allow_changes, holds_back, self._counts_only)
        machine = self._machine if self._shared_failures < _SHARED_FAILURES_MAX else ""
        opening = partial(Open, steers=True, masks_labels=True, machine=machine)
        self.outbox.append(opening(PROTOCOL_VERSION, self._session, *request))
        self._grant(is_heartbeat=False)
        self._repeat_ask()

    def _repeat_ask(self) -> None:
        if ask := self._ask:
            self.outbox.append(replace(ask, session=self._session))

    def _grant(self, *, is_heartbeat: bool) -> None:
        builds_ahead = self._builds_ahead_from_s is None
        room_bytes = max(0, self._prefetch_bytes - self._held_bytes) if builds_ahead else 0
        empty, waited_s = not self._queue, self.waited_s + self._waiting_s
        if self._holds_back_until_s is not None:
            room_bytes, empty = 0, False
        holding = (self._received, room_bytes, empty, self._epoch)
        progress = self.run_progress() if is_heartbeat and self.spec.rank == 0 else b""
        rest = (is_heartbeat, waited_s, builds_ahead, progress)
        self.outbox.append(Credit(self._session, *holding, *rest))

    def _raise_failure(self) -> Any:
        if self._failed:
            raise errors.rebuild(self._failed.kind, self._failed.text)
        return None
