"""Makes a window's rows from its plan.

Each source's examples go through the same stages, in this order, and skip those that the job does
not ask for: crop, example transforms, `concat.groups`, length limits again, concat, and chunk. Then
the sources are interleaved in drawn order, and those that `[pack]` covers are packed together.
Last, an order by length arranges the rows.

A stage takes `Rows` and gives `Rows`. Unless a function of the user's has to see the examples, that
is arithmetic on lengths, and nothing is fetched.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import xxhash

from seqfeed_service.batching.chunk import chunked
from seqfeed_service.batching.concat import concatenated, join
from seqfeed_service.batching.crop import cropped, limited
from seqfeed_service.batching.draw import MixedVisits, Visits, cached, draw, in_drawn_order
from seqfeed_service.batching.drops import Drops
from seqfeed_service.batching.pack import packed, scattered
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows, interleaved, no_rows, stacked
from seqfeed_service.batching.sort import arrange, check_arranged
from seqfeed_service.batching.transform import transformed
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.job.schema import Concat
from seqfeed_service.job.settings import StreamSettings
from seqfeed_service.plan.window_plan import Arrangement, BatchGroup, Window
from seqfeed_service.streaming.window import Streamed
from seqfeed_service.util.arrays import offsets_of
from seqfeed_service.util.hashing import fingerprint_of


@dataclass(frozen=True)
class Assembled:
    rows: Rows  # The batch groups lie one after the other.
    group_sizes: list[int]
    fingerprint: bytes  # It is empty unless functions shaped the rows, or a source streams.
    drops: Drops


class Assembler:
    def __init__(self, prepared: PreparedJob, settings: StreamSettings) -> None:
        self._prepared = prepared
        self._settings = settings
        self._through_python = any(source.config.per_example for source in prepared.sources)
        # Every window of an arranged epoch takes a subset of one arrangement. The last one is kept
        # for each batch group, under the group's first source, together with what it was made for.
        self._arranged: dict[int, tuple[object, MixedVisits]] = {}

    def assemble(self, window: Window, streamed: Mapping[int, Streamed]) -> Assembled:
        """`streamed` has what the window takes of each streaming source."""
        drops = Drops(self._prepared.job)
        groups = [
            self._batch_group(group, window.arrangement, streamed, drops)
            for group in window.batch_groups
            if group.size
        ]
        rows = stacked(groups)
        fingerprint = _fingerprint(self._prepared, rows) if self._through_python else b""
        if streamed:  # No file was hashed, so this shows an edit that kept a file's size.
            blocks = [
                each.fingerprint for own in streamed.values() for each in own.listed_in.blocks
            ]
            fingerprint = fingerprint_of(fingerprint, blocks, size=8)
        return Assembled(rows, [len(each) for each in groups if len(each)], fingerprint, drops)

    def _batch_group(
        self,
        group: BatchGroup,
        arrangement: Arrangement | None,
        streamed: Mapping[int, Streamed],
        drops: Drops,
    ) -> Rows:
        prepared = self._prepared
        if group.subset and arrangement:
            return self._subset(self._arranged_epoch(group, arrangement), group, arrangement, drops)
        rows = self._rows(draw(prepared, self._settings, group, streamed), drops)
        if arrangement and len(rows):
            rows = rows.take(arrange(prepared, rows, arrangement))
        return rows

    def _rows(self, drawn: list[Visits], drops: Drops) -> Rows:
        """Take each source through its own stages, and then bring the sources together."""
        finished, documents, draws = [], [], set()
        for visits in drawn:
            config = self._prepared.sources[visits.source].config
            rows = _source_rows(self._prepared, visits, drops)
            if config.pack:
                documents.append(rows)
                draws.add(self._settings.draw(config.job, config.name))
            else:
                finished.append(rows)
        if len(to_pack := interleaved(documents)):
            config = self._prepared.sources[to_pack.sources[0]].config
            assert config.pack
            rows = packed(config, to_pack, config.pack)
            if rows.serials is not None:
                rows = _numbered(rows)
            finished.append(scattered(config, rows) if draws == {"shuffle"} else rows)
        return interleaved(finished)

    def _arranged_epoch(self, group: BatchGroup, arrangement: Arrangement) -> MixedVisits:
        """Arrange all of the group's examples, by the lengths that the index has for them."""
        slot, purpose = group.ranges[0].source, (group.ranges, group.keep, arrangement)
        if slot not in self._arranged or self._arranged[slot][0] != purpose:
            self._arranged.pop(slot, None)  # The old one is large, so it goes first.
            drawn = draw(self._prepared, self._settings, group, {})
            order = in_drawn_order(drawn)
            rows = stacked([_as_indexed(self._prepared, each) for each in drawn]).take(order)
            order = order[arrange(self._prepared, rows, arrangement)]
            self._arranged[slot] = purpose, MixedVisits.of(drawn).take(order)
        return self._arranged[slot][1]

    def _subset(
        self, epoch: MixedVisits, group: BatchGroup, arrangement: Arrangement, drops: Drops
    ) -> Rows:
        assert group.subset
        start, stop = group.subset
        rows = self._rows(epoch.take(slice(start, stop)).by_source(), drops)
        if self._through_python and len(rows) and not rows.room:
            # A transform may have changed lengths. The last example of the window before shows
            # whether the order still holds between the two windows.
            last = epoch.take(slice(max(start - 1, 0), start)).by_source()
            before = self._rows(last, Drops(self._prepared.job))
            check_arranged(self._prepared, stacked([before, rows]), arrangement)
        return rows


def _source_rows(prepared: PreparedJob, visits: Visits, drops: Drops) -> Rows:
    source = prepared.sources[visits.source]
    config, fields, concat = source.config, source.fields, source.config.concat
    is_online = any(field.online for field in config.fields.values())
    calls_python = bool(config.transforms("example")) or is_online

    rows = cached(prepared, visits)
    if not config.grouped:  # A group is cropped once it is joined.
        rows = cropped(fields, rows)
    if calls_python:
        rows = transformed(prepared, fields, rows, drops)
    if concat and config.grouped and len(rows):
        rows = _joined_groups(prepared, visits, rows, concat, drops)
    if (calls_python or config.grouped) and len(rows):
        rows = limited(prepared, fields, rows, drops)
    if concat and not config.grouped and len(rows):
        rows = concatenated(prepared, fields, rows, concat, drops)
    if config.chunk and len(rows):
        rows = chunked(config, rows, config.chunk, drops)
    if config.pack and config.pack.field in rows.lengths:
        empty = len(rows) - np.count_nonzero(rows.lengths[config.pack.field])
        drops.drop(config.name, "no tokens to pack", int(empty))
    if concat:  # Several rows may start with one example, or be chunks of one joined row.
        rows = _numbered(rows)
    return rows if len(rows) else no_rows()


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
