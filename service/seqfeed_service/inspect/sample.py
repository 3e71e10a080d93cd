"""What the first steps of a stream are really like: padding, mix and order."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from seqfeed.batch import Batch
from seqfeed_service.inspect.view import View
from seqfeed_service.streaming.blocks import ID_BITS
from seqfeed_service.util.arrays import Ints, Mask

# A sample stops at these limits if the user gives no number of steps.
EXAMPLES_MAX = 100_000
BYTES_MAX = 256 << 20


class Sample:
    def __init__(self, view: View, steps: int | None) -> None:
        """Read `steps` steps. 0 means the whole first epoch, and None as many as are quick."""
        self.counts = Counter[str]()
        self.ids: dict[str, list[int]] = defaultdict(list)  # By source, in the order seen.
        self.tokens: dict[str, Counter[str]] = defaultdict(Counter)  # By field, then source.
        self.trained: dict[str, Counter[str]] = defaultdict(Counter)  # Likewise, of chat fields.
        # For each streaming source, how many of its units each batch has examples of.
        self.units: dict[str, list[int]] = defaultdict(list)
        self._real, self._padded = Counter[str](), Counter[str]()
        self._examples = self._size_bytes = 0
        self._is_whole = False
        for batch in view.loader:
            if self._has_enough(steps) and batch.step >= self.counts["steps"]:
                return
            self._add(view, batch)
        self._is_whole = True

    def summary(self) -> dict[str, Any]:
        return {
            **{name: self.counts[name] for name in ("steps", "batches", "fillers", "rows")},
            "whole_epoch": self._is_whole,
            "padding": {
                field: 1 - self._real[field] / padded if padded else 0.0
                for field, padded in self._padded.items()
            },
        }

    def share(self, source: str) -> float:
        return len(self.ids[source]) / max(self._examples, 1)

    def _has_enough(self, steps: int | None) -> bool:
        if steps is None:
            return self._examples >= EXAMPLES_MAX or self._size_bytes >= BYTES_MAX
        return 0 < steps <= self.counts["steps"]

    def _add(self, view: View, batch: Batch) -> None:
        self.counts.update(steps=int(batch.ends_step), batches=1, fillers=int(batch.filler))
        if batch.filler:
            return
        self.counts["rows"] += int((batch.ids >= 0).sum())
        for value in batch.values():
            self._size_bytes += _size_bytes(value)
        for field, lengths in batch.lengths.items():
            if view.is_padded(batch, field):
                self._real[field] += int(lengths.sum())
                self._padded[field] += batch.size * batch[field].shape[1]
        for field in batch:
            self._count_trained(batch, field, view.trained(batch, field))
        segments = [segment for row in batch.segments for segment in row]
        units = Counter(source for source, _ in {(s.source, s.id >> ID_BITS) for s in segments})
        for name in filter(units.get, view.prepared.dataset.streaming):
            self.units[name].append(units[name])
        for segment in segments:
            source = segment.source or ""
            for field, (start, stop) in segment.extents.items():
                self.tokens[field][source] += stop - start
            if segment.begin == 0 or _picks_one_chunk(view, source):
                self.ids[source].append(segment.id)
                self._examples += 1

    def _count_trained(self, batch: Batch, field: str, mask: Mask | None) -> None:
        for row, segments in zip(mask, batch.segments, strict=True) if mask is not None else ():
            for source, _, extents, _ in segments:
                self.trained[field][source or ""] += int(row[slice(*extents[field])].sum())


def shuffle_figures(seen: list[int], kept: Ints) -> dict[str, float | None]:
    """Measure how well a source is shuffled.

    `seen` are ids in the stream's order. `kept` are the source's ids, or a fair sample, rising.
    `distance` is how far apart neighbours are stored, over how far apart any two examples are.
    """
    if len(set(seen)) < 3:
        return {"distance": None, "correlation": None}
    ids, count = np.array(seen, np.float64), len(kept)
    usual = 2 * (2 * np.arange(count) - count + 1.0) @ kept / (count * (count - 1))
    return {
        "distance": float(np.abs(np.diff(ids)).mean() / usual),
        "correlation": float(np.corrcoef(ids, np.arange(len(ids)))[0, 1]),
    }


def _picks_one_chunk(view: View, source: str) -> bool:
    """Tell whether each example gives one chunk. Otherwise it counts at its first segment."""
    chunk = view.prepared.job.chunk
    return bool(chunk and chunk.pick == "random" and chunk.covers(source))


def _size_bytes(value: Any) -> int:
    if isinstance(value, list):
        return sum(len(each) for each in value if isinstance(each, str | bytes))
    return value.nbytes if isinstance(value, np.ndarray) else 0
