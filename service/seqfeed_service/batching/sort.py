"""Orders of rows by length."""

from collections.abc import Mapping, Sequence

import numpy as np

from seqfeed.errors import JobError
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows
from seqfeed_service.fields.limits import measured
from seqfeed_service.plan.window_plan import Arrangement
from seqfeed_service.util.arrays import Ints, order_by


def sort_keys(prepared: PreparedJob, rows: Rows, sort_by: Sequence[str] | None) -> list[Ints]:
    """Return keys that are compared in turn, and are greater for longer rows.

    Rows without a sequence field have no keys.
    """
    if sort_by:
        return [lengths_for(rows.lengths, name, "sort_by") for name in sort_by]
    padded = rows.padded_lengths()
    names = measured(prepared.sources[0].config, padded)
    lengths = [padded[name] for name in names if prepared.is_output(name)]
    if len(lengths) < 2:
        return lengths
    longest = np.maximum.reduce(lengths)
    # Among rows of one longest length, the difference runs one way, and among the next, back. So
    # a batch that spans both holds like rows, and neither field needs much padding.
    return [longest, (lengths[0] - lengths[1]) * ((longest & 1) * 2 - 1)]


def arrange(prepared: PreparedJob, rows: Rows, arrangement: Arrangement) -> Ints:
    """Return the order by length of rows that are given in drawn order. Ties keep stored order."""
    keys = sort_keys(prepared, rows, arrangement.sort_by)
    if arrangement.order == "sorted_reverse":
        keys = [-key for key in keys]
    elif arrangement.order == "laplace":
        count = max(len(rows) // (arrangement.bin or 1), 2)
        bins = np.repeat(np.arange(count), np.diff(np.arange(count + 1) * len(rows) // count))
        keys = [bins, *(key * (1 - bins % 2 * 2) for key in keys)]
    stored = order_by(rows.sources, rows.ids)
    return stored[order_by(*(key[stored] for key in keys))] if keys else stored


def check_arranged(prepared: PreparedJob, rows: Rows, arrangement: Arrangement) -> None:
    """Raise a JobError if transforms changed lengths so that the rows are no longer in order."""
    keys = sort_keys(prepared, rows, arrangement.sort_by)
    # The default key's second half only saves padding; the order is by the longest field.
    keys = keys if arrangement.sort_by else keys[:1]
    sign = 1 if arrangement.order == "sorted" else -1
    if keys and len(misplaced := np.flatnonzero(np.diff(order_by(*(sign * k for k in keys))) != 1)):
        row = int(misplaced[0])
        raise JobError(
            f"order {arrangement.order!r} cannot be kept: a transform changed lengths, near "
            f"{prepared.subject(rows, row)}, and the epoch has several windows. "
            'Make it a [[prepare]] function or give it stage = "row", or raise batch.window to '
            'the epoch\'s size, or use order = "laplace" or "stored"'
        )


def lengths_for(lengths: Mapping[str, Ints], name: str, key: str) -> Ints:
    if name not in lengths:
        raise JobError(
            f"{key} names {name!r}, whose length is not known when it is needed; make the field in "
            "a [[prepare]] function"
        )
    return lengths[name]
