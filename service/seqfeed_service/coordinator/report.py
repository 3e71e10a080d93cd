"""What the coordinator says of itself: to a waiting reader, and to `seqfeed status`."""

from collections.abc import Mapping
from typing import Any

from seqfeed.version import VERSION
from seqfeed_service.coordinator.admission import outage
from seqfeed_service.coordinator.crew import Crew, Member
from seqfeed_service.coordinator.meter import RECENT_S
from seqfeed_service.coordinator.session import Session
from seqfeed_service.coordinator.shelf import Shelf
from seqfeed_service.coordinator.work import Served, Work

_WAITING_MIN = 0.02  # Of a trainer's time. Less is the cost of handing batches over.
_BUSY_MIN = 0.8


def describe_wait(session: Session, crew: Crew, shelf: Shelf) -> tuple[int, str]:
    """A number that changes while the work that a reader waits for moves on, and what that is."""
    served, part = session.served, session.head
    if served is None or session.cohort is None:
        return 0, "nothing"
    name, members = served.name, crew.members.values()
    if not members:
        return served.ticks, "a worker to join; start some with `seqfeed worker ADDRESS`"
    if failure := outage(crew, served):
        return served.ticks, f"{name!r} to be prepared, which failed and is tried again: {failure}"
    if all(name in member.refused for member in members):
        reason = next(iter(members)).refused[name]
        return served.ticks, f"a worker that can serve {name!r}; the last could not: {reason}"

    work: Work = served
    what = f"{name!r} to be prepared"
    if any(name in member.ready for member in members):
        question = session.question[1] if session.question else None
        if question and question.answer is None and not question.error:
            work, what = question, "the epoch's steps to be counted"
        elif part:
            work, what = shelf.build_of(session.cohort, part), f"a window of epoch {part.epoch}"
    for member in members:
        if any(task.work is work for task in member.tasks.values()):
            doing = f", which is in {member.doing}" if member.doing else ""
            return work.ticks, f"{what}, from the worker {member.name}{doing}"
    return crew.ticks, f"{what}, and all workers are busy"


def status_report(
    jobs: Mapping[str, Served],
    sessions: Mapping[bytes, Session],
    crew: Crew,
    shelf: Shelf,
    is_cramped: bool,
    now_s: float,
) -> dict[str, Any]:
    """docs/operations.md describes the keys."""
    workers = [_worker(member) for member in crew.members.values()]
    readers = [_reader(each, now_s) for each in sessions.values() if each.cohort]
    streams = [_stream(served, crew, workers, readers) for served in jobs.values()]
    reading = [each for each in sessions.values() if each.cohort and not each.failed]
    worst = max(reading, key=lambda each: each.waited.per_s, default=None)
    return {
        "version": VERSION,
        "ready": all(each["state"] == "ready" and each["workers"] for each in streams),
        "waiting": _share(worst.waited.per_s) if worst else 0.0,
        "verdict": _verdict(worst, crew, shelf, is_cramped),
        "memory": {"held_bytes": shelf.held_bytes, "budget_bytes": shelf.budget_bytes},
        "workers_lost": crew.workers_lost,
        "tasks_moved": crew.tasks_moved,
        "streams": streams,
        "workers": workers,
        "readers": readers,
    }


def _verdict(worst: Session | None, crew: Crew, shelf: Shelf, is_cramped: bool) -> str:
    if worst is None or worst.served is None:
        return "No trainer is reading."
    able = crew.able(worst.served.name, worst.served)
    if not able and (worst.credit.empty or worst.waited.per_s >= _WAITING_MIN):
        return f"Trainers wait for {describe_wait(worst, crew, shelf)[1]}."
    if worst.waited.per_s < _WAITING_MIN:
        return "Trainers do not wait for data."
    if sum(each.busy.per_s for each in able) >= _BUSY_MIN * len(able):
        cause = "The workers are busy: add more"
    elif is_cramped:
        cause = "Workers have no room to build ahead: raise --memory"
    elif worst.is_hungry:
        cause = f"It waits for {describe_wait(worst, crew, shelf)[1]}"
    else:
        cause = "Its batches are built: look at the network, and at prefetch_bytes"
    return (
        f"Trainers wait for data: rank {worst.rank} of {worst.served.name!r} for "
        f"{_share(worst.waited.per_s):.0%} of the last {RECENT_S} s. {cause}."
    )


def _stream(
    served: Served, crew: Crew, workers: list[dict[str, Any]], readers: list[dict[str, Any]]
) -> dict[str, Any]:
    sources = served.catalog.sources if served.catalog else {}
    done, total = served.progress
    return {
        "name": served.name,
        "state": "failed" if served.error else "ready" if served.catalog else "preparing",
        "prepared": 1.0 if served.catalog else done / max(total, 1),
        "progress": served.ticks,
        "error": served.error and str(served.error),
        "outage": str(failure) if (failure := outage(crew, served)) else None,
        "examples": {name: facts.kept for name, facts in sources.items()},
        "mix": {name: served.mix[name] for name in sources},
        "workers": sum(served.name in each["ready"] for each in workers),
        "readers": sum(served.name == each["stream"] for each in readers),
        **served.traffic.report(),
    }


def _worker(member: Member) -> dict[str, Any]:
    return {
        "name": member.name,
        "host": member.beat.host,
        "pid": member.beat.pid,
        "cpu": member.cpu.per_s,
        "memory_bytes": member.beat.memory_bytes,
        "busy": _share(member.busy.per_s),
        "slow": member.is_slow,
        "doing": member.doing,
        "tasks_held": len(member.tasks),
        "tasks_finished": member.finished,
        "ready": sorted(member.ready),
        "refused": {name: str(error) for name, error in member.refused.items()},
    }


def _reader(session: Session, now_s: float) -> dict[str, Any]:
    assert session.cohort
    return {
        "stream": session.cohort.stream,
        "rank": session.rank,
        "world_size": session.cohort.world_size,
        "epoch": session.credit.epoch,
        "connected_s": now_s - session.joined_at_s,
        "waited_s": session.waited.total,
        "waiting": _share(session.waited.per_s),
        "failed": session.failed,
        **session.traffic.report(),
    }


def _share(seconds_per_s: float) -> float:
    return min(seconds_per_s, 1.0)
