"""Limits on what a reader's position may cost. A position from `state_dict()` is within them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from seqfeed.cursor import Cursor, damaged
from seqfeed.errors import Error, StateError
from seqfeed_service.plan.position import Lane, Leg, Position
from seqfeed_service.plan.stream import Stream

log = logging.getLogger(__name__)
CURSOR_BYTES_MAX = 1 << 20
# A worker repeats every earlier cut, so the larger the window, the fewer it may have.
_CUTS_MIN, _CUTS_MAX = 16, 256
_CUT_EXAMPLES_MAX = 8 << 20
_OLD_LEGS_MAX = 256
# A position may come from an earlier job, whose epochs were longer than this one's.
_OLD_EXAMPLES_MAX = 1 << 20
_OLD_BYTES_MAX = 1 << 30


@contextmanager
def following_position() -> Iterator[None]:
    """A position is the reader's word, so whatever it trips up is that reader's error alone."""
    try:
        yield
    except Error:
        raise
    except Exception as fault:
        log.debug("a position could not be followed", exc_info=fault)
        raise StateError(
            f"this position leads nowhere in the stream ({type(fault).__name__}); load a state as "
            "state_dict() gave it, or choose an earlier epoch"
        ) from None


def read_cursor(packed: bytes) -> Cursor:
    if len(packed) > CURSOR_BYTES_MAX:
        raise damaged()
    return Cursor.unpack(packed)


def check_cost(stream: Stream, position: Position) -> None:
    """Refuse what asks more of a worker than any `order` or `per_step` could: a whole epoch."""
    window, sources = position.window, stream.marks.sources
    parts: list[Lane | Leg] = [*window.lanes, *position.legs]
    if (
        len(position.legs) > _OLD_LEGS_MAX + len(stream.job.mix.schedule)
        or len(window.lanes) > len(sources)
        or any(len({each.source for each in part.ranges}) < len(part.ranges) for part in parts)
        or any(not sources[each.source].kept for part in parts for each in part.ranges)
    ):
        raise damaged()
    affordable = _CUT_EXAMPLES_MAX // max(sum(lane.size for lane in window.lanes), 1)
    if len(position.cuts) > (cuts_max := min(max(affordable, _CUTS_MIN), _CUTS_MAX)):
        raise StateError(
            f"this window was resumed under other settings more than {cuts_max} times; go on "
            "with the last ones, or start the epoch again with reset()"
        )
    epoch = max(stream.mix.longest_epoch, sum(each.kept for each in sources))
    drawn = [sum(each.size for lane in window.lanes for each in lane.ranges)]
    drawn += [sum(each.size for each in leg.ranges) for leg in position.legs if leg.arrangement]
    is_small = max(drawn) <= _OLD_EXAMPLES_MAX and stream.size_bytes(window) <= _OLD_BYTES_MAX
    if max(drawn) > epoch and not is_small:
        raise StateError(
            f"this position draws {max(drawn):,} examples at once, and an epoch of this job has "
            f"{epoch:,}; load a state as state_dict() gave it, or one saved between two epochs"
        )
