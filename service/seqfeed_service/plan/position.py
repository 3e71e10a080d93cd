"""A position: one window of a stream, and all that is needed to build it and to go on.

Positions are stored in users' checkpoints. So a field here is never removed or given another
meaning, and a new one has a default. They come from readers, so they hold no path and no code.
"""

from typing import Annotated, Literal, NamedTuple

import msgpack
from pydantic import BaseModel, ConfigDict, Field

from seqfeed.cursor import damaged
from seqfeed_service.job.schema import WINDOW_MAX, Mode
from seqfeed_service.job.settings import Rules

Place = Annotated[int, Field(ge=0, lt=1 << 62)]


class Plain(BaseModel):
    model_config = ConfigDict(frozen=True)


class Range(NamedTuple):
    """Places in a source's endless series of passes."""

    source: Place  # Its number in the job.
    start: Place
    stop: Place

    @property
    def size(self) -> int:
        return self.stop - self.start


class Arrangement(Plain):
    """An order by length."""

    order: Literal["sorted", "sorted_reverse", "laplace"]
    sort_by: list[str] | None = None
    bin: Annotated[int, Field(gt=0)] | None = None


class Leg(Plain):
    """A stretch of an epoch with one mix. An epoch is one leg, unless its weights change."""

    ranges: list[Range]
    mode: Mode = "mix"
    arrangement: Arrangement | None = None


class Lane(Plain):
    """Examples that may share batches: of all sources when they mix, and otherwise of one."""

    ranges: list[Range]
    keep: Place  # How many of those count, in drawn order. `drop_last` leaves out the rest.
    span: tuple[Place, Place] | None = None  # Only this much of them, once arranged.

    @property
    def size(self) -> int:
        return self.span[1] - self.span[0] if self.span else self.keep


class Window(Plain):
    lanes: list[Lane]
    mode: Mode = "mix"
    arrangement: Arrangement | None = None


class Cut(Plain):
    """An earlier cut of the window, of which so many batches were handed out."""

    rules: Rules
    consumed: Place


class SourceMarks(NamedTuple):
    name: str
    data: bytes
    series: bytes  # Of what decides which example stands at a place.
    rows: bytes  # Of what turns its examples into rows.
    kept: Place


class Marks(Plain):
    """Digests of the job and data that a position was made under."""

    sources: list[SourceMarks]
    mix: bytes
    batch: bytes


class Start(Plain):
    """Where an epoch starts."""

    epoch: Place
    drawn: Place  # Examples before it, also those of sources that are gone.
    places: list[Place]


class Position(Plain):
    marks: Marks
    origin: Start | None = None  # From here on the mix has been the job's. None: all along.
    start: Start
    ends: list[Place]  # Each source's place when this epoch is over.
    window: Window
    cuts: list[Cut] = []
    rules: Rules
    # What the epoch has left: the next window starts at `offset` in the first leg.
    legs: list[Leg] = []
    offset: Place = 0

    @property
    def epoch(self) -> int:
        return self.start.epoch

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(self.model_dump(exclude_defaults=True))
        return packed

    @staticmethod
    def unpack(packed: bytes) -> "Position":
        try:
            position = Position.model_validate(msgpack.unpackb(packed))
        except (ValueError, TypeError) as fault:
            raise damaged() from fault
        if not position._is_sound():
            raise damaged()
        return position

    def _is_sound(self) -> bool:
        sources, lanes = self.marks.sources, self.window.lanes
        lists = [self.start.places, self.ends, *([self.origin.places] if self.origin else [])]
        parts: list[Lane | Leg] = [*lanes, *self.legs]
        ranges = [each for part in parts for each in part.ranges]
        return (
            all(len(each) == len(sources) for each in lists)
            and all(
                r.source < len(sources) and r.size > 0 and sources[r.source].kept for r in ranges
            )
            and all(leg.ranges for leg in self.legs)
            and all(lane.keep <= sum(each.size for each in lane.ranges) for lane in lanes)
            and all(lane.span[0] <= lane.span[1] <= lane.keep for lane in lanes if lane.span)
            and all(self.window.arrangement for lane in lanes if lane.span)
            and sum(lane.size for lane in lanes) <= 2 * WINDOW_MAX
        )
