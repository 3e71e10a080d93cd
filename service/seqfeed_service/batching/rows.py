"""A window's rows: lengths and names at hand, content fetched only when it is wanted.

Each stage of a window takes Rows and gives Rows whose `fetch` calls the last one's. So a window
is cut from lengths alone, and a worker touches the tokens of just the batches that it builds.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from seqfeed.bundle import Segments
from seqfeed_service.columns.column import Column, Columns, concat, lengths_of, take
from seqfeed_service.util.arrays import Array, Ints, groups, inverse, offsets_of, pick, ranges

Fetch = Callable[[Ints, Sequence[str]], Columns]  # It takes one row or more, and known names.
Slices = Mapping[str, tuple[Ints, Ints]]  # For some fields: where each starts, and its length.


class SlicingFetch(ABC):
    """A Fetch that gives slices of its rows for less than the whole rows cost."""

    def __call__(self, wanted: Ints, names: Sequence[str]) -> Columns:
        return self.slices(wanted, names, {})

    @abstractmethod
    def slices(self, wanted: Ints, names: Sequence[str], slices: Slices) -> Columns: ...


@dataclass(frozen=True)
class DrawnSegments(Segments):
    """An id may come several times in a window, so a segment also says which draw it is of."""

    draw_order: NDArray[np.float64]

    def picked(self, segments: Array | slice, offsets: Array) -> "DrawnSegments":
        plain = super().picked(segments, offsets)
        return DrawnSegments(**vars(plain), draw_order=self.draw_order[segments])


def _segments_of(segments: DrawnSegments, rows: Ints) -> DrawnSegments:
    counts = np.diff(segments.offsets)[rows]
    return segments.picked(ranges(segments.offsets[rows], counts), offsets_of(counts))


@dataclass(frozen=True)
class Rows:
    sources: Ints  # This and the next two describe each row's first example.
    ids: Ints
    passes: Ints
    draw_order: NDArray[np.float64]  # It rises in drawn order, across sources.
    lengths: dict[str, Ints]
    names: tuple[str, ...]
    fetch: Fetch
    segments: DrawnSegments | None = None  # It is None if each row is one whole example.
    room: dict[str, Ints] = field(default_factory=dict)  # Pad a field to this at least.
    # Under `evaluate`, how many of a row's first items were scored in the row before.
    repeated: dict[str, Ints] = field(default_factory=dict)
    serials: Ints | None = None  # They order the rows that start with the same example.

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Ints) -> "Rows":
        fetch = self.fetch
        return Rows(
            pick(self.sources, rows),
            self.ids.take(rows),
            pick(self.passes, rows),
            self.draw_order.take(rows),
            {name: own.take(rows) for name, own in self.lengths.items()},
            self.names,
            lambda wanted, names: fetch(rows.take(wanted), names),
            self.segments and _segments_of(self.segments, rows),
            {name: own[rows] for name, own in self.room.items()},
            {name: own[rows] for name, own in self.repeated.items()},
            None if self.serials is None else self.serials[rows],
        )

    def holding(self, content: Columns) -> "Rows":
        """Return the same rows with other content, which is in memory."""

        def fetch(wanted: Ints, names: Sequence[str]) -> Columns:
            return take({name: content[name] for name in names}, wanted)

        return replace(self, lengths=lengths_of(content), names=tuple(content), fetch=fetch)

    def fetch_all(self) -> Columns:
        return self.fetch(np.arange(len(self)), self.names) if len(self) else {}

    def spelled_out(self) -> DrawnSegments:
        """Return the segments, even where each row is one whole example and `segments` is None."""
        if self.segments:
            return self.segments
        offsets, begins = np.arange(len(self) + 1), np.zeros(len(self), np.int64)
        return DrawnSegments(offsets, self.sources, self.ids, begins, self.lengths, self.draw_order)

    def padded_lengths(self) -> dict[str, Ints]:
        roomy = {name: np.maximum(own, self.lengths[name]) for name, own in self.room.items()}
        return self.lengths | roomy


def no_rows() -> Rows:
    none = np.zeros(0, np.int64)
    return Rows(none, none, none, np.zeros(0), {}, (), lambda _rows, _names: {})


def stacked(several: Sequence[Rows]) -> Rows:
    """Put the rows one after the other.

    A field that only some of them have is None in the rest, and has no lengths.
    """
    several = [each for each in several if len(each)]
    if len(several) <= 1:
        return several[0] if several else no_rows()
    sizes = np.array([len(each) for each in several])
    firsts, owners = offsets_of(sizes), np.repeat(np.arange(len(several)), sizes)
    common = [name for name in several[0].lengths if all(name in each.lengths for each in several)]

    def fetch(wanted: Ints, names: Sequence[str]) -> Columns:
        by_name: dict[str, list[Column]] = {name: [] for name in names}
        order = []
        for number, own in groups(owners[wanted]):
            rows = several[number]
            got = rows.fetch(wanted[own] - firsts[number], [n for n in names if n in rows.names])
            for name in names:
                by_name[name].append(got[name] if name in got else np.full(len(own), None, object))
            order.append(own)
        content = {name: concat(each) for name, each in by_name.items()}
        return take(content, inverse(np.concatenate(order)))

    segments = None
    if any(each.segments for each in several):
        spelled = [each.spelled_out() for each in several]
        segments = DrawnSegments(
            offsets_of(np.concatenate([np.diff(each.offsets) for each in spelled])),
            np.concatenate([each.sources for each in spelled]),
            np.concatenate([each.ids for each in spelled]),
            np.concatenate([each.begins for each in spelled]),
            {name: np.concatenate([each.lengths[name] for each in spelled]) for name in common},
            np.concatenate([each.draw_order for each in spelled]),
        )
    roomy = [name for name in common if any(name in each.room for each in several)]
    repeating = {name for each in several for name in each.repeated}
    has_serials = any(each.serials is not None for each in several)

    def or_zeros(arrays: list[Ints | None]) -> Ints:
        pairs = zip(arrays, sizes, strict=True)
        return np.concatenate([np.zeros(n, np.int64) if own is None else own for own, n in pairs])

    return Rows(
        np.concatenate([each.sources for each in several]),
        np.concatenate([each.ids for each in several]),
        np.concatenate([each.passes for each in several]),
        np.concatenate([each.draw_order for each in several]),
        {name: np.concatenate([each.lengths[name] for each in several]) for name in common},
        tuple({name: None for each in several for name in each.names}),
        fetch,
        segments,
        {n: np.concatenate([e.room.get(n, e.lengths[n]) for e in several]) for n in roomy},
        {name: or_zeros([each.repeated.get(name) for each in several]) for name in repeating},
        or_zeros([each.serials for each in several]) if has_serials else None,
    )


def interleaved(several: Sequence[Rows]) -> Rows:
    """Merge the rows in drawn order. Each of `several` must be in drawn order already."""
    rows = stacked(several)
    if sum(len(each) > 0 for each in several) <= 1:
        return rows
    return rows.take(np.argsort(rows.draw_order, kind="stable"))
