"""A streaming source's blocks: making one from its unit's files, and holding one in memory.

A block is made by the code that prepares, and is stored with its summary as one cache entry. Its
name comes from the listing, which every worker gets from the coordinator, so no file is hashed. The
entry holds all examples, and the filters are applied when it is loaded.
"""

import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xxhash

from seqfeed.errors import DataError
from seqfeed_service.cache.entry import Entry
from seqfeed_service.cache.guard import Guard
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.files.listing import changed, stamps_of
from seqfeed_service.files.read_ahead import look_up_again
from seqfeed_service.files.remote import is_url
from seqfeed_service.files.streams import reading_ahead
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.shards import Shard
from seqfeed_service.job.source_config import raw_text_of
from seqfeed_service.prepare.block_reader import BlockReader
from seqfeed_service.prepare.blocks import Block, Summary, make_block
from seqfeed_service.prepare.in_place import Contents, TokenFile, without_copies
from seqfeed_service.prepare.index import IndexBuilder
from seqfeed_service.prepare.keys import KeyLists
from seqfeed_service.prepare.preprocessor import Preprocessor
from seqfeed_service.prepare.recipe import Recipe
from seqfeed_service.prepare.units import label_of
from seqfeed_service.streaming.series import BlockFacts, Slot
from seqfeed_service.streaming.units import Units
from seqfeed_service.util.arrays import Array
from seqfeed_service.util.hashing import fingerprint_of

# An example's id has its unit's number above these bits, and its record's number in them.
ID_BITS = 32


class StreamedUnit:
    """One unit. It keeps its files open from block to block, until it ends or is closed."""

    def __init__(
        self,
        resolved: ResolvedJob,
        preprocessor: Preprocessor,
        recipe: Recipe,
        units: Units,
        number: int,
        guard: Guard,
    ) -> None:
        self.number = number
        self.shards = shards = units.shards(number)
        self.token_file = TokenFile.of(shards, guard, self._check_file)
        config = preprocessor.config
        self.holders = [shard for each in resolved.joins[config.name] for shard in each] + shards
        self._resolved = resolved
        self._preprocessor = preprocessor
        self._recipe = recipe
        self._first_id = number << ID_BITS
        self._files = {file.path: file for shard in shards for file in shard.files}
        # Another machine may hold a copy with other times, so there the first look sets them.
        is_listed_here = socket.gethostname() == resolved.host
        self._times = {p: _time_of(f.stamp) for p, f in self._files.items() if is_listed_here}
        # A prepare function's draws are seeded by these, so they hold no path and no time.
        fingerprints = [fingerprint_of(units.listing([each]), each.section) for each in shards]
        reading = preprocessor.reading._replace(piece_bytes=units.piece_bytes)
        self.reader = BlockReader(shards, reading, lambda: fingerprints, units.block_bytes)
        stamps = stamps_of(list(self._files.values()), resolved.run)
        forms = [[each.format for each in shards], units.piece_bytes]
        self.name = fingerprint_of(
            recipe.of_unit(shards), forms, stamps, fingerprints, number
        ).hex()

    def make(self, number: int) -> Contents | None:
        """Return the contents of the block's entry, or None if the unit ends before it."""
        self._check_files()
        with reading_ahead(self._files):
            pieces = self.reader.pieces(number)
        if pieces is None:
            return None
        first = pieces[0].first_in_unit if pieces else 0
        if (first + sum(each.piece.records for each in pieces)) >> ID_BITS:
            path = self.shards[0].files[0].path
            raise DataError(f"{path} has over 2^{ID_BITS} records; split it into smaller shards")
        preprocessor, job = self._preprocessor, self._resolved.job
        preprocessor.holder_numbers = {s.files[0].path: n for n, s in enumerate(self.holders)}
        pieces = [replace(each, first_id_of_unit=self._first_id) for each in pieces]
        (meta, arrays), (summary, summary_arrays) = make_block(pieces, preprocessor, job)
        self._check_files()
        self._recipe.check_unchanged()
        end = self.reader.end
        is_last = end is not None and number + 1 == end.blocks
        stored_bytes = sum(shard.size for shard in self.shards)
        meta |= {
            "summary": summary,
            "content": _content_fingerprint(arrays, preprocessor.config.lazy_fields),
            "first_id": self._first_id + first,
            "is_last": is_last,
            "read_bytes": sum(each.piece.size_bytes for each in pieces),
            "share_read": 1.0 if is_last else self.reader.read_bytes / stored_bytes,
            "label": label_of(self._resolved, preprocessor.config.name),
        }
        block = meta, arrays | summary_arrays
        return without_copies(block, pieces, self.token_file, preprocessor.fields)

    def locate(self, number: int, record: int) -> str:
        with reading_ahead(self._files):
            return self.reader.locate(number, record)

    def locate_in_unit(self, record: int) -> str:
        with reading_ahead(self._files):
            return self.reader.locate_in_unit(record)

    def _check_files(self) -> None:
        """Check the local files. A remote one is checked with each request for it."""
        for path in self._files:
            if not is_url(path):
                self._check_file(path)

    def _check_file(self, path: str) -> None:
        now = look_up_again(file := self._files[path])
        time = _time_of(now.stamp)
        if now.size != file.size or self._times.setdefault(path, time) != time:
            raise changed(path)


class StreamedBlock:
    """A block in memory, with the index of the examples that the filters keep of it."""

    def __init__(
        self,
        entry: Entry,
        unit: StreamedUnit,
        number: int,
        fields: SourceFields,
        key_lists: KeyLists,
    ) -> None:
        self.block = Block(entry, unit.token_file)
        self.slot = Slot(unit.number, number)
        self.holders = unit.holders
        self.path = unit.shards[0].files[0].path
        summary = Summary.of(entry.meta["summary"], entry.arrays)
        alone = _OneBlock(unit.shards, self.block, summary, partial(unit.locate, number))
        self.found, arrays = IndexBuilder(fields, [alone], key_lists).build()
        self.types, self.fingerprint = summary.types, [summary.fingerprint, entry.meta["content"]]
        kept = self.found["kept"]

        def array(name: str) -> Array:
            return next(iter(arrays[name])) if name in arrays else np.arange(kept)

        self.rows, self.extents = array("rows"), array("extents")
        self.ids = array("ids").astype(np.int64) + entry.meta["first_id"]
        self.facts = BlockFacts(
            **{key: entry.meta[key] for key in ("is_last", "read_bytes", "share_read")},
            **{key: self.found[key] for key in ("records", "kept", "tokens", "size_bytes")},
            bad_count=summary.bad_count,
            first_bad="".join(summary.bad_named[:1]),
        )


class _OneBlock:
    """Shows a block to the IndexBuilder as a unit that has no other."""

    def __init__(
        self, shards: list[Shard], block: Block, summary: Summary, locate: Callable[[int], str]
    ) -> None:
        self.shards, self._block, self._summary, self._locate = shards, block, summary, locate

    def count(self) -> int:
        return 1

    def summary(self, number: int) -> Summary:
        return self._summary

    def block(self, number: int) -> Block:
        return self._block

    def locate(self, number: int, record: int) -> str:
        return self._locate(record)


def _content_fingerprint(arrays: Mapping[str, Array], lazy_fields: Sequence[str]) -> int:
    """Hash a block's items. Floats and references may differ between machines, and are left out."""
    state = xxhash.xxh3_64()
    for key, array in arrays.items():
        name = key.partition("/")[2]
        if array.dtype.kind != "f" and name not in lazy_fields and not raw_text_of(name):
            state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return state.intdigest()


def _time_of(stamp: str) -> str:
    """Return a local file's time of writing. Its time of change moves with `chmod` too."""
    return stamp.partition(":")[0]
