"""A job's data in one cache, as one worker sees it.

Workers prepare by each running `prepare` on its own. Those that share a cache divide the work
through its claims, so no one need hand it out, and a worker with a cache of its own fills that.
"""

import time
from collections.abc import Callable, Generator, Iterator
from functools import lru_cache, partial
from itertools import count, cycle
from typing import NamedTuple

from seqfeed_service.basics.activity import activity
from seqfeed_service.fields.tokenizers import forget_tokenizers
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.job.scope import scopes
from seqfeed_service.store.blocks import Block
from seqfeed_service.store.cache import Cache
from seqfeed_service.store.source import StoredSource
from seqfeed_service.store.units import Unit

# Linux allows a process 65,530 maps by default.
_OPEN_BLOCKS_MAX = 8192
# After this long, a claim's holder may be frozen, and its work is done a second time.
_PATIENCE_S = 10.0
_POLL_S = 0.02
_RECHECK_S = 5.0


class Progress(NamedTuple):
    done_bytes: int
    total_bytes: int


class _Chore(NamedTuple):
    key: str
    is_done: Callable[[], bool]
    do: Callable[[], object]


class Store:
    def __init__(self, cache: Cache, resolved: Resolved) -> None:
        self._cache = cache
        forget_tokenizers()
        open_block = lru_cache(_OPEN_BLOCKS_MAX)(self._open_block)
        self.sources = [StoredSource(cache, resolved, s, open_block) for s in scopes(resolved.job)]
        self._units = [unit for source in self.sources for unit in source.units]
        self._file_sets = [each for source in self.sources for each in source.file_sets]
        self._unchecked = cycle(self._file_sets)
        self._checked_at_s = time.monotonic()
        self._last_unit: Unit | None = None

    def prepare(self) -> Generator[Progress]:
        """Fill the cache. It yields after each block or so, to let the worker serve other jobs."""
        self._cache.sweep()
        total_bytes = sum(unit.size_bytes for unit in self._units)
        hashing = [_Chore(each.key, each.is_hashed, each.digests) for each in self._file_sets]
        for _ in self._share(hashing):
            yield Progress(0, total_bytes)
        yield from (Progress(done_bytes, total_bytes) for done_bytes in self._fill())
        indexing = [
            _Chore(
                key := each.index_key, partial(self._cache.has, "indexes", key), each.build_index
            )
            for each in self.sources
        ]
        for _ in self._share(indexing):
            yield Progress(total_bytes, total_bytes)
        self.close()

    def check_files(self) -> None:
        """Now and then, see whether the next few files have changed."""
        if time.monotonic() - self._checked_at_s > _RECHECK_S:
            for _ in range(min(len(self._file_sets), 8)):
                next(self._unchecked).check_unchanged()
            self._checked_at_s = time.monotonic()

    def close(self) -> None:
        """Let go of open files. The store stays usable."""
        for source in self.sources:
            source.intake.release()
        for unit in self._units:
            unit.close()

    def _open_block(self, unit: Unit, number: int) -> Block:
        # A unit that had to build a block again keeps its reader, for the block after it.
        if self._last_unit and self._last_unit is not unit:
            self._last_unit.close()
        self._last_unit = unit
        activity.tick()
        return unit.block(number)

    def _fill(self) -> Iterator[int]:
        """First take units that no one has begun, which saves reading twice. Then help others."""
        passed_bytes = 0
        begun: list[Unit] = []
        waiting: list[_Chore] = []

        def fill_unit(unit: Unit) -> Iterator[int]:
            for chore in self._chores(unit):
                if self._attempt(chore):
                    finished = sum(u.size_bytes for u in begun if u.count() and u is not unit)
                    yield passed_bytes + finished + unit.read_bytes
                else:
                    waiting.append(chore)
            unit.close()

        for unit in self._units:
            if any(self._chores(unit)):
                with self._cache.claim(unit.key) as mine:
                    if not mine:
                        begun.append(unit)
                        continue
                    yield from fill_unit(unit)
            passed_bytes += unit.size_bytes
        while begun:
            unit = begun.pop()
            yield from fill_unit(unit)
            passed_bytes += unit.size_bytes
        yield from (0 for _ in self._share(waiting))

    def _chores(self, unit: Unit) -> Iterator[_Chore]:
        """The blocks that are missing; while its end is not known, there is always one more."""
        for number in count():
            if (end := unit.count()) is not None and number >= end:
                return
            if not unit.has(number):
                is_done, build = partial(unit.has, number), partial(unit.build, number)
                yield _Chore(f"{unit.key}.{number}", is_done, build)

    def _attempt(self, chore: _Chore) -> bool:
        """False if another worker is on it."""
        with self._cache.claim(chore.key) as mine:
            if mine and not chore.is_done():
                chore.do()
            return mine

    def _share(self, chores: list[_Chore]) -> Iterator[None]:
        """Do the chores that no one else is on, and wait for the rest."""
        moved_at_s = time.monotonic()
        while chores:
            taken_by_others = []
            for chore in chores:
                if chore.is_done():
                    continue
                if self._attempt(chore):
                    yield
                else:
                    taken_by_others.append(chore)
            if len(taken_by_others) < len(chores):
                moved_at_s = time.monotonic()
            elif time.monotonic() - moved_at_s > _PATIENCE_S:
                taken_by_others.pop().do()
                yield
            else:
                time.sleep(_POLL_S)
                yield
            chores = taken_by_others
