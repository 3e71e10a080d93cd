"""Adds up what each round of a window holds of each source, over all ranks."""

from collections.abc import Mapping, Sequence

import numpy as np

from seqfeed.bundle import Tally
from seqfeed_service.batching.handing_out import Counted, HandingOut
from seqfeed_service.streaming.window import Streamed
from seqfeed_service.util.arrays import Ints, narrowed

_CELLS_MAX = 1 << 20  # With more rounds and sources than this, only those that occur are counted.


def tally_of(
    handing_out: HandingOut,
    fields: Sequence[str],
    names: Sequence[str],
    streamed: Mapping[int, Streamed],
    rounds: int,
    world_size: int,
) -> Tally:
    columns = [*handing_out.examples_and_draws(), *map(handing_out.tokens, fields)]
    # What is in no batch of this cut falls into the round before the first, or after the last.
    by_batches = {id(each.batches): each for each in columns}
    cells = {
        key: (each.batches // world_size + 1) * len(names) + each.sources
        for key, each in by_batches.items()
    }
    occurring = np.arange((rounds + 2) * len(names)) if rounds * len(names) < _CELLS_MAX else None
    if occurring is None:
        occurring = np.unique(np.concatenate(list(cells.values())))
        cells = {key: np.searchsorted(occurring, own) for key, own in cells.items()}

    def added_up(column: Counted) -> Ints:
        return np.bincount(cells[id(column.batches)], column.amounts, len(occurring))

    distinct = {id(each): each for each in columns}  # Most often, the draws are the examples.
    totals = {key: added_up(each) for key, each in distinct.items()}
    counts = np.column_stack([totals[id(each)] for each in columns]).astype(np.int64)
    own_rounds, sources = np.divmod(occurring - len(names), len(names))
    kept = (own_rounds >= 0) & (own_rounds < rounds) & counts.any(axis=1)
    return Tally(
        rounds=narrowed(own_rounds[kept]),
        sources=narrowed(sources[kept]),
        counts=narrowed(counts[kept]),
        fields=list(fields),
        sizes={names[n]: own.pass_size for n, own in streamed.items() if own.ends_pass},
        estimated_sizes={names[n]: own.pass_size for n, own in streamed.items()},
    )
