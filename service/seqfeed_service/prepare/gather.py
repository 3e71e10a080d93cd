"""Gathers examples by their numbers in an index, from the blocks that hold them.

A prepared source has one index of all its kept examples. A streaming source makes one for each
window, of the few blocks that the window draws from. `index.py` describes the arrays.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from seqfeed_service.columns.column import Columns, concat
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import ColumnType
from seqfeed_service.job.shards import Shard
from seqfeed_service.prepare.blocks import Block
from seqfeed_service.util.arrays import Array, Ints, groups, inverse

_TABLE_BITS = 10


class Index(ABC):
    def __init__(self, types: dict[str, ColumnType], first_rows: Ints) -> None:
        """`first_rows` has the number of rows before each block, and at the end that of all."""
        self.types = types
        self.sequences = [name for name, each in types.items() if each.kind == "sequence"]
        self._first_rows = first_rows

    @property
    @abstractmethod
    def _arrays(self) -> dict[str, Array]: ...

    @abstractmethod
    def _blocks(self, numbers: list[int]) -> list[Block]: ...

    @abstractmethod
    def _holders_of(self, block: int) -> list[Shard]: ...

    @cached_property
    def kept_edges(self) -> Ints:
        """The index of each block's first kept example, and at the end the number of them all."""
        rows = self._arrays.get("rows")
        if rows is None:
            return self._first_rows
        return np.searchsorted(rows, self._first_rows.astype(rows.dtype))

    def groups(self, kept: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the id, first member and size of each of these groups of `concat.groups`."""
        offsets = self._arrays["groups"]
        return self._arrays["lines"][kept], offsets[kept], offsets[kept + 1] - offsets[kept]

    def ids(self, kept: Ints) -> Ints:
        return self._look_up("ids", kept)

    def extents(self, kept: Ints) -> Array:
        return self._arrays["extents"].take(kept, axis=0)

    def gather(self, kept: Ints, extents: Array, names: Sequence[str]) -> Columns:
        """Fetch fields of the examples `kept`. `extents` are what `self.extents` gave for them."""
        rows = self._look_up("rows", kept)
        owners = self._blocks_of(rows)
        touched = np.flatnonzero(np.bincount(owners))
        blocks = self._blocks(touched.tolist())
        for file in filter(None, (block.file for block in blocks)):
            file.guard.use(file)
        gathered: Columns = {}
        for name in names:
            memory = tuple(block.items[name] for block in blocks)
            forms = {
                (b.items[name].dtype, b.items[name].shape[1:], b.lacking[name]) for b in blocks
            }
            if blocks[0].kinds[name] == "sequence" and len(forms) == 1:
                # The usual case, with no work for each block: the index says where each row lies.
                (dtype, shape, specials), bases = forms.pop(), np.zeros(touched[-1] + 1, np.int64)
                bases[touched] = [block.addresses[name] for block in blocks]
                addresses, lengths = extents[:, self.sequences.index(name)].T.astype(np.int64, "C")
                if lacking := sum(map(len, specials)):
                    addresses -= lacking * (rows - self._first_rows[owners])
                    lengths -= lacking
                addresses *= dtype.itemsize * math.prod(shape)
                addresses += bases.take(owners)
                gathered[name] = Ragged(memory, addresses, lengths, dtype, shape).framed(*specials)
                continue
            shares = list(groups(owners))
            columns = [
                block.take(name, rows[own] - self._first_rows[number])
                for block, (number, own) in zip(blocks, shares, strict=True)
            ]
            gathered[name] = concat(columns).take(inverse(np.concatenate([o for _, o in shares])))
        return gathered

    def holders(self, kept: Ints) -> list[list[Shard]]:
        """Return, for each example, the files that its references know by number."""
        return list(map(self._holders_of, self._blocks_of(self._look_up("rows", kept)).tolist()))

    def _blocks_of(self, rows: Ints) -> Ints:
        """Find each row's block in a table, since a binary search takes several times as long."""
        owners: Ints = self._block_table.take(rows >> _TABLE_BITS)
        unsure = np.flatnonzero(owners < 0)
        owners[unsure] = np.searchsorted(self._first_rows, rows[unsure], "right") - 1
        return owners

    @cached_property
    def _block_table(self) -> Ints:
        """The block of each run of rows, or -1 where the run meets several."""
        runs = np.arange((self._first_rows[-1] >> _TABLE_BITS) + 2) << _TABLE_BITS
        blocks = np.searchsorted(self._first_rows, runs, "right") - 1
        return np.where(blocks[:-1] == blocks[1:], blocks[:-1], -1)

    def _look_up(self, key: str, kept: Ints) -> Ints:
        array = self._arrays.get(key)
        return kept if array is None else array.take(kept).astype(np.int64)
