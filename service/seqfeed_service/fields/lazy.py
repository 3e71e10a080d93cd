"""The interface of a field that is too heavy to cache, and is decoded when a batch needs it.

While a source is prepared, `probe` finds each value's length and where its bytes lie. The cache
keeps only that reference. So a window is sorted, cropped, chunked and packed by lengths alone,
and `decode` is then asked for just the slices that a batch holds.

A reference names no folder, since cache entries are found by content and the files may have moved.
It names its holder, the file that the value was read from, by a number. Only a field's `root` may
be in it, because that is part of the entry's name.

A job's check imports the types that the job uses, in the trainer too. So neither this module nor a
type's own should load Arrow or a decoder when it is imported.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from seqfeed_service.columns.types import ColumnType
from seqfeed_service.job.schema import Field
from seqfeed_service.job.shards import Shard
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.util.arrays import Array, Ints
from seqfeed_service.util.findings import Finding

_HEAD = struct.Struct("<II")


class Reference(NamedTuple):
    length: int
    holder: int  # It counts the source's joined files, and then those of the example's unit.
    content: bytes  # Only the field's type reads this.

    def pack(self) -> bytes:
        return _HEAD.pack(self.length, self.holder) + self.content

    @staticmethod
    def unpack(packed: bytes) -> "Reference":
        length, holder = _HEAD.unpack_from(packed)
        return Reference(length, holder, packed[_HEAD.size :])


def reference_lengths(references: Array) -> Ints:
    return np.array([_HEAD.unpack_from(each)[0] for each in references.tolist()], np.int64)


def with_lengths(references: Array, lengths: Ints) -> Array:
    """Return references whose values are cut to these lengths, or repeat their last item."""
    pairs = zip(references.tolist(), lengths.tolist(), strict=True)
    changed = [Reference.unpack(each)._replace(length=length).pack() for each, length in pairs]
    return np.array(changed, object)


class Cell(NamedTuple):
    """One record's value for the field. It may be a `Payload` in the holder."""

    value: Any
    others: dict[str, Any]  # The record's values in `LazyField.other_columns`.
    holder: str
    subject: str  # It names the record in a message.


class Probed(NamedTuple):
    found: dict[int, tuple[int, bytes]]  # For each good row, its length and reference's content.
    bad: dict[int, str]  # For each bad row, why it is.
    findings: Sequence[Finding] = ()


class DecodeRequest(NamedTuple):
    content: bytes  # This is what `probe` gave.
    holder: Shard
    scale: Fraction  # This is what `scales` gave, or else 1.
    # Each array is to be filled from its start on. Past the value's end, the last item repeats.
    slices: list[tuple[int, Array]]
    subject: str  # It names the example in a message.


class LazyField(ABC):
    """One lazy field of one source. A type needs only `probe` and `decode`."""

    decoded = ColumnType("sequence", "float32")  # What `decode` gives.

    def __init__(self, config: SourceConfig, name: str) -> None:
        self.config = config
        self.name = name
        self.field = config.fields[name]
        self.column = self.field.column or name
        self.rate: int | None = None  # The items a second, if that is one known number.

    @abstractmethod
    def probe(self, cells: Mapping[int, Cell], names: Sequence[str], limit: int) -> Probed:
        """Look at some rows of a file that has the columns `names`. Stop at `limit` bad rows."""

    @abstractmethod
    def decode(self, requests: Sequence[DecodeRequest]) -> None:
        """Fill each request's arrays, or raise a DataError that starts with its subject."""

    @staticmethod  # noqa: B027
    def check(where: str, field: Field) -> None:
        """Raise a JobError that starts with `where`, if the field's keys do not go together."""

    @staticmethod
    def in_items(where: str, keys: dict[str, Any]) -> dict[str, Any]:
        """Return the field's keys, with any limits in the type's own unit given in items."""
        return keys

    def other_columns(self, names: Sequence[str] | None) -> dict[str, str]:
        """Return more columns that `probe` needs, from a file that has `names`, or may have any."""
        return {}

    def type_of(self, contents: Sequence[bytes]) -> ColumnType:
        """Return what references with these contents decode to."""
        return self.decoded

    def settle(self, stored: ColumnType | None) -> None:  # noqa: B027
        """Learn what the whole source holds, once it is prepared. It may raise a JobError."""

    def scales(self, passes: Ints, ids: Ints) -> tuple[Ints, Ints] | None:
        """Return a fraction for each visit of an example, by which its length is to change."""
        return None

    def recipe(self) -> tuple[object, list[object]]:
        """Return the type, and then the other keys, that decide what `probe` gives.

        Saved states hold a fingerprint of this, so for a given job it may never change.
        """
        return self.field.type, []
