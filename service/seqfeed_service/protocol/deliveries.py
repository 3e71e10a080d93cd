"""Turns a built part into what one reader is sent. The in-process feed uses this too."""

from collections.abc import Mapping
from typing import NamedTuple

from seqfeed.errors import StateError
from seqfeed.net.protocol import Delivery, Opened
from seqfeed.state import Position
from seqfeed_service.plan.resume import Resumed
from seqfeed_service.plan.route import Part
from seqfeed_service.plan.steering import counted_fields
from seqfeed_service.plan.stream import Stream
from seqfeed_service.protocol.tasks import BuiltPart


class PendingDelivery(NamedTuple):
    """A Delivery that waits for its reader's credit, and so has no session or number yet."""

    delivery: Delivery
    examples: Mapping[str, int]  # How many examples of each source it holds.


def check_same_window(position: Position, total: int, fingerprint: bytes) -> None:
    if position.fingerprint not in (b"", fingerprint) or position.total not in (None, total):
        raise StateError(
            "the window that this position is in came out differently when built again, so a "
            "function is not deterministic or its code has changed, or a streamed file was "
            "edited; take every random number from context.rng, or start the epoch again with "
            "reset()"
        )


def pending_deliveries(
    part: Part, built: BuiltPart, rank: int, world_size: int, start: Position
) -> list[PendingDelivery]:
    """Return what a reader that started at `start` still lacks of a part."""
    had = 0
    if start.consumed is not None and start.plan == part.plan:
        had = start.consumed // world_size
        check_same_window(start, built.total, built.fingerprint)
    window = (part.epoch, part.plan, built.total, built.fingerprint)
    bundles, pending = built.bundles[rank], []
    for number, (first, stop, frames, examples) in enumerate(bundles, 1):
        is_last = number == len(bundles)
        if stop > had or is_last:  # The last is always sent, since it may end the epoch.
            skip, ends_epoch = min(max(had - first, 0), stop - first), part.ends_epoch and is_last
            carrying = built.carrying if ends_epoch else b""
            delivery = Delivery(0, 0, *window, first, stop, skip, ends_epoch, frames, carrying)
            pending.append(PendingDelivery(delivery, examples))
    return pending


def opened(stream: Stream, resumed: Resumed, session: int = 0) -> Opened:
    """Return what a reader is told before its first delivery."""
    phase = stream.under(resumed.plan.steering).phase
    return Opened(
        session,
        0,  # A session numbers it when it is sent.
        resumed.position.pack(),
        resumed.starts_new_step,
        resumed.warnings + [resumed.delay] * bool(resumed.delay),
        stream.warnings,
        sizes=stream.catalog.sizes,
        fields=counted_fields(stream.job, stream.catalog),
        phase=phase and phase._asdict(),
    )
