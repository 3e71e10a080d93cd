"""What a job's batch limits mean for each row."""

from typing import NamedTuple

import numpy as np

from seqfeed.errors import DataError
from seqfeed_service.basics.arrays import Ints, Mask, round_up
from seqfeed_service.job.settings import Rules
from seqfeed_service.window.cut import Demand
from seqfeed_service.window.rows import Rows
from seqfeed_service.window.site import Site
from seqfeed_service.window.sort import lengths_for

_UNLIMITED = 1 << 40


class Assessed(NamedTuple):
    demand: Demand
    over: Mask  # Rows that are over a limit by themselves.
    shapes: Ints | None  # The least of `shapes` that each row fits in.


def assess(site: Site, rows: Rows, order: Ints, rules: Rules) -> Assessed:
    """For the rows in `order`."""
    fields = site.job.fields
    counted = [
        name
        for name in rows.lengths
        if site.is_output(name) and not (name in fields and fields[name].type == "word_alignment")
    ]
    padded = {name: own.take(order) for name, own in rows.padded_lengths().items()}
    if rules.pad_multiple > 1:
        padded = {name: round_up(own, rules.pad_multiple) for name, own in padded.items()}
    longest = np.ones(len(order), np.int64)
    for name in counted:
        np.maximum(longest, padded[name], out=longest)
    shapes = None
    if rules.shapes:
        longest = shapes = _shapes(site, rows, order, longest, rules.shapes)
        padded = dict.fromkeys(padded, shapes)

    # Each limit allows `room // size` rows.
    limits: list[tuple[int | Ints, int | Ints]] = [(rules.max_rows, 1)] if rules.max_rows else []
    if isinstance(rules.max_tokens, dict):
        for name, tokens in rules.max_tokens.items():
            limits.append((tokens, np.maximum(lengths_for(padded, name, "batch.max_tokens"), 1)))
    elif rules.max_tokens:
        limits.append((rules.max_tokens, longest))
    if rules.fit:
        lengths, counts = zip(*rules.fit, strict=True)
        limits.append((np.array([*counts, 0])[np.searchsorted(lengths, longest)], 1))
    caps, loads = np.full(len(order), _UNLIMITED), np.zeros(len(order))
    for room, size in limits:
        np.minimum(caps, room // size, out=caps)
        np.maximum(loads, size / np.maximum(room, 1), out=loads)

    by_field = rules.max_unpadded_tokens or {}
    if isinstance(by_field, int):
        by_field = dict.fromkeys(counted[:1], by_field)
    budgets = [
        (lengths_for(rows.lengths, name, "batch.max_unpadded_tokens")[order], limit)
        for name, limit in by_field.items()
    ]
    over = caps == 0
    for tokens_by_row, limit in budgets:
        over |= tokens_by_row > limit
    return Assessed(Demand(np.maximum(caps, 1), loads, budgets), over, shapes)


def _shapes(site: Site, rows: Rows, order: Ints, longest: Ints, shapes: list[int]) -> Ints:
    if longest.max() > shapes[-1]:
        row = order[longest.argmax()]
        raise DataError(
            f"{site.subject(rows.sources[row], rows.ids[row])} has length {longest.max()}, and the "
            f"longest of batch.shapes is {shapes[-1]}; add a longer one, or set max_length"
        )
    chosen: Ints = np.array(shapes)[np.searchsorted(shapes, longest)]
    return chosen
