"""Changes a stream at a position: other weights, the next phase, a ramp's next level, or a new job.

All four are one move. What the window has not handed out is put back, and the rest of the epoch is
planned anew from there. The result is a position, so it is in the state, and nowhere else.
"""

from collections.abc import Callable

from pydantic import TypeAdapter, ValidationError

from seqfeed.errors import Error, JobError, StateError
from seqfeed.net.protocol import Change, Changed
from seqfeed.state import Position
from seqfeed_service.batching.added_files import with_added_files
from seqfeed_service.batching.builder import Builder
from seqfeed_service.batching.leaving import before_window, within_window
from seqfeed_service.batching.measure import measured_stretches
from seqfeed_service.job.schema import Amount
from seqfeed_service.job.settings import check_can_put_back
from seqfeed_service.job.weights import by_name
from seqfeed_service.plan.bounds import POSITION_BYTES_MAX, check_cost, following_position
from seqfeed_service.plan.resume import resume
from seqfeed_service.plan.steering import Steering
from seqfeed_service.plan.stream import Stream
from seqfeed_service.plan.window_plan import EpochStart, WindowPlan
from seqfeed_service.protocol.deliveries import check_same_window

_WEIGHTS = TypeAdapter(dict[str, Amount])


def steer(builder: Builder, position: Position, change: Change) -> Changed:
    stream, grown = builder.stream, list[str]()
    saved = WindowPlan.unpack(position.plan) if position.plan else None
    if change.adopts_job:
        if saved is None or saved.fingerprints == stream.fingerprints:
            return Changed(position.pack(), False, [])
        position, grown = with_added_files(builder, position)
    if stream.job.evaluate:
        raise JobError("evaluate gives every example once, so its mix cannot be changed")
    check_can_put_back(stream.job, stream.settings.order)
    with following_position():
        resumed = builder.planned(
            lambda: resume(stream, position, 1, allow_changes=change.adopts_job)
        )
        check_cost(stream, plan := resumed.plan)
    here = _here(builder, plan, resumed.position)
    steering = _changed(stream.under(plan.steering), here, change, resumed.warnings.append)
    measured = measured_stretches(builder.prepared, stream.under(steering), here)
    steering = steering.model_copy(update={"measured": measured})
    following = stream.under(steering).going_on(plan.epoch_start, here)
    _check_size(packed := Position(plan.epoch, following.pack(), 0).pack(), here)
    is_mid_step = bool(saved and (position.consumed or 0) % saved.settings.per_step)
    return Changed(packed, is_mid_step, resumed.warnings, grown)


def _check_size(position: bytes, here: EpochStart) -> None:
    # Later plans may also hold what was put back for the starts of two epochs.
    later_bytes = 2 * sum(each.size_bytes for each in here.put_back.values())
    if len(position) + later_bytes > POSITION_BYTES_MAX:
        count = sum(each.count for each in here.put_back.values())
        raise StateError(
            f"a change here would put back {count:,} examples, which is more than a state can "
            "hold; set a smaller batch.window, or with an order by length, a smaller epoch_size"
        )


def _here(builder: Builder, plan: WindowPlan, position: Position) -> EpochStart:
    groups = plan.window.batch_groups
    is_begun = (
        position.consumed or plan.earlier_cuts or any(g.subset and g.subset[0] for g in groups)
    )
    if not (is_begun and groups):
        return before_window(plan)
    cut = builder.cut(plan.pack())
    check_same_window(position, len(cut.layout), cut.fingerprint)
    return within_window(cut, position.consumed or 0)


def _changed(
    stream: Stream, here: EpochStart, change: Change, warn: Callable[[str], None]
) -> Steering:
    job, steering, phase = stream.job, stream.steering, stream.phase
    if change.ends_phase and phase and not phase.is_last:
        starts = dict(zip(job.sources, here.offsets, strict=True))
        starts |= {name: cycle.pass_number for name, cycle in here.cycles.items()}
        steering = steering.in_next_phase(job, starts)
    elif change.reached and phase and phase.goal:
        steering = steering.on_ramp(change.reached, phase.goal)
    if change.weights:
        try:
            weights = by_name(job, _WEIGHTS.validate_python(change.weights), "set_weights")
        except ValidationError:
            raise Error("set_weights takes numbers from 0 up, by the name of a source") from None
        entry = (
            steering.schedule_entry if steering.weights else stream.mix.schedule_entry(here.drawn)
        )
        if entry < len(job.mix.schedule) and not steering.weights:
            warn("set_weights takes over from mix.schedule, whose later entries will not act")
        if phase and phase.unit in ("draws", "passes") and weights.get(phase.of) == 0:
            warn(f"phase {phase.name!r} waits for passes of {phase.of!r}, which now has weight 0")
        changes = {"weights": steering.weights | weights, "schedule_entry": entry}
        steering = steering.model_copy(update=changes)
    return steering.model_copy(update={"drawn": here.drawn, "measured": []})
