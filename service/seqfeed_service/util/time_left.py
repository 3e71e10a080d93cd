"""Estimates when long work will end, from how fast it has gone lately."""

from collections import deque

_SAMPLE_EVERY_S = 2.0
_SAMPLES_KEPT = 150


class TimeLeft:
    def __init__(self) -> None:
        self.seconds: float | None = None  # It is None until the work has been seen to move.
        self._samples: deque[tuple[float, int]] = deque(maxlen=_SAMPLES_KEPT)

    def note(self, done: int, total: int, now_s: float) -> None:
        if not done or (self._samples and now_s - self._samples[-1][0] < _SAMPLE_EVERY_S):
            return
        # The first sample has what was in the cache already, which says nothing of the pace.
        self._samples.append((now_s, done))
        then_s, before = self._samples[0]
        if done > before:
            self.seconds = max(total - done, 0) * (now_s - then_s) / (done - before)


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
