"""How many examples each source gives to each stretch of the stream."""

import math
from collections.abc import Iterator
from fractions import Fraction

from seqfeed.errors import DataError, JobError
from seqfeed_service.basics.arrays import round_up
from seqfeed_service.job.messages import listing
from seqfeed_service.job.schema import Job, means
from seqfeed_service.plan.shares import Shares, as_typed, tempered
from seqfeed_service.store.catalog import Catalog


class Mix:
    """Places count draws over all sources, from the start of epoch 0."""

    def __init__(self, job: Job, catalog: Catalog) -> None:
        self._job = job
        self._facts = [catalog.sources[name] for name in job.sources]
        sizes = [facts.kept for facts in self._facts]
        weighted = any(source.weight is not None for source in job.sources.values())
        self._quotas = self._find_quotas(sizes)
        if not sum(self._quotas):
            told = "; ".join(self._describe(number) for number in range(min(len(sizes), 5)))
            raise DataError(f"an epoch would be empty: {told}")
        self._size = job.epoch_size or sum(self._quotas)
        self._parts = job.partition_epoch
        if self._parts > self._size:
            raise JobError(f"partition_epoch is {self._parts}, but there are {self._size} examples")

        asked = [as_typed(source.weight or 0) for source in job.sources.values()]
        if job.mix.temperature:
            asked = self._tempered(job.mix.temperature)
        by_share = weighted or bool(job.mix.temperature)
        self.weights = self._by_examples(asked) if by_share else list(map(Fraction, self._quotas))
        self._check_drawable(self.weights)
        self._phases = [(0, Shares(self.weights))]
        for phase in job.mix.schedule:
            asked = self._tempered(phase.temperature) if phase.temperature else asked
            for pattern, weight in sorted((phase.weights or {}).items(), key=self._is_exact):
                matches = [means(name, pattern) for name in job.sources]
                asked = [
                    as_typed(weight) if m else old for m, old in zip(matches, asked, strict=True)
                ]
            if not any(asked):
                raise JobError(f"mix.schedule: after {phase.after}, every source has weight 0")
            self._phases.append((phase.after, Shares(self._by_examples(asked))))
        fixed = not (by_share or job.mix.schedule or job.epoch_size or self._parts > 1)
        # What each source gives to every epoch, unless the job speaks in shares.
        self.quotas = self._quotas if fixed else None

    @property
    def longest_epoch(self) -> int:
        return self.epoch_start(1)

    def epoch_start(self, epoch: int) -> int:
        rounds, part = divmod(epoch, self._parts)
        size, longer = divmod(self._size, self._parts)
        return rounds * self._size + part * size + min(part, longer)

    def stretches(self, start: int, stop: int, lead: int, *, by_epoch: bool) -> list[list[int]]:
        """The counts from `start` up to `stop`, for each phase of the schedule that has any.

        `lead` is how many more examples were drawn than the place says, after changes at a resume.
        With `by_epoch`, a phase waits for an epoch to start.
        """
        return [
            [b - a for a, b in zip(shares.counts(first), shares.counts(last), strict=True)]
            for first, last, shares in self._spans(start, stop, lead, by_epoch)
        ]

    def _spans(
        self, start: int, stop: int, lead: int, by_epoch: bool
    ) -> Iterator[tuple[int, int, Shares]]:
        begins = [0] + [max(after - lead, 0) for after, _ in self._phases[1:]]
        begins = [self._next_epoch_start(each) for each in begins] if by_epoch else begins
        for begin, end, (_, shares) in zip(begins, [*begins[1:], stop], self._phases, strict=True):
            if max(begin, start) < min(end, stop):
                yield max(begin, start), min(end, stop), shares

    def _next_epoch_start(self, place: int) -> int:
        epoch = round_up(place * self._parts, self._size) // self._size
        while epoch and self.epoch_start(epoch - 1) >= place:
            epoch -= 1
        return self.epoch_start(epoch)

    def _find_quotas(self, sizes: list[int]) -> list[int]:
        if self._job.mix.sizes:
            size = min(sizes) if self._job.mix.sizes == "truncate_to_least" else max(sizes)
            return [size] * len(sizes)
        repeats = [1 if each.repeat is None else each.repeat for each in self._job.sources.values()]
        return [math.floor(size * as_typed(n)) for size, n in zip(sizes, repeats, strict=True)]

    def _sizes(self) -> list[int]:
        """In what `mix.by` counts."""
        by = self._job.mix.by
        if by == "examples":
            return [facts.kept for facts in self._facts]
        for name, facts in zip(self._job.sources, self._facts, strict=True):
            if facts.kept and not facts.tokens.get(by):
                raise JobError(f"mix.by: source {name!r} has no tokens of {by!r} when prepared")
        return [facts.tokens.get(by, 0) for facts in self._facts]

    def _tempered(self, temperature: float) -> list[Fraction]:
        return [tempered(size, temperature) for size in self._sizes()]

    def _by_examples(self, asked: list[Fraction]) -> list[Fraction]:
        self._check_drawable(asked)
        return [
            weight * Fraction(facts.kept, size or 1)
            for weight, facts, size in zip(asked, self._facts, self._sizes(), strict=True)
        ]

    def _check_drawable(self, weights: list[Fraction]) -> None:
        for number, weight in enumerate(weights):
            if weight and not self._facts[number].kept:
                raise DataError(f"{self._describe(number)}, so it cannot have its share of the mix")

    def _describe(self, number: int) -> str:
        facts = self._facts[number]
        reasons = ", ".join(f"{reason}: {count}" for reason, count in facts.dropped.items())
        told = f"source {list(self._job.sources)[number]!r} keeps {facts.kept} of {facts.records}"
        reasons += "".join(f"; the first is {each}" for each in facts.skipped[:1])
        return f"{told} records" + (f" ({reasons})" if reasons else f" from {self._files(number)}")

    def _files(self, number: int) -> str:
        files = list(self._job.sources.values())[number].files
        return listing(
            [path for each in files.values() for path in each] if isinstance(files, dict) else files
        )

    def _is_exact(self, entry: tuple[str, float]) -> bool:
        """Sorts a source's own name after the globs, so that it wins."""
        return entry[0] in self._job.sources
