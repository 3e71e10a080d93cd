"""Has workers read a job's blocks: those that planning waits for or soon will, or a division's.

No block passes through the coordinator. A worker puts it into its cache and the shared one, and
reports its counts, which go into the job's ledger or its division.
"""

from collections import deque
from collections.abc import Collection, Sequence
from functools import partial

from pydantic import TypeAdapter

from seqfeed_service.coordinator.division import NO_PASS
from seqfeed_service.coordinator.meter import Meter
from seqfeed_service.coordinator.owners import Owners, UnitKey, unit_of
from seqfeed_service.coordinator.work import Assignment, Read, ServedJob, overdue_s
from seqfeed_service.coordinator.workers import TASKS_HELD_MAX, WorkerRegistry, WorkerState
from seqfeed_service.protocol.tasks import BlockRead, ReadTask
from seqfeed_service.streaming.ledger import BlockKey, NotKnown
from seqfeed_service.streaming.series import BlockFacts

_FACTS = TypeAdapter(BlockFacts)
AGE_EVERY_S = 30.0
_READS_TIMED = 15
_LATE_FACTOR = 3  # Blocks differ in size far more than builds do, and a race repeats their work.
_TASKS_AHEAD = 2 * TASKS_HELD_MAX  # So many blocks are in sight for each worker.


class ReadScheduler:
    def __init__(self, job: ServedJob, workers: WorkerRegistry, now_s: float) -> None:
        self.took, self.storage = Meter(), Meter()  # The seconds of reading, and of waiting in it.
        self._job = job
        self._workers = workers
        self._reads: dict[BlockKey, Read] = {}  # These are under way, or have failed.
        self._owners = Owners()
        self._wanted: Collection[BlockKey] = ()
        self._recent_units: set[UnitKey] = set()
        self._times_s: deque[float] = deque(maxlen=_READS_TIMED)
        self._aged_at_s = now_s

    @property
    def storage_share(self) -> float | None:
        """The share of the recent reading that was spent waiting for storage."""
        return min(self.storage.per_s / self.took.per_s, 1.0) if self.took.per_s else None

    def first_lacking(self, wait: NotKnown) -> Read | None:
        """Return the read that comes first in the stream, so that all routes give one error."""
        assert self._job.ledger
        key = next(self._job.ledger.lacking(wait), None)
        return self._reads.get(key) if key else None

    def dispatch(self, waits: Collection[NotKnown], now_s: float) -> None:
        job, active = self._job, list[UnitKey]()
        workers = self._workers.able_to_read(job.name, only_shares=not job.division.is_over)
        wanted: list[BlockKey] = []
        if not job.division.is_over:
            wanted = job.division.wanted(TASKS_HELD_MAX * len(workers))
        elif ledger := job.ledger:
            frontiers = [each for wait in waits for each in wait.frontiers]
            wanted = [key for wait in waits for key in ledger.lacking(wait)]
            count = _TASKS_AHEAD * len(workers) // max(len(frontiers), 1)
            wanted += [key for each in frontiers for key in ledger.forecast(each, count)]
            active = [(series.name, unit) for series, start in frontiers for unit, _ in start.slots]
        self._wanted = dict.fromkeys(wanted)
        if wanted and not job.error:
            active += [unit_of(key) for key in wanted if key.block or key.pass_number == NO_PASS]
            self._recent_units.update(active, map(unit_of, wanted))
            self._owners.review(dict.fromkeys(active), {each.name for each in workers})
            self._assign_all(workers, now_s)

    def on_read(self, worker: WorkerState, read: Read, result: BlockRead) -> None:
        job, key, facts = self._job, read.key, _FACTS.validate_python(result.facts)
        self._reads.pop(key, None)
        if read.only_shares:
            job.division.enter(key, facts)
            job.advance(job.division.done_bytes, job.division.total_bytes)
        elif job.ledger:
            job.ledger.enter(key, facts)
        job.tick()
        worker.judge(is_slow=False)
        self._times_s.append(result.took_s)
        self.took.total += result.took_s
        self.storage.total += result.storage_s
        self._owners.on_read(worker.name, result.took_s / max(facts.read_bytes, 1))
        if facts.is_last:
            self._owners.on_unit_ended(key)

    def sweep(self, now_s: float, *, has_readers: bool) -> None:
        if self._job.division.is_over and not has_readers:
            self._wanted = ()
        self.took.sample(now_s)
        self.storage.sample(now_s)
        for key, read in list(self._reads.items()):
            read.forgive(now_s)
            if not (read.assignments or key in self._wanted):
                del self._reads[key]
        if now_s - self._aged_at_s > AGE_EVERY_S:
            self._aged_at_s = now_s
            if self._job.ledger:
                self._job.ledger.age()
            if self._recent_units:  # While trainers pause, the units stay open.
                self._owners.forget_all_but(self._recent_units)
                self._recent_units = set()

    def _assign_all(self, workers: Sequence[WorkerState], now_s: float) -> None:
        by_name = {each.name: each for each in workers}
        late_s = _LATE_FACTOR * overdue_s(self._times_s)
        free = {each.name: each for each in workers if each.has_room}
        waiting: dict[UnitKey, BlockKey] = {}  # The first block of each unit whose owners are busy.
        late = []
        for key in self._wanted:
            read = self._reads.get(key) or Read(key)
            if not free:
                return
            if read.assignments or read.error:
                given_at_s = [each.given_at_s for each in read.assignments]
                late += [read] * (len(given_at_s) == 1 and now_s - given_at_s[0] > late_s)
                continue
            is_untried = by_name.keys() - read.failed_on or by_name.keys()
            owners = [name for name in self._owners.of(key) if name in is_untried]
            owners = [name for name in owners if not by_name[name].is_slow]
            able = [free[name] for name in owners or free if name in free and name in is_untried]
            if not able:
                waiting.setdefault(unit_of(key), key)
                continue
            worker = min(able, key=lambda w: (w.is_slow, len(w.held), self._owners.load(w.name)))
            self._assign(worker, read, now_s, alone=not owners)
            if not worker.has_room:
                del free[worker.name]
        for worker in (each for each in free.values() if not (each.held or each.is_slow)):
            if late:  # Its owner may be frozen, so whoever is first with the block is used.
                self._assign(worker, late.pop(0), now_s, alone=True)
                self._workers.count_move()
            elif chosen := self._owners.work_for(worker.name, list(waiting.values())):
                key = waiting.pop(unit_of(chosen[0]))
                self._assign(worker, self._reads.get(key) or Read(key), now_s, alone=chosen[1])

    def _assign(self, worker: WorkerState, read: Read, now_s: float, *, alone: bool) -> None:
        source, _, unit, block = key = read.key
        self._reads[key] = read
        self._owners.give(key, worker.name, alone=alone)
        task = partial(
            ReadTask, source=source, unit=unit, block=block, only_shares=read.only_shares
        )
        self._workers.assign(worker, Assignment(self._job.name, read, now_s), task)
