"""What follows when a task ends: with its result, with an error, or by being lost."""

import logging

from seqfeed import errors
from seqfeed.errors import Error, Unavailable
from seqfeed.net.wire import size_bytes
from seqfeed_service.coordinator import preparing
from seqfeed_service.coordinator.buffer import ResultBuffer
from seqfeed_service.coordinator.reads import ReadScheduler
from seqfeed_service.coordinator.work import (
    Assignment,
    Build,
    Question,
    Read,
    ServedJob,
    Work,
    WorkerFailure,
)
from seqfeed_service.coordinator.workers import Finished, WorkerRegistry
from seqfeed_service.protocol.tasks import (
    Answered,
    BlockRead,
    Built,
    Dividable,
    JobUnknown,
    Prepared,
    Preparing,
    Result,
    TaskFailed,
)

log = logging.getLogger(__name__)
_FAILED_ON_MAX = 2


def on_result(
    workers: WorkerRegistry,
    buffer: ResultBuffer,
    job: ServedJob,
    scheduler: ReadScheduler,
    finished: Finished,
    result: Result,
) -> None:
    worker, assignment, _ = finished
    try:
        match result, assignment.work:
            case Built() as built, Build() as build:
                _on_built(buffer, job, build, finished, built)
            case Preparing() as progress, ServedJob():
                preparing.on_preparing(worker, job, progress)
            case BlockRead() as block, Read() as read:
                scheduler.on_read(worker, read, block)
            case Dividable(unit_sizes=unit_sizes), ServedJob():
                job.division.begin(unit_sizes)
                worker.admissions[job.name].helps = True
            case Prepared() as prepared, ServedJob():
                preparing.on_prepared(workers, worker, job, prepared)
            case Answered(value=value), Question() as question:
                question.settle(value)
            case TaskFailed(kind=kind, text=text), _:
                _on_failed(workers, job, finished, errors.rebuild(kind, text))
            case JobUnknown(), _:
                assignment.leave_to_rival()
                worker.admissions[job.name].on_job_unknown()
            case _:
                raise TypeError(f"a {result.tag} does not answer this task")
    except (ValueError, TypeError, LookupError) as fault:
        preparing.refuse(worker, job, Error(f"its result is malformed: {fault!r:.200}"))


def on_lost(
    workers: WorkerRegistry, job: ServedJob, assignment: Assignment, failure: WorkerFailure | None
) -> None:
    assignment.leave_to_rival()
    work, stream = assignment.work, assignment.stream
    if failure is None or not assignment.still_counts:
        return
    if isinstance(work, Read):
        work.blame(failure, f"reading source {work.key.source!r} of {stream!r}")
        _end_division_if_failed(job, work)
    elif not isinstance(work, ServedJob):
        work.blame(failure, f"building a window of {stream!r}")
    elif not workers.able(stream, work):  # If another has prepared it, the job is not to blame.
        work.blame(failure, f"preparing {stream!r}")


def _end_division_if_failed(job: ServedJob, work: Work) -> None:
    """Leave the workers to prepare by themselves. If the fault lasts, that will tell of it."""
    if isinstance(work, Read) and work.only_shares and work.error and not job.division.is_over:
        if job.division.portion:
            job.fail(work.error)
        else:
            job.division.is_over = True


def _on_built(
    buffer: ResultBuffer, job: ServedJob, build: Build, finished: Finished, result: Built
) -> None:
    worker, assignment, took_s = finished
    worker.judge(is_slow=took_s > job.overdue_s)
    if not assignment.ranks:
        return
    built = result.part()
    if built.bundles.keys() != assignment.ranks:
        raise ValueError("it is for other ranks")
    if build.accept(built):
        buffer.put(build, built.bundles)
    planned_bytes = build.planned_bytes(len(built.bundles))
    job.learn_from_build(took_s, planned_bytes, size_bytes(result.payload))
    assignment.win()


def _on_failed(workers: WorkerRegistry, job: ServedJob, finished: Finished, error: Error) -> None:
    worker, assignment, _ = finished
    assignment.leave_to_rival()
    if (work := assignment.work) is job:
        preparing.on_failed(workers, worker, job, error)
    elif assignment.still_counts:
        work.failed_on.add(worker.name)
        has_others = any(each.name not in work.failed_on for each in workers.able(job.name, work))
        if isinstance(error, Unavailable) and has_others and len(work.failed_on) < _FAILED_ON_MAX:
            log.warning("worker %s: %s; its work moves to another", worker.name, error)
            worker.judge(is_slow=True)
            workers.count_move()
        else:
            work.fail(error)
            _end_division_if_failed(job, work)
