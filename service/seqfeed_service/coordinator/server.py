"""The socket around the coordinator's state machine."""

import errno
import os
import secrets
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import zmq

from seqfeed.errors import Error
from seqfeed.key import Key
from seqfeed.wire import Malformed, pack, unpack
from seqfeed_service.coordinator.core import Coordinator
from seqfeed_service.coordinator.gate import Gate
from seqfeed_service.job.resolve import Resolved

_MESSAGES_PER_TURN_MAX = 512
_LINGER_MS = 200


class Server:
    def __init__(
        self, jobs: Sequence[Resolved], address: str, memory_bytes: int, key: Key | None = None
    ) -> None:
        """`address` is normalized. Port 0 takes a free one, which `self.address` then has."""
        self.core = Coordinator(jobs, memory_bytes, secrets.randbits(62) + 1, time.monotonic())
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._router = self._context.socket(zmq.ROUTER)
        self._router.linger = _LINGER_MS
        self._router.ipv6 = "[" in address
        self._router.backlog = 4096
        self._poller = zmq.Poller()
        self._poller.register(self._router, zmq.POLLIN)
        self._gate = Gate(self._router, key) if key else None
        if self._gate:
            self._poller.register(self._gate.requests, zmq.POLLIN)
        try:
            _bind(self._router, address)
        except (zmq.ZMQError, OSError) as fault:
            self._context.destroy()
            advice = "; stop what uses it, or choose another with --bind"
            taken = fault.errno == errno.EADDRINUSE
            raise Error(f"cannot listen on {address}: {fault.strerror}{advice * taken}") from None
        self.address = self._router.getsockopt_string(zmq.LAST_ENDPOINT)

    def turn(self, timeout_s: float) -> None:
        """Wait for messages, handle those that have come, and send what follows."""
        router = self._router
        self._poller.poll(int(timeout_s * 1000))
        if self._gate:
            self._gate.answer()
        for _ in range(_MESSAGES_PER_TURN_MAX):
            try:
                peer, *frames = router.recv_multipart(zmq.DONTWAIT, copy=False)
            except zmq.Again:
                break
            if self._gate and not self._gate.has_admitted(frames[0]):
                continue
            with suppress(Malformed):
                self.core.handle(peer.bytes, unpack([f.buffer for f in frames]), time.monotonic())
        for name, message in self.core.step(time.monotonic()):
            # A ROUTER drops what a full or vanished peer cannot take, and the protocol recovers.
            router.send_multipart([name, *pack(message)], copy=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._context.destroy()
        if self.address.startswith("ipc://"):
            Path(self.address.removeprefix("ipc://")).unlink(missing_ok=True)


def _bind(router: zmq.Socket[bytes], address: str) -> None:
    _refuse_live_path(address)
    before = os.umask(0o177)  # An ipc socket is private from its first moment.
    try:
        router.bind(address)
    finally:
        os.umask(before)


def _refuse_live_path(address: str) -> None:
    """ZeroMQ would unlink whatever is at an ipc path, be it a live socket or the user's file."""
    path = Path(address.removeprefix("ipc://"))
    if address.startswith("ipc://") and path.exists():
        with socket.socket(socket.AF_UNIX) as probe:
            if not path.is_socket() or probe.connect_ex(str(path)) == 0:
                raise OSError(errno.EADDRINUSE, "Address already in use")
