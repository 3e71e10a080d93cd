"""Logs the peers that are turned away for their key, a line for many, so that none fills the disk.

Most never reach the gate: a peer with another key fails in ZeroMQ's own handshake, which only a
socket monitor shows (zmq_socket_monitor(3)).
"""

import logging
import math
import socket
from collections import Counter, defaultdict

import zmq

from seqfeed.net.connection import receive_event

log = logging.getLogger(__name__)
_ADDRESS = "inproc://handshakes"
# A connection that merely closes, as a health check's does, is no refusal.
_EVENTS = (
    zmq.EVENT_ACCEPTED
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_DISCONNECTED
)
_EVENTS_PER_TURN_MAX = 1024
_GATHER_S = 1.0
_LOG_EVERY_S = 10.0
_HOSTS_MAX = 4
_ANOTHER_KEY = "the peer has another key; give it a copy of this service's key file"
_NO_KEY = "the peer has no key; give it this service's key file"
_A_KEY = "the peer has a key, and this service was started without --key-file"


class Refusals:
    def __init__(self, router: zmq.Socket[bytes], *, has_key: bool) -> None:
        """Start to monitor `router`. This must happen before it is bound."""
        router.monitor(_ADDRESS, _EVENTS)
        self.events: zmq.Socket[bytes] = router.context.socket(zmq.PAIR)
        self.events.rcvhwm = 0  # ZeroMQ's own thread would wait for room, and move no data.
        self.events.connect(_ADDRESS)
        self._router = router
        self._reasons: dict[int, str] = {
            zmq.PROTOCOL_ERROR_ZMTP_CRYPTOGRAPHIC: _ANOTHER_KEY,
            zmq.PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH: _NO_KEY if has_key else _A_KEY,
        }
        self._reason: str | None = None  # A failure names no connection, but its end comes next.
        # These map descriptors to hosts. A descriptor may close and be used again before it is
        # looked up, so a host is unsure until all events are read and none has told of that.
        self._hosts: dict[int, str] = {}
        self._unsure: dict[int, str] = {}
        self._counts: Counter[str] = Counter()
        self._refused: dict[str, set[str]] = defaultdict(set)
        self._due_at_s = self._logged_at_s = -math.inf

    def read(self, now_s: float) -> None:
        for _ in range(_EVENTS_PER_TURN_MAX):
            if not self.events.poll(0):
                self._hosts |= self._unsure
                self._unsure.clear()
                return
            event, value = receive_event(self.events)
            if event == zmq.EVENT_ACCEPTED:
                self._unsure[value] = _host_at(value)
            elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                self._reason = _ANOTHER_KEY
            elif event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
                self._reason = self._reasons.get(value)
            else:
                self._unsure.pop(value, None)
                self._on_end(self._hosts.pop(value, ""), now_s)

    def flush(self, now_s: float) -> None:
        if not self._counts or now_s < self._due_at_s:
            return
        for reason, count in self._counts.items():
            hosts = sorted(self._refused[reason])
            shown = ", ".join(hosts[:_HOSTS_MAX]) + " and more" * (len(hosts) > _HOSTS_MAX)
            what = f"{count:,} connection{'s' * (count > 1)}{' from ' * bool(hosts)}{shown}"
            log.warning("refused %s: %s", what, reason)
        self._counts.clear()
        self._refused.clear()
        self._logged_at_s = now_s

    def close(self) -> None:
        """Stop before the context ends, since a monitor waits for someone to read it."""
        self._router.disable_monitor()
        self.flush(math.inf)

    def _on_end(self, host: str, now_s: float) -> None:
        reason, self._reason = self._reason, None
        if reason is None:
            return
        if not self._counts:
            self._due_at_s = max(now_s + _GATHER_S, self._logged_at_s + _LOG_EVERY_S)
        self._counts[reason] += 1
        if host and len(self._refused[reason]) <= _HOSTS_MAX:
            self._refused[reason].add(host)


def _host_at(descriptor: int) -> str:
    """Return the peer's host, or "" over ipc and if the connection has closed."""
    try:
        borrowed = socket.socket(fileno=descriptor)
    except OSError:
        return ""
    try:
        return "" if borrowed.family == socket.AF_UNIX else str(borrowed.getpeername()[0])
    except OSError:
        return ""
    finally:
        borrowed.detach()
