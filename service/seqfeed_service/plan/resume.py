"""Finds where a saved cursor stands under the job as it is now."""

from dataclasses import dataclass, field

from seqfeed.cursor import Cursor
from seqfeed.errors import StateError
from seqfeed_service.job.messages import listing
from seqfeed_service.plan.position import Cut, Lane, Leg, Marks, Position, Range, Start
from seqfeed_service.plan.shares import shares_of
from seqfeed_service.plan.stream import Stream, add


@dataclass
class Resumed:
    position: Position
    cursor: Cursor  # The same place, as the reader should keep it.
    starts_new_step: bool = False
    warnings: list[str] = field(default_factory=list)


def resume(stream: Stream, cursor: Cursor, world_size: int, *, allow_changes: bool) -> Resumed:
    if not cursor.window:
        return Resumed(stream.first_of(cursor.epoch, None), cursor.at_start_of(cursor.epoch))
    saved, rules = Position.unpack(cursor.window), stream.settings.rules
    _check_marks(saved.marks, stream.marks, allow_changes)
    warnings = []
    if saved.rules.per_step != rules.per_step:
        warnings.append(
            f"per_step was {saved.rules.per_step} when this state was saved and is "
            f"{rules.per_step} now, so steps change in size; set per_step to keep them alike"
        )
    change = _Change(stream, saved, warnings)
    if cursor.consumed is None:
        position = stream.first_of(cursor.epoch, change.origin_at(cursor.epoch))
        same = saved.marks == stream.marks and saved.rules == rules
        kept = cursor if same else Cursor(cursor.epoch, position.pack())
        return Resumed(position, kept, warnings=warnings)

    mid_step = bool(cursor.consumed % saved.rules.per_step)
    if not change.can_rebuild_window():
        position = change.back_to_window_start(cursor.seen)
        return Resumed(position, Cursor(position.epoch, position.pack(), 0), mid_step, warnings)
    position = change.keeping_window()
    if saved.rules == rules and cursor.consumed % world_size == 0:
        return Resumed(position, cursor._replace(window=position.pack()), warnings=warnings)
    # What is left of the window is cut anew.
    cuts = [*saved.cuts, Cut(rules=saved.rules, consumed=cursor.consumed)]
    cuts = [each for each in cuts if each.consumed]
    position = position.model_copy(update={"cuts": cuts, "rules": rules})
    cursor = cursor._replace(window=position.pack(), consumed=0, total=None)
    return Resumed(position, cursor, mid_step, warnings)


def _check_marks(saved: Marks, now: Marks, allow_changes: bool) -> None:
    before, after = ({each.name: each for each in marks.sources} for marks in (saved, now))
    common = [name for name in after if name in before]
    for name in common:
        if before[name].data != after[name].data:
            raise StateError(
                f"the data of source {name!r} is not what this state was saved with "
                f"({before[name].kept} examples then, {after[name].kept} now); restore its files, "
                "or give the source a new name and load with allow_changes=True"
            )
    if saved == now or allow_changes:
        return
    changes = []
    if list(before) != list(after):
        changes.append(f"the sources were {listing(before)} and are {listing(after)}")
    elif saved.mix != now.mix:
        changes.append("the order, weights, mix or epoch size differ")
    if others := [name for name in common if before[name] != after[name]]:
        changes.append(f"the seed, order, filters, fields or functions of {listing(others)} differ")
    if saved.batch != now.batch and list(before) == list(after):
        changes.append("the batch settings differ")
    raise StateError(
        f"this state was saved under another job: {'; '.join(changes)}. To go on from the same "
        "place in the data, load it with allow_changes=True"
    )


class _Change:
    """Carries a saved position over to a job with other sources, weights or functions."""

    def __init__(self, stream: Stream, saved: Position, warnings: list[str]) -> None:
        self._stream = stream
        self._saved = saved
        self._warnings = warnings
        self._old, self._new = saved.marks.sources, stream.marks.sources
        now = {each.name: number for number, each in enumerate(self._new)}
        self._number_now = {
            n: now[each.name] for n, each in enumerate(self._old) if each.name in now
        }
        self._number_then = {new: old for old, new in self._number_now.items()}
        series = [[(each.name, each.series) for each in side] for side in (self._old, self._new)]
        self._same_mix = saved.marks.mix == stream.marks.mix and series[0] == series[1]

    def origin_at(self, epoch: int) -> Start | None:
        saved = self._saved
        if self._same_mix:
            return saved.origin
        if epoch not in (saved.epoch, saved.epoch + 1):
            return None  # set_epoch went elsewhere, and nothing was read there.
        places = saved.start.places if epoch == saved.epoch else saved.ends
        return Start(epoch=epoch, drawn=self._drawn(places), places=self._carry(places))

    def can_rebuild_window(self) -> bool:
        window = self._saved.window
        parts: list[Lane | Leg] = [*window.lanes, *(self._saved.legs if window.arrangement else ())]
        return all(
            each.source in self._number_now
            and self._old[each.source] == self._new[self._number_now[each.source]]
            for part in parts
            for each in part.ranges
        )

    def keeping_window(self) -> Position:
        saved, stream = self._saved, self._stream
        if self._same_mix:
            return saved.model_copy(update={"marks": stream.marks})
        if saved.window.arrangement:  # The epoch is arranged as a whole, so it stays as it was.
            start, ends = self._start(), self._carry(saved.ends)
            origin = Start(epoch=saved.epoch + 1, drawn=self._drawn(saved.ends), places=ends)
            legs = [leg.model_copy(update=self._renumbered(leg)) for leg in saved.legs]
            offset = saved.offset
        else:
            (origin, start, ends, legs), offset = self._replan(self._places_after_window()), 0
        lanes = [lane.model_copy(update=self._renumbered(lane)) for lane in saved.window.lanes]
        window = saved.window.model_copy(update={"lanes": lanes})
        return saved.model_copy(
            update={"marks": stream.marks, "origin": origin, "start": start, "ends": ends}
            | {"window": window, "legs": legs, "offset": offset}
        )

    def back_to_window_start(self, seen: int) -> Position:
        places = self._places_after_window()
        for lane in self._saved.window.lanes:
            seen += lane.span[0] if lane.span else 0
            for each in lane.ranges:
                places[each.source] = each.start
        self._warnings.append(
            "the window that this state was saved in cannot be built again, since a source or "
            f"function is gone or changed; the sources go back to its start, and up to {seen} "
            "examples repeat"
        )
        return self._stream.position(*self._replan(places))

    def _places_after_window(self) -> list[int]:
        saved = self._saved
        left = [0] * len(self._old)
        for number, leg in enumerate(saved.legs):
            sizes = [each.size for each in leg.ranges]
            offset = saved.offset if number == 0 else 0
            if leg.mode == "mix":
                done = shares_of(tuple(sizes)).counts(offset)
            else:
                ahead = [0 if leg.mode == "polling" else sum(sizes[:n]) for n in range(len(sizes))]
                done = [min(max(offset - a, 0), size) for a, size in zip(ahead, sizes, strict=True)]
            for each, count in zip(leg.ranges, done, strict=True):
                left[each.source] += each.size - count
        return [end - count for end, count in zip(saved.ends, left, strict=True)]

    def _replan(self, old_places: list[int]) -> tuple[Start, Start, list[int], list[Leg]]:
        """The rest of this epoch under the new mix, each source going on from its own place."""
        stream, epoch = self._stream, self._saved.epoch
        start, places, drawn = self._start(), self._carry(old_places), self._drawn(old_places)
        if quotas := stream.mix.quotas:
            owed = zip(quotas, places, start.places, strict=True)
            stretches = [[max(quota - (place - begun), 0) for quota, place, begun in owed]]
        else:
            end = stream.mix.epoch_start(epoch + 1)
            here = min(stream.mix.epoch_start(epoch) + drawn - start.drawn, end)
            stretches = stream.stretches(here, end, drawn - here)
        ends = add(places, *stretches)
        origin = Start(epoch=epoch + 1, drawn=drawn + sum(ends) - sum(places), places=ends)
        return origin, start, ends, stream.legs(places, stretches)

    def _start(self) -> Start:
        start = self._saved.start
        return start.model_copy(update={"places": self._carry(start.places, warn=False)})

    def _drawn(self, places: list[int]) -> int:
        return self._saved.start.drawn + sum(places) - sum(self._saved.start.places)

    def _carry(self, old_places: list[int], *, warn: bool = True) -> list[int]:
        """A new source starts at 0. One whose order changed starts its pass again."""
        places = [0] * len(self._new)
        for number, then in self._number_then.items():
            old, new = self._old[then], self._new[number]
            places[number] = old_places[then]
            if old.series != new.series:
                passes, repeats = divmod(old_places[then], max(old.kept, 1))
                places[number] = passes * new.kept
                if repeats and warn:
                    self._warnings.append(
                        f"the seed, order or filters of source {new.name!r} changed, so its pass "
                        f"starts again, and up to {repeats} examples repeat"
                    )
        return places

    def _renumbered(self, part: Lane | Leg) -> dict[str, list[Range]]:
        return {"ranges": [r._replace(source=self._number_now[r.source]) for r in part.ranges]}
