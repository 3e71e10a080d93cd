"""Built parcels, kept while some reader is about to want them and there is room.

Invariant: what is held, promised to builds and waiting in sessions is within the budget, but for
one build. That one is for a reader that would otherwise wait for ever.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from seqfeed.codec import size_bytes
from seqfeed_service.coordinator.needs import Needs
from seqfeed_service.coordinator.session import Outgoing, Session
from seqfeed_service.coordinator.work import Build, Cohort
from seqfeed_service.plan.route import Part
from seqfeed_service.plan.slips import Packed


class Shelf:
    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.outgoing = Outgoing(in_flight_bytes_max=budget_bytes // 4)
        self.builds: dict[tuple[Cohort, bytes, int], Build] = {}
        self._shelved_bytes = 0
        self._seats: dict[Cohort, dict[int, list[Session]]] = defaultdict(lambda: defaultdict(list))

    @property
    def held_bytes(self) -> int:
        """A parcel that twins share counts for each."""
        return self._shelved_bytes + self.outgoing.slip_bytes + self.outgoing.in_flight_bytes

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

    def needs(self, reach: int) -> Needs:
        return Needs(self._seated(), reach, self.build_of)

    def build_of(self, cohort: Cohort, part: Part) -> Build:
        key = (cohort, part.window, part.number)
        return self.builds.get(key) or self.builds.setdefault(key, Build(cohort, part))

    def put(self, build: Build, rank: int, parcels: list[Packed]) -> None:
        self._drop(build, rank)
        build.parcels[rank] = parcels
        self._shelved_bytes += _size(parcels)

    def hand_over(self, build: Build, session: Session) -> None:
        """The shelf keeps the parcels only if a twin of this reader has yet to take them."""
        session.take(build)
        for twin in self.sessions(build.cohort, [session.rank]):
            head = twin.head
            if head and (head.progress, twin.slip_bytes) <= (build.part.progress, 0):
                return
        self._drop(build, session.rank)

    def make_room(self, wanted_bytes: int, depth: int, needs: Needs) -> bool:
        """For a build that is `depth` from being waited for. Only what is less urgent gives way."""
        promised_bytes = sum(task.size_bytes for b in self.builds.values() for task in b.tasks)
        excess_bytes = self.held_bytes + promised_bytes + wanted_bytes - self.budget_bytes
        if excess_bytes <= 0:
            return True
        if promised_bytes > self.budget_bytes:
            return False
        spare = [each for each in self._by_urgency(needs) if each[0] > depth or not depth]
        if depth and sum(_size(build.parcels[rank]) for _, build, rank in spare) < excess_bytes:
            return False
        self._evict(spare, excess_bytes)
        self._take_back(self.budget_bytes - promised_bytes)
        return True

    def trim(self, needs: Callable[[], Needs]) -> None:
        """Before a result is shelved, since earlier ones may have been larger than planned."""
        if (excess_bytes := self._shelved_bytes + self.outgoing.slip_bytes - self.budget_bytes) > 0:
            self._evict(self._by_urgency(needs()), excess_bytes)
            self._take_back(self.budget_bytes)

    def sweep(self, needs: Needs) -> None:
        """Drop what only readers that have left, jumped or fallen far behind would have wanted."""
        for key, build in list(self.builds.items()):
            wanted = needs.ranks(build)
            for rank in build.parcels.keys() - wanted:
                self._drop(build, rank)
            if not (wanted or build.tasks):
                del self.builds[key]

    def _by_urgency(self, needs: Needs) -> list[tuple[float, Build, int]]:
        """Each rank's parcels of each build, with their depth, the least urgent first."""
        held = [(needs.depth(b, rank), b, rank) for b in self.builds.values() for rank in b.parcels]
        return sorted(held, key=lambda each: each[0], reverse=True)

    def _evict(self, spare: list[tuple[float, Build, int]], excess_bytes: int) -> None:
        goal_bytes = self._shelved_bytes - excess_bytes
        for _, build, rank in spare:
            if self._shelved_bytes > goal_bytes:
                self._drop(build, rank)

    def _take_back(self, kept_bytes_max: int) -> None:
        """From the readers that have had no room for the longest."""
        if self.outgoing.slip_bytes > kept_bytes_max:
            for session in sorted(self._seated(), key=lambda each: each.fed_at_s):
                if self.outgoing.slip_bytes > kept_bytes_max:
                    session.give_up_slips()

    def _seated(self) -> Iterator[Session]:
        return (each for seats in self._seats.values() for own in seats.values() for each in own)

    def _drop(self, build: Build, rank: int) -> None:
        self._shelved_bytes -= _size(build.parcels.pop(rank, []))


def _size(parcels: list[Packed]) -> int:
    return sum(size_bytes(parcel.frames) for parcel in parcels)
