"""The loop between the coordinator's socket and its state machine.

Whatever a peer sends or fails to read, the worst that follows is that it loses its connection.
That is always safe: an honest peer connects again, and the protocol makes up for what was lost.
"""

import logging
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import zmq

from seqfeed.net.auth import Key
from seqfeed.net.protocol import Credit, Delivery, Open
from seqfeed.net.wire import Malformed, Message, pack, unpack
from seqfeed_service.coordinator.core import Coordinator
from seqfeed_service.coordinator.memory_files import MemoryFiles
from seqfeed_service.coordinator.rate_limiter import Misconduct, RateLimiter
from seqfeed_service.coordinator.router import PeerSocket, Router, descriptor_of, peer_socket_of
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.protocol.tasks import BuildTask, Built, Heartbeat

log = logging.getLogger(__name__)
_RECEIVE_MAX_S = 0.02  # Then the replies go out, however much more has come in.
_AUDIT_EVERY_S = 0.02
_FORGET_AFTER_S = 30.0
_LOG_EVERY_S = 1.0
_SOCKETS_FRACTION = 0.25  # This share of the memory may wait in the readers' sockets.
_SPARE_FRACTION = 0.25  # And this share may wait in memory files, to be used again.


@dataclass
class _Peer:
    socket: PeerSocket
    limiter: RateLimiter
    expelled: bool = False
    shares_memory: bool = False


class Server:
    def __init__(
        self, jobs: Sequence[ResolvedJob], address: str, memory_bytes: int, key: Key | None = None
    ) -> None:
        """Bind to a normalized address. Port 0 takes a free one, which `self.address` then has."""
        self.core = Coordinator(jobs, memory_bytes, secrets.randbits(62) + 1, time.monotonic())
        self._memory_bytes = memory_bytes
        self._router = Router(address, key)
        self.address = self._router.address
        self._files = MemoryFiles(int(memory_bytes * _SPARE_FRACTION))
        self._peers: dict[bytes, _Peer] = {}
        self._audited_at_s = self._logged_at_s = float("-inf")

    def turn(self, timeout_s: float) -> None:
        """Wait for messages, handle those that have come, and send what follows."""
        self._router.wait(timeout_s)
        now_s = time.monotonic()
        deadline_s = now_s + _RECEIVE_MAX_S
        while now_s < deadline_s and (received := self._router.receive()):
            self._on_frames(*received, now_s)
            now_s = time.monotonic()
        if now_s - self._audited_at_s >= _AUDIT_EVERY_S:
            self._audit(now_s)
        for name, message in self._step(now_s):
            self._send(name, message, now_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._router.close()
        self._files.close()

    def _on_frames(self, name: bytes, frames: list[zmq.Frame], now_s: float) -> None:
        peer = self._peers.get(name)
        # A peer that chooses its own name may come back under it.
        if not peer or (peer.socket.descriptor != descriptor_of(frames[0]) and not peer.expelled):
            peer = self._peers[name] = _Peer(peer_socket_of(name, frames[0]), RateLimiter(now_s))
        if peer.expelled:
            return
        try:
            if not self._router.has_admitted(frames[0]):
                raise Misconduct("did not show the key")
            peer.limiter.charge([len(frame) for frame in frames], now_s)
            self._handle(peer, unpack([frame.buffer for frame in frames]), now_s)
        except Exception as fault:
            self._expel(peer, fault, now_s)

    def _handle(self, peer: _Peer, message: Message, now_s: float) -> None:
        if isinstance(message, Credit):
            peer.limiter.settle(now_s)
            message = peer.limiter.limit(message, self._share_bytes())
        elif isinstance(message, Open | Heartbeat):
            peer.shares_memory = self._files.reaches(message.machine)
            message = message if peer.shares_memory else replace(message, machine="")
        elif isinstance(message, Built) and message.places:
            payload = self._files.take_back(message)
            if payload is None:
                return  # The worker's next heartbeat shows that the task is lost.
            message = replace(message, payload=payload)
        self.core.handle(peer.socket.peer, message, now_s)

    def _step(self, now_s: float) -> list[tuple[bytes, Message]]:
        try:
            return self.core.step(now_s)
        except Exception:
            # No one message is to blame. Readers hold their positions, so all may start afresh.
            if self._may_log(now_s):
                log.exception("the coordinator failed, and drops its sessions; please report this")
            for name in list(self.core.readers.sessions):
                self.core.readers.drop(name)
            return []

    def _send(self, name: bytes, message: Message, now_s: float) -> None:
        if (peer := self._peers.get(name)) and not peer.expelled:
            try:
                sent = self._through_memory(message, now_s) if peer.shares_memory else message
                peer.limiter.on_sent(message, self._router.send(name, pack(sent)), now_s)
            except Exception as fault:
                self._expel(peer, fault, now_s)

    def _through_memory(self, message: Message, now_s: float) -> Message:
        if isinstance(message, BuildTask) and (file := self._files.lend(message, now_s)):
            return replace(message, memory_file=list(file))
        if isinstance(message, Delivery) and (shared := self._files.reference_to(message.payload)):
            return replace(message, payload=[], shared=shared)
        return message

    def _audit(self, now_s: float) -> None:
        self._audited_at_s = now_s
        files, buffer = self._files, self.core.buffer
        files.trim(self.core.workers.open_tasks, now_s)
        buffer.shared_bytes, buffer.spare_bytes = files.size_bytes, files.spare_bytes
        share_bytes = self._share_bytes()
        for name, peer in list(self._peers.items()):
            limiter = peer.limiter
            if limiter.unsent_bytes or limiter.withheld:
                try:
                    limiter.settle(now_s)
                    if limiter.withheld and not limiter.is_behind(share_bytes):
                        self._handle(peer, limiter.withheld, now_s)
                except Exception as fault:
                    self._expel(peer, fault, now_s)
            elif now_s - limiter.heard_at_s > _FORGET_AFTER_S:
                del self._peers[name]

    def _share_bytes(self) -> int:
        return int(self._memory_bytes * _SOCKETS_FRACTION / max(len(self.core.readers.sessions), 1))

    def _expel(self, peer: _Peer, fault: Exception, now_s: float) -> None:
        peer.expelled, peer.limiter = True, RateLimiter(now_s)
        self._router.hang_up(peer.socket)
        self.core.readers.drop(peer.socket.peer)
        if not self._may_log(now_s):
            return
        host = peer.socket.host
        if isinstance(fault, Misconduct):
            log.warning("hung up on %s: it %s", host, fault)
        elif isinstance(fault, Malformed):
            log.warning("hung up on %s: it sent a malformed message: %s", host, fault)
        else:
            log.error("hung up on %s: its message could not be handled", host, exc_info=fault)

    def _may_log(self, now_s: float) -> bool:
        """Allow one line a second, so that no peer can fill the disk."""
        if due := now_s - self._logged_at_s >= _LOG_EVERY_S:
            self._logged_at_s = now_s
        return due
