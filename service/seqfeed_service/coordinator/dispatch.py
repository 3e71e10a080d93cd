"""Decides which worker does what next.

The most urgent work goes first: what a reader waits for now, then questions, then preparing a job
that has readers, then building ahead, then reading blocks, and last, preparing a job that has no
reader yet.
"""

from collections.abc import Collection, Mapping
from functools import partial

from seqfeed.net.wire import Frame
from seqfeed_service.coordinator.buffer import ResultBuffer
from seqfeed_service.coordinator.prefetch import Need, PrefetchPlan
from seqfeed_service.coordinator.reads import ReadScheduler
from seqfeed_service.coordinator.session import Session
from seqfeed_service.coordinator.work import Assignment, Build, Question, ServedJob, Work
from seqfeed_service.coordinator.workers import TASKS_HELD_MAX, WorkerRegistry, WorkerState
from seqfeed_service.protocol.tasks import BuildTask, PrepareTask, QuestionTask
from seqfeed_service.streaming.ledger import NotKnown


class Dispatcher:
    def __init__(
        self,
        jobs: Mapping[str, ServedJob],
        schedulers: Mapping[str, ReadScheduler],
        workers: WorkerRegistry,
        buffer: ResultBuffer,
    ) -> None:
        self.is_cramped = False  # Whether the budget kept a free worker idle in the last dispatch.
        self._jobs = jobs
        self._schedulers = schedulers
        self._workers = workers
        self._buffer = buffer
        self._turn = 0

    def prefetch_plan(self) -> PrefetchPlan:
        """Return a prefetch plan that lets even a single reader keep every worker busy."""
        return self._buffer.prefetch_plan(reach=TASKS_HELD_MAX * len(self._workers) + 2)

    def dispatch(self, sessions: Collection[Session], now_s: float) -> None:
        if not self._workers.free():
            return
        prefetch, self.is_cramped = self.prefetch_plan(), False
        due = prefetch.due()
        for need in due:
            if need.depth == 0:
                self._build(need, prefetch, now_s)
                self._race(need, now_s)
        self._ask(sessions, now_s)
        self._prepare({s.group.stream for s in sessions if s.group and not s.failed}, now_s)
        for need in due:
            if self.is_cramped or not self._workers.free():
                break
            if need.depth:
                self._build(need, prefetch, now_s)
        self._read(sessions, now_s)
        self._prepare(self._jobs, now_s, idle_only=True)

    def _read(self, sessions: Collection[Session], now_s: float) -> None:
        """Have the blocks read that planning waits for.

        While builds have no room, windows that are read far ahead would only fill the cache.
        """
        waits: dict[str, dict[NotKnown, None]] = {name: {} for name in self._jobs}
        for session in sessions:
            if not (session.waits_for and session.job):
                continue
            is_wanted = session.wants_batches or not session.started
            if is_wanted and (session.is_in_last_planned_window or not self.is_cramped):
                waits[session.job.name][session.waits_for] = None
        # The jobs take turns at being first, or one that is always behind would starve the rest.
        self._turn += 1
        names = list(self._jobs)
        for name in names[self._turn % len(names) :] + names[: self._turn % len(names)]:
            self._schedulers[name].dispatch(waits[name], now_s)

    def _build(self, need: Need, prefetch: PrefetchPlan, now_s: float) -> None:
        build, job = need.build, self._jobs[need.build.group.stream]
        if build.error or not build.lacking(need.ranks):
            return
        if not (worker := self._best_worker(job.name, build)):
            return
        ranks = build.lacking(prefetch.ranks(build))
        size_bytes = int(build.planned_bytes(len(ranks)) * job.growth) + 1
        if self._buffer.make_room(size_bytes, need.depth, prefetch):
            self._assign(worker, build, Assignment(job.name, build, now_s, ranks, size_bytes))
        else:
            self.is_cramped = True

    def _race(self, need: Need, now_s: float) -> None:
        """Give an idle worker what a slow one keeps a reader waiting for."""
        build, job = need.build, self._jobs[need.build.group.stream]
        for each in list(build.assignments):
            is_late = now_s - each.given_at_s > job.overdue_s
            if is_late and not each.rival and not build.error and each.ranks & need.ranks:
                worker = self._best_worker(job.name, build)
                if worker and not worker.held:
                    self._assign(worker, build, each.race(now_s))
                    self._workers.count_move()

    def _assign(self, worker: WorkerState, build: Build, assignment: Assignment) -> None:
        task = partial(
            BuildTask,
            order=build.group.order,
            per_step=build.group.per_step,
            world_size=build.group.world_size,
            plan=build.part.plan,
            part=build.part.number,
            parts=build.part.count_in_window,
            ranks=sorted(assignment.ranks),
            counts_only=build.group.counts_only,
        )
        self._workers.assign(worker, assignment, task)

    def _ask(self, sessions: Collection[Session], now_s: float) -> None:
        """Hand out open questions. They get half of the workers at most, however many there are."""
        for question in (each.question for each in sessions if each.question and each.started):
            if question.assignments or not question.is_open:
                continue
            held = (each.work for worker in self._workers for each in worker.held.values())
            if sum(isinstance(work, Question) for work in held) >= max(len(self._workers) // 2, 1):
                return
            stream, order, per_step, *_ = question.group
            if worker := self._best_worker(stream, question):
                task = partial(
                    QuestionTask,
                    order=order,
                    per_step=per_step,
                    question=question.question,
                    position=question.position,
                    argument=question.argument,
                )
                self._workers.assign(worker, Assignment(stream, question, now_s), task)

    def _prepare(self, names: Collection[str], now_s: float, *, idle_only: bool = False) -> None:
        for worker in self._workers.free():
            if worker.is_preparing or (idle_only and worker.held):
                continue
            for name, job in self._jobs.items():
                admission = worker.admissions[name]
                is_helping = admission.helps and not job.division.is_over
                if name in names and not (job.error or admission.is_decided or is_helping):
                    payload: list[Frame] = [job.definition] * admission.needs_job()
                    task = partial(PrepareTask, payload=payload, division=job.division.state)
                    self._workers.assign(worker, Assignment(name, job, now_s), task)
                    break

    def _best_worker(self, stream: str, work: Work) -> WorkerState | None:
        free = [each for each in self._workers.able(stream, work) if each.has_room]
        return min(free, key=lambda w: (w.is_slow, w.is_preparing, len(w.held)), default=None)
