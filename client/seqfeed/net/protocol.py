"""The messages between a reader and the coordinator.

A session is one run of the stream from one position. The coordinator numbers what it sends in a
session from 0. A reader that sees a gap, or hears that its session is unknown, opens a new one
where it stands. That one rule covers lost messages, broken links and restarts.

Released clients must still be served, so no tag or field on the wire is ever renamed or removed,
and a new field has a default.
"""

from dataclasses import field
from typing import Any, NamedTuple

from seqfeed.net.wire import Frame, Message, sent_as
from seqfeed.state import Position

PROTOCOL_VERSION = 1
HEARTBEAT_S = 1.0


class ReaderSpec(NamedTuple):
    """Says which batches of which stream a reader takes. None leaves a choice to the service."""

    stream: str | None
    rank: int
    world_size: int
    per_step: int | None
    order: str | None


class Open(Message):
    """Starts a session, and ends the reader's earlier ones."""

    version: int
    session: int
    stream: str | None
    rank: int
    world_size: int
    per_step: int | None
    order: str | None
    position: bytes = sent_as("cursor")
    allow_changes: bool
    holds_back: bool = False  # If true, no build starts for this reader until it grants credit.

    @property
    def spec(self) -> ReaderSpec:
        return ReaderSpec(self.stream, self.rank, self.world_size, self.per_step, self.order)


class Credit(Message):
    """Says how much more the reader can hold. It states totals, so it may be lost or repeated."""

    session: int
    received: int  # How many numbered messages have arrived.
    room_bytes: int
    empty: bool  # The reader holds nothing, so one delivery may come whatever its size.
    epoch: int  # The trainer's epoch, which bounds the work that is done ahead on tiny epochs.
    is_heartbeat: bool = sent_as("beat")  # A heartbeat is answered with a SessionStatus.
    waited_s: float  # How long the trainer has waited for data in all.


class Ask(Message):
    """Asks what only a worker can work out. It is repeated with each heartbeat until answered."""

    session: int
    serial: int
    question: str
    position: bytes = sent_as("cursor")


class Close(Message):
    session: int


class SessionStatus(Message, tag="Pulse"):
    """Replies to an Open or a heartbeat."""

    session: int
    known: bool
    sent: int = 0  # How many numbered messages have left.
    per_step: int = 0
    progress: int = 0  # It changes whenever work for this reader moves on.
    waiting_for: str = ""


class Opened(Message):
    """Accepts the reader's position, and gives it back as it is under today's job."""

    session: int
    number: int
    position: bytes = sent_as("cursor")
    starts_new_step: bool  # The saved step was left unfinished.
    warnings: list[str]  # These are about this resume.
    job_warnings: list[str] = field(default_factory=list)  # These were found while preparing.


class Delivery(Message):
    """Carries a bundle: one rank's batches for the rounds `first` up to `stop` of a window.

    In a round, every rank takes one batch.
    """

    session: int
    number: int
    epoch: int
    plan: bytes = sent_as("window")
    total: int  # The window's batches, over all ranks.
    fingerprint: bytes = sent_as("digest")
    first: int
    stop: int
    skip: int  # The reader had this many of the first batches before it resumed.
    ends_epoch: bool
    payload: list[Frame]  # An encoded `seqfeed.bundle.Bundle`.

    def position_at(self, rounds: int, world_size: int, seen: int = 0) -> Position:
        """Return the position after this many rounds of this window."""
        consumed = rounds * world_size
        return Position(self.epoch, self.plan, consumed, self.total, self.fingerprint, seen)


class Failed(Message):
    """Says that the stream cannot go on past the messages before this one."""

    session: int
    number: int
    kind: str  # The name of the error's class.
    text: str


class StepCount(NamedTuple):
    """The value of an Answer, which travels as a dict of these names."""

    steps: int  # The steps of the epoch that was asked about.
    tokens: dict[str, float]  # For each sequence field, the mean real tokens in a step.
    is_endless: bool = False  # If so, `steps` is merely more than any run takes.


class Answer(Message):
    """Replies to an Ask, with a value, or with an error's class name and text."""

    serial: int
    value: dict[str, Any]
    kind: str = ""
    text: str = ""


class StatusRequest(Message):
    """Comes from `seqfeed status`, which needs no session."""


class Status(Message):
    report: dict[str, Any]
