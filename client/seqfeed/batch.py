"""One batch: a mapping of field to array, and what a trainer needs to know about its rows."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqfeed.bundle import Bundle, Segments
from seqfeed.errors import Error

ValueT = TypeVar("ValueT")
IGNORED = -100  # PyTorch's losses leave this label out.


class Segment(NamedTuple):
    """One example's share of a row.

    Attributes:
        source: The name of the example's source.
        id: The example's number in that source.
        extents: For each sequence field, from where and up to where it lies in the row.
        begin: How many of the example's items come before it, if that was chunked or packed.
    """

    source: str | None
    id: int
    extents: dict[str, tuple[int, int]]
    begin: int


class Batch(Mapping[str, Any]):
    """One rank's batch, as a mapping from the name of a field to its values.

    A sequence field is a padded `[rows, longest]` array, a field of numbers a `[rows]` array, and
    a field of text a list. The arrays are the trainer's to keep and to write to. All else is
    worked out when it is first asked for.

    Attributes:
        epoch: The epoch that the batch is in, from 0.
        step: The optimizer update that it belongs to, from 0, and counted across epochs.
        ends_step: Whether it is this rank's last batch of that step.
        phase: The name of the phase that the step is in, or None if the job has no phases.
    """

    phase: str | None = None  # A batch that version 0.1 pickled has none of its own.

    def __init__(
        self,
        bundle: Bundle,
        index: int,
        world_size: int,
        epoch: int,
        step: int,
        ends_step: bool,
        phase: str | None = None,
    ) -> None:
        self._bundle = bundle
        self._index = index
        self._world_size = world_size
        self._fields = bundle.fields_of(index)
        self.epoch = epoch
        self.step = step
        self.ends_step = ends_step
        self.phase = phase

    def __getitem__(self, field: str) -> Any:
        return self._fields[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __getstate__(self) -> dict[str, Any]:
        """Make a copy or a pickle take this batch alone, and not the bundle that it came in."""
        alone = self._bundle.batches(self._index, self._index + 1)
        plain = replace(alone, sequences={}, values={}, collated=None, tally=None).as_dict()
        own = {name: value for name, value in vars(self).items() if name != "_segments"}
        return own | {"_bundle": plain, "_index": 0}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if old := vars(self).pop("_parcel", None):  # Version 0.1 pickled this batch.
            self._world_size = old.world_size
            state = {"_bundle": old.content | {"rows": np.array(old.row_starts[1:])}}
        self._bundle = Bundle.from_dict(state["_bundle"])

    def __repr__(self) -> str:
        shapes = {name: getattr(value, "shape", "list") for name, value in self._fields.items()}
        return f"<Batch epoch={self.epoch} step={self.step} size={self.size} {shapes}>"

    @property
    def size(self) -> int:
        """The number of rows."""
        starts = self._bundle.row_starts
        return starts[self._index + 1] - starts[self._index]

    @property
    def filler(self) -> bool:
        """Whether this batch only keeps the ranks' counts equal. If so, it must carry no loss."""
        return bool(self._bundle.filler[self._index])

    @cached_property
    def lengths(self) -> dict[str, NDArray[np.int32]]:
        """For each sequence field, the length of each row without its padding."""
        rows = self._rows
        return {name: own[rows].astype(np.int32) for name, own in self._bundle.lengths.items()}

    @cached_property
    def ids(self) -> NDArray[np.int64]:
        """The number of each row's first example in its source; -1 in fillers and empty rows."""
        return self._bundle.ids[self._rows].astype(np.int64)

    @cached_property
    def sources(self) -> list[str | None]:
        """The name of the source of each row's first example; None in empty rows."""
        return self._source_names(self._bundle.sources[self._rows])

    @cached_property
    def example_keys(self) -> list[str | None]:
        """Each row's value in its source's `key` column; None if the source has no `key`."""
        keys: list[str | None] | None = self._bundle.keys
        return [None] * self.size if keys is None else keys[self._rows]

    @cached_property
    def step_tokens(self) -> dict[str, int]:
        """For each sequence field, the real tokens in all ranks' batches of this step."""
        return {name: int(own[self._index]) for name, own in self._bundle.step_tokens.items()}

    @property
    def step_examples(self) -> int:
        """The number of examples in all ranks' batches of this step."""
        return int(self._bundle.step_examples[self._index])

    @cached_property
    def segments(self) -> list[list[Segment]]:
        """For each row, the examples that it is made of."""
        own, rows = self._segments, []
        names = self._source_names(own.sources)
        for first, stop in zip(own.offsets[:-1], own.offsets[1:], strict=True):
            row, ends = [], dict.fromkeys(own.lengths, 0)
            for at in range(first, stop):
                extents = {
                    name: (ends[name], ends[name] + int(lengths[at]))
                    for name, lengths in own.lengths.items()
                    if lengths[at] >= 0
                }
                ends = {name: extent[1] for name, extent in extents.items()}
                row.append(Segment(names[at], int(own.ids[at]), extents, int(own.begins[at])))
            rows.append(row)
        return rows

    def mask(self, field: str) -> NDArray[np.bool_]:
        """Return a `[rows, longest]` array that is true where `field` holds a real item."""
        lengths = _of_field(self.lengths, field)
        mask: NDArray[np.bool_] = np.arange(self[field].shape[1]) < lengths[:, None]
        return mask

    def cu_seqlens(self, field: str) -> NDArray[np.int32]:
        """Return where each segment starts in `batch[field][batch.mask(field)]`, then the total."""
        lengths = _of_field(self._segments.lengths, field)
        if (lengths < 0).any():
            raise Error(
                f"a row transform changed the length of {field!r}, so where its segments meet is "
                "not known; keep its length there, or set `follows` on a field that it makes"
            )
        return np.concatenate([[0], lengths[lengths > 0].cumsum()]).astype(np.int32)

    def positions(self, field: str) -> NDArray[np.int32]:
        """Return position ids for `field`. They restart at each segment, and are 0 in padding."""
        mask, starts = self.mask(field), self.cu_seqlens(field)
        positions = np.zeros(mask.shape, np.int32)
        positions[mask] = np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))
        return positions

    def labels(self, field: str, ignore: int = IGNORED) -> NDArray[Any]:
        """Return a copy of `field` with `ignore` wherever there is nothing to learn.

        That is in padding, in fillers, where a later segment starts, where the field holds -100,
        where a chat field is not trained, and under `evaluate` in what `pack.overlap` repeats. The
        labels are not shifted.
        """
        counted = self.mask(field)
        if field in self._bundle.loss_masks:
            counted[counted.copy()] = self._bundle.loss_mask(field, self._rows)
        counted &= not self.filler
        if (repeated := self._bundle.repeated.get(field)) is not None:
            counted &= np.arange(counted.shape[1]) >= repeated[self._rows, None]
        counted[:, 1:] &= self.positions(field)[:, 1:] > 0
        items = self[field]
        labels: NDArray[Any] = items.astype(np.result_type(items, np.min_scalar_type(ignore)))
        labels[~counted] = ignore
        if ignore != IGNORED and items.dtype.kind == "i":
            labels[items == IGNORED] = ignore
        return labels

    def loss_scale(self, field: str) -> float:
        """Return the factor for this batch's summed loss on `field`.

        With it, gradients that are summed over a step's batches and averaged over the ranks are
        those of the step's mean loss. It is 0 for a filler.
        """
        if (step_labels := self._bundle.step_labels.get(field)) is not None:
            tokens = int(step_labels[self._index])
        else:
            tokens = _of_field(self.step_tokens, field)
        if field in self._bundle.uncounted:
            raise Error(
                f"a row transform put {IGNORED} into {field!r}, whose labels were not counted; "
                f"set fields.{field}.pad = {IGNORED} to say that it holds labels"
            )
        return 0.0 if self.filler or not tokens else self._world_size / tokens

    def to_torch(self, device: Any = None) -> dict[str, Any]:
        """Return the fields as tensors on `device`, with integers as int64. Lists stay lists."""
        import torch

        def convert(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            wide = value.astype(np.int64, copy=False) if value.dtype.kind in "iu" else value
            return torch.as_tensor(wide, device=device)

        return {name: convert(value) for name, value in self._fields.items()}

    @property
    def _rows(self) -> slice:
        return slice(*self._bundle.row_starts[self._index : self._index + 2])

    @cached_property
    def _segments(self) -> Segments:
        """A row that was not joined is one segment, and an empty row has none."""
        bundle, rows = self._bundle, self._rows
        if bundle.segments:
            return bundle.segments.of_rows(rows)
        is_real, begins = bundle.sources[rows] >= 0, np.zeros(self.size, np.int64)
        lengths = {name: own[rows] for name, own in bundle.lengths.items()}
        offsets = np.append(0, is_real.cumsum())
        every = Segments(offsets, bundle.sources[rows], bundle.ids[rows], begins, lengths)
        return every.picked(is_real, offsets)

    def _source_names(self, sources: NDArray[Any]) -> list[str | None]:
        names = self._bundle.source_names
        return [names[source] if source >= 0 else None for source in sources.tolist()]


def in_order(results: Iterable[tuple[Batch, Any]]) -> list[Any]:
    """Put a model's outputs back into the order of the data.

    `results` are pairs of a batch and its outputs, one for each row. Sources come in the job
    file's order, and fillers and empty rows are left out. It warns if examples are missing
    because they went to other ranks.
    """
    found, missing = [], Counter[tuple[int, int]]()
    for batch, outputs in results:
        rows = outputs if isinstance(outputs, Sized) else list(outputs)
        if len(rows) != batch.size:
            raise Error(f"in_order got {len(rows)} outputs for a batch of {batch.size} rows")
        if batch._world_size > 1:
            step, arrived = (batch.epoch, batch.step), int((batch._segments.ids >= 0).sum())
            missing[step] = missing.get(step, batch.step_examples) - arrived
        order = stored_order(batch)
        found += [(order[row], output) for row, output in enumerate(rows) if row in order]  # type: ignore[var-annotated,arg-type]
    if lacking := (+missing).total():
        warnings.warn(
            f"in_order lacks {lacking} examples that went to other ranks, so its outputs do not "
            "line up with the data; gather all ranks' pairs first",
            stacklevel=2,
        )
    found.sort(key=lambda entry: entry[0])
    return [output for _, output in found]


def stored_order(batch: Batch) -> dict[int, tuple[int, ...]]:
    """For each real row, return a value that sorts it into the order of the data."""
    bundle, segments = batch._bundle, batch._segments
    sources = bundle.sources[batch._rows].tolist()
    serials = [0] * batch.size if bundle.serials is None else bundle.serials[batch._rows].tolist()
    return {
        row: (sources[row], id_, serials[row], int(segments.begins[segments.offsets[row]]))
        for row, id_ in enumerate(batch.ids.tolist())
        if id_ >= 0
    }


def _of_field(by_field: Mapping[str, ValueT], field: str) -> ValueT:
    if field not in by_field:
        known = ", ".join(map(repr, by_field)) or "none"
        raise KeyError(f"{field!r} is not among this batch's sequence fields: {known}")
    return by_field[field]
