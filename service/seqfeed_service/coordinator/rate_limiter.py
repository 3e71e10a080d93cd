"""Bounds what one connection may cost the coordinator. It touches no socket or clock.

A peer earns an allowance of messages as time passes, and spends it on what it sends. What it is
sent counts until ZeroMQ has let go of it, and a reader that falls behind has its credit withheld. A
peer that overspends, or stops reading, loses its connection.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from seqfeed.net.protocol import Credit, Delivery
from seqfeed.net.wire import Message, size_bytes
from seqfeed_service.protocol.tasks import Ack, Task

HEADER_BYTES_MAX = 1 << 20
MESSAGES_PER_S_MAX = 500
BURST_MAX = 4000
# This is as long as a reader itself waits on a silent connection.
UNREAD_MAX_S = 15.0
_BYTES_PER_MESSAGE = 4096  # A larger one counts as several.


class Misconduct(Exception):
    """A peer has done something that costs it its connection. The log puts "it" before the text."""


class Tracker(Protocol):
    @property
    def done(self) -> bool: ...


class RateLimiter:
    def __init__(self, now_s: float) -> None:
        self.heard_at_s = now_s
        self.unsent_bytes = 0
        self.withheld: Credit | None = None  # It is granted once the peer has caught up.
        self._allowance = float(BURST_MAX)
        self._replies_due = 0
        self._is_worker = False
        self._delivery_bytes = 0
        self._unsent: deque[tuple[Tracker, int]] = deque()
        self._moved_at_s = now_s

    def charge(self, sizes: Sequence[int], now_s: float) -> None:
        """Charge the peer for a message with frames of these sizes, before it is decoded."""
        earned = (now_s - self.heard_at_s) * MESSAGES_PER_S_MAX
        self._allowance, self.heard_at_s = min(self._allowance + earned, BURST_MAX), now_s
        if not self._is_worker:
            if sizes[0] > HEADER_BYTES_MAX:
                raise Misconduct(f"sent a message of {sizes[0]:,} bytes")
            self._allowance -= len(sizes) - 1 + sum(sizes) // _BYTES_PER_MESSAGE
        # However fast a stream runs, the reply to each delivery and to each task is free.
        if self._replies_due:
            self._replies_due -= 1
        else:
            self._allowance -= 1
        if self._allowance < 0:
            raise Misconduct("sent too much too fast")

    def on_sent(self, message: Message, frames: list[tuple[Tracker, int]], now_s: float) -> None:
        """Count a message. `frames` has a tracker and a size for each that ZeroMQ still holds."""
        self._replies_due += isinstance(message, Delivery | Task)
        self._is_worker |= isinstance(message, Ack | Task)
        if isinstance(message, Delivery):
            self._delivery_bytes = size_bytes(message.payload)
        if not self._unsent:
            self._moved_at_s = now_s
        self._unsent.extend(frames)
        self.unsent_bytes += sum(size for _, size in frames)

    def settle(self, now_s: float) -> None:
        """Forget the frames that have left."""
        while self._unsent and self._unsent[0][0].done:
            self.unsent_bytes -= self._unsent.popleft()[1]
            self._moved_at_s = now_s
        if self._unsent and now_s - self._moved_at_s > UNREAD_MAX_S:
            raise Misconduct(f"read nothing for {UNREAD_MAX_S:g} s")

    def is_behind(self, share_bytes: int) -> bool:
        return self.unsent_bytes > self._limit_bytes(share_bytes)

    def limit(self, credit: Credit, share_bytes: int) -> Credit:
        """Return the credit, lowered to what the peer's actual reading bears out."""
        self.withheld = None
        if self.is_behind(share_bytes):
            self.withheld = replace(credit, is_heartbeat=False)
            return replace(credit, room_bytes=0, empty=False)
        room_bytes = self._limit_bytes(share_bytes)
        return replace(credit, room_bytes=room_bytes) if credit.room_bytes > room_bytes else credit

    def _limit_bytes(self, share_bytes: int) -> int:
        """Allow two deliveries at least, so that one can travel while the trainer has the other."""
        return max(share_bytes, 2 * self._delivery_bytes)
