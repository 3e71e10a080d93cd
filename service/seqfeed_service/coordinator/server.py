"""The socket around the coordinator's state machine."""

import errno
import secrets
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import zmq

from seqfeed.errors import Error
from seqfeed.wire import Malformed, pack, unpack
from seqfeed_service.coordinator.core import Coordinator
from seqfeed_service.job.resolve import Resolved

_MESSAGES_PER_TURN_MAX = 512
_LINGER_MS = 200


class Server:
    def __init__(self, jobs: Sequence[Resolved], address: str, memory_bytes: int) -> None:
        """`address` is normalized. Port 0 takes a free one, which `self.address` then has."""
        self.core = Coordinator(jobs, memory_bytes, secrets.randbits(62) + 1, time.monotonic())
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._router = self._context.socket(zmq.ROUTER)
        self._router.linger = _LINGER_MS
        self._router.ipv6 = "[" in address
        self._router.backlog = 4096
        try:
            _refuse_live_path(address)
            self._router.bind(address)
        except (zmq.ZMQError, OSError) as fault:
            self._context.destroy()
            advice = "; stop what uses it, or choose another with --bind"
            taken = fault.errno == errno.EADDRINUSE
            raise Error(f"cannot listen on {address}: {fault.strerror}{advice * taken}") from None
        self.address = self._router.getsockopt_string(zmq.LAST_ENDPOINT)

    def turn(self, timeout_s: float) -> None:
        """Wait for messages, handle those that have come, and send what follows."""
        router = self._router
        router.poll(int(timeout_s * 1000))
        for _ in range(_MESSAGES_PER_TURN_MAX):
            try:
                peer, *frames = router.recv_multipart(zmq.DONTWAIT, copy=False)
            except zmq.Again:
                break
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


def _refuse_live_path(address: str) -> None:
    """ZeroMQ would unlink whatever is at an ipc path, be it a live socket or the user's file."""
    path = Path(address.removeprefix("ipc://"))
    if address.startswith("ipc://") and path.exists():
        with socket.socket(socket.AF_UNIX) as probe:
            if not path.is_socket() or probe.connect_ex(str(path)) == 0:
                raise OSError(errno.EADDRINUSE, "Address already in use")
