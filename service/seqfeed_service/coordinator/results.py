"""What follows when a task ends: with a result, with an error, or lost."""

import logging
from itertools import islice

from seqfeed import errors
from seqfeed.codec import size_bytes
from seqfeed.errors import DataError, Error, Unavailable
from seqfeed_service.coordinator import admission
from seqfeed_service.coordinator.crew import Crew, Finished, Loss, Member
from seqfeed_service.coordinator.shelf import Shelf
from seqfeed_service.coordinator.work import Build, Question, Served, Task
from seqfeed_service.plan.slips import Packed
from seqfeed_service.tasks import UNDEFINED, Broke, Done

log = logging.getLogger(__name__)
_FAILED_ON_MAX = 2
_GROWTH_KEPT = 0.9  # Of the estimate, when a build turns out smaller.


def on_done(crew: Crew, shelf: Shelf, served: Served, finished: Finished, done: Done) -> None:
    member, task, took_s = finished
    try:
        if isinstance(task.work, Served):
            admission.on_prepared(crew, member, served, done)
        elif isinstance(task.work, Question):
            task.work.answer = done.result
        elif isinstance(task.work, Build):
            member.is_slow = took_s > served.overdue_s
            if task.ranks:
                _shelve(shelf, served, task.work, task, done)
                served.build_times_s.append(took_s)
                if task.rival:
                    task.rival.ranks, task.rival.size_bytes = frozenset(), 0
    except (ValueError, TypeError, LookupError) as fault:
        admission.refuse(member, served, Error(f"its result is malformed: {fault!r:.200}"))


def on_broke(crew: Crew, served: Served, member: Member, task: Task, broke: Broke) -> None:
    work, error = task.work, errors.rebuild(broke.kind, broke.text)
    _leave_to_rival(task)
    if broke.kind == UNDEFINED:
        member.defined.discard(task.stream)
        member.ready.discard(task.stream)
    elif isinstance(work, Served):
        admission.on_unprepared(crew, member, work, error)
    elif _still_counts(task):
        work.failed_on.add(member.name)
        others = any(each.name not in work.failed_on for each in crew.able(served.name, work))
        if isinstance(error, Unavailable) and others and len(work.failed_on) < _FAILED_ON_MAX:
            log.warning("worker %s: %s; its work moves to another", member.name, error)
            member.is_slow = True
            crew.tasks_moved += 1
        else:
            work.error = error


def on_loss(crew: Crew, loss: Loss) -> None:
    task, mishap = loss
    _leave_to_rival(task)
    if mishap is None or not _still_counts(task):
        return
    if not isinstance(task.work, Served):
        task.work.blame(mishap, f"building a window of {task.stream!r}")
    elif not crew.able(task.stream, task.work):  # Else the job is sound, and the worker was not.
        task.work.blame(mishap, f"preparing {task.stream!r}")


def _leave_to_rival(task: Task) -> None:
    if task.rival and task.rival.ranks:
        task.rival.size_bytes += task.size_bytes
        task.rival.rival = None


def _still_counts(task: Task) -> bool:
    return bool(task.ranks) or not isinstance(task.work, Build)


def _shelve(shelf: Shelf, served: Served, build: Build, task: Task, done: Done) -> None:
    total, digest, frames = int(done.result["total"]), done.result["digest"], iter(done.payload)
    by_rank: dict[int, list[Packed]] = {}
    for rank, first, stop, count, by_source in done.result["parcels"]:
        examples = {name: int(n) for name, n in dict(by_source).items()}
        parcel = Packed(int(first), int(stop), list(islice(frames, count)), examples)
        if not size_bytes(parcel.frames):
            raise ValueError("a parcel has no content")
        by_rank.setdefault(rank, []).append(parcel)
    if by_rank.keys() != task.ranks:
        raise ValueError("it is for other ranks")
    if build.total is not None and (build.total, build.digest) != (total, digest):
        build.error = DataError(
            "two workers built one window differently, so a function is not deterministic; "
            "take every random number from context.rng"
        )
        return
    build.total, build.digest = total, digest
    build.mishaps.clear()
    for rank, parcels in by_rank.items():
        shelf.put(build, rank, parcels)
    if planned_bytes := build.planned_bytes(len(by_rank)):
        growth = size_bytes(done.payload) / planned_bytes
        served.growth = max(growth, served.growth * _GROWTH_KEPT, 1.0)
