"""A reader's way through a stream: the parts that it needs, and what it is sent from each."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from seqfeed.codec import Frame
from seqfeed.cursor import Cursor
from seqfeed.errors import StateError
from seqfeed.protocol import Delivery
from seqfeed_service.plan.position import Position
from seqfeed_service.plan.stream import Stream

_WINDOWS_KEPT = 64


class Part(NamedTuple):
    """A range of a window's steps, which one worker builds."""

    window: bytes  # A packed Position.
    number: int
    count_in_window: int
    epoch: int
    ends_epoch: bool
    size_bytes: int  # Roughly, for all ranks.
    progress: tuple[int, ...]  # Rises along a route.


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


def steps_of_part(steps: int, number: int, parts: int) -> range:
    return range(number * steps // parts, (number + 1) * steps // parts)


def route(stream: Stream, position: Position, cursor: Cursor) -> Iterator[Part]:
    """Endless. It starts at the part that holds the cursor's next batch."""
    consumed, total, per_step = cursor.consumed, cursor.total, position.rules.per_step
    if consumed is not None and consumed == total and position.legs:
        position, consumed = stream.after(position), 0
    parts = _parts_of(stream, position)
    for part in parts:
        # Not even an empty part from before the cursor: its parcel would move the cursor back.
        stop = steps_of_part((total or 0) // per_step, part.number, len(parts)).stop * per_step
        if not (consumed and total) or stop > consumed or part is parts[-1]:
            yield part
    while True:
        yield from (parts := _parts_after(stream, parts[0].window))


@lru_cache(maxsize=_WINDOWS_KEPT)
def _parts_after(stream: Stream, window: bytes) -> list[Part]:
    """All ranks of a run take the same way, so it is planned once."""
    return _parts_of(stream, stream.after(Position.unpack(window)))


def _parts_of(stream: Stream, position: Position) -> list[Part]:
    packed, parts = position.pack(), stream.parts(position.window)
    size_bytes = stream.size_bytes(position.window) // parts
    place = (position.epoch, -len(position.legs), position.offset)
    last = -1 if position.legs else parts - 1
    return [
        Part(packed, number, parts, position.epoch, number == last, size_bytes, (*place, number))
        for number in range(parts)
    ]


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
    for parcel, after in zip(parcels, count(len(parcels) - 1, -1), strict=False):
        if parcel.stop > had or not after:
            skip = min(max(had - parcel.first, 0), parcel.stop - parcel.first)
            found.append(Slip(part, total, digest, parcel, skip, part.ends_epoch and not after))
    return found
