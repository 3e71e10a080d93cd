"""What the coordinator says of itself: to a waiting reader, and to `seqfeed status`."""

from collections.abc import Mapping
from typing import Any

from seqfeed.version import VERSION
from seqfeed_service.coordinator.crew import Crew
from seqfeed_service.coordinator.session import Session
from seqfeed_service.coordinator.shelf import Shelf
from seqfeed_service.coordinator.work import Served, Work


def describe_wait(session: Session, crew: Crew, shelf: Shelf) -> tuple[int, str]:
    """A number that changes while the work that a reader waits for moves on, and what that is."""
    served, part = session.served, session.upcoming(0)
    if served is None or session.cohort is None:
        return 0, "nothing"
    name, members = served.name, crew.members.values()
    if not members:
        return served.ticks, "a worker to join; start some with `seqfeed worker ADDRESS`"
    if all(name in member.refused for member in members):
        reason = next(iter(members)).refused[name]
        return served.ticks, f"a worker that can serve {name!r}; the last could not: {reason}"

    work: Work = served
    what = f"{name!r} to be prepared"
    if any(name in member.ready for member in members):
        if session.question and session.question[1].answer is None:
            work, what = session.question[1], "the epoch's steps to be counted"
        elif part:
            work, what = shelf.build_of(session.cohort, part), f"a window of epoch {part.epoch}"
    for member in members:
        if any(task.work is work for task in member.tasks.values()):
            doing = f", which is in {member.beat.doing}" if member.beat.doing else ""
            return work.ticks, f"{what}, from the worker {member.name}{doing}"
    return crew.ticks, f"{what}, and all workers are busy"


def status_report(
    jobs: Mapping[str, Served],
    sessions: Mapping[bytes, Session],
    crew: Crew,
    shelf: Shelf,
    now_s: float,
) -> dict[str, Any]:
    return {
        "version": VERSION,
        "memory": {"held_bytes": shelf.held_bytes, "budget_bytes": shelf.budget_bytes},
        "streams": [_stream(served) for served in jobs.values()],
        "workers": [
            {
                "name": member.name,
                "host": member.beat.host,
                "pid": member.beat.pid,
                "tasks_held": len(member.tasks),
                "tasks_finished": member.finished,
                "ready": sorted(member.ready),
                "refused": {name: str(error) for name, error in member.refused.items()},
            }
            for member in crew.members.values()
        ],
        "readers": [
            {
                "stream": session.cohort.stream,
                "rank": session.rank,
                "world_size": session.cohort.world_size,
                "epoch": session.credit.epoch,
                "batches": session.sent_batches,
                "bytes": session.sent_bytes,
                "connected_s": now_s - session.opened_at_s,
                "waited_s": session.credit.waited_s,
                "failed": session.failed,
            }
            for session in sessions.values()
            if session.cohort
        ],
    }


def _stream(served: Served) -> dict[str, Any]:
    sources = served.catalog.sources if served.catalog else {}
    done, total = served.progress
    return {
        "name": served.name,
        "state": "failed" if served.error else "ready" if served.catalog else "preparing",
        "prepared": 1.0 if served.catalog else done / max(total, 1),
        "error": served.error and str(served.error),
        "examples": {name: facts.kept for name, facts in sources.items()},
    }
