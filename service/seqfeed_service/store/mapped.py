"""The blocks that a worker has mapped into memory."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from seqfeed_service.basics.activity import activity
from seqfeed_service.store.blocks import Block
from seqfeed_service.store.cache import Cache
from seqfeed_service.store.chores import Chore, share
from seqfeed_service.store.guard import Guard
from seqfeed_service.store.units import Unit

log = logging.getLogger(__name__)
Place = tuple[Unit, int]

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
        self._mapped: dict[Place, _Mapped] = {}
        self._refreshed_at_s = time.monotonic()
        self._has_warned = False

    def get(self, places: Sequence[Place]) -> list[Block]:
        """Missing blocks are built again, by this worker and any other that needs them too."""
        held = {}
        for place in places:
            if mapped := self._mapped.get(place):
                mapped.used, held[place] = True, mapped.block
        missing = [place for place in places if place not in held]
        # Building a block may evict others, so the cache must first know which are in use.
        may_evict = missing and not all(unit.is_stored(number) for unit, number in missing)
        if may_evict or time.monotonic() - self._refreshed_at_s > _REFRESH_S:
            self._refresh()
        if missing:
            held |= self._map(missing)
            self._warn_if_thrashing(list(held.values()))
        for block in held.values():
            self._guard.use(block.entry)
        return [held[place] for place in places]

    def forget(self) -> None:
        self._mapped.clear()

    def _map(self, places: list[Place]) -> dict[Place, Block]:
        blocks: dict[Place, Block] = {}

        def take(unit: Unit, number: int) -> None:
            blocks[unit, number] = unit.block(number)  # At once, before it can be evicted.
            self._cache.touch(unit.block_name(number))
            activity.tick()

        def take_if_there(unit: Unit, number: int) -> bool:
            if (unit, number) not in blocks and unit.is_stored(number):
                take(unit, number)
            return (unit, number) in blocks

        # What is there comes first, or building the rest might evict it.
        lacking = [place for place in places if not take_if_there(*place)]
        chores = [
            Chore(unit.block_name(n), partial(take_if_there, unit, n), partial(take, unit, n))
            for unit, n in lacking
        ]
        for _ in share(self._cache, chores):
            pass
        for unit, _ in groupby(unit for unit, _ in places):
            unit.close()
        self._mapped |= {place: _Mapped(block) for place, block in blocks.items()}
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
        size_bytes = sum(items.nbytes for block in blocks for items in block.items.values())
        limit = self._cache.limit_bytes()
        if limit is not None and size_bytes > limit and not self._has_warned:
            self._has_warned = True
            log.warning(
                "one window reads %d MB of blocks, and the cache may hold %d MB; raise "
                "--cache-size, or set a smaller shuffle_span on the source",
                size_bytes // 10**6,
                limit // 10**6,
            )
