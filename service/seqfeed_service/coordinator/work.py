"""The three kinds of work that the coordinator gives out, and when it gives up on one."""

import statistics
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from seqfeed.errors import DataError, Error, Unavailable
from seqfeed.protocol import Seat
from seqfeed_service.coordinator.meter import Traffic
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.job.settings import settle
from seqfeed_service.plan.route import Part
from seqfeed_service.plan.slips import Packed
from seqfeed_service.plan.stream import Stream
from seqfeed_service.store.catalog import Catalog

_DEATHS_AT_ONE_EXAMPLE_MAX = 3
_DEATHS_MAX = 6
_STALLS_MAX = 2
_STREAMS_KEPT = 16
RETRY_AFTER_S = 20.0  # What was unavailable that long ago may be back.
_BUILDS_TIMED = 15
# A task may wait behind another, so twice the usual time is still on time.
_OVERDUE_FACTOR = 4
_OVERDUE_S_MIN = 1.0
_OVERDUE_S_AT_FIRST = 5.0


class Mishap(NamedTuple):
    """What happened to a worker while it ran a task."""

    cause: str
    doing: str  # Its last note.
    stalled: bool = False
    silent: bool = False  # It was frozen or out of reach, and is not known to have died.


class Cohort(NamedTuple):
    """Readers whose batches come from the same builds."""

    stream: str
    order: str | None
    per_step: int
    world_size: int


@dataclass(eq=False, kw_only=True)
class Work:
    ticks: int = 0  # Changes while a worker moves it on.
    error: Error | None = None
    tried_at_s: float = 0.0  # When its last task ended.
    mishaps: list[Mishap] = field(default_factory=list)  # Since it last succeeded.
    failed_on: set[str] = field(default_factory=set)  # Workers whose storage or memory failed.

    def forgive(self, now_s: float) -> None:
        """An outage that hit a window built far ahead must not end the run when it gets there."""
        if isinstance(self.error, Unavailable) and now_s - self.tried_at_s > RETRY_AFTER_S:
            self.error = None
            self.mishaps.clear()
            self.failed_on.clear()

    def blame(self, mishap: Mishap, what: str) -> None:
        """Workers also die for no fault of their task, so only a pattern is an error."""
        self.mishaps.append(mishap)
        alike = Counter(each.doing for each in self.mishaps)[mishap.doing] if mishap.doing else 0
        where = f"{mishap.doing}, while {what}" if mishap.doing else what
        place = f"in {where}" if mishap.doing else where
        if sum(each.stalled for each in self.mishaps) >= _STALLS_MAX:
            self.error = Unavailable(
                f"each worker {mishap.cause} at {where}; is storage or a function stuck?"
            )
        elif mishap.silent and (
            alike >= _DEATHS_AT_ONE_EXAMPLE_MAX or len(self.mishaps) >= _DEATHS_MAX
        ):
            advice = (
                "Is it stuck in a call that holds Python's GIL, such as a regular expression?"
                if mishap.doing
                else "Were their machines ended, paused, swapping or cut off?"
            )
            self.error = Unavailable(
                f"{len(self.mishaps)} workers in turn hung {place}: the last {mishap.cause}. "
                + advice
            )
        elif alike >= _DEATHS_AT_ONE_EXAMPLE_MAX:
            self.error = DataError(f"{alike} workers in turn died {place}: the last {mishap.cause}")
        elif len(self.mishaps) >= _DEATHS_MAX:
            self.error = Unavailable(
                f"{len(self.mishaps)} workers in turn died {place}: the last {mishap.cause}. If "
                "memory ran out, use fewer workers or a smaller batch.window"
            )


@dataclass(eq=False)
class Task:
    """One worker's attempt at some work."""

    stream: str
    work: Work
    given_at_s: float
    ranks: frozenset[int] = frozenset()  # Of a build. Empty once a rival has won.
    size_bytes: int = 0  # Set aside for its result.
    rival: "Task | None" = None  # The same task, in another worker's hands.


@dataclass(eq=False)
class Served(Work):
    """A job. Its work is preparing, which every worker does for itself."""

    resolved: Resolved
    definition: bytes
    catalog: Catalog | None = None
    progress: tuple[int, int] = (0, 0)
    streams: dict[tuple[str | None, int], Stream] = field(default_factory=dict)
    traffic: Traffic = field(default_factory=Traffic)
    mix: Counter[str] = field(default_factory=Counter)  # Examples sent, by source.
    growth: float = 1.0  # Built over planned bytes, as padding and functions have made it lately.
    build_times_s: deque[float] = field(default_factory=lambda: deque(maxlen=_BUILDS_TIMED))

    @property
    def overdue_s(self) -> float:
        """After how long a build counts as slow."""
        if not self.build_times_s:
            return _OVERDUE_S_AT_FIRST
        return max(_OVERDUE_FACTOR * statistics.median_low(self.build_times_s), _OVERDUE_S_MIN)

    @property
    def name(self) -> str:
        return self.resolved.name

    def stream(self, order: str | None, per_step: int) -> Stream:
        assert self.catalog
        if (order, per_step) not in self.streams:
            if len(self.streams) >= _STREAMS_KEPT:
                del self.streams[next(iter(self.streams))]
            job = self.resolved.job
            settings = settle(job, Seat(None, 0, 1, per_step, order))
            self.streams[order, per_step] = Stream(job, self.catalog, settings)
        return self.streams[order, per_step]


@dataclass(eq=False)
class Build(Work):
    """A part of a window, for one cohort. Each rank's parcels come and go on their own."""

    cohort: Cohort
    part: Part
    total: int | None = None
    digest: bytes = b""
    parcels: dict[int, list[Packed]] = field(default_factory=dict)
    tasks: list[Task] = field(default_factory=list)
    is_passed: bool = False  # By some reader.

    def lacking(self, ranks: set[int]) -> frozenset[int]:
        """Those of `ranks` that have neither parcels nor a worker on them."""
        return frozenset(ranks.difference(self.parcels, *[task.ranks for task in self.tasks]))

    def args(self, ranks: list[int]) -> dict[str, Any]:
        part = self.part
        own = {"window": part.window, "part": part.number, "parts": part.count_in_window}
        return self.cohort._asdict() | own | {"ranks": ranks}

    def planned_bytes(self, ranks: int) -> int:
        return self.part.size_bytes * ranks // self.cohort.world_size


@dataclass(eq=False)
class Question(Work):
    """Shared by the ranks that ask it at the same time."""

    cohort: Cohort
    question: str
    cursor: bytes
    assigned: bool = False
    answer: dict[str, Any] | None = None

    def args(self) -> dict[str, Any]:
        return self.cohort._asdict() | {"question": self.question, "cursor": self.cursor}
