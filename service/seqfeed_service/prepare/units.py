"""A unit: one large shard, or a run of small ones, cut into blocks as it is read.

Its blocks depend on its content and the recipe alone, so any worker may build any of them, or copy
one from the shared cache.

The exception is a block whose `[[prepare]]` function asks for `context.id`, which depends on the
units before. A marker in the cache says so, and that block's name then holds its unit's first id.
"""

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from seqfeed.errors import DataError, readable
from seqfeed_service.cache.cache import Cache, Kind
from seqfeed_service.cache.entry import Entry
from seqfeed_service.cache.file_sets import FileSet
from seqfeed_service.cache.guard import Guard
from seqfeed_service.fields.bad_records import BadRecords
from seqfeed_service.files.compression import compression_of
from seqfeed_service.files.remote import without_query
from seqfeed_service.formats.records import read_shard
from seqfeed_service.job.built_ins import format_named
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.shards import Shard
from seqfeed_service.prepare.block_reader import BlockReader
from seqfeed_service.prepare.blocks import Block, Summary, make_block
from seqfeed_service.prepare.functions import IdNeeded
from seqfeed_service.prepare.in_place import TokenFile, without_copies
from seqfeed_service.prepare.pieces import Located
from seqfeed_service.prepare.preprocessor import Preprocessor
from seqfeed_service.prepare.recipe import Recipe
from seqfeed_service.util.hashing import fingerprint_of

_BUILDS_MAX = 5
CHECKED_FIRST_BYTES_MIN = 256 << 20
# Under `shuffle_span` the stream depends on where blocks end, so these two never change.
BLOCK_BYTES = 32 << 20  # This counts records as they are read.
UNIT_BYTES = 16 << 20  # This counts files as they are stored.


def group_shards(shards: Sequence[Shard]) -> list[list[Shard]]:
    """Divide shards into units. Small ones are merged, since a gather pays for each block.

    A block can leave its ids in just one file, so token files stay apart, local or not.
    """
    runs: list[list[Shard]] = []
    size = UNIT_BYTES
    for shard in shards:
        is_apart = format_named(shard.format).holds_ids
        if size >= UNIT_BYTES or is_apart:
            runs.append([])
            size = 0
        runs[-1].append(shard)
        size += UNIT_BYTES if is_apart else shard.size
    return runs


class Shared(NamedTuple):
    """What was seen of a unit while one of its blocks was put into the shared cache."""

    is_last: bool  # No later block follows.
    share_read: float


def label_of(resolved: ResolvedJob, source: str) -> str:
    """Say whose blocks these are, for `seqfeed cache`."""
    first_file = without_query(resolved.shards[source][0].files[0].path)
    return readable(f"source {source} of {resolved.name}, from {first_file}")


class Unit:
    def __init__(
        self,
        cache: Cache,
        resolved: ResolvedJob,
        preprocessor: Preprocessor,
        shards: list[Shard],
        recipe: Recipe,
        before: "Unit | None",
        guard: Guard,
    ) -> None:
        self.shards = shards
        self.size_bytes = sum(shard.size for shard in shards)
        files = [file for shard in shards for file in shard.files]
        self.files = FileSet(cache, files, resolved.run)
        self._token_file = TokenFile.of(shards, guard, self.files.check_unchanged)
        self._cache = cache
        self._job = resolved.job
        self._preprocessor = preprocessor
        self._recipe = recipe
        self._before = before
        self._label = label_of(resolved, preprocessor.config.name)
        self._count: int | None = None
        self._first_id: int | None = None if before else 0
        self.reader = BlockReader(
            shards, preprocessor.reading, self._shard_fingerprints, lambda _: BLOCK_BYTES
        )

    @cached_property
    def name(self) -> str:
        forms = [(s.format, [compression_of(file.path) for file in s.files]) for s in self.shards]
        return fingerprint_of(
            self._recipe.of_unit(self.shards), forms, self.files.fingerprints(), BLOCK_BYTES
        ).hex()

    def count(self) -> int | None:
        """Return the number of blocks, or None until some worker has read the unit to its end."""
        if self._count is None and (entry := self._cache.read("summaries", self.name)):
            self._count = entry.meta["blocks"]
        return self._count

    def block_name(self, number: int) -> str:
        return self._name(number, with_ids=self._needs_ids(number))

    def is_stored(self, number: int) -> bool:
        return self._cache.has("blocks", self.block_name(number))

    def first_id(self) -> int:
        """Count the records in all earlier units.

        It reads those that no worker has read to the end.
        """
        units = [self]
        while units[-1]._first_id is None and units[-1]._before:
            units.append(units[-1]._before)
        first_id = units[-1]._first_id or 0
        for earlier, later in pairwise(reversed(units)):
            first_id = later._first_id = first_id + earlier._records()
        return first_id

    def has(self, number: int) -> bool:
        """Tell whether block `number` needs no preparing.

        With a size limit the block may be evicted, so its summary is enough.
        """
        name, count, cache = self.block_name(number), self.count(), self._cache
        if count is not None and number >= count:
            return True
        kept = cache.has("blocks", name) or cache.limit_bytes() is not None
        return kept and cache.has("summaries", name)

    def check_first_records(self) -> None:
        """Try the first records of a large new file, so a mistake shows before it is hashed."""
        shard, preprocessor = self.shards[0], self._preprocessor
        if shard.size < CHECKED_FIRST_BYTES_MIN or self.files.is_hashed():
            return
        with closing(read_shard(shard, preprocessor.reading)) as pieces:
            # A prepare function's draws depend on the fingerprint, so it cannot run yet.
            if (piece := next(pieces, None)) and not preprocessor.functions:
                preprocessor.run(Located(piece, shard, b"", 0, 0), BadRecords(self._job))

    def prepare(self, number: int) -> None:
        """Make `has` true. With a size limit, the block itself is copied only when it is needed."""
        is_limited = self._cache.limit_bytes() is not None
        self._obtain(number, ["summaries"] if is_limited else ["blocks", "summaries"])

    def share(self, number: int) -> Shared:
        """See that the shared cache has the block."""
        cache = self._cache
        self.files.fingerprints()
        cache.share("hashes", self.files.name)
        if not self._ends_before(number):
            name = self.block_name(number)
            if not (cache.share("blocks", name) and cache.share("summaries", name)):
                self._build(number)
            elif self._needs_ids(number):
                cache.share("summaries", self._ids_marker(number))
        count = self.count()
        if is_last := count is not None and number + 1 >= count:
            cache.share("summaries", self.name)
        return Shared(is_last, self.reader.read_bytes / max(self.size_bytes, 1))

    def _obtain(self, number: int, kinds: Sequence[Kind]) -> None:
        if self._ends_before(number):
            return
        if not all(self._cache.fetch(kind, self.block_name(number)) for kind in kinds):
            self._build(number)

    def _ends_before(self, number: int) -> bool:
        """Learn what the shared cache knows of the block's name and of the unit's end."""
        if self.count() is None:
            self._cache.fetch("summaries", self.name)
        if self._preprocessor.functions:
            self._cache.fetch("summaries", self._ids_marker(number))
        return (count := self.count()) is not None and number >= count

    def _build(self, number: int) -> None:
        pieces = self._read_to(number)
        if pieces is None:
            return
        try:
            block, summary = make_block(pieces, self._preprocessor, self._job)
            name = self._name(number, with_ids=False)
        except IdNeeded:
            self._cache.write("summaries", self._ids_marker(number), None)
            pieces = [replace(each, first_id_of_unit=self.first_id()) for each in pieces]
            block, summary = make_block(pieces, self._preprocessor, self._job)
            name = self._name(number, with_ids=True)
        block = without_copies(block, pieces, self._token_file, self._preprocessor.fields)
        for path in {file.path for piece in pieces for file in piece.shard.files}:
            self.files.check_unchanged(path)
        self._recipe.check_unchanged()
        self._cache.write("blocks", name, *block)
        self._cache.write("summaries", name, *summary)

    def block(self, number: int) -> Block:
        return Block(self._entry("blocks", number), self._token_file)

    def summary(self, number: int) -> Summary:
        entry = self._entry("summaries", number)
        return Summary.of(entry.meta, entry.arrays)

    def locate(self, number: int, record: int) -> str:
        return self.reader.locate(number, record)

    def close(self) -> None:
        self.reader.close()

    def _name(self, number: int, *, with_ids: bool) -> str:
        return f"{self.name}.{number}.{self.first_id()}" if with_ids else f"{self.name}.{number}"

    def _needs_ids(self, number: int) -> bool:
        has_functions = bool(self._preprocessor.functions)
        return has_functions and self._cache.has("summaries", self._ids_marker(number))

    def _ids_marker(self, number: int) -> str:
        return f"{self.name}.{number}.ids"

    def _records(self) -> int:
        self._cache.fetch("summaries", self.name)
        while not (entry := self._cache.read("summaries", self.name)):
            self._count = None
            self._read_to(sys.maxsize)
        return int(entry.meta["records"])

    def _entry(self, kind: Kind, number: int) -> Entry:
        for _ in range(_BUILDS_MAX):  # Another worker may evict it between writing and reading.
            if entry := self._cache.read(kind, name := self.block_name(number)):
                return entry
            self._obtain(number, [kind])
        raise DataError(
            f"{self._cache.path(kind, name)} is lost as soon as it is written; check the disk, "
            "or raise --cache-size"
        )

    def _read_to(self, number: int) -> list[Located] | None:
        """Return what the reader gives, and record the unit's end if that has been reached."""
        pieces = self.reader.pieces(number)
        if (end := self.reader.end) and self.count() is None:
            for path in self.files.paths:
                self.files.check_unchanged(path)
            self._count = end.blocks
            self._cache.write("summaries", self.name, end._asdict() | {"label": self._label})
        return pieces

    def _shard_fingerprints(self) -> list[bytes]:
        by_file = iter(self.files.fingerprints())
        return [fingerprint_of([next(by_file) for _ in shard.files]) for shard in self.shards]
