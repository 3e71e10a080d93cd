"""A block: a run of a source's examples, and its summary, as cache entries."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from seqfeed.errors import DataError
from seqfeed_service.cache.entry import Entry
from seqfeed_service.columns.column import EXAMPLE_KEY, Column, concat, objects, type_of
from seqfeed_service.columns.ragged import Ragged, address_of
from seqfeed_service.columns.types import ColumnType, Unfit
from seqfeed_service.fields.bad_records import BadRecords
from seqfeed_service.fields.lazy import reference_lengths
from seqfeed_service.fields.loss_masks import first_trained
from seqfeed_service.formats.records import Stored
from seqfeed_service.job.schema import Job
from seqfeed_service.job.source_config import raw_text_of
from seqfeed_service.prepare.in_place import Contents, InPlace, TokenFile
from seqfeed_service.prepare.pieces import Located
from seqfeed_service.prepare.preprocessor import Preprocessor
from seqfeed_service.tokenizers.base import string_buffers
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Array, Ints, narrowed, offsets_of
from seqfeed_service.util.findings import Finding, added_up
from seqfeed_service.util.hashing import seed_of
from seqfeed_service.util.messages import quoted

_FIRST_TRAINED = "first_trained/"


@dataclass(frozen=True)
class Summary:
    fingerprint: int  # It covers which examples the block holds, and their lengths.
    records: int
    numbers: Array  # These say which of its records became examples.
    lengths: dict[str, Array]
    split_hashes: Array  # This is empty without `split_by`.
    record_hashes: Array  # And this without `unique`.
    first_trained: dict[str, Array]  # It is by loss mask, and shows what a crop would leave.
    types: dict[str, ColumnType]
    other_bytes: int  # The size of all the fields that are no sequences.
    dropped: dict[str, int]
    bad_count: int
    bad_named: list[str]
    findings: list[Finding]
    uses_folders: bool  # Whether a column came from the name of a folder.

    @staticmethod
    def of(meta: dict[str, Any], arrays: dict[str, Array]) -> "Summary":
        lengths = {name[1:]: each for name, each in arrays.items() if name.startswith("/")}
        types = {name: ColumnType(*each) for name, each in meta["types"].items()}
        numbers = arrays.get("numbers", np.arange(meta["records"]))
        restored: dict[str, Any] = {"numbers": numbers, "lengths": lengths, "types": types}
        restored["findings"] = [Finding(*each) for each in meta["findings"]]
        firsts = (key for key in arrays if key.startswith(_FIRST_TRAINED))
        restored["first_trained"] = {key.partition("/")[2]: arrays[key] for key in firsts}
        restored["record_hashes"] = arrays.get("record_hashes", np.zeros(0, np.uint64))
        split_hashes = arrays.get("split_hashes", np.zeros(0, np.uint32))
        return Summary(**meta | restored, split_hashes=split_hashes)


def merge_types(
    types: dict[str, ColumnType], more: dict[str, ColumnType], where: str
) -> dict[str, ColumnType]:
    """Return the types that two shares of a source have together. An empty share has none."""
    if not (types and more):
        return types or more
    if types.keys() != more.keys():
        own, others = (quoted(n for n in each if n != EXAMPLE_KEY) for each in (more, types))
        raise DataError(
            f"{where} has the columns {own}, but others have {others}; declare the fields that you "
            "need"
        )
    merged = {}
    for name, column_type in types.items():
        try:
            merged[name] = column_type.merged(more[name])
        except Unfit as fault:
            raise DataError(f"{where}: field {name!r}: {fault}") from None
    return merged


def make_block(
    pieces: Iterable[Located], preprocessor: Preprocessor, job: Job
) -> tuple[Contents, Contents]:
    """Return the contents of the block's entry, and of its summary's."""
    errors, dropped, records = BadRecords(job), Counter[str](), 0
    results, numbers = [], [np.zeros(0, np.int64)]
    types: dict[str, ColumnType] = {}
    findings: list[Finding] = []
    for located in pieces:
        done = preprocessor.run(located, errors)
        if len(done.rows):
            own = {name: type_of(column) for name, column in done.columns.items()}
            own |= done.lazy_types
            types = merge_types(types, own, located.shard.files[0].path)
            results.append(done)
            numbers.append(done.rows + records)
        records += located.piece.records
        dropped += done.dropped
        findings += done.findings
        activity.tick()

    kinds, arrays, summary_arrays, other_bytes = {}, {}, {}, 0
    for name in types:
        column = concat([result.columns[name] for result in results])
        if isinstance(column, Ragged):
            summary_arrays[f"/{name}"] = narrowed(column.lengths)
            if name in job.loss_masks:
                summary_arrays[_FIRST_TRAINED + name] = narrowed(first_trained(column))
        if name in results[0].online:
            column = concat([result.online[name] for result in results])
        kinds[name] = "text" if name in results[0].online else types[name].kind
        if name in results[0].lazy_types:
            lengths = reference_lengths(np.asarray(column))
            kinds[name], summary_arrays[f"/{name}"] = "bytes", narrowed(lengths)
        offsets, arrays[f"items/{name}"] = _stored(column)
        if offsets is not None:
            arrays[f"offsets/{name}"] = narrowed(offsets)
        if not (isinstance(column, Ragged) or name in results[0].lazy_types or raw_text_of(name)):
            other_bytes += arrays[f"items/{name}"].nbytes
    if results and preprocessor.config.source.split_columns:
        summary_arrays["split_hashes"] = np.concatenate([result.split_hashes for result in results])
    if results and preprocessor.config.source.unique:
        summary_arrays["record_hashes"] = np.concatenate([each.record_hashes for each in results])
    if len(kept := np.concatenate(numbers)) < records:
        summary_arrays["numbers"] = narrowed(kept)
    hashes = [xxhash.xxh3_64_digest(each.data) for each in summary_arrays.values()]
    fingerprint = seed_of(len(kept), hashes)
    summary = {
        "fingerprint": fingerprint,
        "records": records,
        "types": types,
        "other_bytes": other_bytes,
        "dropped": dict(dropped),
        "bad_count": errors.count,
        "bad_named": errors.named,
        "findings": added_up(findings),
        "uses_folders": any(result.uses_folders for result in results),
    }
    meta = {"kinds": kinds, "rows": len(kept), "fingerprint": fingerprint}
    return (meta, arrays), (summary, summary_arrays)


def _stored(column: Column) -> tuple[Array | None, Array]:
    """Return a column's offsets and items. A column of plain numbers has no offsets."""
    if isinstance(column, Ragged):
        return offsets_of(column.lengths), column.flat()
    if column.dtype != object:
        return None, column
    is_text = isinstance(column[0], str)
    return string_buffers(pa.array(column, pa.large_string() if is_text else pa.large_binary()))


class Block:
    """A block's entry, mapped into memory, with the ids that it has left in its unit's file."""

    def __init__(self, entry: Entry, file: TokenFile | None) -> None:
        self.entry = entry
        self.rows: int = entry.meta["rows"]
        self.kinds: dict[str, str] = entry.meta["kinds"]
        in_place = {name: InPlace(*own) for name, own in entry.meta.get("in_place", {}).items()}
        self.file = file if in_place else None
        self.items = {n: entry.arrays[f"items/{n}"] for n in self.kinds if n not in in_place}
        # For each field, the special tokens that its offsets count, but its items lack.
        self.lacking: dict[str, tuple[tuple[int, ...], ...]] = dict.fromkeys(self.kinds, ((), ()))
        for name, own in in_place.items():
            assert file
            self.items[name] = file.ids(Stored(own.start, own.stop, own.dtype))
            self.lacking[name] = tuple(own.front), tuple(own.back)
        self.addresses = {name: address_of(items) for name, items in self.items.items()}
        self.fingerprint: int = entry.meta["fingerprint"]
        self._offsets = {name: entry.arrays.get(f"offsets/{name}") for name in self.kinds}

    def take(self, name: str, rows: Ints) -> Column:
        kind, items, offsets = self.kinds[name], self.items[name], self._offsets[name]
        if offsets is None:
            return np.asarray(items.take(rows))
        starts, lacking = offsets[rows].astype(np.int64), sum(map(len, self.lacking[name]))
        if kind == "bytes":  # Arrow would copy them twice, and first import pandas.
            spans = map(slice, starts.tolist(), offsets[rows + 1].tolist())
            return objects(list(map(bytes, map(items.data.__getitem__, spans))))
        whole = Ragged.of(items, np.array([len(items)])).take(np.zeros(len(rows), np.int64))
        done = whole.slices(starts - lacking * rows, offsets[rows + 1] - starts - lacking)
        if kind == "sequence":
            return done.framed(*self.lacking[name])
        buffers = [None, pa.py_buffer(offsets_of(done.lengths)), pa.py_buffer(done.flat())]
        strings = pa.Array.from_buffers(pa.large_string(), len(rows), buffers)
        return np.asarray(strings.to_numpy(zero_copy_only=False))
