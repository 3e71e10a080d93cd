"""Small clients of the coordinator that are neither readers nor workers."""

import time
from typing import Any

from seqfeed.errors import Unavailable
from seqfeed.feed import no_answer
from seqfeed.net.auth import KeyPath, read_key
from seqfeed.net.link import Link
from seqfeed.net.protocol import HEARTBEAT_S, Status, StatusRequest
from seqfeed.net.wire import Message


class Messenger:
    """A protocol core that sends what it is given, and keeps the last reply."""

    def __init__(self) -> None:
        self.outbox: list[Message] = []
        self.reply: Message | None = None

    def send(self, message: Message) -> None:
        self.outbox.append(message)

    def on_message(self, message: Message, now_s: float) -> None:
        self.reply = message

    def on_tick(self, now_s: float) -> None:
        """It has no timers."""


def ask_status(address: str, timeout_s: float, key_file: KeyPath | None = None) -> dict[str, Any]:
    asked_at_s = time.monotonic()
    deadline_s = asked_at_s + timeout_s

    def reply(messenger: Messenger) -> Status | None:
        nonlocal asked_at_s
        if isinstance(messenger.reply, Status):
            return messenger.reply
        if time.monotonic() > deadline_s:
            raise Unavailable(no_answer(address, timeout_s))
        if time.monotonic() - asked_at_s > HEARTBEAT_S:  # The request may have been lost.
            asked_at_s = time.monotonic()
            messenger.send(StatusRequest())
        return None

    messenger = Messenger()
    messenger.send(StatusRequest())
    link = Link(address, messenger, read_key(key_file))
    try:
        return link.wait(reply).report
    finally:
        link.close()
