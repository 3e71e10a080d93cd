"""Decides which worker does what next.

Most urgent first: what a reader waits for now, then questions, then preparing a job that has
readers, then building ahead, and last, preparing a job that has none yet.
"""

from collections.abc import Collection, Mapping

from seqfeed.codec import Frame
from seqfeed_service.coordinator.crew import TASKS_HELD_MAX, Crew, Member
from seqfeed_service.coordinator.needs import Need, Needs
from seqfeed_service.coordinator.session import Session
from seqfeed_service.coordinator.shelf import Shelf
from seqfeed_service.coordinator.work import Build, Question, Served, Task, Work


class Dispatcher:
    def __init__(self, jobs: Mapping[str, Served], crew: Crew, shelf: Shelf) -> None:
        self.is_cramped = False  # Whether the budget has last kept a free worker from building.
        self._jobs = jobs
        self._crew = crew
        self._shelf = shelf

    def needs(self) -> Needs:
        """Far enough ahead for one reader to keep every worker busy."""
        return self._shelf.needs(reach=TASKS_HELD_MAX * len(self._crew.members) + 2)

    def dispatch(self, sessions: Collection[Session], now_s: float) -> None:
        if not self._crew.free():
            return
        needs, self.is_cramped = self.needs(), False
        due = needs.due()
        for need in due:
            if need.depth == 0:
                self._build(need, needs, now_s)
                self._race(need, now_s)
        self._ask(sessions, now_s)
        reading = {each.cohort.stream for each in sessions if each.cohort and not each.failed}
        self._prepare(reading, now_s)
        for need in due:
            if self.is_cramped or not self._crew.free():
                break
            if need.depth:
                self._build(need, needs, now_s)
        self._prepare(self._jobs, now_s, idle_only=True)

    def _build(self, need: Need, needs: Needs, now_s: float) -> None:
        build, served = need.build, self._jobs[need.build.cohort.stream]
        if build.error or not build.lacking(need.ranks):
            return
        if not (member := self._ready_member(served.name, build)):
            return
        ranks = build.lacking(needs.ranks(build))
        size_bytes = int(build.planned_bytes(len(ranks)) * served.growth) + 1
        if self._shelf.make_room(size_bytes, need.depth, needs):
            self._assign(member, build, Task(served.name, build, now_s, ranks, size_bytes))
        else:
            self.is_cramped = True

    def _race(self, need: Need, now_s: float) -> None:
        """Give an idle worker what a slow one keeps a reader waiting for. The first result wins."""
        build, served = need.build, self._jobs[need.build.cohort.stream]
        for task in list(build.tasks):
            is_late = now_s - task.given_at_s > served.overdue_s
            if is_late and not task.rival and not build.error and task.ranks & need.ranks:
                member = self._ready_member(served.name, build)
                if member and not member.tasks:
                    task.rival = Task(served.name, build, now_s, task.ranks, rival=task)
                    self._assign(member, build, task.rival)
                    self._crew.tasks_moved += 1

    def _assign(self, member: Member, build: Build, task: Task) -> None:
        build.tasks.append(task)
        self._crew.assign(member, task, "build", build.args(sorted(task.ranks)), [])

    def _ask(self, sessions: Collection[Session], now_s: float) -> None:
        """Questions get half of the workers at most, however many are asked."""
        members = self._crew.members.values()
        for question in (each.question[1] for each in sessions if each.question and each.started):
            if question.assigned or question.error or question.answer is not None:
                continue
            asked = sum(isinstance(t.work, Question) for m in members for t in m.tasks.values())
            if asked >= max(len(members) // 2, 1):
                return
            if member := self._ready_member(question.cohort.stream, question):
                question.assigned = True
                task = Task(question.cohort.stream, question, now_s)
                self._crew.assign(member, task, "ask", question.args(), [])

    def _prepare(self, names: Collection[str], now_s: float, *, idle_only: bool = False) -> None:
        for member in self._crew.free():
            if _is_preparing(member) or (idle_only and member.tasks):
                continue
            for name, served in self._jobs.items():
                if name in names and not (served.error or member.has_prepared(name)):
                    payload: list[Frame] = [] if name in member.defined else [served.definition]
                    member.defined.add(name)
                    self._crew.assign(member, Task(name, served, now_s), "prepare", {}, payload)
                    break

    def _ready_member(self, stream: str, work: Work) -> Member | None:
        able = self._crew.able(stream, work)
        free = [each for each in able if each.has_room]
        return min(free, key=lambda m: (m.is_slow, _is_preparing(m), len(m.tasks)), default=None)


def _is_preparing(member: Member) -> bool:
    return any(isinstance(task.work, Served) for task in member.tasks.values())
