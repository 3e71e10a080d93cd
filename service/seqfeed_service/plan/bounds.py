"""Limits on what a reader's position may cost. One from `state_dict()` is within them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from seqfeed.errors import Error, StateError
from seqfeed.state import Position, damaged
from seqfeed_service.job.schema import WINDOW_MAX
from seqfeed_service.plan.stream import Stream
from seqfeed_service.plan.window_plan import WindowPlan
from seqfeed_service.streaming.ledger import NotKnown

log = logging.getLogger(__name__)
POSITION_BYTES_MAX = 1 << 20
# A worker repeats every earlier cut, so the larger the window, the fewer it may have.
_CUTS_MIN, _CUTS_MAX = 16, 256
_CUT_EXAMPLES_MAX = 8 << 20
_OLD_STRETCHES_MAX = 256
_ADDED_MAX = 10_000
# A plan may come from an earlier job, whose epochs were longer than this one's.
_OLD_EXAMPLES_MAX = 1 << 20
_OLD_BYTES_MAX = 1 << 30


@contextmanager
def following_position() -> Iterator[None]:
    """Turn any unexpected fault into a StateError, so that a bad position fails only its reader."""
    try:
        yield
    except (Error, NotKnown):
        raise
    except Exception as fault:
        log.debug("a position could not be followed", exc_info=fault)
        raise StateError(
            f"this position leads nowhere in the stream ({type(fault).__name__}); load a state as "
            "state_dict() gave it, or choose an earlier epoch"
        ) from None


def read_position(packed: bytes) -> Position:
    if len(packed) > POSITION_BYTES_MAX:
        raise damaged()
    return Position.unpack(packed)


def check_cost(stream: Stream, plan: WindowPlan) -> None:
    """Refuse what asks more of a worker than any `order` or `per_step` could: a whole epoch."""
    window, sources = plan.window, stream.fingerprints.sources
    ranges = [each.ranges for each in window.batch_groups] + [s.ranges for s in plan.stretches]
    if (
        len(plan.stretches) > _OLD_STRETCHES_MAX + len(stream.job.mix.schedule)
        or len(window.batch_groups) > len(sources)
        or any(len({each.source for each in own}) < len(own) for own in ranges)
        or any(not sources[each.source].kept for own in ranges for each in own)
        or sum(map(len, plan.steering.added.values())) > _ADDED_MAX
    ):
        raise damaged()
    affordable = _CUT_EXAMPLES_MAX // max(window.size, 1)
    if len(plan.earlier_cuts) > (cuts_max := min(max(affordable, _CUTS_MIN), _CUTS_MAX)):
        raise StateError(
            f"this window was resumed under other settings more than {cuts_max} times; go on "
            "with the last ones, or start the epoch again with reset()"
        )
    epoch = max(stream.mix.longest_epoch, sum(each.kept for each in sources))
    epoch = min(epoch, 2 * WINDOW_MAX) if stream.job.streaming else epoch
    drawn = [sum(each.size for each in window.ranges)]
    drawn += [sum(each.size for each in s.ranges) for s in plan.stretches if s.arrangement]
    is_small = max(drawn) <= _OLD_EXAMPLES_MAX and stream.size_bytes(window) <= _OLD_BYTES_MAX
    if max(drawn) > epoch and not is_small:
        raise StateError(
            f"this position draws {max(drawn):,} examples at once, and an epoch of this job has "
            f"{epoch:,}; load a state as state_dict() gave it, or one saved between two epochs"
        )
