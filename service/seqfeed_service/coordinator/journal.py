"""Logs what readers do, a line for many of them, so that 256 ranks make no flood."""

import logging
from collections import defaultdict
from itertools import groupby

from seqfeed_service.coordinator.session import Session

log = logging.getLogger(__name__)
_FLUSH_EVERY_S = 2.0
_LINES_MAX = 8
_RUNS_MAX = 8


class Journal:
    def __init__(self, now_s: float) -> None:
        self._ranks: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._left_out = 0
        self._flushed_at_s = now_s

    def note(self, session: Session, what: str) -> None:
        group = session.group
        whose = f"of {group.world_size} of stream {group.stream!r} " if group else ""
        if (whose, what) in self._ranks or len(self._ranks) < _LINES_MAX:
            self._ranks[whose, what].append(session.rank)
        else:
            self._left_out += 1

    def flush(self, now_s: float) -> None:
        if not self._ranks or now_s - self._flushed_at_s < _FLUSH_EVERY_S:
            return
        for (whose, what), ranks in self._ranks.items():
            log.info("%s %s%s", _listed(ranks), whose, what)
        if self._left_out:
            log.info("%d more events of readers are not shown", self._left_out)
        self._ranks.clear()
        self._left_out, self._flushed_at_s = 0, now_s


def _listed(ranks: list[int]) -> str:
    """Return the ranks in short, such as "ranks 0-7, 12"."""
    distinct, runs = sorted(set(ranks)), []
    for _, run in groupby(enumerate(distinct), lambda pair: pair[1] - pair[0]):
        first, *rest = (rank for _, rank in run)
        runs.append(f"{first}-{rest[-1]}" if rest else str(first))
    if len(runs) > _RUNS_MAX:
        return f"{len(distinct)} ranks"
    return f"rank{'s' * (len(distinct) > 1)} {', '.join(runs)}"
