"""From a window plan to its rows: transforms, concat, chunk and pack, always in that order."""

from dataclasses import dataclass, replace

import numpy as np
import xxhash

from seqfeed_service.basics.arrays import Array, Ints, narrowed
from seqfeed_service.fields.ragged import Ragged
from seqfeed_service.job.settings import Settings
from seqfeed_service.plan.position import Arrangement, Lane, Window
from seqfeed_service.window.chunk import chunked
from seqfeed_service.window.concat import concatenated, join
from seqfeed_service.window.crop import cropped, limited
from seqfeed_service.window.draw import Visits, by_source, cached, draw, group_offsets, merged
from seqfeed_service.window.losses import Losses
from seqfeed_service.window.pack import packed, scattered
from seqfeed_service.window.rows import Rows, interleaved, no_rows, stacked
from seqfeed_service.window.site import Site
from seqfeed_service.window.sort import arrange, check_arranged
from seqfeed_service.window.transform import transformed


@dataclass(frozen=True)
class Assembled:
    rows: Rows  # Lane after lane.
    lane_sizes: list[int]
    digest: bytes  # Empty unless the user's functions shaped the rows.
    losses: Losses


class Assembler:
    """Remembers each lane's last arrangement, which all windows of an epoch take their part of."""

    def __init__(self, site: Site, settings: Settings) -> None:
        self._site = site
        self._settings = settings
        self._through_python = any(source.scope.per_example for source in site.sources)
        self._arranged: dict[int, tuple[object, tuple[Array, Array, Array]]] = {}

    def assemble(self, window: Window) -> Assembled:
        losses = Losses(self._site.job)
        lanes = [self._lane(lane, window.arrangement, losses) for lane in window.lanes if lane.size]
        rows = stacked(lanes)
        digest = self._digest(rows) if self._through_python else b""
        return Assembled(rows, [len(each) for each in lanes if len(each)], digest, losses)

    def _lane(self, lane: Lane, arrangement: Arrangement | None, losses: Losses) -> Rows:
        site = self._site
        if lane.span is None or arrangement is None:
            rows = self._rows(draw(site, self._settings, lane), losses)
            return (
                rows.take(arrange(site, rows, arrangement)) if arrangement and len(rows) else rows
            )
        whole = self._arrangement(lane, arrangement)
        start, stop = lane.span
        rows = self._rows(by_source(*(each[start:stop] for each in whole)), losses)
        if self._through_python and len(rows) and not rows.room:
            # The last example of the window before shows whether the order holds between them.
            last = by_source(*(each[max(start - 1, 0) : start] for each in whole))
            check_arranged(site, stacked([self._rows(last, Losses(site.job)), rows]), arrangement)
        return rows

    def _arrangement(self, lane: Lane, arrangement: Arrangement) -> tuple[Array, Array, Array]:
        """The source, kept number and pass of each of the lane's examples, in arranged order."""
        slot, key = lane.ranges[0].source, (lane.ranges, lane.keep, arrangement)
        if slot not in self._arranged or self._arranged[slot][0] != key:
            self._arranged.pop(slot, None)
            drawn = draw(self._site, self._settings, lane)
            sources, kept, passes, places = merged(drawn)
            in_turn = np.argsort(places, kind="stable")
            rows = stacked([self._as_indexed(each) for each in drawn]).take(in_turn)
            order = in_turn[arrange(self._site, rows, arrangement)]
            self._arranged[slot] = (
                key,
                (narrowed(sources[order]), narrowed(kept[order]), narrowed(passes[order])),
            )
        return self._arranged[slot][1]

    def _as_indexed(self, visits: Visits) -> Rows:
        """The examples with the lengths that the index counted. It calls no function."""
        source = self._site.sources[visits.source]
        rows, concat = cached(self._site, visits), source.scope.concat
        if concat and concat.groups:
            offsets, lines = group_offsets(self._site, visits, rows)
            plain = concat.model_copy(update={"merge": None})
            rows = join(self._site, source.fields, rows, offsets, plain, Losses(self._site.job))
            rows = replace(rows, ids=lines)
        return cropped(source.fields, rows)

    def _rows(self, drawn: list[Visits], losses: Losses) -> Rows:
        scopes = [self._site.sources[visits.source].scope for visits in drawn]
        each = [(scope, self._of_source(v, losses)) for scope, v in zip(scopes, drawn, strict=True)]
        finished = [rows for scope, rows in each if not scope.pack]
        documents = interleaved([rows for scope, rows in each if scope.pack])
        if len(documents):
            scope = self._site.sources[documents.sources[0]].scope
            assert scope.pack
            rows = packed(scope, documents, scope.pack)
            if rows.serials is not None:
                rows = replace(rows, serials=np.arange(len(rows)))
            draws = {self._settings.draw(scope.job, each.name) for each in scopes if each.pack}
            finished.append(scattered(scope, rows) if draws == {"shuffle"} else rows)
        return interleaved(finished)

    def _of_source(self, visits: Visits, losses: Losses) -> Rows:
        site, source = self._site, self._site.sources[visits.source]
        scope, fields = source.scope, source.fields
        rows = cached(site, visits) if scope.grouped else cropped(fields, cached(site, visits))
        calls = scope.transforms("example") or any(each.online for each in scope.fields.values())
        if calls:
            rows = transformed(site, fields, rows, losses)
        if scope.concat and scope.grouped and len(rows):
            rows = self._groups(visits, rows, losses)
        if (calls or scope.grouped) and len(rows):
            rows = limited(site, fields, rows, losses)
        if scope.concat and not scope.grouped and len(rows):
            rows = concatenated(site, fields, rows, scope.concat, losses)
        if scope.chunk and len(rows):
            rows = chunked(scope, rows, scope.chunk, losses)
        if scope.pack and scope.pack.field in rows.lengths:
            empty = len(rows) - np.count_nonzero(rows.lengths[scope.pack.field])
            losses.drop(scope.name, "no tokens to pack", int(empty))
        if scope.concat:  # Several rows may start with one example, or be chunks of one joined row.
            rows = replace(rows, serials=np.arange(len(rows)))
        return rows if len(rows) else no_rows()

    def _groups(self, visits: Visits, members: Rows, losses: Losses) -> Rows:
        source = self._site.sources[visits.source]
        assert source.scope.concat
        offsets, lines = group_offsets(self._site, visits, members)
        rows = join(self._site, source.fields, members, offsets, source.scope.concat, losses)
        ids: Ints = lines[np.searchsorted(members.places[offsets[:-1]], rows.places)]
        return replace(rows, ids=ids)

    def _digest(self, rows: Rows) -> bytes:
        """Of all but floats, whose last bits may differ between machines."""
        state = xxhash.xxh3_64()
        exact = [n for n in rows.names if not self._site.dtypes.get(n, "").startswith("float")]
        arrays = [rows.ids, *rows.lengths.values()]
        for column in rows.fetch(np.arange(len(rows)), exact).values() if len(rows) else ():
            items = column.flat() if isinstance(column, Ragged) else column
            if items.dtype == object:
                state.update(
                    repr([v for v in items.tolist() if isinstance(v, str | bytes)]).encode()
                )
            elif items.dtype.kind != "f":
                arrays.append(items)
        for array in arrays:
            state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return state.digest()
