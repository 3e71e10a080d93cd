"""What a planner has learned of the streaming sources' blocks, and what it still lacks.

Planning is pure, so it cannot wait for data. When it needs a block that has not been read, it
raises `NotKnown`. Whoever plans has those blocks read, enters their facts here, and plans again.

The ledger forgets what has not been used for a while, so it stays small. Forgetting is harmless,
since facts depend on the data alone. A block is entered anew for each pass, because by then it has
most likely left the cache, and should be read ahead by many workers and not by the one that builds.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, TypeVar

from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.streaming.series import BlockFacts, CycleStart, Series

ResultT = TypeVar("ResultT")
# A source up to this size stays in the cache, and may make thousands of passes in a window.
SMALL_BYTES_MAX = 16 << 20
_YOUNG_MAX = 1 << 14


class BlockKey(NamedTuple):
    source: str
    pass_number: int
    unit: int
    block: int


class Frontier(NamedTuple):
    """A cycle that planning has come to. Its slots are filled."""

    series: Series
    start: CycleStart


class NotKnown(Exception):
    """Planning cannot go on until these cycles are read. With none, it only takes a break."""

    def __init__(self, frontiers: list[Frontier]) -> None:
        self.frontiers = frontiers


class Ledger:
    def __init__(self, catalog: Catalog) -> None:
        # For each source, the last cycle that was found whole, with its blocks' facts.
        self._latest: dict[str, tuple[Frontier, list[BlockFacts]]] = {}
        self._small = {
            name
            for name, facts in catalog.sources.items()
            if facts.streaming and facts.streaming.stored_bytes <= SMALL_BYTES_MAX
        }
        self._young: dict[BlockKey, BlockFacts] = {}
        self._old: dict[BlockKey, BlockFacts] = {}
        self._waiting: dict[Hashable, NotKnown] = {}

    def enter(self, key: BlockKey, facts: BlockFacts) -> None:
        self._young[key] = facts

    def get(self, key: BlockKey) -> BlockFacts | None:
        if key not in self._young and key in self._old:
            self._young[key] = self._old[key]
        return self._young.get(key)

    def age(self) -> None:
        """Forget all that has not been used since the last call."""
        self._old, self._young, self._waiting = self._young, {}, {}

    def look_up(self, series: Series, start: CycleStart) -> list[BlockFacts]:
        frontier = Frontier(series, start)
        found = [facts for key in self._keys(frontier) if (facts := self.get(key))]
        if len(found) < len(start.slots):
            raise NotKnown([frontier])
        if any(each.kept for each in found):
            self._latest[series.name] = frontier, found
        return found

    def lacking(self, wait: NotKnown) -> Iterator[BlockKey]:
        """Yield the blocks that planning still waits for, in the stream's order."""
        return (key for each in wait.frontiers for key in self._keys(each) if not self.get(key))

    def attempt(self, purpose: Hashable, plan: Callable[[], ResultT]) -> ResultT:
        """Call `plan`, unless it has raised NotKnown for this purpose and would do so again.

        All ranks plan the same windows, so this saves all but one of them the work.
        """
        if (wait := self._waiting.get(purpose)) and any(self.lacking(wait)):
            raise wait.with_traceback(None)
        try:
            result = plan()
        except NotKnown as fault:
            self._waiting[purpose] = fault
            raise
        self._waiting.pop(purpose, None)
        if len(self._young) > _YOUNG_MAX:  # Not while it waits, or it might never get through.
            self.age()
        return result

    def complete(
        self, plan: Callable[[], ResultT], read: Callable[[BlockKey], BlockFacts]
    ) -> ResultT:
        """Call `plan`, and read here and now whatever it lacks."""
        while True:
            try:
                return self.attempt(None, plan)
            except NotKnown as wait:
                self._waiting.pop(None, None)
                lacking = list(self.lacking(wait))
            for key in lacking:
                self.enter(key, read(key))

    def forecast(self, frontier: Frontier, count: int) -> Iterator[BlockKey]:
        """Yield the unread among the blocks of the next cycles, which hold about `count` blocks.

        Where a unit ends is not known until it is read. A unit that has not been begun is guessed
        to have one block, and any other to go on. A wrong guess reads little, and only too early.
        """
        series, start = frontier
        for _ in range(max(-(-count // len(start.slots)), 1) + 1):
            ends = []
            for key in self._keys(Frontier(series, start)):
                if not (facts := self.get(key)):
                    yield key
                ends.append(facts.is_last if facts else key.block == 0)
            start = series.moved_on(start, ends)
            if not start.slots:  # Guesses are not taken so far as to start another pass.
                return

    def share_read(self, source: str) -> tuple[int, float]:
        """Return the pass that planning has come to, and about how much of that is read."""
        if source not in self._latest:
            return 0, 0.0
        (series, start), blocks = self._latest[source]
        units = start.units_begun - len(blocks) + sum(each.share_read for each in blocks)
        return start.pass_number, units / series.units

    def reach(self, source: str) -> tuple[int, int]:
        """Return how many units, and examples of them, the latest cycle shuffles together."""
        blocks = self._latest[source][1] if source in self._latest else []
        return len(blocks), sum(each.kept for each in blocks)

    def _keys(self, frontier: Frontier) -> Iterator[BlockKey]:
        name, start = frontier.series.name, frontier.start
        pass_number = 0 if name in self._small else start.pass_number
        return (BlockKey(name, pass_number, *slot) for slot in start.slots)
