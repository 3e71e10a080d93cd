"""How a stream has been steered: its phase, the weights that a trainer set, and added files.

Together with the job, that decides all windows from the last change on. So a plan carries it, and
the coordinator has nothing to remember.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from itertools import accumulate
from typing import Annotated

from pydantic import Field

from seqfeed.errors import JobError
from seqfeed.progress import Phase
from seqfeed_service.job.phases import phase_number
from seqfeed_service.job.schema import Amount, Job
from seqfeed_service.job.weights import as_typed
from seqfeed_service.plan.stored import Natural, Stored
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.util.added import Added

# These decide the stream, so they never change. A ramp is so many changes of the weights.
_RAMP_LEVELS = 32
MEASURED_MAX = 12


class Steering(Stored):
    phase: str | None = None
    ramp_level: Natural = 0
    # Where the phase found the source whose passes it counts: an offset, or if it streams, a pass.
    counted_from: Natural = 0
    weights: dict[str, Amount] = {}  # `set_weights` gave these, since the phase began.
    schedule_entry: Natural = 0  # So many entries of the schedule had begun, and no later one does.
    drawn: Natural | None = None  # So many examples came before the last change, if there was one.
    added: dict[str, list[Added]] = {}  # For each source, every time that it was given more files.
    # Each source's draws in the first stretches after the last change. See `batching/measure.py`.
    measured: Annotated[list[list[Natural]], Field(max_length=MEASURED_MAX)] = []

    @staticmethod
    def at_start(job: Job) -> "Steering":
        return Steering(phase=job.phase[0].name, drawn=0) if job.phase else Steering()

    @property
    def ramp_share(self) -> Fraction:
        """How far the weights have moved, as in the middle of their level."""
        return Fraction(2 * min(self.ramp_level, _RAMP_LEVELS - 1) + 1, 2 * _RAMP_LEVELS)

    @property
    def measured_edges(self) -> list[int]:
        """The count of drawn examples at the start of each measured stretch, and after the last."""
        return list(accumulate(map(sum, self.measured), initial=self.drawn or 0))

    def in_next_phase(self, job: Job, starts: Mapping[str, int]) -> "Steering":
        """`starts` has what `counted_from` would be for each source."""
        assert self.phase
        phase = job.phase[phase_number(job, self.phase) + 1]
        counted = (phase.until and phase.until.passes) or {}
        first = sum(starts[name] for name in counted)
        return Steering(phase=phase.name, counted_from=first, added=self.added)

    def on_ramp(self, reached: int, goal: int) -> "Steering":
        return self.model_copy(update={"ramp_level": reached * _RAMP_LEVELS // goal})


def describe_phase(job: Job, catalog: Catalog, steering: Steering, per_step: int) -> Phase | None:
    """Say what a Loader has to count, and at which count it must ask for the next change."""
    if steering.phase is None:
        return None
    phase = job.phase[phase_number(job, steering.phase)]
    if (until := phase.until) is None:
        return Phase(phase.name, per_step)
    unit, of, goal = "steps", "", until.steps or until.examples or until.tokens or 0
    if until.passes:
        ((of, passes),) = until.passes.items()
        facts = catalog.sources[of]
        unit, size = ("passes", 1) if facts.streaming else ("draws", facts.kept)
        goal = math.ceil(as_typed(passes) * size)
    elif until.tokens:
        unit, of = "tokens", counted_field(job, catalog)
    elif until.examples:
        unit = "examples"
    next_change = goal
    if phase.ramp and not steering.weights:
        next_change = min(-(-goal * (steering.ramp_level + 1) // _RAMP_LEVELS), goal)
    return Phase(phase.name, per_step, unit, of, goal, next_change, phase is job.phase[-1])


def counted_fields(job: Job, catalog: Catalog) -> list[str]:
    """Return the sequence fields that batches have, and whose lengths are known before the cut."""
    is_output = {name: field.output for name, field in job.fields.items()}
    fields = catalog.fields.items()
    return [
        name for name, facts in fields if facts.kind == "sequence" and is_output.get(name, True)
    ]


def counted_field(job: Job, catalog: Catalog) -> str:
    """Return the field whose tokens `until.tokens` counts."""
    if job.mix.by != "examples":
        return job.mix.by
    if job.pack:
        return job.pack.field
    if not (fields := counted_fields(job, catalog)):
        raise JobError("a phase lasts until some tokens, but no field is a sequence; count steps")
    return fields[0]
