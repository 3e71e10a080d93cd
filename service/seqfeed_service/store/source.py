"""One source in the cache: its units, its index, and gathering its examples by number."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from seqfeed.errors import DataError
from seqfeed_service.basics.arrays import Array, Ints, groups, inverse
from seqfeed_service.basics.keyed import digest
from seqfeed_service.fields.columns import Columns, Shape, concat
from seqfeed_service.fields.ragged import Ragged
from seqfeed_service.fields.source import SourceFields
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.job.scope import Scope
from seqfeed_service.job.shards import Shard
from seqfeed_service.store.blocks import Block
from seqfeed_service.store.cache import Cache
from seqfeed_service.store.catalog import SourceFacts
from seqfeed_service.store.entry import Entry
from seqfeed_service.store.guard import Guard
from seqfeed_service.store.hashes import FileSet
from seqfeed_service.store.index import IndexBuilder
from seqfeed_service.store.intake import Intake
from seqfeed_service.store.mapped import MappedBlocks
from seqfeed_service.store.recipe import Recipe
from seqfeed_service.store.selection import selection_findings
from seqfeed_service.store.units import Unit, group_shards

_TABLE_BITS = 10
_FILTER_KEYS = {"split", "unique_keys", "max_length_ratio"}


class StoredSource:
    def __init__(
        self, cache: Cache, resolved: Resolved, scope: Scope, mapped: MappedBlocks, guard: Guard
    ) -> None:
        self.scope = scope
        self.fields = SourceFields(scope)
        self.intake = Intake(resolved, self.fields)
        self._cache = cache
        self._mapped = mapped
        self._guard = guard
        self._recipe = Recipe(cache, resolved, self.intake)
        listings = [scope.source.keep_keys, scope.concat.groups if scope.concat else None]
        listed = [resolved.side_files[path] for path in listings if path]
        self._listings = FileSet(cache, listed, resolved.run)

        shards = resolved.shards[scope.name]
        # Under `shuffle_span` the stream depends on where blocks end, which must stay as released.
        runs = [shards] if scope.prepare and scope.source.shuffle_span else group_shards(shards)
        join_shards = [shard for each in resolved.joins[scope.name] for shard in each]
        self._holders = [join_shards + run for run in runs] if scope.audio else []
        for each in self._holders:
            self.intake.holder_numbers |= {s.files[0].path: n for n, s in enumerate(each)}
        self.units: list[Unit] = []
        for run in runs:
            before = self.units[-1] if self.units else None
            self.units.append(Unit(cache, resolved, self.intake, run, self._recipe, before))

    @property
    def file_sets(self) -> list[FileSet]:
        sets = [*self._recipe.file_sets, self._listings, *(unit.files for unit in self.units)]
        return [each for each in sets if each.files]

    @cached_property
    def index_key(self) -> str:
        scope, job = self.scope, self.scope.job
        limits = [(f.min_length, f.max_length, scope.too_long(f)) for f in scope.fields.values()]
        filters = [
            scope.source.model_dump(include=_FILTER_KEYS),
            limits,
            job.on_error,
            job.max_errors,
        ]
        groups = (
            scope.concat.model_dump(exclude={"groups"}) if scope.grouped and scope.concat else None
        )
        listed = self._listings.digests() if self._listings.files else []
        return digest([unit.key for unit in self.units], filters, groups, listed).hex()

    def build_index(self) -> None:
        self._cache.write("indexes", self.index_key, *IndexBuilder(self.fields, self.units).build())

    @cached_property
    def _index(self) -> Entry:
        if entry := self._cache.read("indexes", self.index_key):
            return entry
        self.build_index()
        if entry := self._cache.read("indexes", self.index_key):
            return entry
        raise DataError(f"the index of source {self.scope.name!r} is lost as soon as written")

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        return {name: Shape(*each) for name, each in self._index.meta["shapes"].items()}

    def forget_index(self) -> None:
        for name in ("_index", "kept_edges"):
            self.__dict__.pop(name, None)

    @property
    def _arrays(self) -> dict[str, Array]:
        self._guard.use(self._index)
        return self._index.arrays

    def facts(self) -> SourceFacts:
        meta = self._index.meta
        content: list[object] = [each for unit in self.units for each in unit.files.digests()]
        content += self._recipe.joined_digests()
        if meta["uses_folders"]:
            content += [self.intake.folder_columns(s) for unit in self.units for s in unit.shards]
        found = {key: meta[key] for key in SourceFacts.model_fields if key in meta}
        if span := self.scope.source.shuffle_span:
            found["selection"] = digest(found["selection"], span, self.kept_edges.tolist())
        found["findings"] = [*meta["findings"], *selection_findings(self.scope, meta)]
        return SourceFacts(
            **found,
            data=digest(content),
            recipe=self._recipe.stated,
            dependencies=self._recipe.dependencies,
            pads={name: coder.pad for name, coder in self.fields.coders.items()},
        )

    @cached_property
    def kept_edges(self) -> Ints:
        """Where each block starts among the kept examples, then their number."""
        rows = self._arrays.get("rows")
        if rows is None:
            return self._first_rows
        return np.searchsorted(rows, self._first_rows.astype(rows.dtype))

    def groups(self, kept: Ints) -> tuple[Ints, Ints, Ints]:
        """Under `concat.groups`: each kept example's id, first member, and number of members."""
        offsets = self._arrays["groups"]
        return self._arrays["lines"][kept], offsets[kept], offsets[kept + 1] - offsets[kept]

    def ids(self, kept: Ints) -> Ints:
        return self._look_up("ids", kept)

    @cached_property
    def sequences(self) -> list[str]:
        return [name for name, shape in self.shapes.items() if shape.kind == "sequence"]

    def spans(self, kept: Ints) -> Array:
        return self._arrays["spans"].take(kept, axis=0)

    def gather(self, kept: Ints, spans: Array, names: Sequence[str]) -> Columns:
        """`spans` are those that `self.spans` gave for `kept`."""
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
                addresses, lengths = spans[:, self.sequences.index(name)].T.astype(np.int64, "C")
                addresses *= dtype.itemsize * math.prod(item_shape)
                addresses += bases.take(owners)
                gathered[name] = Ragged(memory, addresses, lengths, dtype, item_shape)
                continue
            shares = list(groups(owners))
            pieces = [
                block.take(name, rows[own] - self._first_rows[number])
                for block, (number, own) in zip(blocks, shares, strict=True)
            ]
            gathered[name] = concat(pieces).take(inverse(np.concatenate([o for _, o in shares])))
        return gathered

    def holders(self, kept: Ints) -> list[list[Shard]]:
        """For each example, the files that its Clips know by number."""
        places, blocks = self._index.meta["places"], self._blocks_of(self._look_up("rows", kept))
        return [self._holders[places[block][0]] for block in blocks.tolist()]

    def _blocks(self, numbers: list[int]) -> list[Block]:
        meta = self._index.meta
        places = [meta["places"][number] for number in numbers]
        blocks = self._mapped.get([(self.units[unit], place) for unit, place in places])
        if [block.fingerprint for block in blocks] != [meta["fingerprints"][n] for n in numbers]:
            raise DataError(
                f"source {self.scope.name!r} gave other examples when prepared again; a "
                "[[prepare]] function must depend on its record and context.rng alone"
            )
        return blocks

    def _blocks_of(self, rows: Ints) -> Ints:
        """By table, since a binary search for each row of a window takes several times as long."""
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
