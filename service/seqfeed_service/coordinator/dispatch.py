"""Decides which worker does what next.

Most urgent first: what a reader waits for now, then questions, then preparing a job that has
readers, then building ahead, and last, preparing a job that has none yet.
"""

from collections.abc import Collection, Mapping

from seqfeed_service.coordinator.crew import TASKS_HELD_MAX, Crew, Member, Task
from seqfeed_service.coordinator.session import Session
from seqfeed_service.coordinator.shelf import Shelf
from seqfeed_service.coordinator.work import Served


class Dispatcher:
    def __init__(self, jobs: Mapping[str, Served], crew: Crew, shelf: Shelf) -> None:
        self._jobs = jobs
        self._crew = crew
        self._shelf = shelf

    def dispatch(self, sessions: Collection[Session], now_s: float) -> None:
        if not self._crew.free():
            return
        reading = [each for each in sessions if each.cohort and not each.failed]
        self._build(reading, 0, now_s)
        self._ask(sessions, now_s)
        self._prepare({each.cohort.stream for each in reading if each.cohort}, now_s)
        for depth in range(1, TASKS_HELD_MAX * len(self._crew.members) + 2):
            if not (self._crew.free() and self._build(reading, depth, now_s)):
                break
        self._prepare(self._jobs, now_s, idle_only=True)

    def _build(self, sessions: list[Session], depth: int, now_s: float) -> bool:
        """False if there is nothing further ahead, or no room for it."""
        goes_on = False
        for session in sessions:
            cohort, part = session.cohort, session.upcoming(depth)
            if cohort is None or part is None:
                continue
            goes_on = True
            build = self._shelf.build_of(cohort, part)
            has = session.rank in build.parcels or (depth == 0 and session.slips)
            if has or build.error or session.rank in build.building:
                continue
            if member := self._ready_member(cohort.stream):
                ranks = sorted({session.rank, *self._shelf.lacking(build)})
                if not self._shelf.make_room(build.estimate_bytes(len(ranks)), depth):
                    return False
                build.building.update(ranks)
                task = Task(cohort.stream, build, tuple(ranks))
                self._crew.assign(member, task, "build", build.args(ranks), [], now_s)
        return goes_on

    def _ask(self, sessions: Collection[Session], now_s: float) -> None:
        for question in (each.question[1] for each in sessions if each.question and each.started):
            if question.assigned or question.error or question.answer is not None:
                continue
            if member := self._ready_member(question.cohort.stream):
                question.assigned = True
                task = Task(question.cohort.stream, question)
                self._crew.assign(member, task, "ask", question.args(), [], now_s)

    def _prepare(self, names: Collection[str], now_s: float, *, idle_only: bool = False) -> None:
        for member in self._crew.free():
            if _is_preparing(member) or (idle_only and member.tasks):
                continue
            for name, served in self._jobs.items():
                settled = served.error or name in member.ready or name in member.refused
                if name in names and not settled:
                    payload = [] if name in member.defined else [served.definition]
                    member.defined.add(name)
                    self._crew.assign(member, Task(name, served), "prepare", {}, [*payload], now_s)
                    break

    def _ready_member(self, stream: str) -> Member | None:
        ready = [each for each in self._crew.free() if stream in each.ready]
        return min(ready, key=_is_preparing, default=None)


def _is_preparing(member: Member) -> bool:
    return any(isinstance(task.work, Served) for task in member.tasks.values())
