"""Describes the lengths of a source's kept examples, or of its sample, from the index alone."""

from collections import Counter
from typing import Any

import numpy as np

from seqfeed_service.prepare.source import Source
from seqfeed_service.util.arrays import Array, Ints

_EXAMPLES_AT_ONCE = 1 << 20
_BINS_MAX = 10


def source_lengths(source: Source, kept: int) -> dict[str, dict[str, Any]]:
    counts = {field: Counter[int]() for field in source.index.sequences}
    for start in range(0, kept if counts else 0, _EXAMPLES_AT_ONCE):
        examples = np.arange(start, min(start + _EXAMPLES_AT_ONCE, kept))
        for field, lengths in zip(counts, _lengths(source, examples).T, strict=True):
            distinct, times = np.unique(lengths, return_counts=True)
            counts[field].update(dict(zip(distinct.tolist(), times.tolist(), strict=True)))
    masks = source.config.job.loss_masks
    found = {field: _describe(own) for field, own in counts.items() if own and field not in masks}
    for field, lazy in source.fields.lazy.items():
        if field in found and lazy.rate:
            found[field] |= {"rate": lazy.rate, "seconds": found[field]["mean"] * kept / lazy.rate}
    return found


def _lengths(source: Source, examples: Ints) -> Array:
    """Return a column for each field. A group's length is its members' sum, before any edits."""
    if not source.config.grouped:
        return source.index.extents(examples)[:, :, 1]
    _, firsts, sizes = source.index.groups(examples)
    members = source.index.extents(np.arange(firsts[0], firsts[-1] + sizes[-1]))[:, :, 1]
    return np.add.reduceat(members, firsts - firsts[0], dtype=np.int64)


def _describe(counts: Counter[int]) -> dict[str, Any]:
    lengths, times = np.array(sorted(counts.items()), np.int64).T
    running = times.cumsum()
    median, p99 = lengths[np.searchsorted(running, running[-1] * np.array([0.5, 0.99]))].tolist()
    return {
        "min": int(lengths[0]),
        "median": median,
        "mean": float(lengths @ times / running[-1]),
        "p99": p99,
        "max": int(lengths[-1]),
        "histogram": _histogram(lengths, times, p99),
    }


def _histogram(lengths: Ints, times: Ints, p99: int) -> list[dict[str, int]]:
    """Make equal bins up to `p99`, and one for the rest, so that no outlier flattens them."""
    least, most = int(lengths[0]), int(lengths[-1])
    width = (p99 - least) // (_BINS_MAX - 1) + 1
    starts = [start for start in range(least, p99 + width + 1, width) if start <= most]
    ends = [start - 1 for start in starts[1:]] + [most]
    totals = np.bincount(np.searchsorted(ends, lengths), times, len(starts))
    return [
        {"from": start, "to": end, "count": int(total)}
        for start, end, total in zip(starts, ends, totals, strict=True)
    ]
