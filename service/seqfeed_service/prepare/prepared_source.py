"""A source that is wholly in the cache: its units, and the index of all its examples."""

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

import numpy as np
import xxhash

from seqfeed.errors import DataError
from seqfeed_service.cache.cache import Cache
from seqfeed_service.cache.entry import Entry
from seqfeed_service.cache.file_sets import FileSet
from seqfeed_service.cache.guard import Guard
from seqfeed_service.columns.types import ColumnType
from seqfeed_service.fields.limits import cropped_lengths
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.shards import Shard
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.prepare.blocks import Block
from seqfeed_service.prepare.catalog import SourceFacts
from seqfeed_service.prepare.gather import Index
from seqfeed_service.prepare.index import IndexBuilder, lengths_in
from seqfeed_service.prepare.mapped import MappedBlocks
from seqfeed_service.prepare.selection import selection_findings
from seqfeed_service.prepare.source import Source
from seqfeed_service.prepare.units import Shared, Unit, group_shards
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Array
from seqfeed_service.util.hashing import fingerprint_of

_EXAMPLES_AT_ONCE = 1 << 22


class PreparedSource(Source):
    def __init__(
        self,
        cache: Cache,
        resolved: ResolvedJob,
        config: SourceConfig,
        mapped: MappedBlocks,
        guard: Guard,
    ) -> None:
        super().__init__(cache, resolved, config)
        self.mapped = mapped
        self.guard = guard
        self._index: _StoredIndex | None = None
        shards = resolved.shards[config.name]
        # Under `shuffle_span` the stream depends on where blocks end, which must stay as released.
        runs = [shards] if config.prepare and config.source.shuffle_span else group_shards(shards)
        self.holders = [self._join_shards + run for run in runs] if config.lazy_fields else []
        for each in self.holders:
            self.preprocessor.holder_numbers |= {s.files[0].path: n for n, s in enumerate(each)}
        self.units: list[Unit] = []
        for run in runs:
            before = self.units[-1] if self.units else None
            unit = Unit(cache, resolved, self.preprocessor, run, self._recipe, before, guard)
            self.units.append(unit)

    @property
    def file_sets(self) -> list[FileSet]:
        return [*super().file_sets, *(unit.files for unit in self.units)]

    def unit_sizes(self) -> list[int]:
        return [unit.size_bytes for unit in self.units]

    def share(self, unit: int, number: int) -> Shared:
        return self.units[unit].share(number)

    def close(self) -> None:
        self.preprocessor.release()
        for unit in self.units:
            unit.close()

    @cached_property
    def index_name(self) -> str:
        config, job = self.config, self.config.job
        filters = [*self._filters(), job.on_error, job.max_errors]
        concat = config.concat if config.grouped else None
        groups = concat.model_dump(exclude={"groups"}) if concat else None
        listed = self._listings.fingerprints()
        return fingerprint_of([unit.name for unit in self.units], filters, groups, listed).hex()

    def has_index(self) -> bool:
        return self._cache.has("indexes", self.index_name)

    def build_index(self) -> None:
        meta, arrays = IndexBuilder(self.fields, self.units, self._read_key_lists()).build()
        self._cache.write("indexes", self.index_name, meta, arrays)

    @property
    def index(self) -> "_StoredIndex":
        self._index = self._index or _StoredIndex(self, self._read_index())
        return self._index

    def forget_index(self) -> None:
        self._index = None

    def facts(self) -> SourceFacts:
        meta = self.index.entry.meta
        found = meta | {"data": next(self._data_fingerprints())}
        if span := self.config.source.shuffle_span:
            edges = self.index.kept_edges.tolist()
            found["selection"] = fingerprint_of(found["selection"], span, edges)
        found["findings"] = [*meta["findings"], *selection_findings(self.config, meta)]
        return self._facts(found)

    def facts_before(self, data: bytes, kept: int) -> SourceFacts | None:
        facts, index = self.facts(), self.index
        whole = next((each for each in self._data_fingerprints() if each.startswith(data)), None)
        if whole is None or kept > facts.kept:
            return None
        selection, tokens = xxhash.xxh3_64(), dict.fromkeys(index.sequences, 0)
        for first in range(0, kept, _EXAMPLES_AT_ONCE):
            some = np.arange(first, min(first + _EXAMPLES_AT_ONCE, kept))
            selection.update(index.ids(some).astype("<i8").data)
            lengths = lengths_in(index.extents(some), index.sequences)
            for name, own in (lengths | cropped_lengths(self.fields, lengths)).items():
                tokens[name] += int(own.sum())
            activity.tick()
        before = {"data": whole, "kept": kept, "selection": selection.digest(), "tokens": tokens}
        return facts.model_copy(update=before)

    def locate(self, example: int) -> str:
        blocks: list[tuple[int, int]] = self.index.entry.meta["blocks"]
        for unit, number in blocks:
            if example < (records := self.units[unit].summary(number).records):
                return self.units[unit].locate(number, example)
            example -= records
        raise LookupError("the source has fewer records")

    def _data_fingerprints(self) -> Iterator[bytes]:
        """Yield the fingerprint of all the shards, then that of all but the last, and so on."""
        shards = [shard for unit in self.units for shard in unit.shards]
        files = [each for unit in self.units for each in unit.files.fingerprints()]
        joined = self._recipe.joined_fingerprints()
        uses_folders = self.index.entry.meta["uses_folders"]
        folders = list(map(self.preprocessor.folder_columns, shards if uses_folders else ()))
        edges = list(accumulate((len(shard.files) for shard in shards), initial=0))
        for count in range(len(shards), 0, -1):
            yield fingerprint_of([*files[: edges[count]], *joined, *folders[:count]])
            activity.tick()

    def _read_index(self) -> Entry:
        if entry := self._cache.read("indexes", self.index_name):
            return entry
        self.build_index()
        if entry := self._cache.read("indexes", self.index_name):
            return entry
        raise DataError(f"the index of source {self.config.name!r} is lost as soon as written")


class _StoredIndex(Index):
    """An index that is mapped from the cache, as its blocks are."""

    def __init__(self, source: PreparedSource, entry: Entry) -> None:
        types = {name: ColumnType(*each) for name, each in entry.meta["types"].items()}
        super().__init__(types, np.array(entry.meta["first_rows"]))
        self.entry = entry
        self._source = source

    @property
    def _arrays(self) -> dict[str, Array]:
        self._source.guard.use(self.entry)
        return self.entry.arrays

    def _blocks(self, numbers: list[int]) -> list[Block]:
        meta, source = self.entry.meta, self._source
        block_ids = [meta["blocks"][number] for number in numbers]
        blocks = source.mapped.get([(source.units[unit], n) for unit, n in block_ids])
        if [block.fingerprint for block in blocks] != [meta["fingerprints"][n] for n in numbers]:
            raise DataError(
                f"source {source.config.name!r} gave other examples when prepared again; a "
                "[[prepare]] function must depend on its record and context.rng alone"
            )
        return blocks

    def _holders_of(self, block: int) -> list[Shard]:
        return self._source.holders[self.entry.meta["blocks"][block][0]]
