"""Runs a protocol core against the coordinator: one socket, on one background thread."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, Protocol, TypeVar

from seqfeed.dealer import Dealer
from seqfeed.errors import AuthError
from seqfeed.key import Key
from seqfeed.wire import Message

TICK_S = 0.25


class Core(Protocol):
    outbox: list[Message]

    def on_message(self, message: Message, now_s: float) -> None: ...

    def on_tick(self, now_s: float) -> None: ...


CoreT = TypeVar("CoreT", bound=Core)
ResultT = TypeVar("ResultT")


class Link(Generic[CoreT]):
    """Other threads reach the core through `core()` and `wait()` alone."""

    def __init__(self, address: str, core: CoreT, key: Key | None = None) -> None:
        self._core = core
        self._changed = threading.Condition()
        self._closing = False
        self._pid = os.getpid()
        self._dealer = Dealer(address, key)
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="seqfeed-link", daemon=True)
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
                self.check_admitted()
                if core.outbox:  # Else what `poll` has to say would wait for the next tick.
                    self._wake()
                self._changed.wait(TICK_S)
            return result

    def check_admitted(self) -> None:
        """Raises while the service refuses this link's key, or its lack of one."""
        if refusal := self._dealer.refusal:
            raise AuthError(refusal)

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

    def _run(self) -> None:
        try:
            while True:
                closing = self._closing
                # The cores make up for any lost message.
                self._dealer.send(self._exchange(self._dealer.receive(), time.monotonic()))
                if closing:
                    return
                if self._dealer.wait(self._ear.fileno(), TICK_S):
                    self._ear.recv(4096)
        finally:
            self._dealer.close()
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
