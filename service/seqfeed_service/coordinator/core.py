"""The coordinator as a state machine: messages and the time go in, messages come out.

Invariants:
- It holds nothing that cannot be made again. Readers hold the positions, and any worker can
  build any part, so it may be killed at any time.
- A reader is sent its parts in route order, whatever order they were built in.
- No reader waits for another. Readers only share what happens to be on the shelf.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from seqfeed.errors import Error, JobError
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
from seqfeed_service.coordinator import results
from seqfeed_service.coordinator.admission import refusal_by_all, retry_refused
from seqfeed_service.coordinator.crew import Crew, Loss
from seqfeed_service.coordinator.dispatch import Dispatcher
from seqfeed_service.coordinator.journal import Journal
from seqfeed_service.coordinator.report import describe_wait, status_report
from seqfeed_service.coordinator.session import Session
from seqfeed_service.coordinator.shelf import Shelf
from seqfeed_service.coordinator.work import Build, Cohort, Question, Served, Task
from seqfeed_service.job.messages import hint, listing
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.job.settings import settle
from seqfeed_service.plan.bounds import CURSOR_BYTES_MAX
from seqfeed_service.plan.route import Part
from seqfeed_service.tasks import Beat, Broke, Died, Done, Frozen

log = logging.getLogger(__name__)
MEMORY_BYTES = 512 << 20
READER_SILENCE_MAX_S = 10.0
_SWEEP_EVERY_S = 0.25
_PAUSE_S = 3.0
_NAME_CHARS_MAX = 255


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
        self._dispatcher = Dispatcher(self.jobs, self.crew, self.shelf)
        self._journal = Journal(now_s)
        self._outbox: list[tuple[bytes, Message]] = []
        self._now_s = self._swept_at_s = now_s
        self._work_changed = False

    def handle(self, peer: bytes, message: Message, now_s: float) -> None:
        self._now_s = now_s
        match message:
            case Credit() | Ask() | Close():
                self._on_reader_message(peer, message)
            case Open():
                self._on_open(peer, message)
            case StatusRequest():
                self._send(peer, Status(self.report(now_s)))
            case Beat():
                self._work_changed |= message.worker not in self.crew.members
                self._on_losses(self.crew.on_beat(peer, message, now_s))
            case Frozen():
                self.crew.on_frozen(message)
            case Died():
                self._on_losses(self.crew.on_died(message))
            case Done() | Broke():
                self._on_result(message)

    def step(self, now_s: float) -> list[tuple[bytes, Message]]:
        """Call after each run of messages, and several times a second. Returns what to send."""
        self._now_s = now_s
        if now_s - self._swept_at_s >= _SWEEP_EVERY_S:
            self._sweep(now_s)
        if self._work_changed:
            self._work_changed = False
            self._dispatcher.dispatch(self.sessions.values(), now_s)
        outbox, self._outbox = self._outbox, []
        return outbox

    def report(self, now_s: float) -> dict[str, Any]:
        """What `seqfeed status` shows, as plain data that shares nothing with this object."""
        is_cramped = self._dispatcher.is_cramped
        return status_report(self.jobs, self.sessions, self.crew, self.shelf, is_cramped, now_s)

    def drop(self, peer: bytes, why: str = "lost the connection") -> None:
        """Forget a reader. If it is still there, it will open another session."""
        if session := self.sessions.pop(peer, None):
            self.shelf.unseat(session)
            session.end()
            if why and session.cohort:
                self._journal.note(session, why)

    def _send(self, peer: bytes, message: Message) -> None:
        self._outbox.append((peer, message))

    def _sweep(self, now_s: float) -> None:
        # After a pause of this process, the others' silence is not their fault.
        if (pause_s := now_s - self._swept_at_s) > _PAUSE_S:
            log.warning("the coordinator did not run for %.0f s", pause_s)
            for member in self.crew.members.values():
                member.heard_at_s = member.moved_at_s = now_s
            for session in self.sessions.values():
                session.heard_at_s = now_s
        self._swept_at_s, self._work_changed = now_s, True
        self._on_losses(list(self.crew.expire(now_s)))
        for member in self.crew.members.values():
            retry_refused(member, now_s)
            member.busy.hear(member.busy.total + pause_s * bool(member.tasks), now_s)
        for served in self.jobs.values():
            served.forgive(now_s)
            served.traffic.mark(now_s)
        for peer, session in list(self.sessions.items()):
            session.traffic.mark(now_s)
            if now_s - session.heard_at_s > READER_SILENCE_MAX_S:
                self.drop(peer, f"fell silent for {READER_SILENCE_MAX_S:g} s")
        self.shelf.sweep(self._dispatcher.needs())
        self._journal.flush(now_s)

    def _on_open(self, peer: bytes, request: Open) -> None:
        session = earlier = self.sessions.get(peer)
        if session is None or request.session > session.request.session:
            self.drop(peer, why="")
            session = Session(peer, request, self._send, self.shelf.outgoing, self._now_s)
            self.sessions[peer] = session
            try:
                self._seat(session)
            except Error as refusal:
                self._fail(session, refusal)
            if earlier:
                session.follow(earlier)
            elif session.cohort:
                self._journal.note(session, "joined")
            self._serve(session)
            self._work_changed = True
        self._pulse(session)

    def _seat(self, session: Session) -> None:
        request = session.request
        if request.version != PROTOCOL_VERSION:
            raise Error(
                "this seqfeed and the service's speak different protocols; install the same"
            )
        name = request.stream
        if max(len(name or ""), len(request.order or "")) > _NAME_CHARS_MAX:
            raise JobError(f"no stream or order has a name of over {_NAME_CHARS_MAX} characters")
        if any(type(each) is bool for each in request.seat):
            raise JobError("rank, world_size and per_step are numbers, not True or False")
        if name is None and len(self.jobs) > 1:
            raise JobError(f"this service has the streams {listing(self.jobs)}; name one")
        if (name := name or next(iter(self.jobs))) not in self.jobs:
            raise JobError(f"this service has no stream {name!r}; {hint(name, self.jobs)}")
        per_step = settle(self.jobs[name].resolved.job, request.seat).rules.per_step
        session.served = self.jobs[name]
        session.cohort = Cohort(name, request.order, per_step, request.world_size)
        self.shelf.seat(session)

    def _on_reader_message(self, peer: bytes, message: Credit | Ask | Close) -> None:
        session = self.sessions.get(peer)
        if session is None or session.request.session != message.session:
            if isinstance(message, Credit):
                self._send(peer, Pulse(message.session, known=False))
        elif isinstance(message, Close):
            self.drop(peer, "left")
        elif isinstance(message, Ask):
            self._on_ask(session, message)
        elif message.received > session.sent:  # A repeated Open has started its session anew.
            self.drop(peer, why="")
            self._send(peer, Pulse(message.session, known=False))
        else:
            self._work_changed |= message.epoch != session.credit.epoch
            session.on_credit(message, self._now_s)
            self._serve(session)
            if message.beat:
                self._pulse(session)

    def _on_ask(self, session: Session, ask: Ask) -> None:
        if len(ask.question) > _NAME_CHARS_MAX or len(ask.cursor) > CURSOR_BYTES_MAX:
            self._send(session.peer, Answer(ask.serial, {}, "Error", "the question is too long"))
            return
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
            if error := served.error or refusal_by_all(self.crew, served):
                raise error.with_traceback(None)
            if served.catalog and not session.started:
                session.start()
                self._work_changed = True
            while part := session.next_part():
                has_part = session.slip_bytes or self._fetch(session, cohort, part)
                if not (has_part and session.send_slips(self._now_s)):
                    return
        except Error as error:
            self._fail(session, error)

    def _fetch(self, session: Session, cohort: Cohort, part: Part) -> bool:
        """False if the reader's parcels are not built yet."""
        build = self.shelf.build_of(cohort, part)
        build.forgive(self._now_s)
        if build.error:
            raise build.error.with_traceback(None)
        if session.rank not in build.parcels:
            self._work_changed |= session.is_hungry and bool(build.lacking({session.rank}))
            return False
        self.shelf.hand_over(build, session)
        # The first reader to pass brings new parts within reach, and the last makes room.
        self._work_changed |= not (build.is_passed and build.parcels)
        build.is_passed = True
        return True

    def _fail(self, session: Session, error: Error) -> None:
        session.fail(error)
        headline = str(error).partition("\n")[0]
        self._journal.note(session, f"got an error: {headline:.500}")

    def _on_losses(self, losses: Iterable[Loss]) -> None:
        for loss in losses:
            results.on_loss(self.crew, loss)
            self._settle(loss.task)

    def _on_result(self, message: Done | Broke) -> None:
        if finished := self.crew.finish(message.incarnation, message.task, self._now_s):
            member, task, _ = finished
            served = self.jobs[task.stream]
            if isinstance(message, Done):
                if task.ranks:
                    self.shelf.trim(self._dispatcher.needs)
                results.on_done(self.crew, self.shelf, served, finished, message)
            else:
                results.on_broke(self.crew, served, member, task, message)
            self._settle(task)

    def _settle(self, task: Task) -> None:
        """A task has ended, one way or another: tell the readers that waited on it."""
        work, self._work_changed = task.work, True
        work.tried_at_s = self._now_s
        if isinstance(work, Build):
            work.tasks.remove(task)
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
