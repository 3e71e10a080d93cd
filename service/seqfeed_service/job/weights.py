"""The sources' weights, and what a schedule, a phase or `set_weights` makes of them."""

from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from seqfeed.errors import JobError
from seqfeed_service.job.schema import Job, means
from seqfeed_service.util.messages import hint, quoted


def as_typed(number: float) -> Fraction:
    """Return the decimal that the user wrote: 0.41 is 41/100, not the float just below it."""
    return Fraction(repr(number))


def by_name(job: Job, weights: Mapping[str, float], where: str) -> dict[str, float]:
    """Spell out the globs. A source's own name wins, and then the last glob that means it."""
    named: dict[str, float] = {}
    for pattern, weight in sorted(weights.items(), key=lambda entry: entry[0] in job.sources):
        if not (names := [name for name in job.sources if means(name, pattern)]):
            raise JobError(f"{where}: {pattern!r} names no source; {hint(pattern, job.sources)}")
        named |= dict.fromkeys(names, weight)
    return named


class Weights(NamedTuple):
    """A weight for each source, in the unit that `mix.by` counts."""

    values: list[Fraction]
    # Unless they are stated, they follow from sizes, and no number of the user's compares to them.
    are_stated: bool

    def changed(self, job: Job, weights: Mapping[str, float], where: str) -> "Weights":
        """Give some sources other weights. The rest keep theirs."""
        named = by_name(job, weights, where)
        bare = [name for name in job.sources if name not in named]
        if bare and any(named.values()) and not self.are_stated:
            raise JobError(f"{where} leaves out {quoted(bare)}, which has no weight")
        pairs = zip(job.sources, self.values, strict=True)
        values = [as_typed(named[name]) if name in named else old for name, old in pairs]
        if not any(values):
            raise JobError(f"{where}: every source has weight 0; at least one must be above 0")
        return Weights(values, self.are_stated or not bare)

    def towards(self, other: "Weights", way: Fraction) -> "Weights":
        """Return the shares that lie this far along the way from these to the other's."""
        own_total, other_total = sum(self.values), sum(other.values)
        pairs = zip(self.values, other.values, strict=True)
        values = [a / own_total * (1 - way) + b / other_total * way for a, b in pairs]
        return Weights([each * other_total for each in values], other.are_stated)


def phase_weights(
    job: Job, weights: Weights, tempered: Callable[[float], Weights]
) -> Iterator[tuple[Weights, Weights]]:
    """Yield the weights at the start and at the end of each phase. Only a ramp has two."""
    for number, phase in enumerate(job.phase):
        before = weights
        if phase.temperature:
            weights = tempered(phase.temperature)
        elif phase.weights:
            weights = weights.changed(job, phase.weights, f"phase[{number}].weights")
        yield before if phase.ramp else weights, weights
