"""Carries a position over to a job whose sources have been given more files.

A state has only a fingerprint of a source's files. So the old ones must come first, and the source
looks for the run of first files that has this fingerprint. Their examples keep their ids, and the
new ones are shuffled into what the current pass has left (`util/added.py`).
"""

from seqfeed.errors import StateError
from seqfeed.state import Position
from seqfeed_service.batching.builder import Builder
from seqfeed_service.plan.fingerprints import source_fingerprints
from seqfeed_service.plan.offsets import next_epoch_start, offsets_after_window
from seqfeed_service.plan.passes import Passes
from seqfeed_service.plan.window_plan import EpochStart, SourceFingerprints, WindowPlan
from seqfeed_service.streaming.series import CycleStart, Series
from seqfeed_service.util.added import Added


def with_added_files(builder: Builder, position: Position) -> tuple[Position, list[str]]:
    """Return the position as if it was saved with today's files, and the sources that have grown.

    A source whose old files are not found is left as it is, for the resume to refuse.
    """
    plan, grown = WindowPlan.unpack(position.plan), []
    today = {each.name: each for each in builder.stream.fingerprints.sources}
    for number, old in enumerate(plan.fingerprints.sources):
        new = today.get(old.name)
        if new and new.data != old.data and (size := _size_before(builder, old)) is not None:
            plan = _grown(builder, plan, position, number, size) if size else plan
            sources = [new if each is old else each for each in plan.fingerprints.sources]
            # Epochs have changed in size, which for a resume is a change of the mix.
            changed = plan.fingerprints.model_copy(update={"sources": sources, "mix": b""})
            plan = plan.model_copy(update={"fingerprints": changed})
            grown.append(old.name)
    return position._replace(plan=plan.pack()), grown


def _size_before(builder: Builder, old: SourceFingerprints) -> int | None:
    """Return how many examples the old files hold, or if the source streams, how many units."""
    source = builder.prepared.dataset.by_name[old.name]
    if not (facts := source.facts_before(old.data, old.kept)):
        return None
    if source_fingerprints(source.config, facts, builder.stream.settings) != old:
        raise StateError(
            f"source {old.name!r} has more files, but its old ones give other examples than they "
            "did, or in another order. Change its filters, fields or functions in another resume; "
            "with shuffle_span or a split by position, make the new files a source of their own"
        )
    return facts.streaming.units if facts.streaming else facts.kept


def _grown(
    builder: Builder, plan: WindowPlan, position: Position, number: int, size: int
) -> WindowPlan:
    name, here = plan.names[number], _drawn_up_to(plan, position)
    put_back, before = here.put_back.get(name), plan.steering.added.get(name, [])
    stop = max(here.offsets[number], put_back.stop if put_back else 0)
    if name in here.cycles:
        added, plan = _grown_streaming(builder, plan, position, number, size, stop)
    else:
        # A pass is the current one for as long as any of it is still to be handed out.
        is_within = bool(stop and (put_back or position.consumed is not None))
        pass_number, index = Passes(size, "stored", 0, before).locate(stop - is_within)
        added = Added(size, pass_number, index + is_within)
    history = plan.steering.added | {name: [*before, added]}
    return plan.model_copy(update={"steering": plan.steering.model_copy(update={"added": history})})


def _drawn_up_to(plan: WindowPlan, position: Position) -> EpochStart:
    """Return the point up to which the sources' old order must hold."""
    if position.consumed is None:
        return plan.epoch_start if position.epoch == plan.epoch else next_epoch_start(plan)
    offsets = plan.end_offsets if plan.window.arrangement else offsets_after_window(plan)
    changes = {"offsets": offsets, "cycles": plan.end_cycles, "put_back": plan.put_back}
    return plan.epoch_start.model_copy(update=changes)


def _grown_streaming(
    builder: Builder, plan: WindowPlan, position: Position, number: int, units: int, stop: int
) -> tuple[Added, WindowPlan]:
    """New units come after the last cycle that was drawn from, even if that had ended its pass."""
    stream, name, here = builder.stream, plan.names[number], _drawn_up_to(plan, position)
    draw, before = stream.settings.draw(stream.job, name), plan.steering.added.get(name, [])
    old, look_up = Series(stream.job, name, units, draw, before), stream.ledger.look_up
    last = end = here.cycles[name]
    since: tuple[CycleStart, int] | None = None
    if (put_back := here.put_back.get(name)) and put_back.cycle:
        since = put_back.cycle, put_back.first
    elif own := [each for each in plan.window.ranges if each.source == number]:
        since = plan.cycles[name], own[0].start
    if since and position.consumed is not None:
        cycle, first = since
        last = builder.planned(lambda: old.between(cycle, range(first, stop), end, look_up))[
            -1
        ].start
    added = Added(units, last.pass_number, old.filled(last).units_begun, last.offset)
    if last == end:
        return added, plan
    units_now = len(builder.prepared.dataset.streaming[name].units)
    new = Series(stream.job, name, units_now, draw, [*before, added])
    following = builder.planned(lambda: new.cycle(last, look_up)).following
    return added, plan.model_copy(update={"end_cycles": plan.end_cycles | {name: following}})
