"""One batch: a mapping of field to array, and what a trainer needs to know about its rows."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqfeed.errors import Error
from seqfeed.parcel import Parcel, cut, cut_segments

ValueT = TypeVar("ValueT")
IGNORED = -100  # The label that PyTorch's losses leave out.


class Segment(NamedTuple):
    """One example's share of a row."""

    source: str | None
    id: int
    extents: dict[str, tuple[int, int]]  # For each sequence field, from and up to where in the row.
    begin: int  # Items of the example that come before this part, if it was chunked or packed.


class Batch(Mapping[str, Any]):
    """Sequence fields are `[rows, longest]` arrays, numbers `[rows]` arrays, text lists.

    The arrays are the trainer's to keep and to write to. Everything else is made on first use.
    """

    def __init__(self, parcel: Parcel, index: int, step: int, ends_step: bool) -> None:
        self._parcel = parcel
        self._index = index
        self._fields = parcel.fields(index)
        self.epoch = parcel.delivery.epoch
        self.step = step
        self.ends_step = ends_step

    def __getitem__(self, field: str) -> Any:
        return self._fields[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or pickle takes this batch alone, and not the message that it came in."""
        return self.__dict__ | {"_parcel": self._parcel.only(self._index), "_index": 0}

    def __repr__(self) -> str:
        shapes = {name: getattr(value, "shape", "list") for name, value in self._fields.items()}
        return f"<Batch epoch={self.epoch} step={self.step} size={self.size} {shapes}>"

    @property
    def size(self) -> int:
        """The number of rows."""
        starts = self._parcel.row_starts
        return starts[self._index + 1] - starts[self._index]

    @property
    def filler(self) -> bool:
        """True if this batch only keeps the ranks' counts equal. It must carry no loss."""
        return bool(self._of_batch("filler"))

    @cached_property
    def lengths(self) -> dict[str, NDArray[np.int32]]:
        return {name: own.astype(np.int32) for name, own in self._of_rows("lengths").items()}

    @cached_property
    def ids(self) -> NDArray[np.int64]:
        """Each row's (first) example's number in its source; -1 in fillers and empty rows."""
        ids: NDArray[np.int64] = self._of_rows("ids").astype(np.int64)
        return ids

    @cached_property
    def sources(self) -> list[str | None]:
        names = self._parcel.source_names
        return [names[source] for source in self._of_rows("sources").tolist()]

    @cached_property
    def example_keys(self) -> list[str | None]:
        """None for the rows of a source that has no `key`."""
        keys: list[str | None] | None = self._of_rows("keys")
        return [None] * self.size if keys is None else keys

    @cached_property
    def step_tokens(self) -> dict[str, int]:
        """Real tokens in all ranks' batches of this step."""
        totals = self._parcel.content["step_tokens"]
        return {name: int(tokens[self._index]) for name, tokens in totals.items()}

    @property
    def step_examples(self) -> int:
        return int(self._of_batch("step_examples"))

    @cached_property
    def segments(self) -> list[list[Segment]]:
        """For each row, the examples that it is made of."""
        parts, names = self._parts, self._parcel.source_names
        rows = []
        for first, stop in zip(parts["offsets"][:-1], parts["offsets"][1:], strict=True):
            row, ends = [], dict.fromkeys(parts["lengths"], 0)
            for part in range(first, stop):
                extents = {
                    name: (ends[name], ends[name] + int(lengths[part]))
                    for name, lengths in parts["lengths"].items()
                    if lengths[part] >= 0
                }
                ends = {name: extent[1] for name, extent in extents.items()}
                source, id_, begin = (int(parts[key][part]) for key in ("sources", "ids", "begins"))
                row.append(Segment(names[source], id_, extents, begin))
            rows.append(row)
        return rows

    def mask(self, field: str) -> NDArray[np.bool_]:
        """True where `field` holds a real item."""
        lengths = _of_field(self.lengths, field)
        mask: NDArray[np.bool_] = np.arange(self[field].shape[1]) < lengths[:, None]
        return mask

    def cu_seqlens(self, field: str) -> NDArray[np.int32]:
        """Where each part starts in `batch[field][batch.mask(field)]`, then the total."""
        lengths = _of_field(self._parts["lengths"], field)
        if (lengths < 0).any():
            raise Error(
                f"a row transform changed the length of {field!r}, so where its parts meet is not "
                "known; keep its length there, or set `follows` on a field that it makes"
            )
        return np.concatenate([[0], lengths[lengths > 0].cumsum()]).astype(np.int32)

    def positions(self, field: str) -> NDArray[np.int32]:
        """Each item's place in its own part; 0 in the padding."""
        mask, starts = self.mask(field), self.cu_seqlens(field)
        positions = np.zeros(mask.shape, np.int32)
        positions[mask] = np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))
        return positions

    def labels(self, field: str, ignore: int = IGNORED) -> NDArray[Any]:
        """The field, with `ignore` in padding, in fillers, and where a later part starts.

        It also takes the place of -100, and under `evaluate` of what `pack.overlap` repeats.
        """
        counted = self.mask(field) & (not self.filler)
        if field in (repeated := self._of_rows("repeated") or {}):
            counted &= np.arange(counted.shape[1]) >= repeated[field][:, None]
        counted[:, 1:] &= self.positions(field)[:, 1:] > 0
        items = self[field]
        labels: NDArray[Any] = items.astype(np.result_type(items, np.min_scalar_type(ignore)))
        labels[~counted] = ignore
        if ignore != IGNORED and items.dtype.kind == "i":
            labels[items == IGNORED] = ignore
        return labels

    def loss_scale(self, field: str) -> float:
        """Times this batch's summed loss, gradients averaged over ranks give the step's mean."""
        if field in (step_labels := self._parcel.content.get("step_labels") or {}):
            tokens = int(step_labels[field][self._index])
        else:
            tokens = _of_field(self.step_tokens, field)
        if field in self._parcel.content.get("uncounted", ()):
            raise Error(
                f"a row transform put {IGNORED} into {field!r}, whose labels were not counted; "
                f"set fields.{field}.pad = {IGNORED} to say that it holds labels"
            )
        return 0.0 if self.filler or not tokens else self._parcel.world_size / tokens

    def to_torch(self, device: Any = None) -> dict[str, Any]:
        """The fields as tensors, integers as int64. Lists stay lists."""
        import torch

        def convert(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            wide = value.astype(np.int64, copy=False) if value.dtype.kind in "iu" else value
            return torch.as_tensor(wide, device=device)

        return {name: convert(value) for name, value in self._fields.items()}

    def _of_batch(self, key: str) -> Any:
        return self._parcel.content[key][self._index]

    def _of_rows(self, key: str) -> Any:
        return cut(self._parcel.content.get(key), self._parcel.rows(self._index))

    @cached_property
    def _parts(self) -> dict[str, Any]:
        """The parcel's segments for these rows. An unjoined row is one part, an empty row none."""
        rows, joined = self._parcel.rows(self._index), self._parcel.content["segments"]
        if joined is None:
            real = self._of_rows("sources") >= 0
            plain = {key: cut(self._of_rows(key), real) for key in ("sources", "ids", "lengths")}
            offsets = np.concatenate([[0], real.cumsum()])
            return plain | {"offsets": offsets, "begins": np.zeros(offsets[-1], np.int64)}
        return cut_segments(joined, rows)


def in_order(results: Iterable[tuple[Batch, Any]]) -> list[Any]:
    """Take (batch, one output a row) pairs, and return the outputs in stored order.

    Sources come in the job file's order. Fillers and empty rows are left out.
    """
    found, missing = [], Counter[tuple[int, int]]()
    for batch, outputs in results:
        rows = outputs if isinstance(outputs, Sized) else list(outputs)
        if len(rows) != batch.size:
            raise Error(f"in_order got {len(rows)} outputs for a batch of {batch.size} rows")
        if batch._parcel.world_size > 1:
            step, arrived = (batch.epoch, batch.step), int((batch._parts["ids"] >= 0).sum())
            missing[step] = missing.get(step, batch.step_examples) - arrived
        places = stored_places(batch)
        found += [(places[row], output) for row, output in enumerate(rows) if row in places]  # type: ignore[var-annotated,arg-type]
    if lacking := (+missing).total():
        warnings.warn(
            f"in_order lacks {lacking} examples that went to other ranks, so its outputs do not "
            "line up with the data; gather all ranks' pairs first",
            stacklevel=2,
        )
    found.sort(key=lambda entry: entry[0])
    return [output for _, output in found]


def stored_places(batch: Batch) -> dict[int, tuple[int, ...]]:
    """For each real row, a key that sorts it into stored order."""
    parts, sources = batch._parts, batch._of_rows("sources").tolist()
    serials = batch._of_rows("serials")
    serials = [0] * batch.size if serials is None else serials.tolist()
    return {
        row: (sources[row], id_, serials[row], int(parts["begins"][parts["offsets"][row]]))
        for row, id_ in enumerate(batch.ids.tolist())
        if id_ >= 0
    }


def _of_field(by_field: Mapping[str, ValueT], field: str) -> ValueT:
    if field not in by_field:
        known = ", ".join(map(repr, by_field)) or "none"
        raise KeyError(f"{field!r} is not among this batch's sequence fields: {known}")
    return by_field[field]
