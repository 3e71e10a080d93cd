"""Built bundles, kept while some reader is about to want them and there is room.

Invariant: what is held, promised to builds, waiting in sessions and spare in shared memory is
within the budget, but for one build. That one is for a reader that would otherwise wait for ever.

Twins are readers of one consumer group that have the same rank, and so take the same bundles. A
build's depth is how many parts lie between it and a reader that waits.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

from seqfeed.net.wire import size_bytes
from seqfeed_service.coordinator.prefetch import PrefetchPlan
from seqfeed_service.coordinator.session import Outgoing, Session
from seqfeed_service.coordinator.work import Build, ConsumerGroup
from seqfeed_service.plan.route import Part
from seqfeed_service.protocol.tasks import EncodedBundle


class ResultBuffer:
    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.outgoing = Outgoing(in_flight_bytes_max=budget_bytes // 4)
        self.builds: dict[tuple[ConsumerGroup, bytes, int], Build] = {}
        self.shared_bytes = 0  # The size of the memory files. The server keeps both up to date.
        self.spare_bytes = 0  # So much of that holds none of the bundles that are counted here.
        self._kept_bytes = 0
        self._readers: dict[ConsumerGroup, dict[int, list[Session]]] = {}

    @property
    def held_bytes(self) -> int:
        """All the bytes that count against the budget. A bundle counts for each twin."""
        outgoing_bytes = self.outgoing.pending_bytes + self.outgoing.in_flight_bytes
        return self._kept_bytes + outgoing_bytes + self.spare_bytes

    def add_reader(self, session: Session) -> None:
        assert session.group
        self._readers.setdefault(session.group, {}).setdefault(session.rank, []).append(session)

    def remove_reader(self, session: Session) -> None:
        if session.group is None:
            return
        ranks = self._readers[session.group]
        ranks[session.rank].remove(session)
        if not ranks[session.rank]:
            del ranks[session.rank]
        if not ranks:
            del self._readers[session.group]

    def readers_of(self, group: ConsumerGroup, ranks: Iterable[int]) -> list[Session]:
        by_rank = self._readers.get(group, {})
        return [session for rank in ranks for session in by_rank.get(rank, ())]

    def prefetch_plan(self, reach: int) -> PrefetchPlan:
        return PrefetchPlan(self._sessions(), reach, self.build_of)

    def build_of(self, group: ConsumerGroup, part: Part) -> Build:
        name = (group, part.plan, part.number)
        return self.builds.get(name) or self.builds.setdefault(name, Build(group, part))

    def put(self, build: Build, by_rank: Mapping[int, list[EncodedBundle]]) -> None:
        for rank, bundles in by_rank.items():
            self._drop(build, rank)
            build.bundles[rank] = bundles
            self._kept_bytes += _size(bundles)

    def hand_over(self, build: Build, session: Session) -> bool:
        """Give a reader its bundles. They stay here too while a twin has yet to take them.

        Return whether it was the first reader to pass, which brings new parts within reach, or the
        last, which makes room.
        """
        session.take(build)
        twins = self.readers_of(build.group, [session.rank])
        here = (build.part.progress, 0)
        if not any(t.head and (t.head.progress, t.pending_bytes) <= here for t in twins):
            self._drop(build, session.rank)
        was_passed, build.is_passed = build.is_passed, True
        return not (was_passed and build.bundles)

    def make_room(self, wanted_bytes: int, depth: int, prefetch: PrefetchPlan) -> bool:
        """Free `wanted_bytes` for a build at `depth`, and return whether it may start.

        Only what is less urgent gives way. A build that a reader waits for now may evict anything.
        """
        promised_bytes = sum(a.size_bytes for b in self.builds.values() for a in b.assignments)
        excess_bytes = self.held_bytes + promised_bytes + wanted_bytes - self.budget_bytes
        if excess_bytes <= 0:
            return True
        if promised_bytes > self.budget_bytes:
            return False
        spare = [each for each in self._by_urgency(prefetch) if each[0] > depth or not depth]
        if depth and sum(_size(build.bundles[rank]) for _, build, rank in spare) < excess_bytes:
            return False
        self._evict(spare, excess_bytes)
        self._take_back(self.budget_bytes - promised_bytes)
        return True

    def trim(self, prefetch: Callable[[], PrefetchPlan]) -> None:
        """Get within the budget before a result is kept, as earlier ones may have outgrown it."""
        if (excess_bytes := self._kept_bytes + self.outgoing.pending_bytes - self.budget_bytes) > 0:
            self._evict(self._by_urgency(prefetch()), excess_bytes)
            self._take_back(self.budget_bytes)

    def sweep(self, prefetch: PrefetchPlan) -> None:
        """Drop what only readers that have left, jumped or fallen far behind would have wanted."""
        for name, build in list(self.builds.items()):
            wanted = prefetch.ranks(build)
            for rank in build.bundles.keys() - wanted:
                self._drop(build, rank)
            if not (wanted or build.assignments):
                del self.builds[name]

    def _by_urgency(self, prefetch: PrefetchPlan) -> list[tuple[float, Build, int]]:
        """Return the depth, build and rank of all kept bundles, the least urgent first."""
        builds = self.builds.values()
        held = [(prefetch.depth(b, rank), b, rank) for b in builds for rank in b.bundles]
        return sorted(held, key=lambda each: each[0], reverse=True)

    def _evict(self, spare: list[tuple[float, Build, int]], excess_bytes: int) -> None:
        goal_bytes = self._kept_bytes - excess_bytes
        for _, build, rank in spare:
            if self._kept_bytes > goal_bytes:
                self._drop(build, rank)

    def _take_back(self, kept_bytes_max: int) -> None:
        """Free unsent bundles, first those of the readers that were fed longest ago."""
        if self.outgoing.pending_bytes > kept_bytes_max:
            for session in sorted(self._sessions(), key=lambda each: each.fed_at_s):
                if self.outgoing.pending_bytes > kept_bytes_max:
                    session.give_up_pending()

    def _sessions(self) -> Iterator[Session]:
        return (each for ranks in self._readers.values() for own in ranks.values() for each in own)

    def _drop(self, build: Build, rank: int) -> None:
        self._kept_bytes -= _size(build.bundles.pop(rank, []))


def _size(bundles: list[EncodedBundle]) -> int:
    return sum(size_bytes(bundle.frames) for bundle in bundles)
