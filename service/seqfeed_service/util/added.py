"""The order of a pass whose source was given more files while the pass was under way.

What the pass has left and what was added are shuffled together. Of a prepared source it orders
examples, and of a streaming one, units. Streams rest on it, so its results may never change.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from seqfeed_service.util.arrays import Ints
from seqfeed_service.util.hashing import permute, seed_of

_Natural = Annotated[int, Field(ge=0, lt=1 << 62)]


class Added(NamedTuple):
    """Plans hold these, so the fields keep their order and meaning."""

    size_before: Annotated[int, Field(gt=0, lt=1 << 62)]  # What was added is numbered from here on.
    pass_number: _Natural
    begun: _Natural  # So much of that pass had been drawn.
    cycle_offset: _Natural = 0  # If the source streams, it had come to the cycle at this offset.


def size_at_start(pass_number: int, size: int, added: Sequence[Added]) -> int:
    """Return how large a source was when this pass began. Today it has `size`."""
    return next((each.size_before for each in added if each.pass_number >= pass_number), size)


def order_in_pass(
    indices: Ints,
    pass_number: int,
    size: int,
    added: Sequence[Added],
    seed: int | None,
    first_order: Callable[[Ints, int], Ints],
) -> Ints:
    """Return what stands at these indices of a pass. With no seed, what was added comes last.

    `first_order` does the same for the pass as it began, given its size then.
    """
    found, size = indices.copy(), size_at_start(pass_number + 1, size, added)
    for each in reversed([each for each in added if each.pass_number == pass_number]):
        # An index that lands on what was added has found its place, and is left alone from then on.
        rest = np.flatnonzero((found >= each.begun) & (found < size))
        if seed is not None and len(rest):
            own_seed = seed_of(seed, "added", pass_number, size)
            found[rest] = each.begun + permute(
                found[rest] - each.begun, size - each.begun, own_seed
            )
        size = each.size_before
    old = np.flatnonzero(found < size)
    found[old] = first_order(found[old], size)
    return found
