"""`unique`: finds the records that repeat an earlier one, from a hash of each.

A block's summary keeps 64 bits for each example. They are compared a share of all hashes at a time,
so a large search takes under four bytes of memory for each example. Among a billion, the chance
that even one is wrongly taken for a repeat is 3%.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Array, Mask
from seqfeed_service.util.hashing import scramble, seed_of

REPEATED = "repeats an earlier record"
HASHES_AT_ONCE = 1 << 22
_SHARES_MAX = 32


def record_hashes(by_column: Sequence[Array]) -> Array:
    """Combine the columns' hashes in order, so a pair and its reverse are two records."""
    return scramble(seed_of("unique"), *by_column)


def repeats(by_block: Callable[[], Iterable[Array]], count: int) -> Mask:
    """Return which of `count` hashes equal an earlier one. `by_block` yields them all, in order."""
    is_repeat = np.ones(count, bool)
    shares = min(-(-count // HASHES_AT_ONCE), _SHARES_MAX)
    for share in range(shares):
        hashes, rows, first = [], [], 0
        for block in by_block():
            own = np.flatnonzero(block % np.uint64(shares) == share)
            # A record that a corpus has a million times would else all land in one share.
            distinct, firsts = np.unique(block[own], return_index=True)
            hashes.append(distinct)
            rows.append(own[firsts] + first)
            first += len(block)
            activity.tick()
        is_repeat[np.concatenate(rows)[np.unique(np.concatenate(hashes), return_index=True)[1]]] = 0
    return is_repeat
