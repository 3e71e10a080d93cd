"""`shuffle_span`: a shuffle that needs only a few blocks at a time."""

import numpy as np

from seqfeed_service.util.arrays import Ints, offsets_of
from seqfeed_service.util.hashing import permute, seed_of, shuffled


def permute_by_spans(start: int, stop: int, block_edges: Ints, span: int, seed: int) -> Ints:
    """Return the examples at the offsets `start` up to `stop` of an endless series of passes.

    Each pass shuffles the blocks, takes them `span` at a time, and shuffles their examples.
    """
    size, sizes, found = int(block_edges[-1]), np.diff(block_edges), []
    for pass_number in range(start // size, -(-stop // size)):
        blocks = shuffled(len(sizes), seed_of(seed, pass_number))
        edges = offsets_of(sizes[blocks])  # The shuffled blocks lie end to end.
        bounds = np.append(edges[:-1:span], size)
        wanted = np.clip(bounds, start - pass_number * size, stop - pass_number * size)
        for number in np.flatnonzero(np.diff(wanted)).tolist():
            low, high = bounds[number : number + 2].tolist()
            indices = np.arange(wanted[number], wanted[number + 1]) - low
            drawn = low + permute(indices, high - low, seed_of(seed, pass_number, number))
            owners = np.searchsorted(edges, drawn, "right") - 1
            found.append(block_edges[blocks[owners]] + drawn - edges[owners])
    return np.concatenate(found)
