"""The coordinator as a state machine: messages and the time go in, messages come out.

Invariants:
- It holds nothing that cannot be made again. Readers hold the positions, and any worker can
  build any part, so it may be killed at any time.
- A reader is sent its parts in route order, whatever order they were built in.
- No reader waits for another. Readers only share what happens to be on the shelf.
"""

import logging
from collections.abc import Iterable, Sequence
from itertools import islice

from seqfeed import errors
from seqfeed.errors import DataError, Error, JobError
from seqfeed.protocol import (
    PROTOCOL_VERSION,
    Answer,
    Ask,
    Close,
    Credit,
    Open,
    Pulse,
    Status,
    StatusRequest,
)
from seqfeed.wire import Message
from seqfeed_service.coordinator.crew import Crew, Loss, Member, Task
from seqfeed_service.coordinator.dispatch import Dispatcher
from seqfeed_service.coordinator.report import describe_wait, status_report
from seqfeed_service.coordinator.session import Session
from seqfeed_service.coordinator.shelf import Shelf
from seqfeed_service.coordinator.work import Build, Cohort, Question, Served
from seqfeed_service.job.messages import hint, listing
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.job.settings import settle
from seqfeed_service.plan.mix import Mix
from seqfeed_service.plan.route import Packed, slips
from seqfeed_service.store.catalog import Catalog
from seqfeed_service.tasks import UNDEFINED, Beat, Broke, Died, Done

log = logging.getLogger(__name__)
MEMORY_BYTES = 512 << 20
READER_SILENCE_MAX_S = 10.0
_SWEEP_EVERY_S = 0.25
_PAUSE_S = 3.0


class Coordinator:
    def __init__(
        self, jobs: Sequence[Resolved], memory_bytes: int, incarnation: int, now_s: float
    ) -> None:
        self.jobs = {job.name: Served(job, job.pack()) for job in jobs}
        if len(self.jobs) < len(jobs):
            raise JobError(
                "streams are named after their job files, and these repeat: "
                + listing(job.name for job in jobs)
            )
        self.sessions: dict[bytes, Session] = {}
        self.crew = Crew(incarnation, self._send)
        self.shelf = Shelf(memory_bytes)
        self.own_workers: set[str] = set()  # They see the files that the coordinator saw.
        self._dispatcher = Dispatcher(self.jobs, self.crew, self.shelf)
        self._outbox: list[tuple[bytes, Message]] = []
        self._swept_at_s = now_s
        self._work_changed = False

    def handle(self, peer: bytes, message: Message, now_s: float) -> None:
        match message:
            case Credit() | Ask() | Close():
                self._on_reader_message(peer, message, now_s)
                return
            case StatusRequest():
                self._send(
                    peer,
                    Status(status_report(self.jobs, self.sessions, self.crew, self.shelf, now_s)),
                )
            case Open():
                self._on_open(peer, message, now_s)
            case Beat():
                self._on_losses(self.crew.on_beat(peer, message, now_s))
            case Died():
                self._on_losses(self.crew.on_died(message))
            case Done() | Broke():
                if held := self.crew.finish(message.incarnation, message.task, now_s):
                    self._on_result(*held, message)
        self._work_changed = True

    def step(self, now_s: float) -> list[tuple[bytes, Message]]:
        """Call after each run of messages, and several times a second. Returns what to send."""
        if now_s - self._swept_at_s >= _SWEEP_EVERY_S:
            self._sweep(now_s)
        if self._work_changed:
            self._work_changed = False
            self._dispatcher.dispatch(self.sessions.values(), now_s)
        outbox, self._outbox = self._outbox, []
        return outbox

    def drop(self, peer: bytes) -> None:
        """Forget a reader. If it is still there, it will open another session."""
        if session := self.sessions.pop(peer, None):
            self.shelf.unseat(session)

    def _send(self, peer: bytes, message: Message) -> None:
        self._outbox.append((peer, message))

    def _sweep(self, now_s: float) -> None:
        # After a pause of this process, the others' silence is not their fault.
        if (pause_s := now_s - self._swept_at_s) > _PAUSE_S:
            for member in self.crew.members.values():
                member.heard_at_s = member.moved_at_s = now_s
            log.warning("the coordinator did not run for %.0f s", pause_s)
        self._swept_at_s, self._work_changed = now_s, True
        self._on_losses(list(self.crew.expire(now_s)))
        for peer, session in list(self.sessions.items()):
            if now_s - session.heard_at_s > READER_SILENCE_MAX_S:
                self.drop(peer)
        self.shelf.sweep()

    def _on_open(self, peer: bytes, request: Open, now_s: float) -> None:
        session = self.sessions.get(peer)
        if session is None or request.session > session.request.session:
            self.drop(peer)
            session = self.sessions[peer] = Session(peer, request, self._send, now_s)
            try:
                self._seat(session)
            except Error as refusal:
                session.fail(refusal)
            self._serve(session)
        self._pulse(session)

    def _seat(self, session: Session) -> None:
        request = session.request
        if request.version != PROTOCOL_VERSION:
            raise Error(
                "this seqfeed and the service's speak different protocols; install the same"
            )
        name = request.stream
        if name is None and len(self.jobs) > 1:
            raise JobError(f"this service has the streams {listing(self.jobs)}; name one")
        if (name := name or next(iter(self.jobs))) not in self.jobs:
            raise JobError(f"this service has no stream {name!r}; {hint(name, self.jobs)}")
        per_step = settle(self.jobs[name].resolved.job, request.seat).rules.per_step
        session.served = self.jobs[name]
        session.cohort = Cohort(name, request.order, per_step, request.world_size)
        self.shelf.seat(session)

    def _on_reader_message(self, peer: bytes, message: Credit | Ask | Close, now_s: float) -> None:
        session = self.sessions.get(peer)
        if session is None or session.request.session != message.session:
            if isinstance(message, Credit):
                self._send(peer, Pulse(message.session, known=False))
        elif isinstance(message, Close):
            self.drop(peer)
        elif isinstance(message, Ask):
            self._on_ask(session, message)
        else:
            self._work_changed |= message.epoch != session.credit.epoch
            session.on_credit(message, now_s)
            self._serve(session)
            if message.beat:
                self._pulse(session)

    def _on_ask(self, session: Session, ask: Ask) -> None:
        if session.cohort and (session.question is None or ask.serial > session.question[0]):
            asked = (session.cohort, ask.question, ask.cursor)
            others = (each.question[1] for each in self.sessions.values() if each.question)
            alike = (q for q in others if (q.cohort, q.question, q.cursor) == asked and not q.error)
            session.question = ask.serial, next(alike, None) or Question(*asked)
            self._work_changed = True
        self._answer(session)

    def _answer(self, session: Session) -> None:
        if session.question:
            serial, question = session.question
            if error := question.error:
                self._send(session.peer, Answer(serial, {}, type(error).__name__, str(error)))
            elif question.answer is not None:
                self._send(session.peer, Answer(serial, question.answer))

    def _pulse(self, session: Session) -> None:
        per_step = session.cohort.per_step if session.cohort else 0
        progress, waiting_for = describe_wait(session, self.crew, self.shelf)
        self._send(
            session.peer,
            Pulse(session.request.session, True, session.sent, per_step, progress, waiting_for),
        )

    def _serve(self, session: Session) -> None:
        """Send a reader all that is ready for it and that it has room for."""
        served, cohort = session.served, session.cohort
        if session.failed or served is None or cohort is None:
            return
        try:
            if error := served.error or self._refusal_by_all(served):
                raise error.with_traceback(None)
            if served.catalog and not session.started:
                session.start()
                self._work_changed = True
            while part := session.upcoming(0):
                build = self.shelf.build_of(cohort, part)
                if not session.slips:
                    if build.error:
                        raise build.error.with_traceback(None)
                    if build.total is None or not (parcels := build.parcels.get(session.rank)):
                        return
                    session.slips.extend(
                        slips(
                            part,
                            build.total,
                            build.digest,
                            parcels,
                            session.cursor,
                            cohort.world_size,
                        )
                    )
                if not session.send_slips():
                    return
                self.shelf.release(build, session.rank)
                self._work_changed = True
        except Error as error:
            session.fail(error)

    def _refusal_by_all(self, served: Served) -> Error | None:
        """Why a job that no worker has prepared cannot be, if every worker has tried."""
        members = self.crew.members.values()
        if served.catalog is None and members and all(served.name in m.refused for m in members):
            return next(iter(members)).refused[served.name]
        return None

    def _on_losses(self, losses: Iterable[Loss]) -> None:
        for task, mishap in losses:
            if mishap:
                doing = "preparing" if isinstance(task.work, Served) else "building a window of"
                task.work.blame(mishap, f"{doing} {task.stream!r}")
            self._settle(task)

    def _on_result(self, member: Member, task: Task, message: Done | Broke) -> None:
        work = task.work
        if isinstance(message, Broke) and message.kind == UNDEFINED:
            member.defined.discard(task.stream)
            member.ready.discard(task.stream)
        elif isinstance(message, Broke):
            error = errors.rebuild(message.kind, message.text)
            # Another machine may lack a file or a package that the rest have.
            own_fault = member.name not in self.own_workers and not isinstance(error, DataError)
            if isinstance(work, Served) and (work.catalog or own_fault):
                self._refuse(member, work, error)
            else:
                work.error = error
        elif isinstance(work, Served):
            self._on_prepared(member, work, message)
        elif isinstance(work, Build):
            self._on_built(work, message)
        elif isinstance(work, Question):
            work.answer = message.result
        self._settle(task)

    def _settle(self, task: Task) -> None:
        """A task has ended, one way or another: tell the readers that waited on it."""
        work = task.work
        if isinstance(work, Build):
            work.building.difference_update(task.ranks)
            for session in self.shelf.sessions(work.cohort, task.ranks):
                self._serve(session)
        elif isinstance(work, Question):
            work.assigned = False
            for session in self.sessions.values():
                if session.question and session.question[1] is work:
                    self._answer(session)
        else:
            for session in self.sessions.values():
                if session.served is work:
                    self._serve(session)

    def _on_prepared(self, member: Member, served: Served, done: Done) -> None:
        if "catalog" not in done.result:
            if (progress := tuple(done.result["progress"])) > served.progress:
                served.progress, served.ticks = (progress[0], progress[1]), served.ticks + 1
            return
        catalog = Catalog.unpack(done.result["catalog"])
        if served.catalog is None:
            try:
                Mix(
                    served.resolved.job, catalog
                )  # What no reader could get round should stop the job now.
            except Error as error:
                served.error = error
                return
            served.catalog = catalog
            examples = sum(facts.kept for facts in catalog.sources.values())
            log.info("stream %r is ready, with %s examples", served.name, f"{examples:,}")
            for note in catalog.notes():
                log.warning("%s", note)
        if difference := served.catalog.difference(catalog):
            self._refuse(
                member, served, JobError(f"it differs from the other workers in {difference}")
            )
        else:
            member.ready.add(served.name)

    def _refuse(self, member: Member, served: Served, error: Error) -> None:
        log.warning("worker %s cannot serve %r: %s", member.name, served.name, error)
        member.refused[served.name] = error

    def _on_built(self, build: Build, done: Done) -> None:
        result, frames = done.result, iter(done.payload)
        if build.total is not None and (build.total, build.digest) != (
            result["total"],
            result["digest"],
        ):
            build.error = DataError(
                "two workers built one window differently, so a function is not deterministic; "
                "take every random number from context.rng"
            )
            return
        build.total, build.digest = result["total"], result["digest"]
        by_rank: dict[int, list[Packed]] = {}
        for rank, first, stop, count in result["parcels"]:
            by_rank.setdefault(rank, []).append(Packed(first, stop, list(islice(frames, count))))
        for rank, parcels in by_rank.items():
            self.shelf.put(build, rank, parcels)
