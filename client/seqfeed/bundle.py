"""A bundle: consecutive batches of one rank, which travel as one message.

A worker makes it, the coordinator forwards it without looking inside, and a Loader cuts it into
batches. Its batches lie end to end in each array, so that a batch costs the trainer no more than
a slice and a widening for each field.

On the wire it is a dict with the names of the fields below. Released clients read that dict, so a
field is never renamed or removed, and a reader ignores those that it does not know.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqfeed.net import wire

Array = NDArray[Any]
_BY_BATCH = ("rows", "filler", "seen", "step_examples", "step_tokens", "step_labels", "collated")
_BY_ROW = ("ids", "sources", "lengths", "values", "keys", "repeated", "serials")
_RUN_ITEMS = 1 << 16  # So many stay in the processor's cache until their batches are handed out.
# A sequence field's name and items, where each batch starts among those, its shape, and the dtype.
_Layout = tuple[str, Array, list[int], list[tuple[int, ...]], np.dtype[Any]]


class PaddedField(NamedTuple):
    """One sequence field of all the batches."""

    items: Array  # The padded batches lie end to end, perhaps in a narrower type than `dtype`.
    widths: Array  # Each batch's padded length.
    dtype: str


@dataclass(frozen=True)
class Segments:
    """The examples that rows are made of. All but `offsets` have one entry for each segment."""

    offsets: Array  # Where each row's segments start, then their number.
    sources: Array
    ids: Array
    begins: Array  # How many of the example's items come before the segment.
    lengths: dict[str, Array]  # For each field. -1 is a length that a row transform made unknown.

    def picked(self, segments: Array | slice, offsets: Array) -> "Segments":
        """Return some of the segments, divided into rows by `offsets`."""
        own = (self.sources, self.ids, self.begins, self.lengths)
        return Segments(offsets, *(_cut(each, segments) for each in own))

    def of_rows(self, rows: slice) -> "Segments":
        offsets = self.offsets[rows.start : rows.stop + 1]
        return self.picked(slice(offsets[0], offsets[-1]), offsets - offsets[0])


class WindowReport(NamedTuple):
    """What the trainer should hear about a whole window. Each of its bundles carries this."""

    warnings: Sequence[str] = ()
    # A text, a count that the trainer adds up over the epoch, and the text that follows.
    counted_warnings: Sequence[tuple[str, int, str]] = ()
    # A source, a kind such as "dropped", its reason or field, and a count.
    drops: Sequence[tuple[str, str, str, int]] = ()
    # A key and a text. Of all the texts with one key, the trainer hears the first.
    keyed_warnings: Sequence[tuple[str, str]] = ()


class Tally(NamedTuple):
    """What some rounds of a window hold, over all ranks. An entry is of a round and a source."""

    rounds: Array  # They are counted from the window's start, and never fall.
    sources: Array
    # The columns are the examples, the draws that are used up, and the tokens of each field. Draws
    # are more than examples by those that a stage has dropped.
    counts: Array
    fields: Sequence[str]
    sizes: dict[str, int]  # The examples in a pass of a streaming source, if the window ends one.
    estimated_sizes: dict[str, int]  # These are of all the streaming sources in the window.

    def of_rounds(self, rounds: range) -> "Tally":
        own = slice(*self.rounds.searchsorted([rounds.start, rounds.stop]))
        return self._replace(
            rounds=self.rounds[own], sources=self.sources[own], counts=self.counts[own]
        )

    def by_source(self, names: Sequence[str]) -> dict[str, list[int]]:
        """Add up the columns for each source that has an entry."""
        sources, entries = np.unique(self.sources, return_inverse=True)
        sums = np.array([np.bincount(entries, column) for column in self.counts.T], np.int64)
        return dict(zip(map(names.__getitem__, sources.tolist()), sums.T.tolist(), strict=True))


def _no_numbers() -> Array:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, kw_only=True)
class Bundle:
    """With its defaults it holds no batch, as when a transform has dropped a whole window."""

    # These have one entry for each batch.
    rows: Array = field(default_factory=_no_numbers)
    filler: Array = field(default_factory=_no_numbers)
    # How many of the window's examples all ranks have had, once the batch is handed out.
    seen: Array = field(default_factory=_no_numbers)
    step_examples: Array = field(default_factory=_no_numbers)
    step_tokens: dict[str, Array] = field(default_factory=dict)
    # The step's items that carry a loss, for the fields that may hold -100.
    step_labels: dict[str, Array] = field(default_factory=dict)
    collated: list[dict[str, Any] | None] | None = None  # What a `collate` function returned.

    # These have one entry for each row. In an empty row, the id and the source are -1.
    ids: Array = field(default_factory=_no_numbers)
    sources: Array = field(default_factory=_no_numbers)  # They index `source_names`.
    lengths: dict[str, Array] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)  # The fields that are no sequences.
    keys: Any = None
    # Under `evaluate`, how many of the row's first items the row before has scored.
    repeated: dict[str, Array] = field(default_factory=dict)
    serials: Array | None = None  # They order the rows that start with the same example.

    sequences: dict[str, PaddedField] = field(default_factory=dict)
    # For a chat field, whether each real item is trained. The rows lie end to end.
    loss_masks: dict[str, Array] = field(default_factory=dict)
    segments: Segments | None = None  # None means that each row is one whole example.
    fields: Sequence[str] = ()  # All names, in the job file's order.
    source_names: Sequence[str] = ()
    uncounted: Sequence[str] = ()  # They lack `step_labels`, though a row transform put in -100.
    report: WindowReport = field(default_factory=WindowReport)
    tally: Tally | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def as_dict(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in _NAMES} | self.report._asdict()
        plain["tally"] = self.tally and self.tally._asdict()
        return plain | {"segments": self.segments and vars(self.segments)}

    @staticmethod
    def from_dict(plain: Mapping[str, Any]) -> "Bundle":
        known = {name: plain[name] for name in _NAMES if name in plain}
        known["segments"] = (segments := known.get("segments")) and Segments(**segments)
        known["sequences"] = {n: PaddedField(*own) for n, own in known.get("sequences", {}).items()}
        known["tally"] = (tally := known.get("tally")) and wire.from_plain(Tally, tally)
        return Bundle(**known, report=wire.from_plain(WindowReport, plain))

    def encode(self) -> list[wire.Frame]:
        padded = self.sequences.items()
        sequences = {name: (wire.ReadOnly(items), *rest) for name, (items, *rest) in padded}
        return wire.encode(self.as_dict() | {"sequences": sequences})

    @staticmethod
    def decode(frames: Sequence[wire.Frame]) -> "Bundle":
        return Bundle.from_dict(wire.decode(frames))

    @cached_property
    def row_starts(self) -> list[int]:
        """Where each batch starts among the rows, then their number."""
        return [0, *self.rows.cumsum().tolist()]

    def batches(self, start: int, stop: int) -> "Bundle":
        """Return a bundle of just these batches. Its arrays are views of this one's."""
        batches, rows = slice(start, stop), slice(self.row_starts[start], self.row_starts[stop])
        sequences = {}
        for name, (items, widths, dtype) in self.sequences.items():
            own = slice(self.item_starts[name][start], self.item_starts[name][stop])
            sequences[name] = PaddedField(items[own], widths[batches], dtype)
        return replace(
            self,
            **{name: _cut(getattr(self, name), batches) for name in _BY_BATCH},
            **{name: _cut(getattr(self, name), rows) for name in _BY_ROW},
            sequences=sequences,
            loss_masks={name: self.loss_mask(name, rows) for name in self.loss_masks},
            segments=self.segments and self.segments.of_rows(rows),
        )

    def loss_mask(self, name: str, rows: slice) -> Array:
        """Return whether each real item of these rows of a chat field is trained."""
        edges = self._row_edges[name]
        return self.loss_masks[name][edges[rows.start] : edges[rows.stop]]

    def fields_of(self, batch: int) -> dict[str, Any]:
        """Return the fields of one batch, as the trainer gets them. This is the hot path."""
        if self.collated and (collated := self.collated[batch]) is not None:
            return dict(collated)
        found = self._widened.pop(batch, None) or self._widen_from(batch)
        if not self.values:
            return found
        rows = slice(self.row_starts[batch], self.row_starts[batch + 1])
        for name, values in self.values.items():
            found[name] = values[rows]
        return {name: found[name] for name in self.fields}

    @cached_property
    def item_starts(self) -> dict[str, Array]:
        """For each sequence field, where each batch starts among its items, then their number."""
        rows = self.rows.astype(np.int64)
        return {n: np.append(0, (rows * own.widths).cumsum()) for n, own in self.sequences.items()}

    @cached_property
    def _row_edges(self) -> dict[str, Array]:
        return {n: np.append(0, self.lengths[n].cumsum(dtype=np.int64)) for n in self.loss_masks}

    @cached_property
    def _widened(self) -> dict[int, dict[str, Any]]:
        """The sequence fields of the next few batches. Each is taken out when it is asked for."""
        return {}

    def _widen_from(self, first: int) -> dict[str, Any]:
        """Widen a run of batches at once, since a NumPy call costs as much as a small batch."""
        items_before, layouts = self._layouts
        stop = max(bisect_right(items_before, items_before[first] + _RUN_ITEMS) - 1, first + 1)
        run: list[dict[str, Any]] = [{} for _ in range(first, stop)]
        for name, items, starts, shapes, dtype in layouts:
            origin = starts[first]
            wide = items[origin : starts[stop]].astype(dtype, copy=not items.flags.writeable)
            for batch, found in enumerate(run, first):
                own = wide[starts[batch] - origin : starts[batch + 1] - origin]
                found[name] = own.reshape(shapes[batch])
        self._widened.clear()
        self._widened.update(enumerate(run[1:], first + 1))
        return run[0]

    @cached_property
    def _layouts(self) -> tuple[list[int], list[_Layout]]:
        """The items of all fields before each batch, and each field's layout, as plain values."""
        layouts, items_before = [], np.arange(len(self) + 1)
        for name, (items, widths, dtype) in self.sequences.items():
            starts = self.item_starts[name]
            items_before = items_before + starts * items[:1].size
            inner = [[size] * len(self) for size in items.shape[1:]]
            shapes = list(zip(self.rows.tolist(), widths.tolist(), *inner, strict=True))
            layouts.append((name, items, starts.tolist(), shapes, np.dtype(dtype)))
        return items_before.tolist(), layouts


_NAMES = [each.name for each in fields(Bundle) if each.name != "report"]


def _cut(values: Any, where: Array | slice) -> Any:
    """Index an array or list, or each one in a dict. None stays None."""
    if isinstance(values, dict):
        return {name: _cut(each, where) for name, each in values.items()}
    return None if values is None else values[where]
