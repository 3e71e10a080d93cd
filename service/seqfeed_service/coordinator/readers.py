"""Opens the readers' sessions, and sends each reader what is ready for it.

It starts no work itself. The dispatcher looks at the sessions to see what they lack.
"""

from collections.abc import Mapping

from seqfeed.errors import Error, JobError
from seqfeed.net.protocol import PROTOCOL_VERSION, Answer, Ask, Close, Credit, Open, SessionStatus
from seqfeed_service.coordinator.buffer import ResultBuffer
from seqfeed_service.coordinator.journal import Journal
from seqfeed_service.coordinator.preparing import refusal_by_all
from seqfeed_service.coordinator.reads import ReadScheduler
from seqfeed_service.coordinator.report import describe_wait
from seqfeed_service.coordinator.session import Session
from seqfeed_service.coordinator.work import (
    Assignment,
    Build,
    ConsumerGroup,
    Question,
    Read,
    ServedJob,
)
from seqfeed_service.coordinator.workers import Send, WorkerRegistry
from seqfeed_service.job.settings import stream_settings
from seqfeed_service.plan.bounds import POSITION_BYTES_MAX
from seqfeed_service.streaming.ledger import NotKnown
from seqfeed_service.util.messages import hint, quoted

READER_SILENCE_MAX_S = 10.0
_NAME_CHARS_MAX = 255


class ReaderRegistry:
    def __init__(
        self,
        jobs: Mapping[str, ServedJob],
        schedulers: Mapping[str, ReadScheduler],
        workers: WorkerRegistry,
        buffer: ResultBuffer,
        send: Send,
        now_s: float,
    ) -> None:
        self.sessions: dict[bytes, Session] = {}  # Each peer has one at most.
        self._jobs = jobs
        self._schedulers = schedulers
        self._workers = workers
        self._buffer = buffer
        self._send = send
        self._journal = Journal(now_s)

    def on_open(self, peer: bytes, request: Open, now_s: float) -> None:
        session = earlier = self.sessions.get(peer)
        if session is None or request.session > session.request.session:
            self.drop(peer, why="")
            session = Session(peer, request, self._send, self._buffer.outgoing, now_s)
            self.sessions[peer] = session
            try:
                session.join(*self._group_of(request))
                self._buffer.add_reader(session)
            except Error as refusal:
                self._fail(session, refusal)
            if earlier:
                session.follow(earlier)
            elif session.group:
                self._journal.note(session, "joined")
            self._serve(session, now_s)
        self._send_status(session)

    def on_credit(self, peer: bytes, credit: Credit, now_s: float) -> bool:
        """Return whether the workers may have something new to do for this reader."""
        session = self._session(peer, credit.session)
        if session and credit.received > session.sent:  # A repeated Open has started it anew.
            self.drop(peer, why="")
            session = None
        if session is None:
            self._send(peer, SessionStatus(credit.session, known=False))
            return False
        before = session.credit
        reaches_further = credit.epoch != before.epoch or credit.builds_ahead > before.builds_ahead
        session.on_credit(credit, now_s)
        needs_work = self._serve(session, now_s)
        if credit.is_heartbeat:
            self._send_status(session)
        return needs_work or reaches_further

    def on_ask(self, peer: bytes, ask: Ask) -> None:
        if not (session := self._session(peer, ask.session)):
            return
        longest_bytes = max(len(ask.position), len(ask.argument))
        if len(ask.question) > _NAME_CHARS_MAX or longest_bytes > POSITION_BYTES_MAX:
            self._send(peer, Answer(ask.serial, {}, "Error", "the question is too long"))
            return
        if session.group and session.is_new(ask):
            asked = (session.group, ask.question, ask.position, ask.argument)
            others = (each.question for each in self.sessions.values() if each.question)
            alike = (q for q in others if (q.group, q.question, q.position, q.argument) == asked)
            shared = next((q for q in alike if not q.error), None)
            session.await_answer(ask, shared or Question(*asked))
        session.send_answer()

    def on_close(self, peer: bytes, close: Close) -> None:
        if self._session(peer, close.session):
            self.drop(peer, "left")

    def wake(self, assignment: Assignment, now_s: float) -> None:
        """Attend to the readers that waited for a task, which has ended one way or another."""
        work = assignment.work
        if isinstance(work, Build):
            for session in self._buffer.readers_of(work.group, assignment.ranks):
                self._serve(session, now_s)
            return
        if isinstance(work, Read):
            self._wake_planning(self._jobs[assignment.stream], now_s)
            return
        for session in self.sessions.values():
            if session.question is work:
                session.send_answer()
            elif session.job is work:
                self._serve(session, now_s)

    def drop(self, peer: bytes, why: str = "lost the connection") -> None:
        """Forget a reader. If it is still there, it will open another session."""
        if session := self.sessions.pop(peer, None):
            self._buffer.remove_reader(session)
            session.end()
            if why and session.group:
                self._journal.note(session, why)

    def excuse_silence(self, now_s: float) -> None:
        for session in self.sessions.values():
            session.hear(now_s)

    def sweep(self, now_s: float) -> None:
        for peer, session in list(self.sessions.items()):
            session.traffic.sample(now_s)
            if now_s - session.heard_at_s > READER_SILENCE_MAX_S:
                self.drop(peer, f"fell silent for {READER_SILENCE_MAX_S:g} s")
        self._journal.flush(now_s)

    def _wake_planning(self, job: ServedJob, now_s: float) -> None:
        """Attend to the readers that have nothing planned. Most often all wait for one cycle."""
        scheduler, is_under_way = self._schedulers[job.name], dict[NotKnown, bool]()
        for session in self.sessions.values():
            if session.job is not job or session.head:
                continue
            if (wait := session.waits_for) and wait not in is_under_way:
                read = scheduler.first_lacking(wait)
                is_under_way[wait] = bool(read and not read.error)
            if job.error or (wait and not is_under_way[wait]):
                self._serve(session, now_s)

    def _session(self, peer: bytes, number: int) -> Session | None:
        session = self.sessions.get(peer)
        return session if session and session.request.session == number else None

    def _group_of(self, request: Open) -> tuple[ServedJob, ConsumerGroup]:
        """Return a request's job and consumer group, or raise if no job here can serve it."""
        if request.version != PROTOCOL_VERSION:
            raise Error(
                "this seqfeed and the service's speak different protocols; install the same"
            )
        name, jobs = request.stream, self._jobs
        if max(len(name or ""), len(request.order or "")) > _NAME_CHARS_MAX:
            raise JobError(f"no stream or order has a name of over {_NAME_CHARS_MAX} characters")
        if any(type(each) is bool for each in request.spec):
            raise JobError("rank, world_size and per_step are numbers, not True or False")
        if name is None and len(jobs) > 1:
            raise JobError(f"this service has the streams {quoted(jobs)}; name one")
        if (name := name or next(iter(jobs))) not in jobs:
            raise JobError(f"this service has no stream {name!r}; {hint(name, jobs)}")
        job = jobs[name].resolved.job
        if (job.phase or job.full_steps) and not request.steers:
            raise JobError(
                f"stream {name!r} has phases or pack.full_steps, which this trainer's seqfeed is "
                "too old to follow; upgrade it"
            )
        if job.loss_masks and not request.masks_labels:
            raise JobError(
                f"stream {name!r} has a chat field, whose loss mask this trainer's seqfeed is too "
                "old to apply; upgrade it"
            )
        per_step = stream_settings(job, request.spec).batch.per_step
        group = ConsumerGroup(
            name, request.order, per_step, request.world_size, request.counts_only
        )
        return jobs[name], group

    def _serve(self, session: Session, now_s: float) -> bool:
        """Send a reader all that is ready for it, and that it has room for.

        Return whether the workers may have something new to do as a result.
        """
        job, group, needs_work = session.job, session.group, False
        if session.failed or job is None or group is None:
            return False
        try:
            if error := job.error or refusal_by_all(self._workers, job):
                raise error.with_traceback(None)
            if job.catalog and not session.started:
                session.start()
                needs_work = True
            while part := session.next_part():
                if not session.pending_bytes:
                    build = self._buffer.build_of(group, part)
                    build.check(now_s)
                    if session.rank not in build.bundles:
                        is_neglected = session.is_hungry and build.lacking({session.rank})
                        return needs_work or bool(is_neglected)
                    needs_work |= self._buffer.hand_over(build, session)
                if not session.send_pending(now_s):
                    break
            if session.waits_for and not session.head:
                needs_work = True
                if read := self._schedulers[job.name].first_lacking(session.waits_for):
                    read.check(now_s)
        except Error as error:
            self._fail(session, error)
        return needs_work

    def _send_status(self, session: Session) -> None:
        per_step = session.group.per_step if session.group else 0
        wait = describe_wait(session, self._workers, self._buffer)
        outline = session.outline._asdict()
        status = SessionStatus(
            session.request.session, True, session.sent, per_step, *wait, outline
        )
        self._send(session.peer, status)

    def _fail(self, session: Session, error: Error) -> None:
        session.fail(error)
        headline = str(error).partition("\n")[0]
        self._journal.note(session, f"got an error: {headline:.500}")
