"""A job as one reader sees it: with its `order` and `per_step`, and the defaults that follow."""

import typing
from dataclasses import dataclass

from seqfeed.errors import JobError
from seqfeed.net.protocol import Outline, ReaderSpec
from seqfeed_service.job.phases import job_in_phase, jobs_by_phase
from seqfeed_service.job.schema import (
    PER_STEP_MAX,
    BatchLimits,
    BatchTable,
    Job,
    Names,
    Order,
    PerStep,
)
from seqfeed_service.job.source_config import source_configs
from seqfeed_service.util.messages import hint

ORDERS: tuple[str, ...] = typing.get_args(Order)
BY_LENGTH = ("sorted", "sorted_reverse", "laplace")


class BatchSettings(BatchLimits):
    """All that decides how a window's rows become batches. Saved states hold these."""

    per_step: PerStep
    sort: bool
    shuffle: bool
    balance: bool
    sort_by: Names | None = None

    @property
    def whole_step(self) -> int | None:
        """The number of rows in a full step if `max_rows` is the only limit, or else None."""
        rows = None if self.shapes else self.rows_only
        return rows * self.per_step if rows else None


@dataclass(frozen=True)
class StreamSettings:
    order: str
    batch: BatchSettings

    def draw(self, job: Job, source: str) -> str:
        """Return the order of a pass over `source`: shuffle, stored or reverse."""
        return draw_of(job, self.order, source)

    def in_phase(self, job: Job, name: str | None) -> "StreamSettings":
        """A phase's own `per_step` overrides even the reader's."""
        if name is None:
            return self
        # Only what phases set is laid over these settings, so the job's own keys are left out.
        unset = job.model_copy(update={"batch": BatchTable()})
        changes = job_in_phase(unset, name).batch.model_dump(exclude_unset=True)
        return StreamSettings(self.order, self.batch.model_copy(update=changes))


def draw_of(job: Job, order: str, source: str) -> str:
    by_order = {"laplace": "shuffle", "sorted": "stored", "sorted_reverse": "stored"}
    return job.sources[source].draw or by_order.get(order, order)


def order_of(job: Job) -> str:
    """Return the order for a reader that asks for none."""
    for_evaluation = "stored" if job.streaming else "sorted_reverse"
    return job.order or (for_evaluation if job.evaluate else "shuffle")


def check_can_put_back(job: Job, order: str) -> None:
    """Refuse a job in which the slices of an example cannot be traced, and so not be put back."""
    for config in source_configs(job):
        concat = config.concat
        causes = [f"concat.{key}" for key in concat.given("groups", "merge")] if concat else []
        # It draws anew for an example that is put back, whose slices would then be other ones.
        causes += [
            "a batched transform" for _, each in config.transforms("example") if each.batched
        ]
        causes += [f"order {order!r}"] * order.startswith("sorted")
        if config.sliced_field and causes:
            raise JobError(
                "phases, pack.full_steps and a change of the mix all put examples back, which "
                "cannot be done"
                f" when {causes[0]} goes with [{'pack' if config.pack else 'chunk'}]; "
                "leave out one of the two, or change the mix with allow_changes=True"
            )


def check_order(job: Job, order: str) -> None:
    if job.phase or job.full_steps:
        check_can_put_back(job, order)
    if order in BY_LENGTH and job.full_steps:
        raise JobError(
            f"pack.full_steps makes all rows equally long, so order {order!r} cannot hold"
        )
    if order not in ("shuffle", "stored") and job.streaming:
        raise JobError(
            f"order {order!r} needs the whole source, but source {job.streaming[0]!r} is "
            'streaming; use "shuffle" or "stored", where batch.sort still sorts each window'
        )


def stream_settings(job: Job, spec: ReaderSpec) -> StreamSettings:
    batch = job.batch
    own_order = order_of(job)
    order = own_order if spec.order is None else spec.order
    if order not in ORDERS:
        raise JobError(f"order {order!r} is unknown; {hint(order, ORDERS)}")
    check_order(job, order)
    if order == "laplace" and not job.laplace_bin:
        raise JobError('order "laplace" needs laplace_bin, the examples in a bin, in the job file')
    # The job's own sort and shuffle were chosen for its own order, and would undo this one.
    imposed = spec.order in BY_LENGTH
    if imposed and order != own_order and job.mix.mode != "mix" and len(job.sources) > 1:
        raise JobError(f"order {order!r} cannot hold across sources in mix.mode {job.mix.mode!r}")

    per_step = batch.per_step or spec.world_size if spec.per_step is None else spec.per_step
    if not 0 < per_step <= PER_STEP_MAX:
        raise JobError(f"per_step is {per_step}, but must be from 1 to {PER_STEP_MAX}")
    per_steps = {"per_step": per_step}
    for number, phase in enumerate(job.phase):
        if phase.batch and phase.batch.per_step:
            per_steps[f"phase[{number}].batch.per_step"] = phase.batch.per_step
    for key, count in per_steps.items():
        if not 0 <= spec.rank < spec.world_size or count % spec.world_size:
            raise JobError(
                f"the world size, {spec.world_size}, must divide {key}, {count}, so that every "
                "rank gets as many batches; change one of them"
                + ". That holds for phases that are over too, and a resume then needs allow_changes"
                * bool(job.phase)
            )

    def flag(value: bool | None) -> bool:
        return order == "shuffle" if value is None else value

    settled = BatchSettings(
        **batch.model_dump(include=set(BatchLimits.model_fields), exclude_defaults=True),
        per_step=per_step,
        sort=flag(batch.sort) and not imposed,
        shuffle=flag(batch.shuffle) and not imposed and job.mix.mode != "polling",
        balance=flag(batch.balance),
        sort_by=job.sort_by,
    )
    return StreamSettings(order, settled)


def outline_of(job: Job, per_step: int) -> Outline:
    own = job.model_copy(update={"batch": BatchTable(per_step=per_step)})
    return Outline(
        phase_per_steps=[each.batch.per_step or per_step for each in jobs_by_phase(own)],
        full_steps=job.full_steps,
        is_streaming=bool(job.streaming),
        is_endless=bool(job.streaming) and len(job.sources) > 1 and not job.epoch_size,
    )
