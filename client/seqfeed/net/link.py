"""Runs a protocol core against the coordinator: one socket, on one background thread.

Only that thread touches the core. Other threads put calls in a queue and wait for the reply, so
they hold no lock and leave no change half made. That is what makes Ctrl-C safe: Python raises it in
the main thread alone, between any two steps.
"""

import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

from seqfeed.errors import AuthError, Error
from seqfeed.net.auth import Key
from seqfeed.net.connection import Connection
from seqfeed.net.wire import Message

TICK_S = 0.25


class Core(Protocol):
    outbox: list[Message]

    def on_message(self, message: Message, now_s: float) -> None: ...

    def on_tick(self, now_s: float) -> None: ...


CoreT = TypeVar("CoreT", bound=Core)
ResultT = TypeVar("ResultT")


@dataclass(eq=False)
class _Waiter:
    poll: Callable[[Any], Any]
    reply: SimpleQueue[Any] = field(default_factory=SimpleQueue)
    has_left: bool = False


class Link(Generic[CoreT]):
    def __init__(self, address: str, core: CoreT, key: Key | None = None) -> None:
        self._core = core
        self._calls: deque[Callable[[CoreT], object]] = deque()
        self._waiters: list[_Waiter] = []
        self._closing = self._has_ended = False
        self._pid = os.getpid()
        self._connection = Connection(address, key)
        self._wake_writer, self._wake_reader = socket.socketpair()
        self._wake_writer.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="seqfeed-link", daemon=True)
        self._thread.start()

    def post(self, call: Callable[[CoreT], object]) -> None:
        """Have `call` made on the core, after all earlier ones. It does not wait."""
        self._calls.append(call)
        self._wake()

    def wait(self, poll: Callable[[CoreT], ResultT | None]) -> ResultT:
        """Have `poll` called after each message and tick, until it returns a value or raises.

        If the caller is interrupted, that value may be lost. So a second call must give it again.
        """
        waiter = _Waiter(poll)
        try:
            self.post(lambda _: self._waiters.append(waiter))
            while not self._has_ended:
                try:
                    reply: ResultT | Exception = waiter.reply.get(timeout=TICK_S)
                except Empty:
                    continue
                if isinstance(reply, Exception):
                    raise reply
                return reply
            raise Error("the connection to the service is closed")
        finally:
            waiter.has_left = True

    def check_admitted(self) -> None:
        """Raise AuthError while the service refuses this link's key, or its lack of one."""
        if refusal := self._connection.refusal:
            raise AuthError(refusal)

    def close(self) -> None:
        """Send what was posted, and stop. In a forked child it leaves the parent's link alone."""
        if os.getpid() != self._pid:
            return
        self._closing = True
        self._wake()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _wake(self) -> None:
        with suppress(OSError):  # If it is full, the thread wakes anyway. If closed, it has ended.
            self._wake_writer.send(b"!")

    def _run(self) -> None:
        try:
            while True:
                closing = self._closing
                self._turn()
                if closing:
                    return
                if self._connection.wait(self._wake_reader.fileno(), TICK_S):
                    self._wake_reader.recv(4096)
        finally:
            self._has_ended = True
            self._connection.close()
            self._wake_writer.close()
            self._wake_reader.close()

    def _turn(self) -> None:
        core, inbox, now_s = self._core, self._connection.receive(), time.monotonic()
        for message in inbox:
            core.on_message(message, now_s)
        core.on_tick(now_s)
        while self._calls:
            self._calls.popleft()(core)
        replies = [(each, self._poll(each)) for each in self._waiters if not each.has_left]
        self._waiters = [waiter for waiter, reply in replies if reply is None]
        # Sending comes first, since a thread that has its reply competes with this one.
        outbox, core.outbox = core.outbox, []
        self._connection.send(outbox)  # The cores make up for any lost message.
        for waiter, reply in replies:
            if reply is not None:
                waiter.reply.put(reply)

    def _poll(self, waiter: _Waiter) -> object:
        try:
            if (result := waiter.poll(self._core)) is None:
                self.check_admitted()
        except Exception as fault:
            return fault
        return result
