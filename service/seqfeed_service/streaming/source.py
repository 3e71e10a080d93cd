"""A streaming source on one worker: its open units, its sample, and its blocks by number.

The catalog must say what each field holds before the first window, so a few of the first blocks
stand for the source there. Every later block is held against them, and one that does not fit is an
error, where preparing would have chosen a wider type.
"""

import logging
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import closing
from functools import cached_property, partial

import numpy as np

from seqfeed.errors import DataError, JobError
from seqfeed_service.cache.cache import Cache
from seqfeed_service.cache.claims import SharedWork, WorkItem
from seqfeed_service.cache.entry import Entry
from seqfeed_service.cache.guard import Guard
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.settings import draw_of, order_of
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.prepare.blocks import merge_types
from seqfeed_service.prepare.catalog import FieldFacts, SourceFacts, StreamingFacts
from seqfeed_service.prepare.inference import check_dtype
from seqfeed_service.prepare.keys import KeyLists
from seqfeed_service.prepare.recipe import reading_recipe
from seqfeed_service.prepare.source import Source
from seqfeed_service.prepare.units import Shared
from seqfeed_service.streaming.blocks import ID_BITS, StreamedBlock, StreamedUnit
from seqfeed_service.streaming.estimate import estimate_records
from seqfeed_service.streaming.series import BlockFacts, CycleStart, Series, Slot
from seqfeed_service.streaming.units import Units
from seqfeed_service.streaming.window import Streamed, WindowIndex, streamed
from seqfeed_service.util.activity import activity
from seqfeed_service.util.background import in_background
from seqfeed_service.util.findings import added_up
from seqfeed_service.util.hashing import fingerprint_of

log = logging.getLogger(__name__)
# These decide the sample, and through it the stream, so they never change.
_SAMPLE_SLOTS = 4
SAMPLE_BYTES_MAX = 256 << 20
_SPARE_UNITS = 8
_FETCHES_AT_ONCE = 16
_MAKES_MAX = 5


class StreamingSource(Source):
    def __init__(
        self, cache: Cache, resolved: ResolvedJob, config: SourceConfig, guard: Guard
    ) -> None:
        super().__init__(cache, resolved, config)
        self._guard = guard
        self._resolved = resolved
        self.units = Units(config, resolved.shards[config.name])
        self._open: OrderedDict[int, StreamedUnit] = OrderedDict()
        self._expected: Mapping[str, FieldFacts] = {}
        self._sample: WindowIndex | None = None
        self._has_warned = False

    @property
    def index(self) -> WindowIndex:
        assert self._sample, "the sample is taken while the job is prepared"
        return self._sample

    @property
    def has_sample(self) -> bool:
        return self._sample is not None

    def facts(self) -> SourceFacts:
        return self._facts_of(self.units, self.index)

    def facts_before(self, data: bytes, kept: int) -> SourceFacts | None:
        for count, outline in self.units.earlier_outlines():
            if self._data_fingerprint(outline).startswith(data):
                units = Units(self.config, self._resolved.shards[self.config.name][:count])
                return self._facts_of(units, self._sample_of(len(units)))
            activity.tick()
        return None

    def locate(self, example: int) -> str:
        unit, record = divmod(example, 1 << ID_BITS)
        with closing((own := self._unit(unit)).reader):
            return own.locate_in_unit(record)

    def _data_fingerprint(self, outline: list[object]) -> bytes:
        listing = [outline, self.preprocessor.folder_columns(self.units.shards(0)[0])]
        return fingerprint_of(listing, self._recipe.joined_fingerprints())

    def _facts_of(self, units: Units, sample: WindowIndex) -> SourceFacts:
        blocks, source, reading = sample.blocks, self.config.source, self.preprocessor.reading
        found = [each.found for each in blocks]
        first_shard = units.shards(0)[0]
        # With `allow_changes`, a run may go on after a damaged shard has been written again.
        sizes = [size for _, size in units.listing()]
        rules = [sizes, self._filters(), source.split_columns, self._listings.fingerprints()]
        rules += self._recipe.exclusions
        # A table's pieces are sized by the columns that are read of it.
        columns = None if first_shard.has_lines else [reading.wanted, reading.by_range]
        edges = fingerprint_of(reading_recipe(source), self.units.piece_bytes, columns)
        totals = {
            key: sum(each[key] for each in found) for key in ("records", "kept", "size_bytes")
        }
        by_name = {key: _summed(f[key] for f in found) for key in ("dropped", "cropped", "tokens")}
        return self._facts(
            {
                **totals,
                **by_name,
                "skipped": [bad for each in found for bad in each["skipped"]],
                "findings": added_up(finding for each in found for finding in each["findings"]),
                "data": self._data_fingerprint(units.outline()),
                "selection": fingerprint_of(
                    rules,
                    self._recipe.stated,
                    [(each.fingerprint, each.found["selection"]) for each in blocks],
                ),
                "streaming": StreamingFacts(
                    units=len(units), stored_bytes=units.stored_bytes, blocks=edges
                ),
            }
        )

    def expect(self, fields: Mapping[str, FieldFacts]) -> None:
        """From now on, hold each block against the catalog's fields."""
        self._expected = fields

    @cached_property
    def estimated_examples(self) -> int:
        """About how many examples a pass has."""
        records = sum(each.facts.records for each in self.index.blocks)
        kept = sum(each.facts.kept for each in self.index.blocks)
        return estimate_records(self.units, self.preprocessor.reading) * kept // max(records, 1)

    def unit_sizes(self) -> list[int]:
        return [sum(s.size for s in self.units.shards(unit)) for unit in range(len(self.units))]

    def share(self, unit: int, number: int) -> Shared:
        entry = self._entry(Slot(unit, number), shares=True)
        return Shared(entry.meta["is_last"], entry.meta["share_read"]) if entry else Shared(True, 1)

    def read(self, slot: Slot) -> BlockFacts:
        """See that the caches have a block, and return its facts."""
        block = self._load(slot, shares=True)
        return block.facts if block else BlockFacts()

    def window(
        self, series: Series, start: CycleStart, offsets: range, end: CycleStart | None
    ) -> Streamed:
        """Return the examples at `offsets`, whose cycles a plan says to be `start` up to `end`."""
        blocks: dict[Slot, StreamedBlock] = {}

        def look_up(_: Series, cycle: CycleStart) -> list[BlockFacts]:
            self._fetch([slot for slot in cycle.slots if slot not in blocks])
            return self._load_all(cycle.slots, blocks)

        return streamed(series, series.between(start, offsets, end, look_up), offsets, blocks)

    def close(self) -> None:
        self.preprocessor.release()
        while self._open:
            self._open.popitem()[1].reader.close()

    def take_sample(self) -> None:
        self._sample = self._sample_of(len(self.units))

    def _sample_of(self, units: int) -> WindowIndex:
        """Read the job's first few blocks, and more until an example is kept."""
        job, name, blocks = self.config.job, self.config.name, dict[Slot, StreamedBlock]()
        draw = draw_of(job, order_of(job), name)
        series = Series(job, name, units, draw, slots_max=_SAMPLE_SLOTS)

        def look_up(_: Series, cycle: CycleStart) -> list[BlockFacts]:
            names = {slot: self._name(slot) for slot in cycle.slots}
            items = [
                WorkItem(
                    name, partial(self._cache.has, "streamed", name), partial(self._entry, slot)
                )
                for slot, name in names.items()
            ]
            SharedWork(self._cache, items).finish()
            return self._load_all(cycle.slots, blocks)

        cycle = series.cycle(CycleStart(), look_up)
        while not (cycle.offsets or cycle.ends_pass):
            if sum(each.facts.read_bytes for each in blocks.values()) > SAMPLE_BYTES_MAX:
                dropped = _summed(each.found["dropped"] for each in blocks.values())
                reasons = ", ".join(f"{reason}: {count}" for reason, count in dropped.items())
                raise DataError(
                    f"source {name!r} keeps nothing of its first {SAMPLE_BYTES_MAX >> 20} MiB "
                    f"({reasons}); check its filters, or leave out streaming"
                )
            cycle = series.cycle(cycle.following, look_up)
        return WindowIndex(list(blocks.values()))

    def _load_all(self, slots: Sequence[Slot], held: dict[Slot, StreamedBlock]) -> list[BlockFacts]:
        """A slot may be past its unit's end, if a resume has let a file be replaced."""
        for slot in slots:
            if slot not in held and (block := self._load(slot)):
                held[slot] = block
        return [held[slot].facts if slot in held else BlockFacts() for slot in slots]

    def _fetch(self, slots: Sequence[Slot]) -> None:
        """Copy what other nodes have read, several blocks at a time. Warn if any is lost."""
        cache = self._cache
        lacking = [name for name in map(self._name, slots) if not cache.has("streamed", name)]
        for first in range(0, len(lacking) if cache.shared else 0, _FETCHES_AT_ONCE):
            names = lacking[first : first + _FETCHES_AT_ONCE]
            wait([in_background(partial(cache.fetch, "streamed", name)) for name in names])
        if not (self._has_warned or all(cache.has("streamed", name) for name in lacking)):
            self._has_warned = True
            log.warning(
                "a block of source %r was read before, and has to be read again; if that goes on, "
                "give all nodes one --shared-cache, or raise --cache-size",
                self.config.name,
            )

    def _load(self, slot: Slot, *, shares: bool = False) -> StreamedBlock | None:
        if not (entry := self._entry(slot, shares=shares)):
            return None
        unit = self._unit(slot.unit)
        block = StreamedBlock(entry, unit, slot.block, self.fields, self._key_lists)
        if self._expected and block.types:
            self._check(block)
        return block

    def _entry(self, slot: Slot, *, shares: bool = False) -> Entry | None:
        """Return a block from either cache, or else make it. Past its unit's end, return None."""
        cache, name = self._cache, self._name(slot)
        if shares and cache.has("streamed", name):
            cache.share("streamed", name)
        for _ in range(_MAKES_MAX):  # Another worker may evict it between writing and reading.
            if cache.fetch("streamed", name) and (entry := cache.read("streamed", name)):
                cache.touch_streamed(name)
                return entry
            if not (contents := self._opened(slot.unit).make(slot.block)):
                return None
            cache.write("streamed", name, *contents)
        raise DataError(
            f"{cache.path('streamed', name)} is lost as soon as it is written; check the disk, or "
            "raise --cache-size"
        )

    def _check(self, block: StreamedBlock) -> None:
        types = merge_types(self.types, block.types, block.path)
        try:
            for name, lazy in self.fields.lazy.items():
                lazy.settle(types.get(name))
            for name, own in block.types.items():
                if not (dtype := self._expected[name].dtype if name in self._expected else ""):
                    continue
                check_dtype(name, dtype, own, [])
                is_wider = own.dtype.startswith("float") and not np.can_cast(own.dtype, dtype)
                if is_wider and not self.config.field(name).dtype:
                    raise JobError(f"field {name!r} holds {own.dtype}, which {dtype} would round")
        except JobError as fault:
            raise DataError(
                f"{block.path}: {fault}. A streaming source's types are taken from its first "
                "records, so declare them in [fields], and resume with allow_changes=True"
            ) from None

    def _name(self, slot: Slot) -> str:
        return f"{self._unit(slot.unit).name}.{slot.block}"

    def _unit(self, number: int) -> StreamedUnit:
        return self._open.get(number) or StreamedUnit(
            self._resolved, self.preprocessor, self._recipe, self.units, number, self._guard
        )

    def _opened(self, number: int) -> StreamedUnit:
        """Return a unit that stays open. The one that was read longest ago makes room for it."""
        unit = self._open[number] = self._unit(number)
        self._open.move_to_end(number)
        if len(self._open) > 2 * self.config.source.interleave + _SPARE_UNITS:
            ended = (n for n, each in self._open.items() if each.reader.end and n != number)
            self._open.pop(next(ended, next(iter(self._open)))).reader.close()
        return unit

    @cached_property
    def _key_lists(self) -> KeyLists:
        return self._read_key_lists()


def _summed(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total = Counter[str]()
    for each in counts:
        total.update(each)
    return dict(total)
