"""The four kinds of work that the coordinator gives out, and when it gives up on one.

A `ServedJob` is to be prepared, a `Read` is a block of a source, a `Build` is a part of a window,
and a `Question` is a reader's. An `Assignment` is one worker's attempt at any of them. Work
outlives its assignments, and counts the workers that failed at it.
"""

import logging
import statistics
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from seqfeed.errors import DataError, Error, Unavailable
from seqfeed.net.protocol import ReaderSpec
from seqfeed_service.coordinator.division import NO_PASS, Division
from seqfeed_service.coordinator.meter import Traffic
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.settings import stream_settings
from seqfeed_service.plan.mix import Mix
from seqfeed_service.plan.route import Part
from seqfeed_service.plan.stream import Stream
from seqfeed_service.plan.streaming import open_stream
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.protocol.tasks import BuiltPart, EncodedBundle
from seqfeed_service.streaming.ledger import BlockKey, Ledger
from seqfeed_service.util.time_left import TimeLeft

log = logging.getLogger(__name__)
job_warnings = log.getChild("warnings")  # Each reader is given these too.
_DEATHS_AT_ONE_EXAMPLE_MAX = 3
_DEATHS_MAX = 6
_STALLS_MAX = 2
_STREAMS_KEPT = 16
RETRY_AFTER_S = 20.0  # What was unavailable that long ago may be back.
_BUILDS_TIMED = 15
_GROWTH_KEPT = 0.9  # This much of the estimate stays when a build turns out smaller.
# A task may wait behind another, so twice the usual time is still on time.
_OVERDUE_FACTOR = 4
_OVERDUE_S_MIN = 1.0
_OVERDUE_S_AT_FIRST = 5.0


def overdue_s(times_s: Sequence[float]) -> float:
    """Return how long a task may take before it counts as slow, given the times of its like."""
    if not times_s:
        return _OVERDUE_S_AT_FIRST
    return max(_OVERDUE_FACTOR * statistics.median_low(times_s), _OVERDUE_S_MIN)


class WorkerFailure(NamedTuple):
    """What happened to a worker while it ran a task."""

    cause: str
    doing: str  # The worker's last note of the call that it was in.
    stalled: bool = False
    silent: bool = False  # It was frozen or out of reach, and is not known to have died.


class ConsumerGroup(NamedTuple):
    """Readers whose batches come from the same builds."""

    stream: str
    order: str | None
    per_step: int
    world_size: int
    counts_only: bool = False  # They skip, and so are sent no rows.


@dataclass(eq=False, kw_only=True)
class Work:
    ticks: int = 0  # It changes while a worker moves the work on.
    error: Error | None = None
    tried_at_s: float = 0.0  # When its last task ended.
    failures: list[WorkerFailure] = field(default_factory=list)  # A success clears them.
    failed_on: set[str] = field(default_factory=set)  # Workers whose storage or memory failed.
    assignments: list["Assignment"] = field(default_factory=list)  # These have not ended.

    def tick(self) -> None:
        self.ticks += 1

    def succeed(self) -> None:
        self.failures.clear()

    def fail(self, error: Error) -> None:
        self.error = error

    def check(self, now_s: float) -> None:
        """Raise the work's error, if it has one that still counts."""
        self.forgive(now_s)
        if self.error:
            raise self.error.with_traceback(None)

    def forgive(self, now_s: float) -> None:
        """Clear an old outage, which must not end the run if it hit a window built far ahead."""
        if isinstance(self.error, Unavailable) and now_s - self.tried_at_s > RETRY_AFTER_S:
            self.error = None
            self.failures.clear()
            self.failed_on.clear()

    def blame(self, failure: WorkerFailure, what: str) -> None:
        """Count a worker's failure. Only a pattern is an error, since workers also just die."""
        self.failures.append(failure)
        alike = Counter(each.doing for each in self.failures)[failure.doing] if failure.doing else 0
        where = f"{failure.doing}, while {what}" if failure.doing else what
        how = f"{'in ' * bool(failure.doing)}{where}: the last {failure.cause}"
        count, is_one_example = len(self.failures), alike >= _DEATHS_AT_ONE_EXAMPLE_MAX
        if sum(each.stalled for each in self.failures) >= _STALLS_MAX:
            self.error = Unavailable(
                f"each worker {failure.cause} at {where}; is storage or a function stuck?"
            )
        elif failure.silent and (is_one_example or count >= _DEATHS_MAX):
            advice = (
                "Is it stuck in a call that holds Python's GIL, such as a regular expression?"
                if failure.doing
                else "Were their machines ended, paused, swapping or cut off?"
            )
            self.error = Unavailable(f"{count} workers in turn hung {how}. {advice}")
        elif is_one_example:
            self.error = DataError(f"{alike} workers in turn died {how}")
        elif count >= _DEATHS_MAX:
            advice = "If memory ran out, use fewer workers or a smaller batch.window"
            self.error = Unavailable(f"{count} workers in turn died {how}. {advice}")


@dataclass(eq=False)
class Assignment:
    stream: str
    work: Work
    given_at_s: float
    ranks: frozenset[int] = frozenset()  # A build is for these. It is empty once a rival has won.
    size_bytes: int = 0  # This much of the budget is set aside for its result.
    rival: "Assignment | None" = None  # This is the same build, in another worker's hands.

    def __post_init__(self) -> None:
        self.work.assignments.append(self)

    @property
    def still_counts(self) -> bool:
        return bool(self.ranks) or not isinstance(self.work, Build)

    def race(self, now_s: float) -> "Assignment":
        """Return a rival for another worker. The first result wins."""
        self.rival = Assignment(self.stream, self.work, now_s, self.ranks, rival=self)
        return self.rival

    def win(self) -> None:
        if self.rival:
            self.rival.ranks, self.rival.size_bytes = frozenset(), 0

    def leave_to_rival(self) -> None:
        if self.rival and self.rival.ranks:
            self.rival.size_bytes += self.size_bytes
            self.rival.rival = None

    def end(self, now_s: float) -> None:
        self.work.assignments.remove(self)
        self.work.tried_at_s = now_s


@dataclass(eq=False)
class ServedJob(Work):
    """A job. Its work is preparing, which every worker does for itself."""

    resolved: ResolvedJob
    definition: bytes  # This is `resolved`, packed for the workers.
    division: Division = field(default_factory=Division)
    catalog: Catalog | None = None
    ledger: Ledger | None = None  # It comes with the catalog.
    progress: tuple[int, int] = (0, 0)  # The bytes done and in all, of the worker that is furthest.
    time_left: TimeLeft = field(default_factory=TimeLeft)
    streams: dict[tuple[str | None, int], Stream] = field(default_factory=dict)
    traffic: Traffic = field(default_factory=Traffic)
    mix: Counter[str] = field(default_factory=Counter)  # The examples that were sent, by source.
    run_progress: bytes = b""  # What the last rank 0 to leave had reported.
    growth: float = 1.0  # The recent ratio of built to planned bytes, from padding and functions.
    build_times_s: deque[float] = field(default_factory=lambda: deque(maxlen=_BUILDS_TIMED))

    @property
    def name(self) -> str:
        return self.resolved.name

    @property
    def overdue_s(self) -> float:
        """A build that takes longer than this counts as slow."""
        return overdue_s(self.build_times_s)

    def advance(self, done_bytes: int, total_bytes: int) -> bool:
        """Return whether no worker has come so far in preparing before."""
        if is_furthest := (done_bytes, total_bytes) > self.progress:
            self.progress = done_bytes, total_bytes
            self.succeed()
        return is_furthest

    def adopt(self, catalog: Catalog) -> None:
        try:
            Mix(self.resolved.job, catalog)  # What no reader could get round stops the job now.
        except Error as error:
            self.fail(error)
            return
        self.catalog, self.ledger = catalog, Ledger(catalog)
        self.division.is_over = True
        log.info("stream %r is ready, with %s", self.name, catalog.size_in_words())
        for warning in catalog.warnings():
            job_warnings.warning("%s", warning)

    def stream(self, order: str | None, per_step: int) -> Stream:
        assert self.catalog
        assert self.ledger
        if (order, per_step) not in self.streams:
            if len(self.streams) >= _STREAMS_KEPT:
                del self.streams[next(iter(self.streams))]
            job = self.resolved.job
            settings = stream_settings(job, ReaderSpec(None, 0, 1, per_step, order))
            self.streams[order, per_step] = open_stream(job, self.catalog, settings, self.ledger)
        return self.streams[order, per_step]

    def learn_from_build(self, took_s: float, planned_bytes: int, built_bytes: int) -> None:
        self.build_times_s.append(took_s)
        if planned_bytes:
            self.growth = max(built_bytes / planned_bytes, self.growth * _GROWTH_KEPT, 1.0)


@dataclass(eq=False)
class Read(Work):
    key: BlockKey

    @property
    def only_shares(self) -> bool:
        return self.key.pass_number == NO_PASS


@dataclass(eq=False)
class Build(Work):
    """A part of a window, for one consumer group. Each rank's bundles come and go on their own."""

    group: ConsumerGroup
    part: Part
    total: int | None = None
    fingerprint: bytes = b""
    carrying: bytes = b""
    # The result buffer alone changes these two, since it counts their bytes.
    bundles: dict[int, list[EncodedBundle]] = field(default_factory=dict)
    is_passed: bool = False  # Some reader has taken its bundles.

    @property
    def built(self) -> BuiltPart:
        assert self.total is not None
        return BuiltPart(self.total, self.fingerprint, self.bundles, self.carrying)

    def accept(self, built: BuiltPart) -> bool:
        """Return whether a result is of the same window as those before it. If not, this fails."""
        if self.total is not None and (self.total, self.fingerprint) != built[:2]:
            self.error = DataError(
                "two workers built one window differently, so a function is not deterministic; "
                "take every random number from context.rng"
            )
            return False
        self.total, self.fingerprint, self.carrying = built.total, built.fingerprint, built.carrying
        self.succeed()
        return True

    def lacking(self, ranks: set[int]) -> frozenset[int]:
        """Return those of `ranks` that have neither bundles nor a worker on them."""
        return frozenset(ranks.difference(self.bundles, *[a.ranks for a in self.assignments]))

    def planned_bytes(self, ranks: int) -> int:
        return (
            0 if self.group.counts_only else self.part.size_bytes * ranks // self.group.world_size
        )


@dataclass(eq=False)
class Question(Work):
    """A reader's question. The ranks that ask the same at the same time share one."""

    group: ConsumerGroup
    question: str
    position: bytes
    argument: bytes = b""
    answer: dict[str, Any] | None = None

    @property
    def is_open(self) -> bool:
        return self.answer is None and not self.error

    def settle(self, answer: dict[str, Any]) -> None:
        self.answer = answer
