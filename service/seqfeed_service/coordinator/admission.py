"""Which workers may serve a job: those that end up with the same data, tokenizers and functions."""

import logging

from seqfeed.errors import DataError, Error, JobError, Unavailable
from seqfeed_service.coordinator.crew import Crew, Member, Retry
from seqfeed_service.coordinator.work import RETRY_AFTER_S, Served
from seqfeed_service.plan.mix import Mix
from seqfeed_service.store.catalog import Catalog
from seqfeed_service.tasks import Done

log = logging.getLogger(__name__)


def on_prepared(crew: Crew, member: Member, served: Served, done: Done) -> None:
    """The coordinator's own workers set the standard. With none, the first to finish does."""
    if "catalog" not in done.result:
        done_so_far, total = map(int, done.result["progress"])
        if (done_so_far, total) > served.progress:
            served.progress, served.ticks = (done_so_far, total), served.ticks + 1
            served.mishaps.clear()
            member.retries.pop(served.name, None)
        elif (retry := member.retries.get(served.name)) and done_so_far not in retry.reached:
            # A cache that was emptied to make room is filled from the start again.
            retry.reached.add(done_so_far)
            served.ticks += 1
        return
    member.retries.pop(served.name, None)
    catalog = member.offered[served.name] = Catalog.unpack(done.result["catalog"])
    if served.catalog is None and (member.name in crew.own or not crew.own):
        _adopt(served, catalog)
    if served.catalog is None:
        return
    served.mishaps.clear()
    for each in crew.members.values():
        if offered := each.offered.pop(served.name, None):
            if difference := served.catalog.difference(offered):
                refuse(each, served, JobError(f"it differs from the other workers in {difference}"))
            else:
                each.ready.add(served.name)


def on_unprepared(crew: Crew, member: Member, served: Served, error: Error) -> None:
    """Another machine may lack a file or a package that the rest have."""
    speaks_for_all = member.name in crew.own if crew.own else isinstance(error, DataError)
    if isinstance(error, Unavailable):
        member.retries.setdefault(served.name, Retry(error)).error = error
        refuse(member, served, error)
    elif speaks_for_all and served.catalog is None:
        served.error = error
    else:
        refuse(member, served, error)


def refusal_by_all(crew: Crew, served: Served) -> Error | None:
    """Why a job that no worker has prepared cannot be, if every worker has tried."""
    members = crew.members.values()
    if served.catalog or crew.own or not members:
        return None
    if all(served.name in each.refused for each in members) and not outage(crew, served):
        return next(iter(members)).refused[served.name]
    return None


def outage(crew: Crew, served: Served) -> Error | None:
    """Why preparing stands still, if that may pass and every worker that could go on has failed."""
    name, members = served.name, crew.members.values()
    awaited = [each for each in members if name in each.retries or not each.has_prepared(name)]
    if crew.able(name, served) or not all(name in each.retries for each in awaited):
        return None
    return awaited[0].retries[name].error if awaited else None


def refuse(member: Member, served: Served, error: Error) -> None:
    when = f" now, and tries again in {RETRY_AFTER_S:g} s"
    if not isinstance(error, Unavailable):
        when = ""
        member.retries.pop(served.name, None)
    log.warning("worker %s cannot serve %r%s: %s", member.name, served.name, when, error)
    member.ready.discard(served.name)
    member.refused[served.name] = error
    member.refused_at_s = member.heard_at_s


def retry_refused(member: Member, now_s: float) -> None:
    """A worker that started during an outage, or with a full disk, tries again."""
    if member.refused and now_s - member.refused_at_s > RETRY_AFTER_S:
        member.refused = {n: e for n, e in member.refused.items() if not isinstance(e, Unavailable)}


def _adopt(served: Served, catalog: Catalog) -> None:
    try:
        Mix(served.resolved.job, catalog)  # What no reader could get round should stop the job now.
    except Error as error:
        served.error = error
        return
    served.catalog = catalog
    examples = sum(facts.kept for facts in catalog.sources.values())
    log.info("stream %r is ready, with %s examples", served.name, f"{examples:,}")
    for warning in catalog.warnings():
        log.warning("%s", warning)
