"""The messages between a reader and the coordinator.

A session is one run of the stream from one cursor. The coordinator numbers what it sends in a
session from 0. A reader that sees a gap, or hears that its session is unknown, opens a new one
where it stands. That one rule covers lost messages, broken links and restarts.
"""

from dataclasses import field
from typing import Any, NamedTuple

from seqfeed.codec import Frame
from seqfeed.cursor import Cursor
from seqfeed.wire import Message

PROTOCOL_VERSION = 1
BEAT_S = 1.0


class Seat(NamedTuple):
    """Which batches of which stream a reader takes."""

    stream: str | None
    rank: int
    world_size: int
    per_step: int | None
    order: str | None


class Open(Message):
    """Starts a session, ending the reader's earlier ones."""

    version: int
    session: int
    stream: str | None
    rank: int
    world_size: int
    per_step: int | None
    order: str | None
    cursor: bytes
    allow_changes: bool
    holds_back: bool = False  # Start no build for it until it grants credit.

    @property
    def seat(self) -> Seat:
        return Seat(self.stream, self.rank, self.world_size, self.per_step, self.order)


class Credit(Message):
    """How much more the reader can hold. Safe to lose or repeat: it states totals."""

    session: int
    received: int  # Numbered messages so far.
    room_bytes: int
    empty: bool  # It holds nothing, so one delivery may come whatever its size.
    epoch: int  # The trainer's, which bounds the work done ahead on tiny epochs.
    beat: bool  # Asks for a Pulse.
    waited_s: float  # In all, by the trainer for data.


class Ask(Message):
    """A question that needs a worker. Repeated with each beat until it is answered."""

    session: int
    serial: int
    question: str
    cursor: bytes


class Close(Message):
    session: int


class Pulse(Message):
    """The coordinator's reply to an Open or a beat."""

    session: int
    known: bool
    sent: int = 0
    per_step: int = 0
    progress: int = 0  # Changes whenever work for this reader moves on.
    waiting_for: str = ""


class Opened(Message):
    """The cursor was accepted. `cursor` is the same place under the job as it is now."""

    session: int
    number: int
    cursor: bytes
    starts_new_step: bool  # The saved step was left unfinished.
    warnings: list[str]  # About this resume.
    job_warnings: list[str] = field(default_factory=list)  # What preparing found.


class Delivery(Message):
    """A parcel: one rank's batches for the rounds `first` up to `stop` of a window.

    In a round every rank takes one batch.
    """

    session: int
    number: int
    epoch: int
    window: bytes
    total: int  # The window's batches, over all ranks.
    digest: bytes
    first: int
    stop: int
    skip: int  # Batches at the front that the reader had before it resumed.
    ends_epoch: bool
    payload: list[Frame]

    def cursor_at(self, rounds: int, world_size: int, seen: int = 0) -> Cursor:
        return Cursor(self.epoch, self.window, rounds * world_size, self.total, self.digest, seen)


class Failed(Message):
    """The stream cannot go on past the messages before this one."""

    session: int
    number: int
    kind: str
    text: str


class Answer(Message):
    serial: int
    value: dict[str, Any]
    kind: str = ""  # Of the error, if there was one.
    text: str = ""


class StatusRequest(Message):
    pass


class Status(Message):
    report: dict[str, Any]
