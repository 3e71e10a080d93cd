"""A socket to the service that renews itself, and knows when the service refuses its key.

It is replaced after a long silence or a failed handshake, and what it still held is then lost.
ZeroMQ does not say why a handshake failed, so a plain socket asks the service which security it
expects.
"""

import socket
import struct
import time
from collections.abc import Iterable
from contextlib import suppress

import zmq

from seqfeed.errors import Error
from seqfeed.net.address import host_and_port, is_named
from seqfeed.net.auth import Key
from seqfeed.net.wire import Malformed, Message, pack, unpack

# A peer that vanished without closing leaves TCP retrying for minutes; a new socket does not.
_SILENCE_MAX_S = 15.0
_RECONNECT_MS = 25
_LINGER_MS = 100
_FAILURES_MAX = 3
_PROBE_TIMEOUT_S = 1.0
# A host's name is tried as IPv4 and as IPv6 in turn, until one of them has led to the service.
_CONNECT_TIMEOUT_MS = 4000
_OTHER_FAMILY_AFTER_S = 0.25
_HANDSHAKE_EVENTS = (
    zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)
# ZMTP 3 (rfc.zeromq.org/spec/23): a signature and a version, to which a peer names its mechanism.
_GREETING_START = b"\xff" + bytes(8) + b"\x7f\x03"
_MECHANISM = slice(12, 32)
_GREETING_BYTES = 64


class Connection:
    """Only one thread may use it at a time. What it is given to send may be lost."""

    def __init__(self, address: str, key: Key | None) -> None:
        self.refusal = ""  # Why the service will not have this peer, for as long as that is so.
        self._address = address
        self._key = key
        self._failures = 0
        # ZeroMQ tries one address of a name: an IPv4 one, or with its option an IPv6 one if any.
        self._ipv6, self._knows_family = "[" in address, not is_named(address)
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        try:
            self._connect()
        except zmq.ZMQError as fault:
            self._context.destroy(linger=0)
            raise Error(f"cannot connect to {address}: {fault.strerror}") from None

    def receive(self) -> list[Message]:
        inbox = []
        while _has_message(self._socket):
            frames = self._socket.recv_multipart(copy=False)
            with suppress(Malformed):
                inbox.append(unpack([frame.buffer for frame in frames]))
        if inbox:
            self._renew_at_s = time.monotonic() + _SILENCE_MAX_S
        self._follow_handshakes()
        if time.monotonic() > self._renew_at_s:
            self._disconnect(linger_ms=0)
            self._ipv6 ^= not self._knows_family
            self._connect()
        return inbox

    def send(self, messages: Iterable[Message]) -> None:
        for message in messages:
            with suppress(zmq.Again):
                self._socket.send_multipart(pack(message), zmq.DONTWAIT, copy=False)

    def wait(self, descriptor: int, timeout_s: float) -> bool:
        """Wait for a message or for `descriptor`, and return whether the latter can be read."""
        readable = zmq.select([self._socket, self._monitor, descriptor], [], [], timeout_s)[0]
        return descriptor in readable

    def close(self) -> None:
        self._disconnect(_LINGER_MS)
        self._context.term()

    def _connect(self) -> None:
        dealer = self._socket = self._context.socket(zmq.DEALER)
        dealer.reconnect_ivl = _RECONNECT_MS
        dealer.ipv6, events = self._ipv6, _HANDSHAKE_EVENTS
        if not self._knows_family:
            dealer.connect_timeout = _CONNECT_TIMEOUT_MS
            events |= zmq.EVENT_CONNECT_RETRIED
        if self._key:
            dealer.curve_serverkey = self._key.pair("service")[0]
            dealer.curve_publickey, dealer.curve_secretkey = self._key.pair("peer")
        self._monitor = dealer.get_monitor_socket(events)
        self._renew_at_s = time.monotonic() + _SILENCE_MAX_S
        dealer.connect(self._address)

    def _disconnect(self, linger_ms: int) -> None:
        self._socket.disable_monitor()
        self._monitor.close(linger=0)
        self._socket.close(linger=linger_ms)

    def _follow_handshakes(self) -> None:
        event = None
        while _has_message(self._monitor):
            latest, _ = receive_event(self._monitor)
            if latest == zmq.EVENT_CONNECT_RETRIED:
                if not self._knows_family:
                    soon_s = time.monotonic() + _OTHER_FAMILY_AFTER_S
                    self._renew_at_s = min(self._renew_at_s, soon_s)
                continue
            event = latest
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._failures, self.refusal, self._knows_family = 0, "", True
                self._renew_at_s = time.monotonic() + _SILENCE_MAX_S
        if event in (None, zmq.EVENT_HANDSHAKE_SUCCEEDED):
            return
        # A service that cannot decrypt our hello just hangs up. So does one that is being killed,
        # and a proxy whose service is down. Only a service that is there has refused.
        reason = self._explain(_mechanism_at(self._address, b"CURVE" if self._key else b"NULL"))
        self._knows_family |= bool(reason)
        self._failures = self._failures + 1 if reason else 0
        self.refusal = reason if self._failures >= _FAILURES_MAX else ""
        # After some failures ZeroMQ does not try again.
        self._renew_at_s = min(self._renew_at_s, time.monotonic() + _RECONNECT_MS / 1000)

    def _explain(self, mechanism: bytes) -> str:
        service = f"the service at {self._address}"
        if mechanism == b"CURVE" and self._key:
            return f"{service} has another key; use a copy of the key file that it was started with"
        if mechanism == b"CURVE":
            return f"{service} needs a key; give its key file as key_file= or --key-file"
        if mechanism == b"NULL" and self._key:
            return f"{service} has no key; start it with --key-file, or connect without one"
        return ""


def receive_event(monitor: zmq.Socket[bytes]) -> tuple[int, int]:
    """Return a monitor's next event and its value. pyzmq's own call would first import asyncio."""
    event, value = struct.unpack("=HI", monitor.recv_multipart()[0])  # See zmq_socket_monitor(3).
    return event, value


def _has_message(own: zmq.Socket[bytes]) -> bool:
    """Do what `own.poll(0)` does, without building a poller each time."""
    return bool(int(own.get(zmq.EVENTS)) & int(zmq.POLLIN))


def _mechanism_at(address: str, ours: bytes) -> bytes:
    """Return the security that a ZeroMQ socket at `address` asks for, or b"" if none answers."""
    try:
        with _plain_connection(address) as probe, probe.makefile("rb") as replies:
            probe.sendall(_GREETING_START)
            theirs = replies.read(_GREETING_BYTES)[_MECHANISM].rstrip(b"\0")
            # This lets the service log the refusal: ZeroMQ may hang up before it has said ours.
            if theirs != ours:
                probe.sendall((b"\0" + ours).ljust(_GREETING_BYTES - len(_GREETING_START), b"\0"))
            return theirs
    except OSError:
        return b""


def _plain_connection(address: str) -> socket.socket:
    if tcp := host_and_port(address):
        return socket.create_connection(tcp, _PROBE_TIMEOUT_S)
    probe = socket.socket(socket.AF_UNIX)
    probe.settimeout(_PROBE_TIMEOUT_S)
    probe.connect_ex(address.removeprefix("ipc://"))  # If it fails, so does the first send.
    return probe
