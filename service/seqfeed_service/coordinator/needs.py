"""Which ranks will want which builds, and how soon.

Ranks that train together stand at the same part, so they are surveyed as one party. The cost then
grows with the readers plus the parts ahead, not with their product.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from seqfeed_service.coordinator.session import Session
from seqfeed_service.coordinator.work import Build, Cohort
from seqfeed_service.plan.route import Part

# A rank this many parts behind the others still shares their builds. One that is further behind
# has its own made later, so that a paused reader costs nothing.
_LAG_PARTS_MAX = 16


class Need(NamedTuple):
    depth: int  # 0 for readers that wait now, and one more for each part before this one.
    fed_at_s: float
    build: Build
    ranks: set[int]


class _Party(NamedTuple):
    leader: Session
    ranks: set[int]
    fed_at_s: float
    first: int  # 1 if they hold their head part already, and so first lack the next. Else 0.
    delay: int  # 1 if they have no room for that part yet. Else 0.
    has_asked: bool  # False while all of them hold back their credit.


class Needs:
    def __init__(
        self, sessions: Iterable[Session], reach: int, build_of: Callable[[Cohort, Part], Build]
    ) -> None:
        """`reach` is how many parts ahead of a reader are due."""
        self._reach, self._build_of = reach, build_of
        alike: dict[tuple[Cohort, Part, int, bool, bool], list[Session]] = defaultdict(list)
        for each in sessions:
            if each.cohort and (head := each.head):
                standing = (each.cohort, head, each.horizon, each.slip_bytes > 0, each.is_hungry)
                alike[standing].append(each)
        self._parties: dict[Cohort, list[_Party]] = defaultdict(list)
        for (cohort, _, _, has_head, is_hungry), own in alike.items():
            ranks, fed_at_s = {each.rank for each in own}, min([each.fed_at_s for each in own])
            has_asked = any(each.has_asked for each in own)
            self._parties[cohort].append(
                _Party(own[0], ranks, fed_at_s, has_head, not is_hungry, has_asked)
            )

    def due(self) -> list[Need]:
        """What readers wait for, and what they will lack.

        The most urgent first, and among equals, whoever was fed longest ago.
        """
        due = []
        for cohort, parties in self._parties.items():
            for leader, ranks, fed_at_s, first, delay, has_asked in parties:
                if not has_asked:
                    continue
                horizon = leader.horizon
                for depth, part in enumerate(leader.outlook(self._reach)[first:], first + delay):
                    if part.epoch > horizon:
                        break
                    build = self._build_of(cohort, part)
                    if not depth or build.lacking(ranks):
                        due.append(Need(depth, fed_at_s, build, ranks))
        return sorted(due, key=lambda need: need[:2])

    def ranks(self, build: Build) -> set[int]:
        """All that should share it."""
        return set().union(*[ranks for _, ranks in self._wanting(build)])

    def depth(self, build: Build, rank: int) -> float:
        return min((d for d, ranks in self._wanting(build) if rank in ranks), default=float("inf"))

    def _wanting(self, build: Build) -> Iterator[tuple[int, set[int]]]:
        for leader, ranks, _, first, delay, _ in self._parties.get(build.cohort, ()):
            place = leader.place_of(build.part, self._reach + _LAG_PARTS_MAX)
            if place is not None and place >= first:
                yield place + delay, ranks
