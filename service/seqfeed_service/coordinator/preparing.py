"""Follows a job while its workers prepare it, and admits those that end up with the same catalog.

The service's own workers see the files that it saw, so they set the catalog that the others must
match, and their errors are the job's. Where it has none, the first worker to finish sets it.
"""

import logging

from seqfeed.errors import DataError, Error, JobError, Unavailable
from seqfeed_service.coordinator import work
from seqfeed_service.coordinator.work import ServedJob
from seqfeed_service.coordinator.workers import WorkerRegistry, WorkerState
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.protocol.tasks import Prepared, Preparing

log = logging.getLogger(__name__)


def on_preparing(worker: WorkerState, job: ServedJob, result: Preparing) -> None:
    is_furthest = job.advance(result.done_bytes, result.total_bytes)
    if worker.admissions[job.name].on_progress(result.done_bytes, is_furthest=is_furthest):
        job.tick()


def on_prepared(
    workers: WorkerRegistry, worker: WorkerState, job: ServedJob, result: Prepared
) -> None:
    worker.admissions[job.name].offer(catalog := Catalog.unpack(result.catalog))
    if job.catalog is None and (worker.name in workers.own or not workers.own):
        job.adopt(catalog)
    if job.catalog is None:
        return
    job.succeed()
    for each in workers:
        if offered := each.admissions[job.name].offered:
            if difference := job.catalog.difference(offered):
                refuse(each, job, JobError(f"it differs from the other workers in {difference}"))
            else:
                each.admissions[job.name].admit()


def on_failed(workers: WorkerRegistry, worker: WorkerState, job: ServedJob, error: Error) -> None:
    """Fail the job, or else refuse just this worker, whose machine may lack a file or package."""
    speaks_for_all = worker.name in workers.own if workers.own else isinstance(error, DataError)
    if speaks_for_all and job.catalog is None and not isinstance(error, Unavailable):
        job.fail(error)
    else:
        refuse(worker, job, error)


def refuse(worker: WorkerState, job: ServedJob, error: Error) -> None:
    when = f" now, and tries again in {work.RETRY_AFTER_S:g} s" * isinstance(error, Unavailable)
    log.warning("worker %s cannot serve %r%s: %s", worker.name, job.name, when, error)
    worker.admissions[job.name].refuse(error, worker.heard_at_s)


def refusal_by_all(workers: WorkerRegistry, job: ServedJob) -> Error | None:
    """Return why a job that no worker has prepared cannot be, if every worker has tried."""
    if job.catalog or workers.own:
        return None
    refusals = [each.admissions[job.name].refusal for each in workers]
    return refusals[0] if refusals and all(refusals) and not outage(workers, job) else None


def outage(workers: WorkerRegistry, job: ServedJob) -> Error | None:
    """Return why preparing stands still, if that may pass and no worker can go on meanwhile."""
    admissions = [each.admissions[job.name] for each in workers]
    outages = [each.outage for each in admissions if each.outage or not each.is_decided]
    is_stuck = outages and all(outages) and not any(each.is_ready for each in admissions)
    return outages[0] if is_stuck else None
