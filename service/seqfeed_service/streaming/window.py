"""The index of the few blocks that one window draws from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from seqfeed_service.columns.types import ColumnType
from seqfeed_service.job.shards import Shard
from seqfeed_service.prepare.blocks import Block, merge_types
from seqfeed_service.prepare.gather import Index
from seqfeed_service.streaming.blocks import StreamedBlock
from seqfeed_service.streaming.series import Cycle, CycleStart, Series, Slot
from seqfeed_service.util.arrays import Array, Ints, offsets_of, ranges


class WindowIndex(Index):
    """It holds its blocks in memory, so they may leave the cache while it is in use."""

    def __init__(self, blocks: Sequence[StreamedBlock]) -> None:
        self.blocks = blocks
        types: dict[str, ColumnType] = {}
        for each in blocks:
            types = merge_types(types, each.types, each.path)
        super().__init__(types, offsets_of(np.array([each.block.rows for each in blocks])))
        none = np.zeros(0, np.int64)
        rows, ids = [none], [none]
        extents = [np.zeros((0, len(self.sequences), 2), np.uint32)]
        for each, first_row in zip(blocks, self._first_rows.tolist(), strict=False):
            if each.facts.kept:
                # Without declared fields, files may have their columns in different orders.
                own = [name for name in each.types if name in self.sequences]
                extents.append(each.extents[:, [own.index(name) for name in self.sequences]])
                rows.append(each.rows.astype(np.int64) + first_row)
                ids.append(each.ids)
        joined: dict[str, list[Array]] = {"rows": rows, "ids": ids, "extents": extents}
        self._joined = {name: np.concatenate(each) for name, each in joined.items()}

    @property
    def _arrays(self) -> dict[str, Array]:
        return self._joined

    def _blocks(self, numbers: list[int]) -> list[Block]:
        return [self.blocks[number].block for number in numbers]

    def _holders_of(self, block: int) -> list[Shard]:
        return self.blocks[block].holders


class Streamed(NamedTuple):
    """What a window takes of one streaming source."""

    listed_in: WindowIndex
    kept: Ints  # These are its examples' numbers in that index, in drawn order.
    passes: Ints
    # The blocks whose last example it takes. Each block is among those of one window a pass.
    finished: list[StreamedBlock]
    cycles: Sequence[Cycle]
    pass_size: int  # How many examples a pass has. It is an estimate, unless the window ends one.

    @property
    def ends_pass(self) -> bool:
        return any(cycle.ends_pass for cycle in self.cycles)

    def cycle_at(self, offset: int) -> CycleStart:
        """Return the cycle that holds an offset, or the one from which it is reached."""
        holding = (each.start for each in self.cycles if offset in each.offsets)
        return next(holding, self.cycles[-1].following)

    def picked(self, which: Ints, drawn_before: int) -> "Streamed":
        """Keep only these examples. The offsets below `drawn_before` have been in a window."""
        new = [cycle for cycle in self.cycles if cycle.offsets.stop > drawn_before]
        slots = {slot for cycle in new for slot in cycle.slots}
        finished = [block for block in self.finished if block.slot in slots]
        return self._replace(kept=self.kept[which], passes=self.passes[which], finished=finished)


def streamed(
    series: Series, cycles: Sequence[Cycle], offsets: range, blocks: Mapping[Slot, StreamedBlock]
) -> Streamed:
    """Find the examples at `offsets`, which lie in these cycles."""
    index = WindowIndex(list(blocks.values()))
    counts = np.array([each.facts.kept for each in blocks.values()])
    firsts, numbers = offsets_of(counts), {slot: number for number, slot in enumerate(blocks)}
    kept, passes, finished = [], [], []
    for cycle in cycles:
        slots = [slot for slot in cycle.slots if slot in blocks]
        own = np.array([numbers[slot] for slot in slots])
        taken = cycle.overlap(offsets)
        if taken:
            kept.append(ranges(firsts[own], counts[own])[series.order(cycle, taken)])
            passes.append(np.full(len(taken), cycle.start.pass_number))
        if cycle.offsets.stop <= offsets.stop:
            finished += [blocks[slot] for slot in slots]
    drawn = np.concatenate(kept), np.concatenate(passes)
    return Streamed(index, *drawn, finished, cycles, _pass_size(series, cycles))


def _pass_size(series: Series, cycles: Sequence[Cycle]) -> int:
    cycle = next((each for each in reversed(cycles) if each.ends_pass), cycles[-1])
    units_read = series.filled(cycle.start).units_begun - len(cycle.slots)
    share_read = (units_read + sum(each.share_read for each in cycle.blocks)) / series.units
    so_far = cycle.offsets.stop - cycle.start.pass_offset
    # A file that is small enough to have been read whole, and closed, shows no share.
    share_read = share_read or len(cycle.slots) / series.units
    return so_far if cycle.ends_pass else max(round(so_far / share_read), so_far + 1)
