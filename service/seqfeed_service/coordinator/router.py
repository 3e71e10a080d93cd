"""The coordinator's socket: binding it, and what ZeroMQ leaves to us, such as hanging up."""

import errno
import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import zmq

from seqfeed.errors import Error
from seqfeed.net.address import bracketed, host_and_port, is_named
from seqfeed.net.auth import Key
from seqfeed.net.wire import FRAME_BYTES_MAX, Frame
from seqfeed_service.coordinator.gate import Gate
from seqfeed_service.coordinator.rate_limiter import Misconduct, Tracker
from seqfeed_service.coordinator.refusals import Refusals

_LINGER_MS = 200
_CURVE_OVERHEAD_BYTES = 64
_UNSENT_MESSAGES_MAX = 1000
_UNHANDLED_MESSAGES_MAX = 32  # A peer that has more waits, through TCP.
_TRACKED_BYTES_MIN = 1024
_NOT_HERE = (errno.EADDRNOTAVAIL, errno.ENODEV, errno.EAFNOSUPPORT)


class PeerSocket(NamedTuple):
    peer: bytes
    descriptor: int  # ZeroMQ owns it, and may close it and use it again at any time.
    inode: int
    host: str


class Router:
    def __init__(self, address: str, key: Key | None) -> None:
        """Bind to a normalized address. Port 0 takes a free one, which `self.address` then has."""
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        router = self._socket = self._context.socket(zmq.ROUTER)
        router.linger = _LINGER_MS
        router.backlog = 4096
        router.router_mandatory = True
        router.maxmsgsize = FRAME_BYTES_MAX + _CURVE_OVERHEAD_BYTES
        router.sndhwm, router.rcvhwm = _UNSENT_MESSAGES_MAX, _UNHANDLED_MESSAGES_MAX
        self._poller = zmq.Poller()
        self._poller.register(router, zmq.POLLIN)
        self._gate = Gate(router, key) if key else None
        if self._gate:
            self._poller.register(self._gate.requests, zmq.POLLIN)
        self._refusals = Refusals(router, has_key=bool(key))
        self._poller.register(self._refusals.events, zmq.POLLIN)
        try:
            _bind(router, address)
        except (zmq.ZMQError, OSError) as fault:
            self._refusals.close()
            self._context.destroy()
            advice = "; stop what uses it, or choose another with --bind"
            taken = fault.errno == errno.EADDRINUSE
            raise Error(f"cannot listen on {address}: {fault.strerror}{advice * taken}") from None
        self.address = router.getsockopt_string(zmq.LAST_ENDPOINT)

    def wait(self, timeout_s: float) -> None:
        ready = dict(self._poller.poll(int(timeout_s * 1000)))
        if self._refusals.events in ready:
            self._refusals.read(time.monotonic())
        self._refusals.flush(time.monotonic())
        if self._gate and self._gate.requests in ready:
            self._gate.answer()

    def receive(self) -> tuple[bytes, list[zmq.Frame]] | None:
        try:
            peer, *frames = self._socket.recv_multipart(zmq.DONTWAIT, copy=False)
        except zmq.Again:
            return None
        return peer.bytes, frames

    def has_admitted(self, frame: zmq.Frame) -> bool:
        return self._gate is None or self._gate.has_admitted(frame)

    def send(self, peer: bytes, frames: Sequence[Frame]) -> list[tuple[Tracker, int]]:
        """Send a message, and return a tracker and a size for each large frame.

        A peer that has left gets nothing.
        """
        large = {
            index: zmq.Frame(frame, track=True, copy=False)
            for index, frame in enumerate(frames)
            if len(frame) >= _TRACKED_BYTES_MIN
        }
        outgoing = [large.get(index, frame) for index, frame in enumerate(frames)]
        try:
            self._socket.send_multipart([peer, *outgoing], zmq.DONTWAIT, copy=False)
        except zmq.Again:
            raise Misconduct(f"left {_UNSENT_MESSAGES_MAX:,} messages unread") from None
        except zmq.ZMQError as fault:
            if fault.errno != errno.EHOSTUNREACH:
                raise
            return []
        return [(frame.tracker, len(frame)) for frame in large.values() if frame.tracker]

    def hang_up(self, peer_socket: PeerSocket) -> None:
        """Shut the system's socket, since ZeroMQ has no call for that. ZeroMQ then cleans up."""
        with suppress(OSError), open(os.dup(peer_socket.descriptor), "rb", buffering=0) as held:
            # Neither check is enough alone to show that the descriptor is still this peer's.
            if os.fstat(held.fileno()).st_ino == peer_socket.inode and self._has(peer_socket.peer):
                with socket.socket(fileno=os.dup(held.fileno())) as plain:
                    plain.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._refusals.close()
        self._context.destroy()
        if self.address.startswith("ipc://"):
            Path(self.address.removeprefix("ipc://")).unlink(missing_ok=True)

    def _has(self, peer: bytes) -> bool:
        self._socket.get(zmq.EVENTS)  # This takes in the news of closed connections.
        try:
            self._socket.send_multipart([peer, b""], zmq.DONTWAIT)
        except zmq.ZMQError as fault:
            return fault.errno == errno.EAGAIN
        return True


def descriptor_of(frame: zmq.Frame) -> int:
    with suppress(zmq.ZMQError):
        return int(frame.get(zmq.SRCFD))
    return -1


def peer_socket_of(peer: bytes, frame: zmq.Frame) -> PeerSocket:
    descriptor = descriptor_of(frame)
    with suppress(OSError, zmq.ZMQError):
        host = str(frame.get("Peer-Address"))
        return PeerSocket(peer, descriptor, os.fstat(descriptor).st_ino, host)
    return PeerSocket(peer, descriptor, -1, "a peer")  # It has closed already.


def _bind(router: zmq.Socket[bytes], address: str) -> None:
    if tcp := host_and_port(address):
        *others, last = _endpoints(address, *tcp)
        for endpoint, is_ipv6 in others:
            router.ipv6 = is_ipv6
            try:
                router.bind(endpoint)
                return
            except zmq.ZMQError as fault:
                if fault.errno not in _NOT_HERE:
                    raise
        endpoint, router.ipv6 = last
        router.bind(endpoint)
        return
    _refuse_live_path(Path(address.removeprefix("ipc://")))
    before = os.umask(0o177)  # The socket is private from its first moment.
    try:
        router.bind(address)
    finally:
        os.umask(before)


def _endpoints(address: str, host: str, port: int) -> list[tuple[str, bool]]:
    """Return the endpoints that an address may stand for, IPv4 first, and whether each is IPv6."""
    if not is_named(address):
        return [(address, "[" in address)]
    if host in (name for _, name in socket.if_nameindex()):
        return [(address, False), (address, True)]
    # ZeroMQ connects to a host's name, but does not bind to one.
    found = [str(each[4][0]) for each in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    endpoints = [(f"tcp://{bracketed(each)}:{port}", ":" in each) for each in found]
    return sorted(endpoints, key=lambda each: each[1])


def _refuse_live_path(path: Path) -> None:
    """Raise if an ipc path is a live socket or the user's file, which ZeroMQ would unlink."""
    if path.exists():
        with socket.socket(socket.AF_UNIX) as probe:
            if not path.is_socket() or probe.connect_ex(str(path)) == 0:
                raise OSError(errno.EADDRINUSE, "Address already in use")
