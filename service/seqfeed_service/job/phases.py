"""`[[phase]]`: the job as it is in each phase, and the rules that phases must keep."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from seqfeed.errors import JobError
from seqfeed_service.job.built_ins import built_in_transform
from seqfeed_service.job.schema import Job, Phase
from seqfeed_service.job.weights import Weights, as_typed, phase_weights
from seqfeed_service.util.messages import hint


def jobs_by_phase(job: Job) -> Iterator[Job]:
    """Yield the job with each phase's `batch` and `pack`. What one leaves out carries on."""
    for phase in job.phase:
        changes = {
            key: getattr(job, key).model_copy(update=table.model_dump(exclude_unset=True))
            for key, table in (("batch", phase.batch), ("pack", phase.pack))
            if table
        }
        yield (job := job.model_copy(update=changes))


def phase_number(job: Job, name: str) -> int:
    return [phase.name for phase in job.phase].index(name)


def job_in_phase(job: Job, name: str | None) -> Job:
    return job if name is None else list(jobs_by_phase(job))[phase_number(job, name)]


def check_phases(job: Job) -> None:
    names = [phase.name for phase in job.phase]
    _check_transforms(job, names)
    if not job.phase:
        return
    if job.evaluate:
        raise JobError("evaluate gives every example once, so [[phase]] cannot be honoured")
    if job.mix.schedule:
        raise JobError("[[phase]] and mix.schedule both change the weights; keep the phases")
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise JobError(f"{times} phases have the name {name!r}; give each its own")
    for number, phase in enumerate(job.phase):
        _check_phase(job, phase, f"phase[{number}]")

    # Sizes are not known yet. Here it matters only which weights are 0.
    by_size = Weights([Fraction(each.repeat != 0) for each in job.sources.values()], False)
    stated = [as_typed(each.weight) for each in job.sources.values() if each.weight is not None]
    ends = phase_weights(job, Weights(stated, True) if stated else by_size, lambda _: by_size)
    for number, (phase, (first, last)) in enumerate(zip(job.phase, ends, strict=True)):
        for name in (phase.until and phase.until.passes) or ():
            source = list(job.sources).index(name)
            if not (first.values[source] or last.values[source]):
                raise JobError(
                    f"phase[{number}] would never end, since it waits for passes of {name!r}, "
                    "which has weight 0 in it"
                )


def _check_phase(job: Job, phase: Phase, where: str) -> None:
    if phase.weights and phase.temperature:
        raise JobError(f"{where} has both weights and a temperature; keep one")
    if phase.ramp and not (phase.weights or phase.temperature):
        raise JobError(f"{where}.ramp needs the weights or the temperature to move to")
    if phase.pack and not job.pack:
        raise JobError(f"{where}.pack overrides [pack], but the job has none")
    if phase.until is None:
        if phase is not job.phase[-1]:
            raise JobError(f"{where} needs until, or the phases after it would never start")
        if phase.ramp:
            raise JobError(f"{where}.ramp needs until, which says how long the ramp is")
        return
    if len(phase.until.model_fields_set) != 1:
        raise JobError(f"{where}.until needs exactly one of steps, tokens, examples and passes")
    for name, passes in (phase.until.passes or {}).items():
        if name not in job.sources:
            raise JobError(
                f"{where}.until.passes: {name!r} is no source; {hint(name, job.sources)}"
            )
        if job.sources[name].streaming and (phase.ramp or passes % 1):
            raise JobError(
                f"{where}: source {name!r} is streaming, so its size is known only after a whole "
                "pass; count whole passes of it and leave out ramp, or count tokens or examples"
            )


def _check_transforms(job: Job, names: list[str]) -> None:
    for number, transform in enumerate(job.transform):
        where = f"transform[{number}].phases"
        for name in transform.phases or ():
            if name not in names:
                advice = hint(name, names) if names else "the job has no [[phase]]"
                raise JobError(f"{where}: {name!r} is no phase; {advice}")
        built_in = built_in_transform(transform.call) if transform.phases else None
        if built_in and built_in.output_lengths:
            raise JobError(f"{where}: {transform.call} makes a field's form, so it always runs")
