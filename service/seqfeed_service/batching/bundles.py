"""Divides each rank's batches into bundles of a size that travels well, and encodes them."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from seqfeed.bundle import Bundle, Tally
from seqfeed.net import wire
from seqfeed_service.protocol.tasks import EncodedBundle
from seqfeed_service.util.arrays import Array, Ints, offsets_of

# A bundle wakes several threads, which costs the trainer as much as dozens of batches do. But it
# must cross the link before the reader gives up on a silent connection.
BUNDLE_BYTES = 8 << 20


def encoded_bundles(
    whole: Bundle, firsts: Mapping[int, int], rounds: range, tally: Tally
) -> dict[int, list[EncodedBundle]]:
    """Return each rank's bundles. Its batches, one a round, start in `whole` at `firsts[rank]`.

    Large arrays go out as views of those in `whole`, and not as copies.
    """
    running = _running_bytes(whole)
    by_rank: dict[int, list[EncodedBundle]] = {}
    for rank, first in firsts.items():
        stop, shift = first + len(rounds), rounds.start - first
        count = int(running[stop] - running[first]) // BUNDLE_BYTES + 1
        wanted = np.linspace(running[first], running[stop], count + 1)[1:-1]
        edges = sorted({first, *np.searchsorted(running, wanted).tolist(), stop})
        by_rank[rank] = []
        for start, end in pairwise(edges):
            own = range(start + shift, end + shift)
            bundle = replace(whole.batches(start, end), tally=tally.of_rounds(own))
            encoded = EncodedBundle(own.start, own.stop, bundle.encode(), _examples(bundle))
            by_rank[rank].append(encoded)
    return by_rank


def _examples(bundle: Bundle) -> dict[str, int]:
    """Count examples by source for the coordinator, which does not look inside a bundle."""
    examples, names = bundle.segments or bundle, bundle.source_names
    is_real = examples.ids >= 0
    if len(names) == 1:
        counts = [int(np.count_nonzero(is_real))]
    else:
        counts = np.bincount(examples.sources[is_real]).tolist()
    return {name: count for name, count in zip(names, counts, strict=False) if count}


def _running_bytes(bundle: Bundle) -> Ints:
    """Estimate the size of the batches before each one, and then of all."""
    rows = offsets_of(bundle.rows)
    running = rows * 16
    for name, padded in bundle.sequences.items():
        running = running + bundle.item_starts[name] * padded.items[:1].nbytes
    for values in bundle.values.values():
        running = running + offsets_of(_sizes(values))[rows]
    if bundle.collated:
        sizes = [wire.size_bytes(wire.encode(each)) for each in bundle.collated]
        running = running + offsets_of(np.array(sizes))
    return running


def _sizes(values: Array) -> Array:
    if values.dtype != object:
        return np.full(len(values), values.itemsize)
    return np.array([len(value or ()) for value in values.tolist()], np.int64)
