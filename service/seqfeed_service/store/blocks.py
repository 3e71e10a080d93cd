"""A block: some tens of MB of a source's examples, and its summary, as cache entries."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from seqfeed.errors import DataError
from seqfeed_service.basics.activity import activity
from seqfeed_service.basics.arrays import Array, Ints, narrowed, offsets_of
from seqfeed_service.basics.findings import Finding, added_up
from seqfeed_service.basics.keyed import key_of
from seqfeed_service.fields.audio.clips import clip_lengths, clips_shape
from seqfeed_service.fields.bad_records import BadRecords
from seqfeed_service.fields.columns import KEY, Column, Shape, Unfit, concat, shape_of
from seqfeed_service.fields.ragged import Ragged, address_of
from seqfeed_service.fields.tokenizers.base import string_buffers
from seqfeed_service.job.messages import listing
from seqfeed_service.job.schema import Job
from seqfeed_service.store.entry import Entry
from seqfeed_service.store.intake import Intake, Located

Contents = tuple[dict[str, Any], dict[str, Array]]


@dataclass(frozen=True)
class Summary:
    fingerprint: int  # Of which examples the block holds, and their lengths.
    records: int
    numbers: Array  # Of the examples that it holds, among its records.
    lengths: dict[str, Array]
    split_hashes: Array  # Empty without `split_by`.
    shapes: dict[str, Shape]
    other_bytes: int  # In all that is no sequence.
    dropped: dict[str, int]
    bad_count: int
    bad_named: list[str]
    findings: list[Finding]
    uses_folders: bool  # Whether a column came from the name of a folder.

    @staticmethod
    def of(entry: Entry) -> "Summary":
        lengths = {name[1:]: each for name, each in entry.arrays.items() if name.startswith("/")}
        shapes = {name: Shape(*each) for name, each in entry.meta["shapes"].items()}
        numbers = entry.arrays.get("numbers", np.arange(entry.meta["records"]))
        findings = [Finding(*each) for each in entry.meta["findings"]]
        restored = {"numbers": numbers, "lengths": lengths, "shapes": shapes, "findings": findings}
        split_hashes = entry.arrays.get("split_hashes", np.zeros(0, np.uint32))
        return Summary(**entry.meta | restored, split_hashes=split_hashes)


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
    findings: list[Finding] = []
    for located in pieces:
        taken = intake.take(located, errors)
        if len(taken.rows):
            own = {name: shape_of(column) for name, column in taken.columns.items()}
            own |= {name: clips_shape(column) for name, column in taken.clips.items()}
            shapes = merge_shapes(shapes, own, located.shard.files[0].path)
            parts.append(taken)
            numbers.append(taken.rows + records)
        records += located.piece.records
        dropped += taken.dropped
        findings += taken.findings
        activity.tick()

    kinds, arrays, summary_arrays, other_bytes = {}, {}, {}, 0
    for name in shapes:
        column = concat([part.columns[name] for part in parts])
        if isinstance(column, Ragged):
            summary_arrays[f"/{name}"] = narrowed(column.lengths)
        if name in parts[0].online:
            column = concat([part.online[name] for part in parts])
        kinds[name] = "text" if name in parts[0].online else shapes[name].kind
        if name in parts[0].clips:
            lengths = np.concatenate([clip_lengths(part.clips[name]) for part in parts])
            kinds[name], summary_arrays[f"/{name}"] = "bytes", narrowed(lengths)
        offsets, arrays[f"items/{name}"] = _stored(column)
        if offsets is not None:
            arrays[f"offsets/{name}"] = narrowed(offsets)
        if not (isinstance(column, Ragged) or name in parts[0].clips):
            other_bytes += arrays[f"items/{name}"].nbytes
    if parts and intake.scope.source.split_columns:
        summary_arrays["split_hashes"] = np.concatenate([part.split_hashes for part in parts])
    if len(kept := np.concatenate(numbers)) < records:
        summary_arrays["numbers"] = narrowed(kept)
    fingerprint = key_of(
        len(kept), [xxhash.xxh3_64_digest(each.data) for each in summary_arrays.values()]
    )
    summary = {
        "fingerprint": fingerprint,
        "records": records,
        "shapes": shapes,
        "other_bytes": other_bytes,
        "dropped": dict(dropped),
        "bad_count": errors.count,
        "bad_named": errors.named,
        "findings": added_up(findings),
        "uses_folders": any(part.uses_folders for part in parts),
    }
    return ({"kinds": kinds, "rows": len(kept), "fingerprint": fingerprint}, arrays), (
        summary,
        summary_arrays,
    )


def _stored(column: Column) -> tuple[Array | None, Array]:
    """Offsets, unless it holds numbers, and items."""
    if isinstance(column, Ragged):
        return offsets_of(column.lengths), column.flat()
    if column.dtype != object:
        return None, column
    is_text = isinstance(column[0], str)
    return string_buffers(pa.array(column, pa.large_string() if is_text else pa.large_binary()))


class Block:
    """A mapped block."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.rows: int = entry.meta["rows"]
        self.kinds: dict[str, str] = entry.meta["kinds"]
        self.items = {name: entry.arrays[f"items/{name}"] for name in self.kinds}
        self.addresses = {name: address_of(items) for name, items in self.items.items()}
        self.fingerprint: int = entry.meta["fingerprint"]
        self._offsets = {name: entry.arrays.get(f"offsets/{name}") for name in self.kinds}

    def take(self, name: str, rows: Ints) -> Column:
        kind, items, offsets = self.kinds[name], self.items[name], self._offsets[name]
        if offsets is None:
            return np.asarray(items.take(rows))
        starts = offsets[rows].astype(np.int64)
        whole = Ragged.of(items, np.array([len(items)])).take(np.zeros(len(rows), np.int64))
        taken = whole.slices(starts, offsets[rows + 1] - starts)
        if kind == "sequence":
            return taken
        buffers = [None, pa.py_buffer(offsets_of(taken.lengths)), pa.py_buffer(taken.flat())]
        string_type = pa.large_string() if kind == "text" else pa.large_binary()
        strings = pa.Array.from_buffers(string_type, len(rows), buffers)
        return np.asarray(strings.to_numpy(zero_copy_only=False))
