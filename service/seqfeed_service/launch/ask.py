"""Small clients of the coordinator that are neither readers nor workers."""

import time
from typing import Any

from seqfeed.errors import Unavailable
from seqfeed.link import Link
from seqfeed.protocol import Status, StatusRequest
from seqfeed.wire import Message


class Messenger:
    """A protocol core that sends what it is given, and keeps the last reply."""

    def __init__(self) -> None:
        self.outbox: list[Message] = []
        self.reply: Message | None = None

    def on_message(self, message: Message, now_s: float) -> None:
        self.reply = message

    def on_tick(self, now_s: float) -> None:
        """It has no timers."""


def ask_status(address: str, timeout_s: float) -> dict[str, Any]:
    deadline_s = time.monotonic() + timeout_s

    def reply(messenger: Messenger) -> Status | None:
        if isinstance(messenger.reply, Status):
            return messenger.reply
        if time.monotonic() > deadline_s:
            raise Unavailable(
                f"no seqfeed service answered at {address} within {timeout_s:g} s; start one with "
                "`seqfeed serve JOB`, or check the address"
            )
        return None

    messenger = Messenger()
    messenger.outbox.append(StatusRequest())
    link = Link(address, messenger)
    try:
        return link.wait(reply).report
    finally:
        link.close()
