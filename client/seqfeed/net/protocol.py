"""The messages between a reader and the coordinator.

A session is one run of the stream from one position. The coordinator numbers what it sends in a
session from 0. A reader that sees a gap, or hears that its session is unknown, opens a new one
where it stands. That one rule covers lost messages, broken links and restarts.

Released clients must still be served, so no tag or field on the wire is ever renamed or removed,
and a new field has a default.
"""

from collections.abc import Sequence
from dataclasses import field
from typing import Any, NamedTuple

import msgpack

from seqfeed.errors import Error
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
    counts_only: bool = False  # The reader skips, so its bundles need hold no rows.
    steers: bool = False  # The reader follows phases, and `Delivery.carrying`.
    masks_labels: bool = False  # The reader applies `Bundle.loss_masks`.
    machine: str = ""  # If the coordinator's is the same, bundles may come in shared memory.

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
    builds_ahead: bool = True  # If false, only what the reader could take at once is to be built.
    run_progress: bytes = b""  # Rank 0's heartbeats have its packed `Progress`, for the status.


class Ask(Message):
    """Asks what only a worker can work out. It is repeated with each heartbeat until answered."""

    session: int
    serial: int
    question: str
    position: bytes = sent_as("cursor")
    argument: bytes = b""  # With the question "change", this is a packed Change.


class Close(Message):
    session: int


class Outline(NamedTuple):
    """What a Loader must know of its job before that is prepared. It travels as a dict."""

    phase_per_steps: Sequence[int] = ()  # There is one for each phase.
    full_steps: bool = False
    is_streaming: bool = False
    is_endless: bool = False  # Epoch 0 never ends.

    @property
    def must_walk(self) -> bool:
        """Whether an epoch's start depends on how all the windows before it were cut."""
        return bool(self.phase_per_steps) or self.full_steps


class SessionStatus(Message, tag="Pulse"):
    """Replies to an Open or a heartbeat."""

    session: int
    known: bool
    sent: int = 0  # How many numbered messages have left.
    per_step: int = 0
    progress: int = 0  # It changes whenever work for this reader moves on.
    waiting_for: str = ""
    outline: dict[str, Any] = field(default_factory=dict)


class Opened(Message):
    """Accepts the reader's position, and gives it back as it is under today's job."""

    session: int
    number: int
    position: bytes = sent_as("cursor")
    starts_new_step: bool  # The saved step was left unfinished.
    warnings: list[str]  # These are about this resume.
    job_warnings: list[str] = field(default_factory=list)  # These were found while preparing.
    # How many examples each source keeps, with 0 for one that streams.
    sizes: dict[str, int] = field(default_factory=dict)
    fields: list[str] = field(default_factory=list)  # The tokens of these are counted.
    phase: dict[str, Any] | None = None  # This is a `seqfeed.progress.Phase`.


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
    # Under `pack.full_steps`, an epoch's last delivery has the plan from which the next follows.
    carrying: bytes = b""
    # In place of a payload, where it lies in shared memory. It is there until it is acknowledged.
    shared: list[Any] | None = None

    @property
    def next_epoch(self) -> Position:
        """The position after a delivery that ends its epoch."""
        return Position(self.epoch + 1, self.carrying or self.plan)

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


class Change(NamedTuple):
    """What a reader wants to be different from a position on."""

    weights: dict[str, float] | None = None
    ends_phase: bool = False
    reached: int = 0  # A ramp has come this far, in the unit that its phase counts.
    adopts_job: bool = False  # The position is from another job, and today's acts at once.

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(self._asdict())
        return packed

    @staticmethod
    def unpack(packed: bytes) -> "Change":
        try:
            return Change(**msgpack.unpackb(packed))
        except (ValueError, TypeError):
            raise Error("this service does not know the change that was asked for") from None


class Changed(NamedTuple):
    """The value of the Answer to a Change, which travels as a dict of these names."""

    position: bytes
    starts_new_step: bool  # A step was left unfinished.
    warnings: list[str]
    grown: Sequence[str] = ()  # These sources have been given more files.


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
