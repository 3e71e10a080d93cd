"""The stream built in the caller, with no sockets: the reference for every other route."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

from seqfeed.cursor import Cursor
from seqfeed.protocol import Delivery, Opened, Seat
from seqfeed_service.job.resolve import resolve
from seqfeed_service.job.settings import settle
from seqfeed_service.launch.progress import ProgressBars
from seqfeed_service.plan.resume import resume
from seqfeed_service.plan.route import Part, route
from seqfeed_service.plan.slips import Slip, slips
from seqfeed_service.store.cache import Cache
from seqfeed_service.store.catalog import Catalog
from seqfeed_service.window.workshop import Workshop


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
            for note in result.notes():
                warnings.warn(note, stacklevel=3)
        except BaseException:
            self.close()
            raise
        self.seek(Cursor())

    def seek(self, cursor: Cursor, *, allow_changes: bool = False) -> None:
        self._resumed = resume(
            self._stream, cursor, self._seat.world_size, allow_changes=allow_changes
        )
        self._route: Iterator[Part] = route(
            self._stream, self._resumed.position, self._resumed.cursor
        )
        self._part = next(self._route)
        self._slips: list[Slip] = []

    def opened(self) -> Opened:
        resumed = self._resumed
        return Opened(0, 0, resumed.cursor.pack(), resumed.starts_new_step, resumed.warnings)

    def next(self) -> Delivery:
        if not self._slips:
            part, seat = self._part, self._seat
            built = self.workshop.build(
                seat, part.window, part.number, part.count_in_window, [seat.rank]
            )
            parcels, cursor = built.parcels[seat.rank], self._resumed.cursor
            self._slips = slips(part, built.total, built.digest, parcels, cursor, seat.world_size)
            self._part = next(self._route)
        return self._slips.pop(0).addressed(0, 0)

    def ask(self, question: str, cursor: Cursor) -> dict[str, Any]:
        return self.workshop.answer(self._seat, question, cursor)

    def close(self) -> None:
        self.workshop.close()
