"""A job as one reader sees it: with its `order` and `per_step`, and the defaults that follow."""

import typing
from dataclasses import dataclass

from seqfeed.errors import JobError
from seqfeed.net.protocol import ReaderSpec
from seqfeed_service.job.schema import PER_STEP_MAX, BatchLimits, Job, Names, Order, PerStep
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


def draw_of(job: Job, order: str, source: str) -> str:
    by_order = {"laplace": "shuffle", "sorted": "stored", "sorted_reverse": "stored"}
    return job.sources[source].draw or by_order.get(order, order)


def order_of(job: Job) -> str:
    """Return the order for a reader that asks for none."""
    for_evaluation = "stored" if job.streaming else "sorted_reverse"
    return job.order or (for_evaluation if job.evaluate else "shuffle")


def check_streamable(job: Job, order: str) -> None:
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
    check_streamable(job, order)
    if order == "laplace" and not job.laplace_bin:
        raise JobError('order "laplace" needs laplace_bin, the examples in a bin, in the job file')
    # The job's own sort and shuffle were chosen for its own order, and would undo this one.
    imposed = spec.order in BY_LENGTH
    if imposed and order != own_order and job.mix.mode != "mix" and len(job.sources) > 1:
        raise JobError(f"order {order!r} cannot hold across sources in mix.mode {job.mix.mode!r}")

    per_step = batch.per_step or spec.world_size if spec.per_step is None else spec.per_step
    if not 0 < per_step <= PER_STEP_MAX:
        raise JobError(f"per_step is {per_step}, but must be from 1 to {PER_STEP_MAX}")
    if not 0 <= spec.rank < spec.world_size or per_step % spec.world_size:
        raise JobError(
            f"the world size, {spec.world_size}, must divide per_step, {per_step}, so that every "
            "rank gets as many batches; change one of them"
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
