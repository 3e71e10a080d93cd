"""Finds where a saved position stands under the job, and the world size, as they are now.

A position names a window by its plan, and counts the batches of it that were handed out. `resume`
goes through these cases in turn. docs/architecture.md follows the last one with real numbers.

1. The position has no plan, because nothing has been read. The epoch's first window is planned.
2. The data has changed, or the job has and `allow_changes` is not given. That is refused.
3. The position is at the start of an epoch. Its first window is planned under today's job.
4. The window cannot be built as it was, because a source or a function is gone or has changed.
   The sources go back to the window's start, and a warning says how many examples repeat.
5. The window can be built as it was, the batch settings are the same, and the batches that were
   handed out divide among today's ranks. The position holds as it is.
6. Otherwise the old cut is added to the plan. A worker will repeat that cut, take away the rows
   that were handed out, and cut the rest anew.

In the last three cases, `JobChange` carries the rest of the epoch over to a changed mix.
"""

from dataclasses import dataclass, field

from seqfeed.errors import StateError
from seqfeed.state import Position
from seqfeed_service.plan.job_change import JobChange, steering_today
from seqfeed_service.plan.stream import Stream
from seqfeed_service.plan.window_plan import EarlierCut, Fingerprints, WindowPlan
from seqfeed_service.util.messages import quoted


@dataclass
class Resumed:
    plan: WindowPlan  # The reader goes on in this window.
    position: Position  # The reader should keep this in place of the one that it sent.
    starts_new_step: bool = False  # The saved step was left unfinished.
    warnings: list[str] = field(default_factory=list)
    delay: str = ""  # It warns that a changed mix has to wait for the window's end.


def resume(stream: Stream, position: Position, world_size: int, *, allow_changes: bool) -> Resumed:
    epoch, consumed = position.epoch, position.consumed
    if not position.plan:
        return Resumed(stream.first_of(epoch, None), position.at_start_of(epoch))

    saved = WindowPlan.unpack(position.plan)
    streaming = {*saved.epoch_start.cycles, *stream.job.streaming}
    _check_data(saved.fingerprints, stream.fingerprints, streaming)
    if not allow_changes:
        _check_job(saved, stream, streaming)
    warnings: list[str] = []
    stream = stream.under(steering_today(stream, saved, warnings))
    settings = stream.settings.batch
    if saved.settings.per_step != settings.per_step:
        warnings.append(
            f"per_step was {saved.settings.per_step} when this state was saved and is "
            f"{settings.per_step} now, so steps change in size; set per_step to keep them alike"
        )
    change = JobChange(stream, saved, warnings)

    if consumed is None:
        plan = change.first_of(epoch)
        if (saved.fingerprints, saved.settings) != (stream.fingerprints, settings):
            position = Position(epoch, plan.pack())
        return Resumed(plan, position, warnings=warnings)

    is_mid_step = bool(consumed % saved.settings.per_step)
    if not change.can_rebuild_window():
        plan = change.from_window_start(position.seen)
        return Resumed(plan, Position(plan.epoch, plan.pack(), 0), is_mid_step, warnings)

    plan = change.keeping_window()
    delay = "" if change.is_same_mix else _delay(saved, position)
    if saved.settings == settings and consumed % world_size == 0:
        return Resumed(plan, position._replace(plan=plan.pack()), False, warnings, delay)

    cuts = [*saved.earlier_cuts, EarlierCut(settings=saved.settings, consumed=consumed)]
    cuts = [each for each in cuts if each.consumed]
    plan = plan.model_copy(update={"earlier_cuts": cuts, "settings": settings})
    position = position._replace(plan=plan.pack(), consumed=0, total=None)
    return Resumed(plan, position, is_mid_step, warnings, delay)


def _delay(saved: WindowPlan, position: Position) -> str:
    if saved.window.arrangement and saved.stretches:
        how_long = "until this epoch ends"
    elif left := (position.total or 0) - (position.consumed or 0):
        steps = -(-left // saved.settings.per_step)
        how_long = f"for {steps:,} more step{'s' * (steps > 1)}, until this window ends"
    elif position.total is None and saved.window.size:
        how_long = "until this window ends"
    else:
        return ""
    return f'the old mix goes on {how_long}; to change it at once, use allow_changes="now"'


def _check_data(saved: Fingerprints, now: Fingerprints, streaming: set[str]) -> None:
    before = {each.name: each for each in saved.sources}
    for after in now.sources:
        if (name := after.name) in before and before[name].data != after.data:
            how = f"{before[name].kept} examples then, {after.kept} now"
            if name in streaming:
                how = "its files have other names or divide otherwise, or streaming was switched"
            raise StateError(
                f"the data of source {name!r} is not what this state was saved with ({how}); "
                "restore its files, or give the source a new name and load with "
                "allow_changes=True, which starts it from its beginning. If files were only added, "
                'list them after the old ones and load with allow_changes="now"'
            )


def _changed_batch_keys(saved: WindowPlan, stream: Stream) -> list[str]:
    """Name the batch settings that have changed. Of all other keys, a state holds only hashes."""
    if saved.steering.phase is not None or stream.job.phase:
        return []
    then, now = saved.settings.model_dump(), stream.settings.batch.model_dump()
    return [
        f"{key} was {then[key]} and is {now[key]}"
        for key in now
        if key != "per_step" and then[key] != now[key]
    ]


def _check_job(plan: WindowPlan, stream: Stream, streaming: set[str]) -> None:
    saved, now = plan.fingerprints, stream.fingerprints
    if saved == now:
        return
    before, after = ({each.name: each for each in side.sources} for side in (saved, now))
    common = [name for name in after if name in before]
    changes = []
    if list(before) != list(after):
        changes.append(f"the sources were {quoted(before)} and are {quoted(after)}")
    elif saved.mix != now.mix:
        changes.append("the order, weights, mix, phases or epoch size differ")
    if others := [name for name in common if before[name] != after[name]]:
        changes.append(f"the seed, order, filters, fields or functions of {quoted(others)} differ")
        changes[-1] += ", or a streamed file does" * bool(streaming.intersection(others))
    if saved.batch != now.batch and list(before) == list(after):
        if keys := _changed_batch_keys(plan, stream):
            changes.append(f"the batch settings differ: {', '.join(keys)}")
        else:
            changes.append("the batch settings differ, or the row transforms or their files do")
    raise StateError(
        f"this state was saved under another job: {'; '.join(changes)}. To go on from the same "
        'place in the data, load it with allow_changes=True, or "now" to change the mix at once'
    )
