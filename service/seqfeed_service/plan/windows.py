"""Divides a leg into windows."""

from dataclasses import dataclass

from seqfeed_service.basics.arrays import round_up
from seqfeed_service.plan.position import Lane, Leg, Range, Window
from seqfeed_service.plan.shares import shares_of


@dataclass(frozen=True)
class Divider:
    """An offset counts a leg's examples; under polling, those of its longest source."""

    size: int
    whole_step: int | None
    balance: bool
    drop_last: bool
    reshapes: bool  # Whether a window's rows may have other lengths than its examples.

    def window_at(self, leg: Leg, offset: int) -> tuple[Window, int | None]:
        """The window that starts at `offset`, and where the next starts, unless the leg ends."""
        lanes = [leg.ranges] if leg.mode == "mix" else [[each] for each in leg.ranges]
        sizes = [sum(each.size for each in lane) for lane in lanes]
        if leg.mode == "polling":
            depth = round_up(max(self.size // len(lanes), 1), self.whole_step or 1)
            stop = self._stop(offset, depth, max(sizes))
            spans = [(min(offset, size), min(stop, size)) for size in sizes]
            left = max(sizes) - stop
        else:
            spans, stop, passed = [], offset, 0
            for size in sizes:
                if 0 <= (start := offset - passed) < size:
                    end = self._stop(start, self.size, size)
                    spans.append((start, end))
                    stop = passed + end
                else:
                    spans.append((0, 0))
                passed += size
            left = passed - stop
        chosen = [
            self._lane(leg, lane, size, *span)
            for lane, size, span in zip(lanes, sizes, spans, strict=True)
            if span[0] < span[1]
        ]
        window = Window(lanes=chosen, mode=leg.mode, arrangement=leg.arrangement)
        return window, stop if left > 0 else None

    def _stop(self, start: int, size: int, end: int) -> int:
        rest = end - start - size
        dropped = self.drop_last and rest < (self.whole_step or 0)
        return end if rest <= 0 or dropped or (self.balance and 2 * rest < size) else start + size

    def _lane(self, leg: Leg, ranges: list[Range], size: int, start: int, stop: int) -> Lane:
        # Laplace's bins lie in drawn order, so a window can form its own once lengths are final.
        by_window = leg.arrangement is None or (
            leg.arrangement.order == "laplace" and self.reshapes
        )
        if not by_window and (start, stop) != (0, size):
            keep = self._whole_steps(size)
            return Lane(ranges=ranges, keep=keep, span=(min(start, keep), min(stop, keep)))
        shares = shares_of(tuple(each.size for each in ranges))
        counts = zip(ranges, shares.counts(start), shares.counts(stop), strict=True)
        own = [Range(r.source, r.start + a, r.start + b) for r, a, b in counts if a < b]
        return Lane(ranges=own, keep=self._whole_steps(stop - start))

    def _whole_steps(self, size: int) -> int:
        return size - size % self.whole_step if self.drop_last and self.whole_step else size
