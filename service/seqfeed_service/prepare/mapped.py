"""The blocks that a worker has mapped into memory."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from seqfeed_service.cache.cache import Cache
from seqfeed_service.cache.claims import SharedWork, WorkItem
from seqfeed_service.cache.guard import Guard
from seqfeed_service.prepare.blocks import Block
from seqfeed_service.prepare.units import Unit
from seqfeed_service.util.activity import activity

log = logging.getLogger(__name__)
BlockId = tuple[Unit, int]

# Linux allows a process 65,530 maps by default.
_MAPPED_MAX = 8192
_REFRESH_S = 2.0


@dataclass
class _Mapped:
    block: Block
    used: bool = True


class MappedBlocks:
    def __init__(self, cache: Cache, guard: Guard) -> None:
        self._cache = cache
        self._guard = guard
        self._mapped: dict[BlockId, _Mapped] = {}
        self._refreshed_at_s = time.monotonic()
        self._has_warned = False

    def get(self, block_ids: Sequence[BlockId]) -> list[Block]:
        """Return the blocks.

        Missing ones are built again, together with any worker that needs them.
        """
        held = {}
        for block_id in block_ids:
            if mapped := self._mapped.get(block_id):
                mapped.used, held[block_id] = True, mapped.block
        missing = [block_id for block_id in block_ids if block_id not in held]
        # Building a block may evict others, so the cache must first know which are in use.
        may_evict = missing and not all(unit.is_stored(number) for unit, number in missing)
        if may_evict or time.monotonic() - self._refreshed_at_s > _REFRESH_S:
            self._refresh()
        if missing:
            held |= self._map(missing)
            self._warn_if_thrashing(list(held.values()))
        for block in held.values():
            self._guard.use(block.entry)
        return [held[block_id] for block_id in block_ids]

    def forget(self) -> None:
        self._mapped.clear()

    def _map(self, block_ids: list[BlockId]) -> dict[BlockId, Block]:
        blocks: dict[BlockId, Block] = {}

        def take(unit: Unit, number: int) -> None:
            blocks[unit, number] = unit.block(number)  # At once, before it can be evicted.
            self._cache.touch(unit.block_name(number))
            activity.tick()

        def take_if_there(unit: Unit, number: int) -> bool:
            if (unit, number) not in blocks and unit.is_stored(number):
                take(unit, number)
            return (unit, number) in blocks

        # What is there comes first, or building the rest might evict it.
        lacking = [block_id for block_id in block_ids if not take_if_there(*block_id)]
        items = [
            WorkItem(unit.block_name(n), partial(take_if_there, unit, n), partial(take, unit, n))
            for unit, n in lacking
        ]
        SharedWork(self._cache, items).finish()
        for unit, _ in groupby(unit for unit, _ in block_ids):
            unit.close()
        self._mapped |= {block_id: _Mapped(block) for block_id, block in blocks.items()}
        while len(self._mapped) > _MAPPED_MAX:
            del self._mapped[next(iter(self._mapped))]
        return blocks

    def _refresh(self) -> None:
        """Tell the cache which blocks are in use. Let go of evicted ones, to free their space."""
        self._refreshed_at_s = time.monotonic()
        for (unit, number), mapped in list(self._mapped.items()):
            name = unit.block_name(number)
            if mapped.used:
                mapped.used = False
                self._cache.touch(name)
            elif not self._cache.has("blocks", name):
                del self._mapped[unit, number]

    def _warn_if_thrashing(self, blocks: list[Block]) -> None:
        size_bytes = sum(block.entry.size_bytes for block in blocks)
        limit = self._cache.limit_bytes()
        if limit is not None and size_bytes > limit and not self._has_warned:
            self._has_warned = True
            log.warning(
                "one window reads %d MB of blocks, and the cache may hold %d MB; raise "
                "--cache-size, or set a smaller shuffle_span on the source",
                size_bytes // 10**6,
                limit // 10**6,
            )
