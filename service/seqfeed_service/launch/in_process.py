"""The stream built in the caller, with no sockets: the reference for every other feed."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from seqfeed.net.protocol import Delivery, Opened, ReaderSpec
from seqfeed.state import Position
from seqfeed_service.batching.executor import JobExecutor
from seqfeed_service.cache.cache import Cache
from seqfeed_service.job.load import FileOrDict
from seqfeed_service.job.overrides import Overrides
from seqfeed_service.job.resolve import ResolvedJob, resolve
from seqfeed_service.job.settings import outline_of, stream_settings
from seqfeed_service.launch.progress import ProgressBars
from seqfeed_service.plan.bounds import following_position
from seqfeed_service.plan.resume import resume
from seqfeed_service.plan.route import Part, first_part, part_after
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.protocol.deliveries import opened, pending_deliveries
from seqfeed_service.streaming.ledger import NotKnown


class _Built(NamedTuple):
    """Where the feed stands. It is replaced as a whole, so an interrupted build changes nothing."""

    part: Part | None  # It is None until the blocks of the first window have been read.
    # The part's deliveries from the one that was given last, or None until it is built.
    left: list[Delivery] | None
    carrying: bytes = b""


class InProcessFeed:
    def __init__(
        self,
        job: FileOrDict | ResolvedJob,
        cache: str | os.PathLike[str] | None,
        spec: ReaderSpec,
        shared_cache: str | os.PathLike[str] | None = None,
        overrides: Overrides | None = None,
    ) -> None:
        resolved = resolve(job, overrides)
        self.per_step = stream_settings(resolved.job, spec).batch.per_step
        self.outline = outline_of(resolved.job, self.per_step)
        self._spec = spec._replace(per_step=self.per_step)
        self.executor = JobExecutor(resolved, Cache(cache, shared_cache))
        try:
            with ProgressBars() as bars:
                while not isinstance(result := self.executor.prepare_some(), Catalog):
                    bars.show({resolved.name: result})
            builder = self.executor.builder(spec.order, self.per_step)
            self._stream, self._planned = builder.stream, builder.planned
        except BaseException:
            self.close()
            raise
        self.seek(Position())

    def seek(
        self, position: Position, *, allow_changes: bool = False, counts_only: bool = False
    ) -> None:
        stream, world_size = self._stream, self._spec.world_size
        with following_position():
            resumed = self._planned(
                lambda: resume(stream, position, world_size, allow_changes=allow_changes)
            )
            self._resumed, self._counts_only, self._built = resumed, counts_only, _Built(None, None)
            with suppress(NotKnown):  # A state may be loaded next, so nothing is read yet.
                self._built = _Built(self._first_part(), None)

    def opened(self) -> Opened:
        return opened(self._stream, self._resumed)

    def next(self, after: Delivery | None) -> Delivery:
        part, left, carrying = self._built
        if left and left[0] is after:
            left = left[1:]
        with following_position():
            if part is None:
                part = self._planned(self._first_part)
            elif left == []:
                part = self._planned(partial(part_after, self._stream, part, carrying))
        self._built = built = _Built(part, left, carrying) if left else self._build(part)
        assert built.left
        return built.left[0]

    def ask(self, question: str, position: Position, argument: bytes = b"") -> dict[str, Any]:
        return self.executor.answer(self._spec, question, position, argument)._asdict()

    def report(self, progress: Callable[[], bytes]) -> None:
        """There is no status to tell."""

    def close(self) -> None:
        self.executor.close()

    def _first_part(self) -> Part:
        return first_part(self._stream, self._resumed.plan, self._resumed.position)

    def _build(self, part: Part) -> _Built:
        spec, position = self._spec, self._resumed.position
        wanted = (part.plan, part.number, part.count_in_window, [spec.rank])
        built = self.executor.build(spec, *wanted, self._counts_only)
        pending = pending_deliveries(part, built, spec.rank, spec.world_size, position)
        return _Built(part, [each.delivery for each in pending], built.carrying)
