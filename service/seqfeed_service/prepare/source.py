"""One source in the cache: its units, its index, and gathering its examples by number."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from seqfeed.errors import DataError
from seqfeed_service.cache.cache import Cache
from seqfeed_service.cache.entry import Entry
from seqfeed_service.cache.file_sets import FileSet
from seqfeed_service.cache.guard import Guard
from seqfeed_service.columns.column import Columns, concat
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import ColumnType
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.shards import Shard
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.prepare.blocks import Block
from seqfeed_service.prepare.catalog import SourceFacts
from seqfeed_service.prepare.index import IndexBuilder
from seqfeed_service.prepare.mapped import MappedBlocks
from seqfeed_service.prepare.preprocessor import Preprocessor
from seqfeed_service.prepare.recipe import Recipe
from seqfeed_service.prepare.selection import selection_findings
from seqfeed_service.prepare.units import Unit, group_shards
from seqfeed_service.util.arrays import Array, Ints, groups, inverse
from seqfeed_service.util.hashing import fingerprint_of

_TABLE_BITS = 10
_FILTER_KEYS = {"split", "unique_keys", "max_length_ratio"}


class PreparedSource:
    def __init__(
        self,
        cache: Cache,
        resolved: ResolvedJob,
        config: SourceConfig,
        mapped: MappedBlocks,
        guard: Guard,
    ) -> None:
        self.config = config
        self.fields = SourceFields(config)
        self.preprocessor = Preprocessor(resolved, self.fields)
        self._cache = cache
        self._mapped = mapped
        self._guard = guard
        self._recipe = Recipe(cache, resolved, self.preprocessor)
        listings = [config.source.keep_keys, config.concat.groups if config.concat else None]
        listed = [resolved.side_files[path] for path in listings if path]
        self._listings = FileSet(cache, listed, resolved.run)

        shards = resolved.shards[config.name]
        # Under `shuffle_span` the stream depends on where blocks end, which must stay as released.
        runs = [shards] if config.prepare and config.source.shuffle_span else group_shards(shards)
        join_shards = [shard for each in resolved.joins[config.name] for shard in each]
        self._holders = [join_shards + run for run in runs] if config.lazy_fields else []
        for each in self._holders:
            self.preprocessor.holder_numbers |= {s.files[0].path: n for n, s in enumerate(each)}
        self.units: list[Unit] = []
        for run in runs:
            before = self.units[-1] if self.units else None
            self.units.append(Unit(cache, resolved, self.preprocessor, run, self._recipe, before))

    @property
    def file_sets(self) -> list[FileSet]:
        sets = [*self._recipe.file_sets, self._listings, *(unit.files for unit in self.units)]
        return [each for each in sets if each.files]

    @cached_property
    def index_name(self) -> str:
        config, job = self.config, self.config.job
        limits = [(f.min_length, f.max_length, config.too_long(f)) for f in config.fields.values()]
        by_source = config.source.model_dump(include=_FILTER_KEYS)
        filters = [by_source, limits, job.on_error, job.max_errors]
        concat = config.concat if config.grouped else None
        groups = concat.model_dump(exclude={"groups"}) if concat else None
        listed = self._listings.fingerprints() if self._listings.files else []
        return fingerprint_of([unit.name for unit in self.units], filters, groups, listed).hex()

    def has_index(self) -> bool:
        return self._cache.has("indexes", self.index_name)

    def build_index(self) -> None:
        meta, arrays = IndexBuilder(self.fields, self.units).build()
        self._cache.write("indexes", self.index_name, meta, arrays)

    @cached_property
    def _index(self) -> Entry:
        if entry := self._cache.read("indexes", self.index_name):
            return entry
        self.build_index()
        if entry := self._cache.read("indexes", self.index_name):
            return entry
        raise DataError(f"the index of source {self.config.name!r} is lost as soon as written")

    @cached_property
    def types(self) -> dict[str, ColumnType]:
        return {name: ColumnType(*each) for name, each in self._index.meta["types"].items()}

    def forget_index(self) -> None:
        for name in ("_index", "kept_edges"):
            self.__dict__.pop(name, None)

    @property
    def _arrays(self) -> dict[str, Array]:
        self._guard.use(self._index)
        return self._index.arrays

    def facts(self) -> SourceFacts:
        meta = self._index.meta
        content: list[object] = [each for unit in self.units for each in unit.files.fingerprints()]
        content += self._recipe.joined_fingerprints()
        if meta["uses_folders"]:
            shards = (shard for unit in self.units for shard in unit.shards)
            content += map(self.preprocessor.folder_columns, shards)
        found = {key: meta[key] for key in SourceFacts.model_fields if key in meta}
        if span := self.config.source.shuffle_span:
            found["selection"] = fingerprint_of(found["selection"], span, self.kept_edges.tolist())
        found["findings"] = [*meta["findings"], *selection_findings(self.config, meta)]
        return SourceFacts(
            **found,
            data=fingerprint_of(content),
            recipe=self._recipe.stated,
            dependencies=self._recipe.dependencies,
            pads={name: encoder.pad for name, encoder in self.fields.encoders.items()},
        )

    @cached_property
    def kept_edges(self) -> Ints:
        """The index of each block's first kept example, and at the end the number of them all."""
        rows = self._arrays.get("rows")
        if rows is None:
            return self._first_rows
        return np.searchsorted(rows, self._first_rows.astype(rows.dtype))

    def groups(self, kept: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the id, first member and size of each of these groups of `concat.groups`."""
        offsets = self._arrays["groups"]
        return self._arrays["lines"][kept], offsets[kept], offsets[kept + 1] - offsets[kept]

    def ids(self, kept: Ints) -> Ints:
        return self._look_up("ids", kept)

    @cached_property
    def sequences(self) -> list[str]:
        return [name for name, column_type in self.types.items() if column_type.kind == "sequence"]

    def extents(self, kept: Ints) -> Array:
        return self._arrays["extents"].take(kept, axis=0)

    def gather(self, kept: Ints, extents: Array, names: Sequence[str]) -> Columns:
        """Fetch fields of the examples `kept`. `extents` are what `self.extents` gave for them."""
        rows = self._look_up("rows", kept)
        owners = self._blocks_of(rows)
        touched = np.flatnonzero(np.bincount(owners))
        blocks = self._blocks(touched.tolist())
        gathered: Columns = {}
        for name in names:
            memory = tuple(block.items[name] for block in blocks)
            forms = {(items.dtype, items.shape[1:]) for items in memory}
            if blocks[0].kinds[name] == "sequence" and len(forms) == 1:
                # The usual case, with no work for each block: the index says where each row lies.
                (dtype, item_shape), bases = forms.pop(), np.zeros(touched[-1] + 1, np.int64)
                bases[touched] = [block.addresses[name] for block in blocks]
                addresses, lengths = extents[:, self.sequences.index(name)].T.astype(np.int64, "C")
                addresses *= dtype.itemsize * math.prod(item_shape)
                addresses += bases.take(owners)
                gathered[name] = Ragged(memory, addresses, lengths, dtype, item_shape)
                continue
            shares = list(groups(owners))
            columns = [
                block.take(name, rows[own] - self._first_rows[number])
                for block, (number, own) in zip(blocks, shares, strict=True)
            ]
            gathered[name] = concat(columns).take(inverse(np.concatenate([o for _, o in shares])))
        return gathered

    def holders(self, kept: Ints) -> list[list[Shard]]:
        """Return, for each example, the files that its references know by number."""
        block_ids, blocks = self._index.meta["blocks"], self._blocks_of(self._look_up("rows", kept))
        return [self._holders[block_ids[block][0]] for block in blocks.tolist()]

    def _blocks(self, numbers: list[int]) -> list[Block]:
        meta = self._index.meta
        block_ids = [meta["blocks"][number] for number in numbers]
        blocks = self._mapped.get([(self.units[unit], n) for unit, n in block_ids])
        if [block.fingerprint for block in blocks] != [meta["fingerprints"][n] for n in numbers]:
            raise DataError(
                f"source {self.config.name!r} gave other examples when prepared again; a "
                "[[prepare]] function must depend on its record and context.rng alone"
            )
        return blocks

    def _blocks_of(self, rows: Ints) -> Ints:
        """Find each row's block in a table, since a binary search takes several times as long."""
        owners: Ints = self._block_table.take(rows >> _TABLE_BITS)
        unsure = np.flatnonzero(owners < 0)
        owners[unsure] = np.searchsorted(self._first_rows, rows[unsure], "right") - 1
        return owners

    @cached_property
    def _block_table(self) -> Ints:
        """The block of each run of rows, or -1 where the run meets several."""
        runs = np.arange((self._first_rows[-1] >> _TABLE_BITS) + 2) << _TABLE_BITS
        blocks = np.searchsorted(self._first_rows, runs, "right") - 1
        return np.where(blocks[:-1] == blocks[1:], blocks[:-1], -1)

    @cached_property
    def _first_rows(self) -> Array:
        return np.array(self._index.meta["first_rows"])

    def _look_up(self, key: str, kept: Ints) -> Ints:
        array = self._arrays.get(key)
        return kept if array is None else array.take(kept).astype(np.int64)
