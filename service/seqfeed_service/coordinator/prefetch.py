"""The prefetch plan: which ranks will want which builds, and how soon.

It is worked out afresh from the sessions whenever it is needed, and keeps no state. Ranks that
train together stand at the same part, so they are looked at as one. The cost then grows with the
readers plus the parts ahead, and not with their product.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from seqfeed_service.coordinator.session import Session
from seqfeed_service.coordinator.work import Build, ConsumerGroup
from seqfeed_service.plan.route import Part

# A rank this many parts behind the others still shares their builds. One that is further behind
# has its own made later, so that a paused reader costs nothing.
_LAG_PARTS_MAX = 16


class Need(NamedTuple):
    """A build that some ranks will want, and how soon."""

    depth: int  # It is 0 for readers that wait now, and one more for each part before this one.
    fed_at_s: float
    build: Build
    ranks: set[int]


class _ReadersAtPart(NamedTuple):
    leader: Session  # They all have the same route, so one of them is asked for it.
    ranks: set[int]
    fed_at_s: float
    first: int  # It is 1 if they hold this part already, and so first lack the next, and else 0.
    delay: int  # It is 1 if they have no room for that part yet, and else 0.
    wants_batches: bool  # It is false while all of them hold back their credit.
    builds_ahead: bool  # It is false while all of them have just changed the mix.


class PrefetchPlan:
    def __init__(
        self,
        sessions: Iterable[Session],
        reach: int,
        build_of: Callable[[ConsumerGroup, Part], Build],
    ) -> None:
        """`reach` is how many parts ahead of a reader are due."""
        self._reach, self._build_of = reach, build_of
        alike: dict[tuple[ConsumerGroup, Part, int, bool, bool], list[Session]] = defaultdict(list)
        for each in sessions:
            if each.group and (head := each.head):
                has_head = each.pending_bytes > 0
                alike[each.group, head, each.horizon, has_head, each.is_hungry].append(each)
        self._readers: dict[ConsumerGroup, list[_ReadersAtPart]] = defaultdict(list)
        for (group, _, _, has_head, is_hungry), own in alike.items():
            ranks, fed_at_s = {each.rank for each in own}, min([each.fed_at_s for each in own])
            wants_batches = any(each.wants_batches for each in own)
            wishes = wants_batches, any(each.credit.builds_ahead for each in own)
            self._readers[group].append(
                _ReadersAtPart(own[0], ranks, fed_at_s, has_head, not is_hungry, *wishes)
            )

    def due(self) -> list[Need]:
        """Return what readers wait for, and what they will lack.

        The most urgent comes first, and among equals, whoever was fed longest ago.
        """
        due = []
        for group, readers in self._readers.items():
            for leader, ranks, fed_at_s, first, delay, wants_batches, builds_ahead in readers:
                if not wants_batches:
                    continue
                horizon, parts = leader.horizon, leader.parts_ahead(self._reach)
                for depth, part in enumerate(parts[first:], first + delay):
                    if part.epoch > horizon or (depth and not builds_ahead):
                        break
                    build = self._build_of(group, part)
                    if not depth or build.lacking(ranks):
                        due.append(Need(depth, fed_at_s, build, ranks))
        return sorted(due, key=lambda need: need[:2])

    def ranks(self, build: Build) -> set[int]:
        """Return all the ranks that should share a build."""
        return set().union(*[ranks for _, ranks in self._wanting(build)])

    def depth(self, build: Build, rank: int) -> float:
        return min((d for d, ranks in self._wanting(build) if rank in ranks), default=float("inf"))

    def _wanting(self, build: Build) -> Iterator[tuple[int, set[int]]]:
        for leader, ranks, _, first, delay, *_ in self._readers.get(build.group, ()):
            distance = leader.distance_to(build.part, self._reach + _LAG_PARTS_MAX)
            if distance is not None and distance >= first:
                yield distance + delay, ranks
