"""Where a Loader gets its bundles: the interface, and the feed that reads from a service."""

import os
import secrets
import time
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol, TypeVar

from seqfeed.errors import Unavailable
from seqfeed.net import shared_memory
from seqfeed.net.auth import Key
from seqfeed.net.link import Link
from seqfeed.net.protocol import HEARTBEAT_S, Delivery, Opened, Outline, ReaderSpec
from seqfeed.net.reader import Reader
from seqfeed.state import COUNT_MAX, Position

ResultT = TypeVar("ResultT")
_QUIET_S = 3 * HEARTBEAT_S
_HEAP_KEPT_BYTES = 48 << 20


def no_answer(address: str, timeout_s: float) -> str:
    return (
        f"no seqfeed service answered at {address} within {timeout_s:g} s; "
        "start one with `seqfeed serve JOB`, or check the address"
    )


@cache  # A second buffer would come from the heap, and be cleared for nothing.
def _let_heap_keep_bundles() -> None:
    """Stop glibc from returning freed bundles to the kernel, which makes the next ones fault.

    glibc keeps twice the largest buffer that was ever freed (mallopt(3)), so this frees a large one
    without touching it. Unlike calling mallopt, that overrides no setting of the trainer's.
    """
    bytes(_HEAP_KEPT_BYTES // 2)


class Feed(Protocol):
    """A source of one rank's deliveries: either a service, or a builder in this process."""

    per_step: int  # A phase may have another.
    outline: Outline

    def seek(
        self, position: Position, *, allow_changes: bool = False, counts_only: bool = False
    ) -> None:
        """Go on from `position`. It need not wait; a refusal may come from the next call.

        With `counts_only`, the bundles say what their batches hold, and have no rows.
        """

    def opened(self) -> Opened:
        """Wait for the outcome of the last `seek`, and return it. A refusal is raised."""

    def next(self, after: Delivery | None) -> Delivery:
        """Return the delivery that follows `after`, or the first since the last `seek`.

        It gives the same one again until that is passed as `after`. So a caller that was
        interrupted before it could keep the result loses nothing.
        """

    def ask(self, question: str, position: Position, argument: bytes = b"") -> dict[str, Any]: ...

    def report(self, progress: Callable[[], bytes]) -> None:
        """Tell the service's status what `progress` gives. Another thread will call that."""

    def close(self) -> None:
        """Release everything. It may be called again, to finish what an interrupted call began."""


class Lease(Protocol):
    """A hold on a service that runs only while it has readers."""

    def revive(self) -> None:
        """Start the service again if it has died."""

    def release(self) -> None: ...


class RemoteFeed:
    """A Feed that reads from a service, through a `Reader` on a background thread."""

    def __init__(
        self,
        address: str,
        spec: ReaderSpec,
        timeout_s: float,
        prefetch_bytes: int,
        lease: Lease | None = None,
        key: Key | None = None,
    ) -> None:
        self._address = address
        self._timeout_s = timeout_s
        self._lease = lease
        self._pid = os.getpid()
        self._latest: Delivery | None = None  # Only the link's thread touches it.
        _let_heap_keep_bundles()
        prefetch_bytes = int(min(prefetch_bytes, COUNT_MAX))
        self._receiver = shared_memory.Receiver()
        sharing = (shared_memory.machine(), self._receiver.read)
        reader = Reader(spec, prefetch_bytes, secrets.randbits(60), time.monotonic(), *sharing)
        self._link = Link(address, reader, key)
        try:
            self.per_step = self._wait(Reader.per_step)
            self.outline = reader.outline
        except BaseException:
            self.close()
            raise

    def seek(
        self, position: Position, *, allow_changes: bool = False, counts_only: bool = False
    ) -> None:
        def seek(reader: Reader) -> None:
            self._latest = None
            reader.seek(position, allow_changes=allow_changes, counts_only=counts_only)

        self._link.post(seek)

    def opened(self) -> Opened:
        return self._wait(Reader.opened)

    def next(self, after: Delivery | None) -> Delivery:
        started_s = time.monotonic()

        def take(reader: Reader) -> Delivery | None:
            if self._latest is None or self._latest is after:
                self._latest = reader.take()
                if self._latest:
                    reader.waited_s += time.monotonic() - started_s
            return self._latest

        return self._wait(take)

    def ask(self, question: str, position: Position, argument: bytes = b"") -> dict[str, Any]:
        self._link.post(lambda reader: reader.ask(question, position, argument))
        return self._wait(Reader.answer)

    def report(self, progress: Callable[[], bytes]) -> None:
        self._link.post(lambda reader: setattr(reader, "run_progress", progress))

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        self._link.post(Reader.close)
        self._link.close()
        self._receiver.close()
        if self._lease:
            self._lease.release()

    def _wait(self, poll: Callable[[Reader], ResultT | None]) -> ResultT:
        started_s = revived_s = time.monotonic()

        def poll_in_time(reader: Reader) -> ResultT | None:
            nonlocal revived_s
            if (result := poll(reader)) is not None:
                return result
            now_s = time.monotonic()
            if now_s - max(started_s, reader.progress_at_s) > self._timeout_s:
                raise Unavailable(self._explain(reader, now_s))
            if self._lease and now_s - max(revived_s, reader.heard_at_s or 0) > _QUIET_S:
                revived_s = now_s
                self._lease.revive()
            return None

        return self._link.wait(poll_in_time)

    def _explain(self, reader: Reader, now_s: float) -> str:
        if reader.heard_at_s is None:
            return no_answer(self._address, self._timeout_s)
        if now_s - reader.heard_at_s > min(_QUIET_S, max(self._timeout_s, 1.5 * HEARTBEAT_S)):
            return (
                f"the service at {self._address} has been silent for "
                f"{now_s - reader.heard_at_s:.0f} s; start it again, and this loader carries on"
            )
        return (
            f"the service at {self._address} made no progress in {self._timeout_s:g} s: "
            f"it waits for {reader.waiting_for}"
        )
