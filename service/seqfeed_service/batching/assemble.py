"""Makes a window's rows from its plan.

Each source's examples go through the same stages, in this order, and skip those that the job does
not ask for: crop, example transforms, `concat.groups`, length limits again, concat, and chunk. Then
the sources are interleaved in drawn order, and those that `[pack]` covers are packed together.
Last, an order by length arranges the rows. Of an example that was put back in part, only the slices
that are left go on after the length limits, and they are not joined by concat.

A stage takes `Rows` and gives `Rows`. Unless a function of the user's has to see the examples, that
is arithmetic on lengths, and nothing is fetched.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from seqfeed_service.batching.chunk import chunked, cut_together
from seqfeed_service.batching.concat import concatenated, join
from seqfeed_service.batching.context import with_context
from seqfeed_service.batching.crop import cropped, limited
from seqfeed_service.batching.draw import MixedVisits, Visits, cached, draw, in_drawn_order
from seqfeed_service.batching.drops import Drops
from seqfeed_service.batching.examples import transformed
from seqfeed_service.batching.pack import packed, scattered
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows, interleaved, no_rows, stacked
from seqfeed_service.batching.sort import arrange, check_arranged
from seqfeed_service.batching.splice import sliced
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.job.schema import Concat
from seqfeed_service.job.settings import StreamSettings
from seqfeed_service.job.source_config import SourceConfig, raw_text_of
from seqfeed_service.plan.put_back import NO_SLICES, Slices
from seqfeed_service.plan.window_plan import Arrangement, BatchGroup, WindowPlan
from seqfeed_service.streaming.window import Streamed
from seqfeed_service.util.arrays import Ints, offsets_of
from seqfeed_service.util.hashing import fingerprint_of


class Drawn(NamedTuple):
    """What a window has drawn of one source."""

    size: int
    draw_order: NDArray[np.float64]  # It leaves out the last ones if `drop_last` does.
    slices: Slices


@dataclass(frozen=True)
class Assembled:
    rows: Rows  # The batch groups lie one after the other.
    group_sizes: list[int]
    fingerprint: bytes  # It is empty unless functions shaped the rows, or a source streams.
    drops: Drops
    drawn: dict[int, Drawn]


class Assembler:
    def __init__(self, prepared: PreparedJob, settings: StreamSettings) -> None:
        self.prepared = prepared
        self._settings = settings
        self._through_python = any(source.config.per_example for source in prepared.sources)
        # Every window of an arranged epoch takes a subset of one arrangement. The last one is kept
        # for each batch group, under the group's first source, together with what it was made for.
        self._arranged: dict[int, tuple[object, MixedVisits]] = {}

    def assemble(self, plan: WindowPlan, streamed: Mapping[int, Streamed]) -> Assembled:
        """`streamed` has what the window takes of each streaming source."""
        drops, groups, drawn = Drops(self.prepared.job), [], dict[int, Drawn]()
        for group in (each for each in plan.window.batch_groups if each.size):
            visits, rows = self._batch_group(plan, group, streamed, drops)
            groups.append(rows)
            sizes = {} if group.subset else {each.source: each.size for each in group.ranges}
            drawn |= {n: Drawn(size, np.zeros(0), NO_SLICES) for n, size in sizes.items()}
            for source, _, kept, _, draw_order, slices in visits:
                drawn[source] = Drawn(sizes.get(source, len(kept)), draw_order, slices)
        rows = stacked(groups)
        fingerprint = _fingerprint(self.prepared, rows) if self._through_python else b""
        if streamed:  # No file was hashed, so this shows an edit that kept a file's size.
            blocks = [
                each.fingerprint for own in streamed.values() for each in own.listed_in.blocks
            ]
            fingerprint = fingerprint_of(fingerprint, blocks, size=8)
        sizes_left = [len(each) for each in groups if len(each)]
        return Assembled(rows, sizes_left, fingerprint, drops, drawn)

    def draws_of_subset(self, plan: WindowPlan, group: BatchGroup, source: int) -> list[Ints]:
        """Return which of a source's draws in an arranged epoch lie before a window, and in it."""
        assert group.subset
        drawn, order = self._arrangement(plan, group)
        first = sum(len(each.kept) for each in drawn[: _index_of(source, drawn)])
        count = sum(len(each.kept) for each in drawn if each.source == source)
        numbers = np.split(order[: group.subset[1]] - first, group.subset[:1])
        return [own[(own >= 0) & (own < count)] for own in numbers]

    def _batch_group(
        self, plan: WindowPlan, group: BatchGroup, streamed: Mapping[int, Streamed], drops: Drops
    ) -> tuple[list[Visits], Rows]:
        prepared, window = self.prepared, plan.window
        if group.subset and window.arrangement:
            return self._subset(self._arranged_epoch(plan, group), group, window.arrangement, drops)
        drawn = draw(prepared, self._settings, plan, group, streamed)
        rows = self._rows(drawn, drops, is_even=window.is_even)
        if window.arrangement and len(rows):
            rows = rows.take(arrange(prepared, rows, window.arrangement))
        return drawn, rows

    def _rows(self, drawn: list[Visits], drops: Drops, *, is_even: bool = False) -> Rows:
        """Take each source through its own stages, and then bring the sources together."""
        finished, documents, draws = [], [], set()
        for visits in drawn:
            config = self.prepared.sources[visits.source].config
            rows = _source_rows(self.prepared, visits, drops)
            if config.pack:
                documents.append(rows)
                draws.add(self._settings.draw(config.job, config.name))
            else:
                finished.append(rows)
        if len(to_pack := interleaved(documents)):
            config = self.prepared.sources[to_pack.sources[0]].config
            assert self.prepared.pack
            rows = packed(config, to_pack, self.prepared.pack)
            if rows.serials is not None:
                rows = _numbered(rows)
            finished.append(scattered(config, rows, is_even) if draws == {"shuffle"} else rows)
        return interleaved(finished)

    def _arranged_epoch(self, plan: WindowPlan, group: BatchGroup) -> MixedVisits:
        slot = group.ranges[0].source
        purpose = (group.ranges, group.keep, plan.window.arrangement, plan.put_back, plan.steering)
        if slot not in self._arranged or self._arranged[slot][0] != purpose:
            self._arranged.pop(slot, None)  # The old one is large, so it goes first.
            drawn, order = self._arrangement(plan, group)
            self._arranged[slot] = purpose, MixedVisits.of(drawn).take(order)
        return self._arranged[slot][1]

    def _arrangement(self, plan: WindowPlan, group: BatchGroup) -> tuple[list[Visits], Ints]:
        """Arrange all of the group's examples, by the lengths that the index has for them."""
        assert plan.window.arrangement
        drawn = draw(self.prepared, self._settings, plan, group, {})
        order = in_drawn_order(drawn)
        rows = stacked([_as_indexed(self.prepared, each) for each in drawn]).take(order)
        return drawn, order[arrange(self.prepared, rows, plan.window.arrangement)]

    def _subset(
        self, epoch: MixedVisits, group: BatchGroup, arrangement: Arrangement, drops: Drops
    ) -> tuple[list[Visits], Rows]:
        assert group.subset
        start, stop = group.subset
        drawn = epoch.take(slice(start, stop)).by_source()
        rows = self._rows(drawn, drops)
        if self._through_python and len(rows) and not rows.room:
            # A transform may have changed lengths. The last example of the window before shows
            # whether the order still holds between the two windows.
            last = epoch.take(slice(max(start - 1, 0), start)).by_source()
            before = self._rows(last, Drops(self.prepared.job))
            check_arranged(self.prepared, stacked([before, rows]), arrangement)
        return drawn, rows


def _index_of(source: int, drawn: list[Visits]) -> int:
    return next((at for at, each in enumerate(drawn) if each.source == source), 0)


def _examples(prepared: PreparedJob, visits: Visits, drops: Drops) -> Rows:
    """Return the examples that are left after their transforms and limits."""
    source = prepared.sources[visits.source]
    config, fields, concat = source.config, source.fields, source.config.concat
    rows, transforms = cached(prepared, visits), config.transforms("example")
    is_online = any(field.online for field in config.fields.values())
    # If a field is lacking in a phase whose transforms are all off, that stage has to say so.
    lacks_fields = bool(transforms) and not prepared.catalog.fields.keys() <= set(rows.names)
    calls_python = bool(prepared.bind(transforms)) or is_online or lacks_fields

    if not config.grouped:  # A group is cropped once it is joined.
        rows = cropped(fields, rows)
    if calls_python:
        rows = transformed(prepared, fields, rows, drops)
    if concat and config.grouped and len(rows):
        rows = _joined_groups(prepared, visits, rows, concat, drops)
    if (calls_python or config.grouped) and len(rows):
        rows = limited(prepared, fields, rows, drops)
    return rows


def _source_rows(prepared: PreparedJob, visits: Visits, drops: Drops) -> Rows:
    source = prepared.sources[visits.source]
    config, fields, concat = source.config, source.fields, source.config.concat
    rows, slices = _whole_and_sliced(config, _examples(prepared, visits, drops), visits)
    if concat and concat.context and len(rows):
        rows = with_context(prepared, visits, rows, concat, partial(_examples, prepared), drops)
    elif concat and not config.grouped and len(rows):
        rows = concatenated(prepared, fields, rows, concat, drops)
    if config.chunk and len(rows):
        rows = chunked(config, rows, config.chunk, drops)
    if config.chunk and len(slices):  # They were long enough when they were first cut.
        slices = chunked(config, slices, config.chunk.model_copy(update={"min_length": 1}), drops)
    if len(slices):
        rows = interleaved([slices, rows])
    if config.pack and config.pack.field in rows.lengths:
        empty = len(rows) - np.count_nonzero(rows.lengths[config.pack.field])
        drops.drop(config.name, "no tokens to pack", int(empty))
    if concat:  # Several rows may start with one example, or be chunks of one joined row.
        rows = _numbered(rows)
    return rows if len(rows) else no_rows()


def _whole_and_sliced(config: SourceConfig, rows: Rows, visits: Visits) -> tuple[Rows, Rows]:
    """Take out the examples that were put back in part, and make a row of each of their slices."""
    (examples, starts, lengths), field = visits.slices, config.sliced_field
    if not (len(examples) and len(rows) and field):
        return rows, no_rows()
    wanted = visits.draw_order[examples]
    which = np.minimum(np.searchsorted(rows.draw_order, wanted), len(rows) - 1)
    is_there = rows.draw_order[which] == wanted
    whole = config.chunk.whole if config.chunk else ()
    strides = cut_together(config, rows, "pack" if config.pack else "chunk", field, whole)
    # A slice may reach into what concat had added, or another phase's transforms have taken away.
    lengths = np.minimum(lengths, rows.lengths[field][which] - starts) * is_there
    kept, is_whole = lengths > 0, np.ones(len(rows), bool)
    is_whole[which[is_there]] = False
    slices = sliced(rows, which[kept], starts[kept], lengths[kept], strides) if kept.any() else None
    return rows.take(np.flatnonzero(is_whole)), slices or no_rows()


def _as_indexed(prepared: PreparedJob, visits: Visits) -> Rows:
    """Return the examples with the lengths that the index counted. It calls no function."""
    source = prepared.sources[visits.source]
    rows, concat = cached(prepared, visits), source.config.concat
    if concat and concat.groups:
        plain = concat.model_copy(update={"merge": None})
        rows = _joined_groups(prepared, visits, rows, plain, Drops(prepared.job))
    return cropped(source.fields, rows)


def _joined_groups(
    prepared: PreparedJob, visits: Visits, members: Rows, concat: Concat, drops: Drops
) -> Rows:
    """Join the members that are left of each line of `concat.groups`. The line gives the id."""
    source = prepared.sources[visits.source]
    lines = visits.listed_in.groups(visits.kept)[0]
    # A member has the draw order of its group.
    counts = np.bincount(np.searchsorted(visits.draw_order, members.draw_order))
    rows = join(prepared, source.fields, members, offsets_of(counts[counts > 0]), concat, drops)
    return replace(rows, ids=lines[np.searchsorted(visits.draw_order, rows.draw_order)])


def _numbered(rows: Rows) -> Rows:
    return replace(rows, serials=np.arange(len(rows)))


def _fingerprint(prepared: PreparedJob, rows: Rows) -> bytes:
    """Hash all of the rows but their floats, whose last bits may differ between machines."""
    state = xxhash.xxh3_64()
    exact = [name for name in rows.names if not prepared.dtypes.get(name, "").startswith("float")]
    exact = [name for name in exact if not raw_text_of(name)]
    arrays = [rows.ids, *rows.lengths.values()]
    for column in rows.fetch(np.arange(len(rows)), exact).values() if len(rows) else ():
        items = column.flat() if isinstance(column, Ragged) else column
        if items.dtype == object:
            state.update(repr([v for v in items.tolist() if isinstance(v, str | bytes)]).encode())
        elif items.dtype.kind != "f":
            arrays.append(items)
    for array in arrays:
        state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return state.digest()
