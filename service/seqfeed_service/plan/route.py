"""A reader's route through a stream: the parts that it needs, in order.

A part is a range of a window's steps, and is one task for one worker. How a window is divided into
parts decides only how the work is shared, and never what the batches are.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from seqfeed.state import Position
from seqfeed_service.job.built_ins import built_in_transform
from seqfeed_service.plan.stream import Stream
from seqfeed_service.plan.window_plan import Window, WindowPlan

_WINDOWS_KEPT = 64
_PART_BYTES = 48 << 20
_PART_BYTES_DECODED = 16 << 20
_PART_ROWS_THROUGH_PYTHON = 4096


class Part(NamedTuple):
    plan: bytes  # This is a packed WindowPlan.
    number: int
    count_in_window: int
    epoch: int
    ends_epoch: bool
    size_bytes: int  # This is an estimate, for all ranks together.
    progress: tuple[int, ...]  # It rises along a route.
    # Under `pack.full_steps`, only a build of the window tells what it carries into the next.
    awaits_carry: bool = False


def steps_of_part(steps: int, number: int, parts: int) -> range:
    return range(number * steps // parts, (number + 1) * steps // parts)


def first_part(stream: Stream, plan: WindowPlan, position: Position) -> Part:
    """Return the part that holds the position's next batch. It may raise NotKnown."""
    consumed, total, per_step = position.consumed, position.total, plan.settings.per_step
    stream = stream.under(plan.steering)
    is_through = consumed is not None and consumed == total and not stream.job.full_steps
    if (is_through or not plan.window.batch_groups) and not plan.ends_epoch:
        return _parts_after(stream, plan.pack())[0]
    if stream.series:
        stream.ledger.attempt((plan.pack(), stream), lambda: stream.require(plan))
    *earlier, last = parts = _parts_of(stream, plan)
    for part in earlier:
        # Even an empty part from before the position is passed over, since its bundle would move
        # the position back.
        stop = steps_of_part((total or 0) // per_step, part.number, len(parts)).stop * per_step
        if not (consumed and total) or stop > consumed:
            return part
    return last


def part_after(stream: Stream, part: Part, carrying: bytes = b"") -> Part:
    """Return the next part of the route. It may raise NotKnown.

    If the part awaits a carry, `carrying` is the plan that its window's build came with.
    """
    if part.number + 1 < part.count_in_window:
        return _parts_in(stream, part.plan)[part.number + 1]
    return _parts_after(stream, carrying or part.plan)[0]


@lru_cache(maxsize=_WINDOWS_KEPT)
def _parts_in(stream: Stream, packed: bytes) -> list[Part]:
    return _parts_of(stream, WindowPlan.unpack(packed))


@lru_cache(maxsize=_WINDOWS_KEPT)
def _parts_after(stream: Stream, packed: bytes) -> list[Part]:
    """Return the next window's parts. All ranks take the same route, so it is planned once."""

    def after() -> WindowPlan:
        plan = WindowPlan.unpack(packed)
        return stream.under(plan.steering).after(plan)

    return _parts_of(stream, stream.ledger.attempt((stream, packed), after))


def _parts_of(stream: Stream, plan: WindowPlan) -> list[Part]:
    packed, size_bytes = plan.pack(), _built_bytes(stream, plan.window)
    count = _part_count(stream, plan.window.size, size_bytes)
    progress = (plan.epoch, -len(plan.stretches), plan.next_window_at)
    *parts, last = [
        Part(packed, n, count, plan.epoch, False, size_bytes // count, (*progress, n))
        for n in range(count)
    ]
    return [*parts, last._replace(ends_epoch=plan.ends_epoch, awaits_carry=stream.job.full_steps)]


def _built_bytes(stream: Stream, window: Window) -> int:
    """Estimate a window's size once it is built. A built-in may pad short rows many times over."""
    built_ins = filter(None, (built_in_transform(each.call) for each in stream.job.transform))
    row_bytes = max((each.row_bytes_min for each in built_ins), default=0)
    return max(stream.size_bytes(window), row_bytes * window.size)


def _part_count(stream: Stream, examples: int, size_bytes: int) -> int:
    configs = stream.configs
    # Where Python may change lengths, only the whole window shows how it is cut.
    if any(config.per_example for config in configs):
        return 1
    per_row = any(config.collate or config.transforms("row") for config in configs)
    by_rows = examples // _PART_ROWS_THROUGH_PYTHON if per_row else 0
    is_decoded = any(config.lazy_fields for config in configs)
    by_bytes = math.ceil(size_bytes / (_PART_BYTES_DECODED if is_decoded else _PART_BYTES))
    return max(by_bytes, by_rows, 1)
