"""The three kinds of work that the coordinator gives out, and when it gives up on one."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from seqfeed.errors import DataError, Error, Unavailable
from seqfeed.protocol import Seat
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.job.settings import settle
from seqfeed_service.plan.route import Packed, Part
from seqfeed_service.plan.stream import Stream
from seqfeed_service.store.catalog import Catalog

_DEATHS_AT_ONE_EXAMPLE_MAX = 3
_DEATHS_MAX = 6
_STALLS_MAX = 2
_STREAMS_KEPT = 16


class Mishap(NamedTuple):
    """What happened to a worker while it ran a task."""

    cause: str
    doing: str  # Its last note.
    stalled: bool = False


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
    mishaps: list[Mishap] = field(default_factory=list)

    def blame(self, mishap: Mishap, what: str) -> None:
        """Workers also die for no fault of their task, so only a pattern is an error."""
        self.mishaps.append(mishap)
        alike = Counter(each.doing for each in self.mishaps)[mishap.doing] if mishap.doing else 0
        where = f"{mishap.doing}, while {what}" if mishap.doing else what
        if sum(each.stalled for each in self.mishaps) >= _STALLS_MAX:
            self.error = Unavailable(
                f"each worker {mishap.cause} at {where}; is storage or a function stuck?"
            )
        elif alike >= _DEATHS_AT_ONE_EXAMPLE_MAX:
            self.error = DataError(
                f"{alike} workers in turn died in {where}: the last {mishap.cause}"
            )
        elif len(self.mishaps) >= _DEATHS_MAX:
            self.error = Unavailable(
                f"{len(self.mishaps)} workers in turn died {what}: the last {mishap.cause}. If "
                "memory ran out, use fewer workers or a smaller batch.window"
            )


@dataclass(eq=False)
class Served(Work):
    """A job. Its work is preparing, which every worker does for itself."""

    resolved: Resolved
    definition: bytes
    catalog: Catalog | None = None
    progress: tuple[int, int] = (0, 0)
    streams: dict[tuple[str | None, int], Stream] = field(default_factory=dict)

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
    building: set[int] = field(default_factory=set)

    def args(self, ranks: list[int]) -> dict[str, Any]:
        part = self.part
        own = {"window": part.window, "part": part.number, "parts": part.count_in_window}
        return self.cohort._asdict() | own | {"ranks": ranks}

    def estimate_bytes(self, ranks: int) -> int:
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
