"""One reader's run through a stream: what comes next for it, and how much it may be sent.

Invariants:
- `_ahead` holds the next parts of the route. The first has not been sent whole.
- `_pending` is what is left of that first part. It may be given up at any time, and built again.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from seqfeed.errors import Error
from seqfeed.net.protocol import Answer, Ask, Credit, Failed, Open, Outline
from seqfeed.net.wire import Frame, size_bytes
from seqfeed.state import Position
from seqfeed_service.coordinator.meter import Meter, Traffic
from seqfeed_service.coordinator.work import Build, ConsumerGroup, Question, ServedJob
from seqfeed_service.coordinator.workers import Send
from seqfeed_service.job.settings import outline_of
from seqfeed_service.plan.bounds import (
    POSITION_BYTES_MAX,
    check_cost,
    following_position,
    read_position,
)
from seqfeed_service.plan.resume import resume
from seqfeed_service.plan.route import Part, first_part, part_after
from seqfeed_service.plan.stream import Stream
from seqfeed_service.protocol.deliveries import PendingDelivery, opened, pending_deliveries
from seqfeed_service.streaming.ledger import NotKnown

# Whatever a reader grants, no more than this waits in the socket for it.
_IN_FLIGHT_BYTES_MAX = 64 << 20
IN_FLIGHT_MAX = 64
_EPOCHS_AHEAD_MAX = 2


@dataclass
class Outgoing:
    """Totals over all sessions."""

    in_flight_bytes_max: int  # Past this, each reader is sent one bundle at a time.
    in_flight_bytes: int = 0  # These were sent, and are not yet acknowledged.
    pending_bytes: int = 0


class Session:
    def __init__(
        self, peer: bytes, request: Open, send: Send, outgoing: Outgoing, now_s: float
    ) -> None:
        self.peer = peer
        self.request = request
        self.rank = request.rank
        self.joined_at_s = self.heard_at_s = self.fed_at_s = now_s
        self.job: ServedJob | None = None  # Both stay None if the request is refused.
        self.group: ConsumerGroup | None = None
        self.outline = Outline()
        self.credit = Credit(request.session, 0, 0, False, 0, False, 0.0)
        self.question: Question | None = None
        self.failed = False
        self.waits_for: NotKnown | None = None  # Its route cannot be planned on until that is read.
        self.wants_batches = not request.holds_back  # Until then it shares builds, but starts none.
        self.sent = 0
        self.pending_bytes = 0
        self.traffic = Traffic()
        self.waited = Meter()
        self.run_progress = b""  # Only rank 0 reports it. It is decoded only for a status.
        self._send = send
        self._ask_serial = 0
        self._outgoing = outgoing
        self._position = Position()
        self._first_epoch = 0
        self._stream: Stream | None = None
        self._first_part: Callable[[], Part] | None = None
        self._last: Part | None = None  # How far the route is planned.
        self._carrying = b""  # It comes with the build of `_last`, if that awaits a carry.
        self._dead_end: Error | None = None  # Why the route stops after `_ahead`.
        self._ahead: deque[Part] = deque()
        self._pending: deque[PendingDelivery] = deque()
        self._next_bytes = 1  # The next bundle's size, once it is known.
        # The payloads of the unacknowledged messages. They are kept for readers of shared memory.
        self._in_flight: deque[Sequence[Frame]] = deque()
        self._in_flight_bytes = 0

    @property
    def started(self) -> bool:
        return self._stream is not None

    @property
    def head(self) -> Part | None:
        return self._ahead[0] if self._ahead else None

    @property
    def is_in_last_planned_window(self) -> bool:
        return not self._ahead or self._ahead[0].plan == self._ahead[-1].plan

    @property
    def horizon(self) -> int:
        """The last epoch that the reader is sent, until its trainer moves on."""
        return max(self.credit.epoch, self._first_epoch) + _EPOCHS_AHEAD_MAX

    @property
    def is_hungry(self) -> bool:
        """Whether it would be sent its next bundle at once, were that built."""
        return not self._pending and self._has_room(self._next_bytes)

    def join(self, job: ServedJob, group: ConsumerGroup) -> None:
        self.job, self.group = job, group
        self.outline = outline_of(job.resolved.job, group.per_step)

    def hear(self, now_s: float) -> None:
        self.heard_at_s = now_s

    def is_new(self, ask: Ask) -> bool:
        return self.question is None or ask.serial > self._ask_serial

    def await_answer(self, ask: Ask, question: Question) -> None:
        self._ask_serial, self.question = ask.serial, question

    def send_answer(self) -> None:
        """Send the answer to the reader's last question, if there is one yet."""
        if self.question and (error := self.question.error):
            self._send(self.peer, Answer(self._ask_serial, {}, type(error).__name__, str(error)))
        elif self.question and self.question.answer is not None:
            self._send(self.peer, Answer(self._ask_serial, self.question.answer))

    def follow(self, earlier: "Session") -> None:
        """Take over the reader's statistics, which run on through seeks and reconnections."""
        self.joined_at_s = earlier.joined_at_s
        self.traffic, self.waited = earlier.traffic, earlier.waited
        self.run_progress = earlier.run_progress

    def start(self) -> None:
        """Resume at the reader's position, once the job is prepared. Raise if it does not fit.

        If blocks have to be read to find that position, it is to be called again after that.
        """
        assert self.job
        assert self.group
        request = self.request
        stream = self.job.stream(self.group.order, self.group.per_step)
        try:
            with following_position():
                position = read_position(request.position)
                resumed = resume(
                    stream, position, request.world_size, allow_changes=request.allow_changes
                )
                check_cost(stream, resumed.plan)
                outcome = opened(stream, resumed, request.session)
        except NotKnown as wait:
            self.waits_for = wait
            return
        self._stream = stream
        self._first_part = partial(first_part, stream, resumed.plan, resumed.position)
        if not self._extend() and self._dead_end:
            raise self._dead_end
        self._position, self._first_epoch = resumed.position, resumed.position.epoch
        self._send(self.peer, replace(outcome, number=self._number()))

    def fail(self, error: Error) -> None:
        self.failed, self.waits_for = True, None
        self.give_up_pending()
        self._ahead.clear()
        failure = (type(error).__name__, str(error))
        self._send(self.peer, Failed(self.request.session, self._number(), *failure))

    def end(self) -> None:
        if self.job and self.run_progress:
            self.job.run_progress = self.run_progress
        self.give_up_pending()
        self._acknowledge(0)

    def parts_ahead(self, count: int) -> list[Part]:
        """Return the next `count` parts, or fewer if that is too far ahead of the trainer."""
        while 0 < len(self._ahead) < count and self._ahead[-1].epoch <= self.horizon:
            if not self._extend():
                break
        return list(self._ahead)[:count]

    def distance_to(self, part: Part, count: int) -> int | None:
        """Return how many parts come before this one, if it is among the next `count`."""
        ahead = self._ahead
        if not ahead or part.progress < ahead[0].progress or part.epoch > self.horizon + 1:
            return None
        while len(ahead) < count and ahead[-1].progress < part.progress and self._extend():
            pass
        return ahead.index(part) if part in ahead else None

    def next_part(self) -> Part | None:
        """Return the part to send next, or None while it is not planned or the trainer lags.

        At the end of a broken route, it raises the error that broke it.
        """
        if self.waits_for and self.started and not self._ahead:
            self._extend()
        if self._dead_end and not self._ahead:
            raise self._dead_end
        return self._ahead[0] if self._ahead and self._ahead[0].epoch <= self.horizon else None

    def on_credit(self, credit: Credit, now_s: float) -> None:
        self.heard_at_s = now_s
        self.wants_batches |= credit.empty or credit.room_bytes > 0
        if 0 < len(credit.run_progress) <= POSITION_BYTES_MAX:
            self.run_progress = credit.run_progress
        if credit.is_heartbeat:
            self.waited.hear(credit.waited_s, now_s)
        if self.credit.received <= credit.received:
            self.credit = credit
            self._acknowledge(self.sent - credit.received)

    def take(self, build: Build) -> None:
        """Take this rank's bundles from the build of the first part ahead."""
        world_size = self.request.world_size
        own = pending_deliveries(build.part, build.built, self.rank, world_size, self._position)
        self._pending.extend(own)
        if build.part == self._last:
            self._carrying = build.carrying
        self._count_pending(sum(size_bytes(each.delivery.payload) for each in own))

    def give_up_pending(self) -> None:
        """Free what has not been sent. It is built again when the reader has room for it."""
        if self._pending:
            delivery = self._pending[0].delivery
            had = delivery.first + delivery.skip
            self._position = delivery.position_at(had, self.request.world_size)
            self._pending.clear()
            self._count_pending(-self.pending_bytes)

    def send_pending(self, now_s: float) -> bool:
        """Send what the credit allows. Return whether that was all, which ends the part."""
        assert self.job
        while self._pending:
            delivery, examples = self._pending[0]
            size = self._next_bytes = size_bytes(delivery.payload)
            if not self._has_room(size):
                return False
            self._pending.popleft()
            self._count_pending(-size)
            number, self.fed_at_s = self._number(delivery.payload), now_s
            self._send(self.peer, replace(delivery, session=self.request.session, number=number))
            batches = (
                0 if self.request.counts_only else delivery.stop - delivery.first - delivery.skip
            )
            for traffic in (self.traffic, self.job.traffic):
                traffic.add(batches, size, sum(examples.values()))
            self.job.mix.update(examples)
        self._next_bytes = 1
        self._ahead.popleft()
        if not self._ahead:
            self._extend()
        return True

    def _extend(self) -> bool:
        assert self._stream
        assert self._first_part
        self.waits_for, last = None, self._last
        if last and last.awaits_carry and not self._carrying:
            return False
        if not self._dead_end:
            try:
                with following_position():
                    after = last and part_after(self._stream, last, self._carrying)
                    self._last, self._carrying = after or self._first_part(), b""
                self._ahead.append(self._last)
            except NotKnown as wait:
                self.waits_for = wait
            except Error as error:
                self._dead_end = error
        return not (self._dead_end or self.waits_for)

    def _has_room(self, size: int) -> bool:
        if len(self._in_flight) >= IN_FLIGHT_MAX:
            return False
        if not self._in_flight_bytes:
            return self.credit.empty or size <= self.credit.room_bytes
        return (
            self._in_flight_bytes + size <= min(self.credit.room_bytes, _IN_FLIGHT_BYTES_MAX)
            and self._outgoing.in_flight_bytes + size <= self._outgoing.in_flight_bytes_max
        )

    def _count_pending(self, more_bytes: int) -> None:
        self.pending_bytes += more_bytes
        self._outgoing.pending_bytes += more_bytes

    def _number(self, payload: Sequence[Frame] = ()) -> int:
        self._in_flight.append(payload)
        size = size_bytes(payload)
        self._in_flight_bytes += size
        self._outgoing.in_flight_bytes += size
        self.sent += 1
        return self.sent - 1

    def _acknowledge(self, still_in_flight: int) -> None:
        while len(self._in_flight) > still_in_flight:
            size = size_bytes(self._in_flight.popleft())
            self._in_flight_bytes -= size
            self._outgoing.in_flight_bytes -= size
