"""One reader's run through a stream: what comes next for it, and how much it may be sent."""

from collections import deque
from collections.abc import Iterator

from seqfeed.codec import size_bytes
from seqfeed.cursor import Cursor
from seqfeed.errors import Error
from seqfeed.protocol import Credit, Failed, Open, Opened
from seqfeed_service.coordinator.crew import Send
from seqfeed_service.coordinator.work import Cohort, Question, Served
from seqfeed_service.plan.resume import resume
from seqfeed_service.plan.route import Part, Slip, route

# Whatever a reader grants, no more than this waits in the socket for it.
_IN_FLIGHT_BYTES_MAX = 64 << 20
_IN_FLIGHT_MAX = 64
_EPOCHS_AHEAD_MAX = 2


class Session:
    def __init__(self, peer: bytes, request: Open, send: Send, now_s: float) -> None:
        self.peer = peer
        self.request = request
        self.rank = request.rank
        self.opened_at_s = self.heard_at_s = now_s
        self.served: Served | None = None  # Both stay None if the request is refused.
        self.cohort: Cohort | None = None
        self.cursor = Cursor()
        self.ahead: deque[Part] = deque()  # Not yet sent whole.
        self.slips: deque[Slip] = deque()  # What is left of the first of those.
        self.credit = Credit(request.session, 0, 0, False, 0, False, 0.0)
        self.question: tuple[int, Question] | None = None
        self.failed = False
        self.sent = 0
        self.sent_batches = 0
        self.sent_bytes = 0
        self._send = send
        self._route: Iterator[Part] | None = None
        self._in_flight: deque[int] = deque()  # The sizes of the last messages sent.

    @property
    def started(self) -> bool:
        return self._route is not None

    def start(self) -> None:
        """Once the job is prepared. Raises if the cursor does not fit it."""
        assert self.served
        assert self.cohort
        request = self.request
        stream = self.served.stream(self.cohort.order, self.cohort.per_step)
        cursor = Cursor.unpack(request.cursor)
        resumed = resume(stream, cursor, request.world_size, allow_changes=request.allow_changes)
        self.cursor = resumed.cursor
        self._route = route(stream, resumed.position, resumed.cursor)
        self.ahead.append(next(self._route))
        outcome = (resumed.cursor.pack(), resumed.starts_new_step, resumed.warnings)
        self._send(self.peer, Opened(request.session, self._number(0), *outcome))

    def fail(self, error: Error) -> None:
        if not self.failed:
            self.failed = True
            self.ahead.clear()
            self.slips.clear()
            failure = (type(error).__name__, str(error))
            self._send(self.peer, Failed(self.request.session, self._number(0), *failure))

    def upcoming(self, depth: int) -> Part | None:
        """The part so many after the next, unless that is too far ahead of the trainer."""
        if self._route is None or self.failed:
            return None
        horizon = max(self.credit.epoch, self.cursor.epoch) + _EPOCHS_AHEAD_MAX
        while len(self.ahead) <= depth and self.ahead[-1].epoch <= horizon:
            self.ahead.append(next(self._route))
        within = depth < len(self.ahead) and self.ahead[depth].epoch <= horizon
        return self.ahead[depth] if within else None

    def on_credit(self, credit: Credit, now_s: float) -> None:
        self.heard_at_s = now_s
        if self.credit.received <= credit.received <= self.sent:
            self.credit = credit
            while len(self._in_flight) > self.sent - credit.received:
                self._in_flight.popleft()

    def send_slips(self) -> bool:
        """As many as the credit allows. True if that was all, and the session has moved on."""
        assert self._route
        while self.slips:
            slip, in_flight = self.slips[0], sum(self._in_flight)
            size = size_bytes(slip.parcel.frames)
            fits = in_flight + size <= min(self.credit.room_bytes, _IN_FLIGHT_BYTES_MAX)
            alone = not in_flight and (self.credit.empty or size <= self.credit.room_bytes)
            if not (fits or alone) or len(self._in_flight) >= _IN_FLIGHT_MAX:
                return False
            self._send(
                self.peer, self.slips.popleft().addressed(self.request.session, self._number(size))
            )
            self.sent_batches += slip.parcel.stop - slip.parcel.first - slip.skip
            self.sent_bytes += size
        self.ahead.popleft()
        if not self.ahead:
            self.ahead.append(next(self._route))
        return True

    def _number(self, size: int) -> int:
        self._in_flight.append(size)
        self.sent += 1
        return self.sent - 1
