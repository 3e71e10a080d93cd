"""All that a worker does for one job. The in-process route calls the same methods."""

from collections.abc import Callable, Generator, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

from seqfeed.cursor import Cursor
from seqfeed.protocol import Seat
from seqfeed_service.basics.faults import with_retries
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.job.settings import settle
from seqfeed_service.plan.slips import Built
from seqfeed_service.store.cache import Cache
from seqfeed_service.store.catalog import Catalog
from seqfeed_service.store.store import Progress
from seqfeed_service.window.builder import Builder
from seqfeed_service.window.site import Site

ResultT = TypeVar("ResultT")


class Workshop:
    def __init__(self, resolved: Resolved, cache: Cache) -> None:
        self.site = with_retries(lambda: Site(resolved, cache))
        self._preparing: Generator[Progress] | None = None
        self.is_prepared = False
        self.builder = lru_cache(maxsize=8)(self._make_builder)

    def prepare_some(self) -> Progress | Catalog:
        """Do the next few seconds' worth of preparing."""
        if not self.is_prepared and (progress := self._surely(self._advance)):
            return progress
        self.is_prepared = True
        return self.site.catalog

    def build(
        self, seat: Seat, window: bytes, part: int, parts: int, ranks: Sequence[int]
    ) -> Built:
        builder = partial(self.builder, seat.order, seat.per_step)
        return self._surely(lambda: builder().build(window, part, parts, seat.world_size, ranks))

    def answer(self, seat: Seat, question: str, cursor: Cursor) -> dict[str, Any]:
        builder = partial(self.builder, seat.order, seat.per_step)
        return self._surely(lambda: builder().answer(question, cursor))

    def close(self) -> None:
        if self._preparing:
            self._preparing.close()
        self.site.store.close()

    def _surely(self, work: Callable[[], ResultT]) -> ResultT:
        """Tries again if storage fails, or if an entry that the work read from was damaged."""
        return with_retries(lambda: self.site.store.guard.run(work, self._forget))

    def _forget(self) -> None:
        self.builder.cache_clear()  # Builders remember windows and arrangements.
        self.site.store.forget_entries()

    def _advance(self) -> Progress | None:
        # A generator that raised is over. A new one passes quickly over what is in the cache.
        preparing, self._preparing = self._preparing or self.site.prepare(), None
        progress = next(preparing, None)
        self._preparing = preparing
        return progress

    def _make_builder(self, order: str | None, per_step: int) -> Builder:
        return Builder(self.site, settle(self.site.job, Seat(None, 0, 1, per_step, order)))
