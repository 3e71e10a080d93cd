"""The lengths of a source's kept examples, from its index: all of them, with nothing decoded."""

from collections import Counter
from typing import Any

import numpy as np

from seqfeed_service.basics.arrays import Array, Ints
from seqfeed_service.store.source import StoredSource

_EXAMPLES_AT_ONCE = 1 << 20
_BINS_MAX = 10


def source_lengths(source: StoredSource, kept: int) -> dict[str, dict[str, Any]]:
    counts = {field: Counter[int]() for field in source.sequences}
    for start in range(0, kept if counts else 0, _EXAMPLES_AT_ONCE):
        examples = np.arange(start, min(start + _EXAMPLES_AT_ONCE, kept))
        for field, lengths in zip(counts, _lengths(source, examples).T, strict=True):
            found, times = np.unique(lengths, return_counts=True)
            counts[field].update(dict(zip(found.tolist(), times.tolist(), strict=True)))
    return {field: _describe(each) for field, each in counts.items() if each}


def _lengths(source: StoredSource, examples: Ints) -> Array:
    """Those of a fixed group are its members' together, before any edits at the joints."""
    if not source.scope.grouped:
        return source.spans(examples)[:, :, 1]
    _, firsts, sizes = source.groups(examples)
    members = source.spans(np.arange(firsts[0], firsts[-1] + sizes[-1]))[:, :, 1]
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
    """Equal bins up to `p99`, and one for the rest, so that an outlier does not flatten them."""
    least, most = int(lengths[0]), int(lengths[-1])
    width = (p99 - least) // (_BINS_MAX - 1) + 1
    starts = [start for start in range(least, p99 + width + 1, width) if start <= most]
    ends = [start - 1 for start in starts[1:]] + [most]
    totals = np.bincount(np.searchsorted(ends, lengths), times, len(starts))
    return [
        {"from": start, "to": end, "count": int(total)}
        for start, end, total in zip(starts, ends, totals, strict=True)
    ]
