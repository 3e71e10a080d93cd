"""A block: some tens of MB of a source's examples, and its summary, as cache entries."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeed.errors import DataError
from seqfeed_service.basics.activity import activity
from seqfeed_service.basics.arrays import Array, Ints, narrowed, offsets_of
from seqfeed_service.fields.columns import KEY, Column, Shape, Unfit, concat, shape_of
from seqfeed_service.fields.ragged import Ragged, binary_array
from seqfeed_service.fields.source import BadRecords
from seqfeed_service.fields.tokenizers.base import string_buffers
from seqfeed_service.job.messages import listing
from seqfeed_service.job.schema import Job
from seqfeed_service.store.entry import Entry
from seqfeed_service.store.intake import Intake, Located

Contents = tuple[dict[str, Any], dict[str, Array]]


@dataclass(frozen=True)
class Summary:
    records: int
    numbers: Array  # Of the examples that it holds, among its records.
    lengths: dict[str, Array]
    shapes: dict[str, Shape]
    other_bytes: int  # In all that is no sequence.
    dropped: dict[str, int]
    bad_count: int
    bad_named: list[str]

    @staticmethod
    def of(entry: Entry) -> "Summary":
        lengths = {name[1:]: each for name, each in entry.arrays.items() if name.startswith("/")}
        shapes = {name: Shape(*each) for name, each in entry.meta["shapes"].items()}
        numbers = entry.arrays.get("numbers", np.arange(entry.meta["records"]))
        return Summary(**entry.meta | {"numbers": numbers, "lengths": lengths, "shapes": shapes})


def merge_shapes(shapes: dict[str, Shape], more: dict[str, Shape], where: str) -> dict[str, Shape]:
    """What two parts of a source hold together. A part with no examples has no shapes."""
    if not (shapes and more):
        return shapes or more
    if shapes.keys() != more.keys():
        raise DataError(
            f"{where} has the columns {listing(more.keys() - {KEY})}, but others have "
            f"{listing(shapes.keys() - {KEY})}; declare the fields that you need"
        )
    merged = {}
    for name, shape in shapes.items():
        try:
            merged[name] = shape.merged(more[name])
        except Unfit as fault:
            raise DataError(f"{where}: field {name!r}: {fault}") from None
    return merged


def make_block(pieces: Iterable[Located], intake: Intake, job: Job) -> tuple[Contents, Contents]:
    """The contents of the block's entry, and of its summary's."""
    errors, dropped, records = BadRecords(job), Counter[str](), 0
    parts, numbers = [], [np.zeros(0, np.int64)]
    shapes: dict[str, Shape] = {}
    for located in pieces:
        taken = intake.take(located, errors)
        if len(taken.rows):
            own = {name: shape_of(column) for name, column in taken.columns.items()}
            shapes = merge_shapes(shapes, own, located.shard.files[0].path)
            parts.append(taken)
            numbers.append(taken.rows + records)
        records += located.piece.records
        dropped += taken.dropped
        activity.tick()

    kinds, arrays, summary_arrays, other_bytes = {}, {}, {}, 0
    for name in shapes:
        column = concat([part.columns[name] for part in parts])
        if isinstance(column, Ragged):
            summary_arrays[f"/{name}"] = narrowed(column.lengths)
        if name in parts[0].online:
            column = concat([part.online[name] for part in parts])
        kinds[name], offsets, arrays[f"items/{name}"] = _stored(column)
        if offsets is not None:
            arrays[f"offsets/{name}"] = offsets
        other_bytes += 0 if isinstance(column, Ragged) else arrays[f"items/{name}"].nbytes
    if len(kept := np.concatenate(numbers)) < records:
        summary_arrays["numbers"] = narrowed(kept)
    summary = {
        "records": records,
        "shapes": shapes,
        "other_bytes": other_bytes,
        "dropped": dict(dropped),
        "bad_count": errors.count,
        "bad_named": errors.named,
    }
    return ({"kinds": kinds, "rows": len(kept)}, arrays), (summary, summary_arrays)


def _stored(column: Column) -> tuple[str, Array | None, Array]:
    if isinstance(column, Ragged):
        items = column.flat()
        return "sequence", offsets_of(column.lengths) * (items[:1].nbytes or 1), items
    if column.dtype != object:
        return "number", None, column
    kind = shape_of(column).kind
    strings = pa.array(column, pa.large_string() if kind == "text" else pa.large_binary())
    return kind, *string_buffers(strings)


class Block:
    """A mapped block."""

    def __init__(self, entry: Entry) -> None:
        self.rows: int = entry.meta["rows"]
        self._kinds: dict[str, str] = entry.meta["kinds"]
        self._items = {name: entry.arrays[f"items/{name}"] for name in self._kinds}
        self._binaries = {
            name: binary_array(entry.arrays[f"offsets/{name}"], self._items[name])
            for name, kind in self._kinds.items()
            if kind != "number"
        }

    def take(self, name: str, rows: pa.Array, lengths: Ints | None = None) -> Column:
        """A sequence field needs the rows' lengths, which the index has at hand."""
        kind, items = self._kinds[name], self._items[name]
        if kind == "number":
            return np.asarray(items.take(rows.to_numpy()))
        taken = pc.take(self._binaries[name], rows, boundscheck=False)
        if kind == "sequence":
            assert lengths is not None
            return Ragged((taken,), None, lengths, items.dtype, items.shape[1:])
        strings = taken.view(pa.large_string()) if kind == "text" else taken
        column: Array = strings.to_numpy(zero_copy_only=False)
        return column
