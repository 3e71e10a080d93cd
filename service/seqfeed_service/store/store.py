"""A job's data in one cache, as one worker sees it.

Workers prepare by each running `prepare` on its own. Those that share a cache divide the work
through its claims, so no one need hand it out, and a worker with a cache of its own fills that.
"""

import time
from collections.abc import Generator, Iterator
from functools import partial
from itertools import count, cycle, islice
from typing import NamedTuple

from seqfeed_service.fields.tokenizers import forget_tokenizers
from seqfeed_service.job.remote import is_url
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.job.scope import scopes
from seqfeed_service.store.cache import Cache
from seqfeed_service.store.chores import Chore, attempt, share
from seqfeed_service.store.guard import Guard
from seqfeed_service.store.mapped import MappedBlocks
from seqfeed_service.store.source import StoredSource
from seqfeed_service.store.units import Unit

_RECHECK_S = 5.0
_RECHECK_BUDGET_S = 0.01


class Progress(NamedTuple):
    done_bytes: int
    total_bytes: int


class Store:
    def __init__(self, cache: Cache, resolved: Resolved) -> None:
        self._cache = cache
        forget_tokenizers()
        self.guard = Guard()
        self._mapped = MappedBlocks(cache, self.guard)
        self.sources = [
            StoredSource(cache, resolved, scope, self._mapped, self.guard)
            for scope in scopes(resolved.job)
        ]
        self._units = [unit for source in self.sources for unit in source.units]
        self._file_sets = [each for source in self.sources for each in source.file_sets]
        # Remote files are checked only when read, so a job in the cache outlives an outage.
        local = [
            (each, path) for each in self._file_sets for path in each.paths if not is_url(path)
        ]
        self._unchecked, self._local_files = cycle(local), len(local)
        self._checked_at_s = time.monotonic()

    def prepare(self) -> Generator[Progress]:
        """Fill the cache. It yields after each block or so, to let the worker serve other jobs."""
        self._cache.sweep()
        total_bytes = sum(unit.size_bytes for unit in self._units)
        for source in self.sources:
            source.units[0].glance()
        hashing = [Chore(each.key, each.is_hashed, each.digests) for each in self._file_sets]
        for _ in share(self._cache, hashing):
            yield Progress(0, total_bytes)
        yield from (Progress(done_bytes, total_bytes) for done_bytes in self._fill())
        indexing = [
            Chore(key := each.index_key, partial(self._cache.has, "indexes", key), each.build_index)
            for each in self.sources
        ]
        for _ in share(self._cache, indexing):
            yield Progress(total_bytes, total_bytes)
        self.close()

    def check_files(self) -> None:
        """Now and then, see whether the next few files have changed."""
        if time.monotonic() - self._checked_at_s > _RECHECK_S:
            deadline_s = time.monotonic() + _RECHECK_BUDGET_S
            for files, path in islice(self._unchecked, self._local_files):
                files.check_unchanged(path)
                if time.monotonic() > deadline_s:
                    break
            self._checked_at_s = time.monotonic()

    def forget_entries(self) -> None:
        """Let go of all that is mapped, so that it is read or built again."""
        self._mapped.forget()
        for source in self.sources:
            source.forget_index()

    def close(self) -> None:
        """Let go of open files. The store stays usable."""
        for source in self.sources:
            source.intake.release()
        for unit in self._units:
            unit.close()

    def _fill(self) -> Iterator[int]:
        """First take units that no one has begun, which saves reading twice. Then help others."""
        passed_bytes = 0
        begun: list[Unit] = []
        waiting: list[Chore] = []

        def fill_unit(unit: Unit) -> Iterator[int]:
            for chore in self._chores(unit):
                if attempt(self._cache, chore):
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
        yield from (passed_bytes for _ in share(self._cache, waiting))

    def _chores(self, unit: Unit) -> Iterator[Chore]:
        """The blocks that are missing; while its end is not known, there is always one more."""
        for number in count():
            if (end := unit.count()) is not None and number >= end:
                return
            if not unit.has(number):
                is_done, build = partial(unit.has, number), partial(unit.build, number)
                yield Chore(unit.block_name(number), is_done, build)
