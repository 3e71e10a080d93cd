"""`batch.max_seconds`, which is `max_tokens` in another unit, for fields with a sample rate.

It is turned into that when the job is loaded, so plans, states and cuts know only samples.
"""

from typing import TypeVar

from seqfeed.errors import JobError
from seqfeed_service.job.schema import KEYS_OF_TYPES, BatchTable, Job, PhaseBatch
from seqfeed_service.util.arrays import LENGTH_MAX

TableT = TypeVar("TableT", BatchTable, PhaseBatch)
TIMED_TYPES = [name for name, keys in KEYS_OF_TYPES.items() if "sample_rate" in keys]


def with_seconds_as_tokens(job: Job) -> Job:
    """Return the job with its limit in seconds in every `max_tokens`, also those of phases."""
    limits = _Limits(job)
    batch, phases = limits.applied("batch", job.batch), []
    for number, phase in enumerate(job.phase):
        own = phase.batch and limits.applied(f"phase[{number}].batch", phase.batch)
        phases.append(phase if own is phase.batch else phase.model_copy(update={"batch": own}))
    if not limits.samples:
        return job
    return job.model_copy(update={"batch": batch} | ({"phase": phases} if phases else {}))


class _Limits:
    """The limits that hold so far. What a phase leaves out carries on."""

    def __init__(self, job: Job) -> None:
        self._rates = {n: f.sample_rate for n, f in job.fields.items() if f.type in TIMED_TYPES}
        self._tokens: int | dict[str, int] = {}
        self.samples: dict[str, int] = {}

    def applied(self, where: str, table: TableT) -> TableT:
        keys = table.model_dump(exclude_unset=True)
        seconds, tokens = keys.pop("max_seconds", None), table.max_tokens
        self._tokens = tokens or self._tokens
        if seconds:
            self.samples = self._samples_in(f"{where}.max_seconds", seconds)
        if not (self.samples and (seconds or tokens)):
            return table
        if isinstance(self._tokens, int):
            raise JobError(
                f"{where}: one number for max_tokens limits {min(self.samples)!r} too, as "
                f"max_seconds does; "
                f"name its fields, as in max_tokens = {{ text = {self._tokens} }}"
            )
        stated = {name: self._tokens[name] for name in self.samples if name in self._tokens}
        if seconds and tokens and stated:
            raise JobError(
                f"{where}.max_seconds and max_tokens both limit {min(stated)!r}; keep one"
            )
        if tokens:
            self.samples |= stated
        return table.model_validate(keys | {"max_tokens": self._tokens | self.samples})

    def _samples_in(self, key: str, seconds: float) -> dict[str, int]:
        if not self._rates:
            raise JobError(f'{key} needs a field of type = "{TIMED_TYPES[0]}"; use max_tokens')
        samples = {}
        for name, rate in self._rates.items():
            if not rate:
                raise JobError(f"{key} needs one rate to count in; set fields.{name}.sample_rate")
            samples[name] = round(seconds * rate)
            if not 0 < samples[name] <= LENGTH_MAX:
                raise JobError(
                    f"{key} comes to {samples[name]:,} samples of {name!r}, but must come to "
                    f"between 1 and {LENGTH_MAX:,}; it is in seconds"
                )
        return samples
