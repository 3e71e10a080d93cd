"""A unit: one large shard, or a run of small ones, cut into blocks as it is read.

Its blocks depend on its content and the recipe alone, so any worker may build any of them. To
reach one, a worker reads through those before it without parsing them.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property

from seqfeed.errors import DataError
from seqfeed_service.basics.activity import activity
from seqfeed_service.basics.keyed import digest
from seqfeed_service.fields.bad_records import BadRecords
from seqfeed_service.formats.records import place, read_shard
from seqfeed_service.formats.streams import bytes_read
from seqfeed_service.job.schema import Job
from seqfeed_service.job.shards import Shard, compression_of
from seqfeed_service.store.blocks import Block, Summary, make_block
from seqfeed_service.store.cache import Cache, Kind
from seqfeed_service.store.entry import Entry
from seqfeed_service.store.hashes import FileSet
from seqfeed_service.store.intake import Intake, Located

_BUILDS_MAX = 5
GLANCED_BYTES_MIN = 256 << 20
# Under `shuffle_span` the stream depends on where blocks end, so these two never change.
BLOCK_BYTES = 32 << 20  # Of records as read.
UNIT_BYTES = 16 << 20  # Of files as stored.


def group_shards(shards: Sequence[Shard]) -> list[list[Shard]]:
    """Small shards are merged, since a gather pays for each block that it touches."""
    runs: list[list[Shard]] = []
    size = UNIT_BYTES
    for shard in shards:
        if size >= UNIT_BYTES:
            runs.append([])
            size = 0
        runs[-1].append(shard)
        size += shard.size
    return runs


class Unit:
    def __init__(
        self, cache: Cache, job: Job, intake: Intake, shards: list[Shard], recipe: bytes, label: str
    ) -> None:
        self.shards = shards
        self.size_bytes = sum(shard.size for shard in shards)
        self.read_bytes = 0
        self.files = FileSet(cache, [file for shard in shards for file in shard.files])
        self._cache = cache
        self._job = job
        self._intake = intake
        self._recipe = recipe
        self._label = label  # For `seqfeed cache`.
        self._count: int | None = None
        self._reader: Generator[tuple[list[Located], bool]] | None = None
        self._next = 0

    @cached_property
    def key(self) -> str:
        forms = [(s.format, [compression_of(file.path) for file in s.files]) for s in self.shards]
        return digest(self._recipe, forms, self.files.digests(), BLOCK_BYTES).hex()

    def count(self) -> int | None:
        """Its blocks, once some worker has read to the end."""
        if self._count is None and (entry := self._cache.read("summaries", self.key)):
            self._count = entry.meta["blocks"]
        return self._count

    def block_name(self, number: int) -> str:
        return f"{self.key}.{number}"

    def has(self, number: int) -> bool:
        """Whether there is nothing to prepare at `number`. A limited cache need not keep blocks."""
        name, count, cache = self.block_name(number), self.count(), self._cache
        if count is not None and number >= count:
            return True
        kept = cache.has("blocks", name) or cache.limit_bytes() is not None
        return kept and cache.has("summaries", name)

    def glance(self) -> None:
        """Try the first records of a large new file, so a mistake shows before it is hashed."""
        shard, intake = self.shards[0], self._intake
        if shard.size < GLANCED_BYTES_MIN or self.files.is_hashed():
            return
        with closing(read_shard(shard, intake.reading)) as pieces:
            # A prepare function's draws depend on the digest, so it cannot run yet.
            if (piece := next(pieces, None)) and not intake.functions:
                intake.take(Located(piece, shard, b"", 0, 0), BadRecords(self._job))

    def build(self, number: int) -> None:
        pieces = self._read_to(number)
        if pieces is not None:
            block, summary = make_block(pieces, self._intake, self._job)
            for path in {file.path for piece in pieces for file in piece.shard.files}:
                self.files.check_unchanged(path)
            self._cache.write("blocks", self.block_name(number), *block)
            self._cache.write("summaries", self.block_name(number), *summary)

    def block(self, number: int) -> Block:
        return Block(self._entry("blocks", number))

    def summary(self, number: int) -> Summary:
        return Summary.of(self._entry("summaries", number))

    def locate(self, number: int, record: int) -> str:
        """The file and line of a block's record. It reads the files again, so it is for errors."""
        for located in self._read_to(number) or ():
            if record < located.piece.records:
                return place(located.shard, int(located.piece.load().numbers[record]))
            record -= located.piece.records
        raise AssertionError("the block has fewer records")

    def close(self) -> None:
        reader, self._reader, self._next = self._reader, None, 0
        if reader:
            reader.close()

    def _entry(self, kind: Kind, number: int) -> Entry:
        name = self.block_name(number)
        for _ in range(_BUILDS_MAX):  # Another worker may evict it between writing and reading.
            if entry := self._cache.read(kind, name):
                return entry
            self.build(number)
        raise DataError(
            f"{self._cache.path(kind, name)} is lost as soon as it is written; check the disk, "
            "or raise --cache-size"
        )

    def _read_to(self, number: int) -> list[Located] | None:
        """The block's pieces, or None if the unit ends before it."""
        if self._reader is None or number < self._next:
            self.close()
            self._reader = self._read_blocks()
        try:
            while True:
                pieces, is_last = next(self._reader)
                found, self._next = self._next == number, self._next + 1
                if is_last:
                    self._record_end()
                if found or is_last:
                    return pieces if found else None
        except BaseException:
            self.close()
            raise

    def _record_end(self) -> None:
        if self.count() is None:
            for path in self.files.paths:
                self.files.check_unchanged(path)
            self._count = self._next
            self._cache.write("summaries", self.key, {"blocks": self._count, "label": self._label})
        self.close()

    def _read_blocks(self) -> Generator[tuple[list[Located], bool]]:
        """Each block's pieces, and whether it is the last. An empty unit has one empty block."""
        pieces: list[Located] = []
        size_bytes = 0
        for located in self._read_pieces():
            if size_bytes >= BLOCK_BYTES:
                yield pieces, False
                pieces, size_bytes = [], 0
            pieces.append(located)
            size_bytes += located.piece.size_bytes
        yield pieces, True

    def _read_pieces(self) -> Iterator[Located]:
        digests = iter(self.files.digests())
        in_unit, passed_bytes = 0, 0
        for shard in self.shards:
            shard_digest, in_shard = digest([next(digests) for _ in shard.files]), 0
            for piece in read_shard(shard, self._intake.reading):
                self.read_bytes = passed_bytes + sum(bytes_read(file.path) for file in shard.files)
                activity.tick()
                yield Located(piece, shard, shard_digest, in_shard, in_unit)
                in_shard += piece.records
                in_unit += piece.records
            passed_bytes += shard.size
