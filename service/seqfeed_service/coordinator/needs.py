"""Which ranks will want which builds, and how soon.

Ranks that train together stand at the same part, so they are surveyed as one party. The cost then
grows with the readers plus the parts ahead, not with their product.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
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
    is_due: bool  # If not, these ranks only share a build that is due for others.


class Needs:
    def __init__(
        self, sessions: Iterable[Session], reach: int, build_of: Callable[[Cohort, Part], Build]
    ) -> None:
        """`reach` is how many parts ahead of a reader are due."""
        parties: dict[tuple[Cohort, Part, int, bool, bool], list[Session]] = defaultdict(list)
        for each in sessions:
            if each.cohort and (head := each.head):
                state = (each.cohort, head, each.horizon, each.is_hungry, each.slip_bytes > 0)
                parties[state].append(each)
        self.by_build: dict[Build, list[Need]] = defaultdict(list)
        for (cohort, _, horizon, is_hungry, has_head), party in parties.items():
            ranks, fed_at_s = {each.rank for each in party}, min(each.fed_at_s for each in party)
            for place, part in enumerate(party[0].outlook(reach + _LAG_PARTS_MAX)):
                if place or not has_head:
                    build, is_due = build_of(cohort, part), place < reach and part.epoch <= horizon
                    depth = place + (not is_hungry or part.epoch > horizon)
                    self.by_build[build].append(Need(depth, fed_at_s, build, ranks, is_due))

    def due(self) -> list[Need]:
        """The most urgent first, and among equals, whoever was fed longest ago."""
        due = [need for needs in self.by_build.values() for need in needs if need.is_due]
        return sorted(due, key=lambda need: need[:2])

    def ranks(self, build: Build, depth_max: float = float("inf")) -> set[int]:
        needs = self.by_build.get(build, ())
        return set().union(*(need.ranks for need in needs if need.depth <= depth_max))

    def depth(self, build: Build, rank: int) -> float:
        depths = (need.depth for need in self.by_build.get(build, ()) if rank in need.ranks)
        return min(depths, default=float("inf"))
