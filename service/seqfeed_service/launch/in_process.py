"""The stream built in the caller, with no sockets: the reference for every other route."""

import os
from typing import Any, NamedTuple

from seqfeed.cursor import Cursor
from seqfeed.protocol import Delivery, Opened, Seat
from seqfeed_service.job.resolve import resolve
from seqfeed_service.job.settings import settle
from seqfeed_service.launch.progress import ProgressBars
from seqfeed_service.plan.bounds import following_position
from seqfeed_service.plan.resume import resume
from seqfeed_service.plan.route import Part, first_part, part_after
from seqfeed_service.plan.slips import slips
from seqfeed_service.store.cache import Cache
from seqfeed_service.store.catalog import Catalog
from seqfeed_service.window.workshop import Workshop


class _Built(NamedTuple):
    """It is replaced as a whole, so that an interrupted build leaves the feed where it was."""

    part: Part
    left: list[Delivery] | None  # From the one that was given last. None until the part is built.


class InProcessFeed:
    def __init__(
        self, job: str | os.PathLike[str], cache: str | os.PathLike[str] | None, seat: Seat
    ) -> None:
        resolved = resolve(job)
        self.per_step = settle(resolved.job, seat).rules.per_step
        self._seat = seat._replace(per_step=self.per_step)
        self.workshop = Workshop(resolved, Cache(cache))
        try:
            with ProgressBars() as bars:
                while not isinstance(result := self.workshop.prepare_some(), Catalog):
                    bars.show({resolved.name: result})
            self._stream = self.workshop.builder(seat.order, self.per_step).stream
        except BaseException:
            self.close()
            raise
        self.seek(Cursor())

    def seek(self, cursor: Cursor, *, allow_changes: bool = False) -> None:
        stream, world_size = self._stream, self._seat.world_size
        with following_position():
            self._resumed = resumed = resume(
                stream, cursor, world_size, allow_changes=allow_changes
            )
            self._built = _Built(first_part(stream, resumed.position, resumed.cursor), None)

    def opened(self) -> Opened:
        resumed = self._resumed
        outcome = (resumed.cursor.pack(), resumed.starts_new_step, resumed.warnings)
        return Opened(0, 0, *outcome, self._stream.warnings)

    def next(self, after: Delivery | None) -> Delivery:
        part, left = self._built
        if left and left[0] is after:
            left = left[1:]
        if left == []:
            with following_position():
                part = part_after(self._stream, part)
        self._built = built = _Built(part, left or self._build(part))
        assert built.left
        return built.left[0]

    def ask(self, question: str, cursor: Cursor) -> dict[str, Any]:
        return self.workshop.answer(self._seat, question, cursor)

    def close(self) -> None:
        self.workshop.close()

    def _build(self, part: Part) -> list[Delivery]:
        seat, cursor = self._seat, self._resumed.cursor
        built = self.workshop.build(
            seat, part.window, part.number, part.count_in_window, [seat.rank]
        )
        parcels = built.parcels[seat.rank]
        own = slips(part, built.total, built.digest, parcels, cursor, seat.world_size)
        return [slip.addressed(0, 0) for slip in own]
