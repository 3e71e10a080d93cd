"""What the coordinator says of itself: to a waiting reader, and to `seqfeed status`."""

from collections.abc import Iterable, Mapping
from typing import Any

from seqfeed.errors import StateError
from seqfeed.progress import Progress, SourceProgress
from seqfeed.version import VERSION
from seqfeed_service.coordinator.buffer import ResultBuffer
from seqfeed_service.coordinator.meter import RECENT_S
from seqfeed_service.coordinator.preparing import outage
from seqfeed_service.coordinator.reads import ReadScheduler
from seqfeed_service.coordinator.session import Session
from seqfeed_service.coordinator.work import Read, ServedJob, Work
from seqfeed_service.coordinator.workers import WorkerRegistry, WorkerState
from seqfeed_service.plan.steering import counted_fields

_WAITING_MIN = 0.02  # Handing batches over may take this share of a trainer's time anyway.
_BUSY_MIN = 0.8
_STORAGE_MIN = 0.5


def describe_wait(
    session: Session, registry: WorkerRegistry, buffer: ResultBuffer
) -> tuple[int, str]:
    """Return a number that changes while a reader's work moves on, and what it waits for."""
    job, part = session.job, session.head
    if job is None or session.group is None:
        return 0, "nothing"
    name, admissions = job.name, [worker.admissions[job.name] for worker in registry]
    if not admissions:
        return job.ticks, "a worker to join; start some with `seqfeed worker ADDRESS`"
    if failure := outage(registry, job):
        return job.ticks, f"{name!r} to be prepared, which failed and is tried again: {failure}"
    if all(each.refusal for each in admissions):
        reason = admissions[0].refusal
        return job.ticks, f"a worker that can serve {name!r}; the last could not: {reason}"

    work: Work = job
    what = f"{name!r} to be prepared"
    if any(each.is_ready for each in admissions):
        if session.question and session.question.is_open:
            work, what = session.question, "the epoch's steps to be counted"
        elif part:
            work, what = buffer.build_of(session.group, part), f"a window of epoch {part.epoch}"
        elif session.waits_for:
            return (
                job.ticks + registry.ticks,
                f"blocks of {name!r} to be read{_reader_of(job, registry)}",
            )
    elif not job.division.is_over and any(each.helps for each in admissions):
        return job.ticks + registry.ticks, f"{what}{_reader_of(job, registry)}"
    for worker in registry:
        if any(each.work is work for each in worker.held.values()):
            doing = f", which is in {worker.doing}" if worker.doing else ""
            return work.ticks, f"{what}, from the worker {worker.name}{doing}"
    return registry.ticks, f"{what}, and all workers are busy"


def _reader_of(job: ServedJob, registry: WorkerRegistry) -> str:
    """Name the worker that has held one of the job's reads the longest."""
    held = ((a, w) for w in registry for a in w.held.values() if isinstance(a.work, Read))
    own = [(each.given_at_s, worker) for each, worker in held if each.stream == job.name]
    if not own:
        return ", and all workers are busy"
    worker = min(own, key=lambda each: each[0])[1]
    return f", by the worker {worker.name}" + f", which is in {worker.doing}" * bool(worker.doing)


def status_report(
    jobs: Mapping[str, ServedJob],
    schedulers: Mapping[str, ReadScheduler],
    sessions: Mapping[bytes, Session],
    registry: WorkerRegistry,
    buffer: ResultBuffer,
    is_cramped: bool,
    now_s: float,
) -> dict[str, Any]:
    """Return what `seqfeed status --json` prints. docs/commands.md describes its entries."""
    workers = [_worker(worker) for worker in registry]
    readers = [_reader(each, now_s) for each in sessions.values() if each.group]
    streams = [
        _stream(job, schedulers[name], registry, workers, readers)
        | {"run": _run(job, sessions.values())}
        for name, job in jobs.items()
    ]
    reading = [each for each in sessions.values() if each.group and not each.failed]
    worst = max(reading, key=lambda each: each.waited.per_s, default=None)
    return {
        "version": VERSION,
        "ready": all(each["state"] == "ready" and each["workers"] for each in streams),
        "waiting": _share(worst.waited.per_s) if worst else 0.0,
        "verdict": _verdict(worst, schedulers, registry, buffer, is_cramped, now_s),
        "memory": {
            "held_bytes": buffer.held_bytes,
            "shared_bytes": buffer.shared_bytes,
            "budget_bytes": buffer.budget_bytes,
        },
        "workers_lost": registry.workers_lost,
        "tasks_moved": registry.tasks_moved,
        "streams": streams,
        "workers": workers,
        "readers": readers,
    }


def _verdict(
    worst: Session | None,
    schedulers: Mapping[str, ReadScheduler],
    registry: WorkerRegistry,
    buffer: ResultBuffer,
    is_cramped: bool,
    now_s: float,
) -> str:
    if worst is None or worst.job is None:
        return "No trainer is reading."
    able = registry.able(worst.job.name, worst.job)
    if not able and (worst.credit.empty or worst.waited.per_s >= _WAITING_MIN):
        return f"Trainers wait for {describe_wait(worst, registry, buffer)[1]}."
    if worst.waited.per_s < _WAITING_MIN:
        return "Trainers do not wait for data."
    if sum(each.busy.per_s for each in able) >= _BUSY_MIN * len(able):
        cause = "The workers are busy: add more"
        if _limit(schedulers[worst.job.name]) == "storage":
            cause = "The workers wait for storage: add more, or bring the data closer"
    elif is_cramped:
        cause = "Workers have no room to build ahead: raise --memory"
    elif worst.is_hungry:
        cause = f"It waits for {describe_wait(worst, registry, buffer)[1]}"
    elif now_s - worst.joined_at_s < RECENT_S:
        cause = "It has only just connected, so ask again"
    else:
        cause = "Its batches are built: look at the network, and at prefetch_bytes"
    return (
        f"Trainers wait for data: rank {worst.rank} of {worst.job.name!r} for "
        f"{_share(worst.waited.per_s):.0%} of the last {RECENT_S} s. {cause}."
    )


def _limit(scheduler: ReadScheduler) -> str | None:
    """Say what reading blocks has lately spent most of its time on, if any were read."""
    share = scheduler.storage_share
    return None if share is None else "storage" if share >= _STORAGE_MIN else "cpu"


def _streaming(job: ServedJob) -> dict[str, dict[str, Any]]:
    found = {}
    for name, facts in job.catalog.sources.items() if job.catalog else ():
        if facts.streaming and job.ledger:
            pass_number, share_read = job.ledger.share_read(name)
            units, examples = job.ledger.reach(name)
            found[name] = {
                "stored_bytes": facts.streaming.stored_bytes,
                "units": facts.streaming.units,
                "pass": pass_number,
                "share_read": share_read,
                "shuffled_units": units,
                "shuffled_examples": examples,
            }
    return found


def _stream(
    job: ServedJob,
    scheduler: ReadScheduler,
    registry: WorkerRegistry,
    workers: list[dict[str, Any]],
    readers: list[dict[str, Any]],
) -> dict[str, Any]:
    sources = job.catalog.sources if job.catalog else {}
    done, total = job.progress
    return {
        "name": job.name,
        "state": "failed" if job.error else "ready" if job.catalog else "preparing",
        "prepared": 1.0 if job.catalog else done / max(total, 1),
        "progress": job.ticks,
        "error": job.error and str(job.error),
        "outage": str(failure) if (failure := outage(registry, job)) else None,
        "seconds_left": None if job.catalog else job.time_left.seconds,
        "examples": {name: facts.kept for name, facts in sources.items() if not facts.streaming},
        "streaming": _streaming(job),
        "limit": _limit(scheduler),
        "storage_share": scheduler.storage_share,
        "mix": {name: job.mix[name] for name in sources},
        "workers": sum(job.name in each["ready"] for each in workers),
        "readers": sum(job.name == each["stream"] for each in readers),
        **job.traffic.report(),
    }


def _run(job: ServedJob, sessions: Iterable[Session]) -> dict[str, SourceProgress]:
    """Return the progress of the run that has read the stream longest, or else of the last one."""
    reporting = [each for each in sessions if each.job is job and each.run_progress]
    packed = min(reporting, key=lambda each: each.joined_at_s, default=job).run_progress
    if not (packed and job.catalog):
        return {}
    fields = counted_fields(job.resolved.job, job.catalog)
    try:
        found = Progress.unpack(packed).by_source(job.catalog.sizes, fields)
    except StateError:
        return {}
    for own in found.values():  # A reader must not be able to make up labels of metrics.
        own["tokens"] = {field: own["tokens"][field] for field in fields}
    return found


def _worker(worker: WorkerState) -> dict[str, Any]:
    return {
        "name": worker.name,
        "host": worker.heartbeat.host,
        "pid": worker.heartbeat.pid,
        "cpu": worker.cpu.per_s,
        "memory_bytes": worker.heartbeat.memory_bytes,
        "busy": _share(worker.busy.per_s),
        "slow": worker.is_slow,
        "doing": worker.doing,
        "tasks_held": len(worker.held),
        "tasks_finished": worker.finished,
        "ready": sorted(name for name, each in worker.admissions.items() if each.is_ready),
        "refused": {name: str(a.refusal) for name, a in worker.admissions.items() if a.refusal},
    }


def _reader(session: Session, now_s: float) -> dict[str, Any]:
    assert session.group
    return {
        "stream": session.group.stream,
        "rank": session.rank,
        "world_size": session.group.world_size,
        "epoch": session.credit.epoch,
        "connected_s": now_s - session.joined_at_s,
        "waited_s": session.waited.total,
        "waiting": _share(session.waited.per_s),
        "failed": session.failed,
        "shares_memory": bool(session.request.machine),
        **session.traffic.report(),
    }


def _share(seconds_per_s: float) -> float:
    return min(seconds_per_s, 1.0)
