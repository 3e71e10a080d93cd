"""Turns a task into its result."""

import traceback
from typing import Any

from seqfeed.codec import Frame
from seqfeed.cursor import Cursor
from seqfeed.errors import Error, Unavailable
from seqfeed.protocol import Seat
from seqfeed_service.basics.activity import activity
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.store.cache import Cache
from seqfeed_service.store.catalog import Catalog
from seqfeed_service.tasks import UNDEFINED, Assign, Broke, Done
from seqfeed_service.window.workshop import Workshop


class Runner:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._incarnation = 0
        self._workshops: dict[str, Workshop] = {}

    def run(self, task: Assign) -> Done | Broke:
        activity.tick()
        if task.incarnation != self._incarnation:  # A new coordinator may have other jobs.
            self.close()
            self._incarnation = task.incarnation
        try:
            if task.payload and task.stream not in self._workshops:
                resolved = Resolved.unpack(bytes(task.payload[0]))
                self._workshops[task.stream] = Workshop(resolved, self._cache)
            workshop = self._workshops.get(task.stream)
            if workshop is None or not (workshop.is_prepared or task.kind == "prepare"):
                return Broke(task.incarnation, task.task, UNDEFINED, "")
            return Done(task.incarnation, task.task, *_perform(workshop, task))
        except Error as fault:
            return Broke(task.incarnation, task.task, type(fault).__name__, str(fault))
        except MemoryError:
            text = "a worker ran out of memory; use fewer workers or a smaller batch.window"
            return Broke(task.incarnation, task.task, Unavailable.__name__, text)
        except Exception:
            text = f"a worker failed unexpectedly; please report this:\n{traceback.format_exc()}"
            return Broke(task.incarnation, task.task, "Error", text)

    def close(self) -> None:
        while self._workshops:
            self._workshops.popitem()[1].close()


def _perform(workshop: Workshop, task: Assign) -> tuple[dict[str, Any], list[Frame]]:
    args = task.args
    if task.kind == "prepare":
        result = workshop.prepare_some()
        if isinstance(result, Catalog):
            return {"catalog": result.pack()}, []
        return {"progress": result}, []
    seat = Seat(task.stream, 0, args["world_size"], args["per_step"], args["order"])
    if task.kind == "ask":
        return workshop.answer(seat, args["question"], Cursor.unpack(args["cursor"])), []
    built = workshop.build(seat, args["window"], args["part"], args["parts"], args["ranks"])
    parcels = [(rank, parcel) for rank, own in built.parcels.items() for parcel in own]
    listed = [
        (rank, parcel.first, parcel.stop, len(parcel.frames), parcel.examples)
        for rank, parcel in parcels
    ]
    frames = [frame for _, parcel in parcels for frame in parcel.frames]
    return {"total": built.total, "digest": built.digest, "parcels": listed}, frames
