"""A part once it is built, and what a reader is sent from it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from seqfeed.codec import Frame
from seqfeed.cursor import Cursor
from seqfeed.errors import StateError
from seqfeed.protocol import Delivery
from seqfeed_service.plan.route import Part


class Packed(NamedTuple):
    """A parcel, ready to send: the rounds `first` up to `stop`."""

    first: int
    stop: int
    frames: list[Frame]
    examples: Mapping[str, int] = {}  # By source.


class Built(NamedTuple):
    """A part as built for some ranks. Each has at least one parcel, which may hold no batch."""

    total: int
    digest: bytes
    parcels: dict[int, list[Packed]]


class Slip(NamedTuple):
    """A Delivery that lacks only its session and number."""

    part: Part
    total: int
    digest: bytes
    parcel: Packed
    skip: int
    ends_epoch: bool

    def addressed(self, session: int, number: int) -> Delivery:
        part, (first, stop, frames, _) = self.part, self.parcel
        place = (part.epoch, part.window, self.total, self.digest)
        return Delivery(session, number, *place, first, stop, self.skip, self.ends_epoch, frames)


def slips(
    part: Part,
    total: int,
    digest: bytes,
    parcels: Sequence[Packed],
    cursor: Cursor,
    world_size: int,
) -> list[Slip]:
    """What of a part goes to a reader that started at `cursor`."""
    had = 0
    if cursor.consumed is not None and cursor.window == part.window:
        had = cursor.consumed // world_size
        if (cursor.digest and cursor.digest != digest) or cursor.total not in (None, total):
            raise StateError(
                "the window that this position is in came out differently when built again, so a "
                "function is not deterministic or its code has changed; take every random number "
                "from context.rng, or start the epoch again with reset()"
            )
    found = []
    for number, parcel in enumerate(parcels, 1):
        is_last = number == len(parcels)
        if parcel.stop > had or is_last:  # Even if it was had, since it may end the epoch.
            skip = min(max(had - parcel.first, 0), parcel.stop - parcel.first)
            found.append(Slip(part, total, digest, parcel, skip, part.ends_epoch and is_last))
    return found
