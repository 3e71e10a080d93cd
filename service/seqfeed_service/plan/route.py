"""A reader's way through a stream: the parts that it needs, in order."""

from functools import lru_cache
from typing import NamedTuple

from seqfeed.cursor import Cursor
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


def steps_of_part(steps: int, number: int, parts: int) -> range:
    return range(number * steps // parts, (number + 1) * steps // parts)


def first_part(stream: Stream, position: Position, cursor: Cursor) -> Part:
    """The part that holds the cursor's next batch."""
    consumed, total, per_step = cursor.consumed, cursor.total, position.rules.per_step
    if consumed is not None and consumed == total and position.legs:
        position, consumed = stream.after(position), 0
    *earlier, last = parts = _parts_of(stream, position)
    for part in earlier:
        # Not even an empty part from before the cursor: its parcel would move the cursor back.
        stop = steps_of_part((total or 0) // per_step, part.number, len(parts)).stop * per_step
        if not (consumed and total) or stop > consumed:
            return part
    return last


def part_after(stream: Stream, part: Part) -> Part:
    if part.number + 1 < part.count_in_window:
        return _parts_in(stream, part.window)[part.number + 1]
    return _parts_after(stream, part.window)[0]


@lru_cache(maxsize=_WINDOWS_KEPT)
def _parts_in(stream: Stream, window: bytes) -> list[Part]:
    return _parts_of(stream, Position.unpack(window))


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
