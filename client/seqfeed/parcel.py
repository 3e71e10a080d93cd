"""A parcel: consecutive batches of one rank, as a worker packed them.

The content is a dict. B counts its batches and R their rows.

    rows          [B] rows in each batch
    filler        [B] bool
    seen          [B] the window's examples that all ranks have had once this batch is out
    step_examples [B]
    step_tokens   {field: [B]}
    step_labels   {field: [B]} the items that carry a loss, for the fields that may hold -100
    uncounted     other fields, in which a row transform has put -100 all the same
    sequences     {field: (padded batches end to end, [B] widths, the dtype to hand out)}
    fields        the names, in the job file's order
    values        {field: [R] array, or list}
    collated      [B] dicts from the user's collate function (None where it has none), or None
    lengths       {field: [R]}
    ids           [R]
    sources       [R] indices into source_names; -1 for an empty row
    source_names
    keys          list of R, or None
    segments      None, or for joined rows: offsets [R + 1], sources, ids, begins, lengths {field}
                  (-1 where not known)
    repeated      {field: [R]} under `evaluate`, the first items that the row before has scored
    serials       [R] the order of rows that start with the same example, or None
    warnings      of the whole window, as are the next two
    counted_warnings  each a text, a count that is added up over the epoch, and more text
    losses        each a source, "dropped" or "cropped", a reason or field, and a count

A pickled batch of an earlier release lacks `step_labels`, `uncounted`, `repeated` and `serials`.
"""

from functools import cached_property
from typing import Any

import numpy as np

from seqfeed import codec
from seqfeed.protocol import Delivery

_BY_BATCH = ("filler", "step_examples", "step_tokens", "step_labels")
_BY_ROW = ("lengths", "ids", "sources", "keys", "repeated", "serials")


class Parcel:
    """Does once what its batches share, so that a batch costs a slice and a widening per field."""

    def __init__(self, delivery: Delivery, world_size: int) -> None:
        self.delivery = delivery
        self.world_size = world_size
        self.content: dict[str, Any] = codec.decode(delivery.payload)
        rows = self.content["rows"].astype(np.int64)
        self.count = len(rows)
        self.row_starts: list[int] = [0, *rows.cumsum().tolist()]
        self._values = self.content["values"]
        self._collated = self.content["collated"]
        self._order = self.content["fields"]
        self._sequences = []
        for name, (items, widths, dtype) in self.content["sequences"].items():
            starts = [0, *(rows * widths * items[:1].nbytes).cumsum().tolist()]
            inner = [[size] * self.count for size in items.shape[1:]]
            shapes = list(zip(rows.tolist(), widths.tolist(), *inner, strict=True))
            self._sequences.append((name, items, starts, shapes, np.dtype(dtype)))

    def fields(self, index: int) -> dict[str, Any]:
        if self._collated and self._collated[index] is not None:
            return dict(self._collated[index])
        fields = {}
        for name, items, starts, shapes, dtype in self._sequences:
            sent = np.ndarray(shapes[index], items.dtype, items, starts[index])
            fields[name] = sent.astype(dtype, copy=False)
        if not self._values:
            return fields
        rows = self.rows(index)
        for name, values in self._values.items():
            fields[name] = values[rows]
        return {name: fields[name] for name in self._order}

    def only(self, index: int) -> "Parcel":
        """What is known about one batch, without its fields."""
        content, rows, alone = self.content, self.rows(index), Parcel.__new__(Parcel)
        alone.world_size, alone.row_starts = self.world_size, [0, rows.stop - rows.start]
        alone.content = {
            **{key: cut(content.get(key), slice(index, index + 1)) for key in _BY_BATCH},
            **{key: cut(content.get(key), rows) for key in _BY_ROW},
            "segments": content["segments"] and cut_segments(content["segments"], rows),
            "source_names": content["source_names"],
            "uncounted": content.get("uncounted", []),
        }
        return alone

    def rows(self, index: int) -> slice:
        return slice(self.row_starts[index], self.row_starts[index + 1])

    @cached_property
    def source_names(self) -> list[str | None]:
        """Index -1 gives None."""
        return [*self.content["source_names"], None]


def cut(values: Any, where: Any) -> Any:
    """Index an array or list, or each one in a dict. None stays None."""
    if isinstance(values, dict):
        return {name: cut(each, where) for name, each in values.items()}
    return None if values is None else values[where]


def cut_segments(segments: dict[str, Any], rows: slice) -> dict[str, Any]:
    offsets = segments["offsets"][rows.start : rows.stop + 1]
    by_part = {key: each for key, each in segments.items() if key != "offsets"}
    return {**cut(by_part, slice(offsets[0], offsets[-1])), "offsets": offsets - offsets[0]}
