"""Built parcels, kept while some reader has yet to pass them and there is room."""

from collections import defaultdict
from collections.abc import Iterable

from seqfeed.codec import size_bytes
from seqfeed_service.coordinator.session import Session
from seqfeed_service.coordinator.work import Build, Cohort
from seqfeed_service.plan.route import Packed, Part


class Shelf:
    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.held_bytes = 0
        self.builds: dict[tuple[Cohort, bytes, int], Build] = {}
        self._seats: dict[Cohort, dict[int, list[Session]]] = defaultdict(lambda: defaultdict(list))

    def seat(self, session: Session) -> None:
        assert session.cohort
        self._seats[session.cohort][session.rank].append(session)

    def unseat(self, session: Session) -> None:
        if session.cohort is None:
            return
        ranks = self._seats[session.cohort]
        ranks[session.rank].remove(session)
        if not ranks[session.rank]:
            del ranks[session.rank]
        if not ranks:
            del self._seats[session.cohort]

    def sessions(self, cohort: Cohort, ranks: Iterable[int]) -> list[Session]:
        seats = self._seats.get(cohort, {})
        return [session for rank in ranks for session in seats.get(rank, ())]

    def build_of(self, cohort: Cohort, part: Part) -> Build:
        key = (cohort, part.window, part.number)
        return self.builds.get(key) or self.builds.setdefault(key, Build(cohort, part))

    def lacking(self, build: Build) -> list[int]:
        """The ranks that will want this build and have neither parcels nor a worker on them."""
        return [
            rank
            for rank in sorted(self._seats.get(build.cohort, ()))
            if rank not in build.parcels and rank not in build.building and self._wants(build, rank)
        ]

    def put(self, build: Build, rank: int, parcels: list[Packed]) -> None:
        self._drop(build, rank)
        build.parcels[rank] = parcels
        self.held_bytes += _size(parcels)

    def release(self, build: Build, rank: int) -> None:
        """After a reader has passed it."""
        if not self._wants(build, rank):
            self._drop(build, rank)

    def make_room(self, wanted_bytes: int, depth: int) -> bool:
        """For a build `depth` parts ahead of its reader. Only less urgent parcels give way."""

        def excess() -> int:
            return self.held_bytes + building_bytes + wanted_bytes - self.budget_bytes

        building_bytes = sum(
            each.estimate_bytes(len(each.building)) for each in self.builds.values()
        )
        if excess() <= 0:
            return True
        held = [(self._depth(b, rank), b, rank) for b in self.builds.values() for rank in b.parcels]
        spare = [each for each in held if each[0] > depth]
        if depth and sum(_size(build.parcels[rank]) for _, build, rank in spare) < excess():
            return False
        for _, build, rank in sorted(
            spare, key=lambda each: (each[0], each[1].part.progress), reverse=True
        ):
            if excess() > 0:
                self._drop(build, rank)
        # What a reader needs next is built whatever the budget, or it would wait for ever.
        return True

    def sweep(self) -> None:
        """Drop what only readers that have left or jumped would have wanted."""
        for key, build in list(self.builds.items()):
            for rank in list(build.parcels):
                self.release(build, rank)
            awaited = any(self._wants(build, rank) for rank in self._seats.get(build.cohort, ()))
            holds_news = build.parcels or build.error or build.mishaps or build.ticks
            if not build.building and not (awaited and holds_news):
                del self.builds[key]

    def _wants(self, build: Build, rank: int) -> bool:
        return any(
            session.ahead and session.ahead[0].progress <= build.part.progress
            for session in self.sessions(build.cohort, [rank])
        )

    def _depth(self, build: Build, rank: int) -> float:
        """How many parts the nearest reader is short of this one."""
        sessions = self.sessions(build.cohort, [rank])
        depths = [each.ahead.index(build.part) for each in sessions if build.part in each.ahead]
        return min(depths, default=float("inf"))

    def _drop(self, build: Build, rank: int) -> None:
        self.held_bytes -= _size(build.parcels.pop(rank, []))


def _size(parcels: list[Packed]) -> int:
    return sum(size_bytes(parcel.frames) for parcel in parcels)
