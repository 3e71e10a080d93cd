"""One reader's run through a stream: what comes next for it, and how much it may be sent.

Invariants:
- `_ahead` holds the next parts of the route. The first has not been sent whole.
- `_slips` is what is left of that first part. It may be given up at any time, and built again.
"""

from collections import deque
from dataclasses import dataclass

from seqfeed.codec import size_bytes
from seqfeed.cursor import Cursor
from seqfeed.errors import Error
from seqfeed.protocol import Credit, Failed, Open, Opened
from seqfeed_service.coordinator.crew import Send
from seqfeed_service.coordinator.meter import Meter, Traffic
from seqfeed_service.coordinator.work import Build, Cohort, Question, Served
from seqfeed_service.plan.bounds import check_cost, following_position, read_cursor
from seqfeed_service.plan.resume import resume
from seqfeed_service.plan.route import Part, first_part, part_after
from seqfeed_service.plan.slips import Slip, slips
from seqfeed_service.plan.stream import Stream

# Whatever a reader grants, no more than this waits in the socket for it.
_IN_FLIGHT_BYTES_MAX = 64 << 20
IN_FLIGHT_MAX = 64
_EPOCHS_AHEAD_MAX = 2


@dataclass
class Outgoing:
    """Totals over all sessions."""

    in_flight_bytes_max: int  # Past this, each reader is sent one parcel at a time.
    in_flight_bytes: int = 0  # Sent, and not yet acknowledged.
    slip_bytes: int = 0


class Session:
    def __init__(
        self, peer: bytes, request: Open, send: Send, outgoing: Outgoing, now_s: float
    ) -> None:
        self.peer = peer
        self.request = request
        self.rank = request.rank
        self.joined_at_s = self.heard_at_s = self.fed_at_s = now_s
        self.served: Served | None = None  # Both stay None if the request is refused.
        self.cohort: Cohort | None = None
        self.credit = Credit(request.session, 0, 0, False, 0, False, 0.0)
        self.question: tuple[int, Question] | None = None
        self.failed = False
        self.has_asked = not request.holds_back  # Until then it shares builds, but starts none.
        self.sent = 0
        self.slip_bytes = 0
        self.traffic = Traffic()
        self.waited = Meter()
        self._send = send
        self._outgoing = outgoing
        self._cursor = Cursor()
        self._first_epoch = 0
        self._stream: Stream | None = None
        self._last: Part | None = None  # How far the route is planned.
        self._dead_end: Error | None = None  # Why the route stops after `_ahead`.
        self._ahead: deque[Part] = deque()
        self._slips: deque[Slip] = deque()
        self._next_bytes = 1  # The next parcel's size, once it is known.
        self._in_flight: deque[int] = deque()  # The sizes of the last messages sent.
        self._in_flight_bytes = 0

    @property
    def started(self) -> bool:
        return self._stream is not None

    @property
    def head(self) -> Part | None:
        return self._ahead[0] if self._ahead else None

    @property
    def horizon(self) -> int:
        """The last epoch that the reader is sent, until its trainer moves on."""
        return max(self.credit.epoch, self._first_epoch) + _EPOCHS_AHEAD_MAX

    @property
    def is_hungry(self) -> bool:
        """Whether it would be sent its next parcel at once, were that built."""
        return not self._slips and self._has_room(self._next_bytes)

    def follow(self, earlier: "Session") -> None:
        """A reader's figures run on through its seeks and reconnections."""
        self.joined_at_s = earlier.joined_at_s
        self.traffic, self.waited = earlier.traffic, earlier.waited

    def start(self) -> None:
        """Once the job is prepared. Raises if the cursor does not fit it."""
        assert self.served
        assert self.cohort
        request = self.request
        stream = self.served.stream(self.cohort.order, self.cohort.per_step)
        with following_position():
            cursor = read_cursor(request.cursor)
            resumed = resume(
                stream, cursor, request.world_size, allow_changes=request.allow_changes
            )
            check_cost(stream, resumed.position)
            self._last = first_part(stream, resumed.position, resumed.cursor)
            outcome = (resumed.cursor.pack(), resumed.starts_new_step, resumed.warnings)
        self._ahead.append(self._last)
        self._cursor, self._first_epoch, self._stream = resumed.cursor, resumed.cursor.epoch, stream
        opened = Opened(request.session, self._number(0), *outcome, stream.warnings)
        self._send(self.peer, opened)

    def fail(self, error: Error) -> None:
        self.failed = True
        self.give_up_slips()
        self._ahead.clear()
        failure = (type(error).__name__, str(error))
        self._send(self.peer, Failed(self.request.session, self._number(0), *failure))

    def end(self) -> None:
        self.give_up_slips()
        self._land(0)

    def outlook(self, count: int) -> list[Part]:
        """The next parts: `count` of them, unless that is too far ahead of the trainer."""
        while 0 < len(self._ahead) < count and self._ahead[-1].epoch <= self.horizon:
            if not self._extend():
                break
        return list(self._ahead)[:count]

    def place_of(self, part: Part, count: int) -> int | None:
        """How many parts come before this one, if it is among the next `count`."""
        ahead = self._ahead
        if not ahead or part.progress < ahead[0].progress or part.epoch > self.horizon + 1:
            return None
        while len(ahead) < count and ahead[-1].progress < part.progress and self._extend():
            pass
        return ahead.index(part) if part in ahead else None

    def next_part(self) -> Part | None:
        """None while the trainer is too far behind. Raises at the end of a broken route."""
        if self._dead_end and not self._ahead:
            raise self._dead_end
        return self._ahead[0] if self._ahead and self._ahead[0].epoch <= self.horizon else None

    def on_credit(self, credit: Credit, now_s: float) -> None:
        self.heard_at_s = now_s
        self.has_asked |= credit.empty or credit.room_bytes > 0
        if credit.beat:
            self.waited.hear(credit.waited_s, now_s)
        if self.credit.received <= credit.received:
            self.credit = credit
            self._land(self.sent - credit.received)

    def take(self, build: Build) -> None:
        """Of the first part ahead, once it holds this rank's parcels."""
        assert build.total is not None
        parcels, world_size = build.parcels[self.rank], build.cohort.world_size
        own = slips(build.part, build.total, build.digest, parcels, self._cursor, world_size)
        self._slips.extend(own)
        self._count_slips(sum(size_bytes(each.parcel.frames) for each in own))

    def give_up_slips(self) -> None:
        if self._slips:
            slip, world_size = self._slips[0], self.request.world_size
            had = slip.parcel.first + slip.skip
            self._cursor = slip.addressed(0, 0).cursor_at(had, world_size)
            self._slips.clear()
            self._count_slips(-self.slip_bytes)

    def send_slips(self, now_s: float) -> bool:
        """As many as the credit allows. True if that was all, and the session has moved on."""
        assert self.served
        while self._slips:
            slip = self._slips[0]
            size = self._next_bytes = size_bytes(slip.parcel.frames)
            if not self._has_room(size):
                return False
            self._slips.popleft()
            self._count_slips(-size)
            self._send(self.peer, slip.addressed(self.request.session, self._number(size)))
            parcel, self.fed_at_s = slip.parcel, now_s
            sent = (parcel.stop - parcel.first - slip.skip, size, sum(parcel.examples.values()))
            self.traffic.add(*sent)
            self.served.traffic.add(*sent)
            self.served.mix.update(parcel.examples)
        self._next_bytes = 1
        self._ahead.popleft()
        if not self._ahead:
            self._extend()
        return True

    def _extend(self) -> bool:
        assert self._stream
        assert self._last
        if not self._dead_end:
            try:
                with following_position():
                    self._last = part_after(self._stream, self._last)
                self._ahead.append(self._last)
            except Error as error:
                self._dead_end = error
        return not self._dead_end

    def _has_room(self, size: int) -> bool:
        if len(self._in_flight) >= IN_FLIGHT_MAX:
            return False
        if not self._in_flight_bytes:
            return self.credit.empty or size <= self.credit.room_bytes
        return (
            self._in_flight_bytes + size <= min(self.credit.room_bytes, _IN_FLIGHT_BYTES_MAX)
            and self._outgoing.in_flight_bytes + size <= self._outgoing.in_flight_bytes_max
        )

    def _count_slips(self, more_bytes: int) -> None:
        self.slip_bytes += more_bytes
        self._outgoing.slip_bytes += more_bytes

    def _number(self, size: int) -> int:
        self._in_flight.append(size)
        self._in_flight_bytes += size
        self._outgoing.in_flight_bytes += size
        self.sent += 1
        return self.sent - 1

    def _land(self, still_in_flight: int) -> None:
        while len(self._in_flight) > still_in_flight:
            size = self._in_flight.popleft()
            self._in_flight_bytes -= size
            self._outgoing.in_flight_bytes -= size
