"""Runs a protocol core against the coordinator: one socket, on one background thread."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, Protocol, TypeVar

import zmq

from seqfeed.errors import Error
from seqfeed.wire import Malformed, Message, pack, unpack

TICK_S = 0.25
# A peer that vanished without closing leaves TCP retrying for minutes; a new socket does not.
_SILENCE_MAX_S = 15.0
_RECONNECT_MS = 25
_LINGER_MS = 100


class Core(Protocol):
    outbox: list[Message]

    def on_message(self, message: Message, now_s: float) -> None: ...

    def on_tick(self, now_s: float) -> None: ...


CoreT = TypeVar("CoreT", bound=Core)
ResultT = TypeVar("ResultT")


class Link(Generic[CoreT]):
    """Other threads reach the core through `core()` and `wait()` alone."""

    def __init__(self, address: str, core: CoreT) -> None:
        self._address = address
        self._core = core
        self._changed = threading.Condition()
        self._closing = False
        self._pid = os.getpid()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        try:
            dealer = self._connect()
        except zmq.ZMQError as fault:
            self._context.destroy(linger=0)
            raise Error(f"cannot connect to {address}: {fault.strerror}") from None
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        self._thread = threading.Thread(
            target=self._run, args=(dealer,), name="seqfeed-link", daemon=True
        )
        self._thread.start()

    @contextmanager
    def core(self) -> Iterator[CoreT]:
        with self._changed:
            try:
                yield self._core
            finally:
                if self._core.outbox:
                    self._wake()

    def wait(self, poll: Callable[[CoreT], ResultT | None]) -> ResultT:
        """Call `poll` after each message and tick, until it returns a value or raises."""
        with self.core() as core:
            while (result := poll(core)) is None:
                self._changed.wait(TICK_S)
            return result

    def close(self) -> None:
        """Sends what is in the outbox first. In a forked child it leaves the parent's link be."""
        if self._closing or os.getpid() != self._pid:
            return
        self._closing = True
        self._wake()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _wake(self) -> None:
        with suppress(OSError):  # Full, so it will wake anyway; or closed, so it has ended.
            self._bell.send(b"!")

    def _connect(self) -> zmq.Socket[bytes]:
        dealer = self._context.socket(zmq.DEALER)
        dealer.linger = 0
        dealer.reconnect_ivl = _RECONNECT_MS
        dealer.ipv6 = "[" in self._address
        dealer.connect(self._address)
        return dealer

    def _run(self, dealer: zmq.Socket[bytes]) -> None:
        heard_at_s = time.monotonic()
        try:
            while True:
                closing = self._closing
                inbox = receive_all(dealer)
                now_s = time.monotonic()
                if inbox:
                    heard_at_s = now_s
                elif now_s - heard_at_s > _SILENCE_MAX_S:
                    dealer.close()
                    dealer, heard_at_s = self._connect(), now_s
                for message in self._exchange(inbox, now_s):
                    with suppress(zmq.Again):  # The cores make up for any lost message.
                        dealer.send_multipart(pack(message), zmq.DONTWAIT, copy=False)
                if closing:
                    return
                if (
                    self._ear.fileno()
                    in zmq.select([dealer, self._ear.fileno()], [], [], TICK_S)[0]
                ):
                    self._ear.recv(4096)
        finally:
            dealer.close(linger=_LINGER_MS)
            self._context.term()
            self._bell.close()
            self._ear.close()

    def _exchange(self, inbox: list[Message], now_s: float) -> list[Message]:
        with self._changed:
            for message in inbox:
                self._core.on_message(message, now_s)
            self._core.on_tick(now_s)
            outbox, self._core.outbox = self._core.outbox, []
            self._changed.notify_all()
        return outbox


def receive_all(dealer: zmq.Socket[bytes]) -> list[Message]:
    inbox = []
    while dealer.poll(0):
        frames = dealer.recv_multipart(copy=False)
        with suppress(Malformed):
            inbox.append(unpack([frame.buffer for frame in frames]))
    return inbox
