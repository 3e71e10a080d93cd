"""How fast a running total has grown lately."""

from collections import deque

RECENT_S = 10
_SAMPLE_EVERY_S = 0.9


class Meter:
    def __init__(self) -> None:
        self.total: float = 0
        self._samples: deque[tuple[float, float]] = deque(maxlen=RECENT_S + 1)

    def sample(self, now_s: float) -> None:
        """Note the total as it is now. Call this at least once a second."""
        if not self._samples or now_s - self._samples[-1][0] >= _SAMPLE_EVERY_S:
            self._samples.append((now_s, self.total))

    def hear(self, total: float, now_s: float) -> None:
        """Take over a total that a peer keeps. One that falls, or is no number, is ignored."""
        if self.total < total < 1e15:
            self.total = total
        self.sample(now_s)

    @property
    def per_s(self) -> float:
        if len(self._samples) < 2:
            return 0.0
        (first_s, first), (last_s, last) = self._samples[0], self._samples[-1]
        return (last - first) / (last_s - first_s)


class Traffic:
    """What was sent to a reader, or to all readers of a stream."""

    def __init__(self) -> None:
        self.batches, self.bytes, self.examples = Meter(), Meter(), Meter()

    def add(self, batches: int, size_bytes: int, examples: int) -> None:
        self.batches.total += batches
        self.bytes.total += size_bytes
        self.examples.total += examples

    def sample(self, now_s: float) -> None:
        for meter in (self.batches, self.bytes, self.examples):
            meter.sample(now_s)

    def report(self) -> dict[str, float]:
        return {
            "batches": self.batches.total,
            "bytes": self.bytes.total,
            "batches_per_s": self.batches.per_s,
            "bytes_per_s": self.bytes.per_s,
            "examples_per_s": self.examples.per_s,
        }
