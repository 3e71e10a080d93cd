"""Says how many examples each source gives to any range of the stream's draws.

Draws are counted over all sources, from the start of epoch 0. The counts come from exact arithmetic
on that number alone, so any epoch is found without going through those before it.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache

from seqfeed.errors import DataError, JobError
from seqfeed_service.job.phases import phase_number
from seqfeed_service.job.schema import Job
from seqfeed_service.job.weights import Weights, as_typed, phase_weights
from seqfeed_service.plan.steering import Steering, counted_field
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.util.arrays import round_up
from seqfeed_service.util.messages import quoted

# An epoch with a streaming source has this many draws unless something ends it sooner.
ENDLESS = 1 << 48


class Shares:
    """Divides any number of draws among the sources, by their weights.

    `counts(n)` adds up to n, never falls as n grows, and is exact where the shares are whole. So
    the counts for a range of draws are a difference, and rounding carries over by itself. The
    sources are the leaves of a Huffman tree, and each node rounds once. Every two levels at least
    halve the weight, so a count is within 2 of its share however many sources there are.
    """

    def __init__(self, weights: Sequence[int | Fraction]) -> None:
        scale = math.lcm(*(weight.denominator for weight in weights))
        self._size = len(weights)
        heap = [(int(weight * scale), node) for node, weight in enumerate(weights) if weight]
        heapq.heapify(heap)
        self._forks: list[tuple[int, int, int, int]] = []
        while len(heap) > 1:
            (light, left), (heavy, right) = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(heap, (light + heavy, self._size + len(self._forks)))
            self._forks.append((left, right, light, light + heavy))
        self._root = heap[0][1]

    def counts(self, draws: int) -> list[int]:
        counts = [0] * (self._size + len(self._forks))
        counts[self._root] = draws
        for fork in reversed(range(len(self._forks))):
            left, right, light, both = self._forks[fork]
            here = counts[self._size + fork]
            counts[left] = (2 * here * light + both) // (2 * both)
            counts[right] = here - counts[left]
        return counts[: self._size]


@lru_cache(maxsize=64)
def shares_of(weights: tuple[int, ...]) -> Shares:
    return Shares(weights)


def tempered(size: int, temperature: float) -> Fraction:
    """Return size ** (1 / temperature) in decimal arithmetic, which is alike on every machine."""
    context = Context(prec=24)
    return Fraction(context.power(Decimal(size), context.divide(1, Decimal(repr(temperature)))))


class Mix:
    def __init__(self, job: Job, catalog: Catalog, steering: Steering | None = None) -> None:
        self._job = job
        self._facts = [catalog.sources[name] for name in job.sources]
        sizes = [facts.kept for facts in self._facts]
        self._quotas = self._find_quotas(sizes)
        if not sum(self._quotas):
            told = "; ".join(self._describe(number) for number in range(min(len(sizes), 5)))
            raise DataError(f"an epoch would be empty: {told}")
        self._size = job.epoch_size or (ENDLESS if job.streaming else sum(self._quotas))
        self._partitions = job.partition_epoch
        if self._partitions > self._size:
            raise JobError(
                f"partition_epoch is {self._partitions}, but there are {self._size} examples"
            )

        steering, own = steering or Steering.at_start(job), self._own_weights()
        schedule = list(self._scheduled(self._in_phase(own, steering) if steering.phase else own))
        if steering.weights:
            _, held = schedule[min(steering.schedule_entry, len(schedule) - 1)]
            schedule = [(0, held.changed(job, steering.weights, "set_weights"))]
        if any(phase.until and phase.until.tokens for phase in job.phase):
            counted_field(job, catalog)
        by_examples = [(after, self._by_examples(each.values)) for after, each in schedule]
        self.weights = by_examples[0][1]
        self._check_drawable(list(map(Fraction, self._quotas)) if job.mix.sizes else [])
        self._schedule = [(after, Shares(weights)) for after, weights in by_examples]
        if steering.measured:
            usual, measured = self._schedule[0][1], map(Shares, steering.measured)
            self._schedule[1:] = zip(steering.measured_edges, [*measured, usual], strict=True)
        by_share = own.are_stated or job.mix.temperature or schedule != [(0, own)]
        fixed = not (by_share or job.epoch_size or self._partitions > 1)
        # What each source gives to every epoch, unless the job speaks in shares.
        self.quotas = self._quotas if fixed and not job.streaming else None

    @property
    def longest_epoch(self) -> int:
        return self.first_draw(1)

    def schedule_entry(self, drawn: int) -> int:
        """Return how many entries of the schedule have begun after so many examples."""
        return sum(entry.after <= drawn for entry in self._job.mix.schedule)

    def first_draw(self, epoch: int) -> int:
        wholes, partition = divmod(epoch, self._partitions)
        size, longer = divmod(self._size, self._partitions)
        return wholes * self._size + partition * size + min(partition, longer)

    def counts(self, start: int, stop: int, surplus: int, *, by_epoch: bool) -> list[list[int]]:
        """Return each source's count of the draws `start` up to `stop`, for each stretch of them.

        The schedule goes by the examples that were really drawn. After a resume has changed the
        epochs, those are `surplus` more than the draws say. With `by_epoch`, an entry of the
        schedule waits for an epoch to start.
        """
        return [
            [b - a for a, b in zip(shares.counts(first), shares.counts(last), strict=True)]
            for first, last, shares in self._stretches(start, stop, surplus, by_epoch)
        ]

    def _stretches(
        self, start: int, stop: int, surplus: int, by_epoch: bool
    ) -> Iterator[tuple[int, int, Shares]]:
        begins = [0] + [max(after - surplus, 0) for after, _ in self._schedule[1:]]
        begins = [self._next_epoch_start(each) for each in begins] if by_epoch else begins
        ends = [*begins[1:], stop]
        for begin, end, (_, shares) in zip(begins, ends, self._schedule, strict=True):
            if max(begin, start) < min(end, stop):
                yield max(begin, start), min(end, stop), shares

    def _next_epoch_start(self, draw: int) -> int:
        epoch = round_up(draw * self._partitions, self._size) // self._size
        while epoch and self.first_draw(epoch - 1) >= draw:
            epoch -= 1
        return self.first_draw(epoch)

    def _find_quotas(self, sizes: list[int]) -> list[int]:
        if self._job.mix.sizes:
            size = min(sizes) if self._job.mix.sizes == "truncate_to_least" else max(sizes)
            return [size] * len(sizes)
        repeats = [1 if each.repeat is None else each.repeat for each in self._job.sources.values()]
        return [math.floor(size * as_typed(n)) for size, n in zip(sizes, repeats, strict=True)]

    def _sizes(self) -> list[int]:
        """Return each source's size, in the unit that `mix.by` counts."""
        by = self._job.mix.by
        if by == "examples":
            return [facts.kept for facts in self._facts]
        for name, facts in zip(self._job.sources, self._facts, strict=True):
            if facts.kept and not facts.tokens.get(by):
                raise JobError(f"mix.by: source {name!r} has no tokens of {by!r} when prepared")
        return [facts.tokens.get(by, 0) for facts in self._facts]

    def _tempered(self, temperature: float) -> Weights:
        return Weights([tempered(size, temperature) for size in self._sizes()], False)

    def _own_weights(self) -> Weights:
        """Return the weights that the job starts with."""
        job = self._job
        if job.mix.temperature:
            return self._tempered(job.mix.temperature)
        if any(source.weight is not None for source in job.sources.values()):
            return Weights([as_typed(source.weight or 0) for source in job.sources.values()], True)
        by_source = zip(self._quotas, self._sizes(), self._facts, strict=True)
        return Weights([Fraction(n * size, facts.kept or 1) for n, size, facts in by_source], False)

    def _scheduled(self, weights: Weights) -> Iterator[tuple[int, Weights]]:
        yield 0, weights
        for entry in self._job.mix.schedule:
            if entry.temperature:
                weights = self._tempered(entry.temperature)
            else:
                where = f"mix.schedule, after {entry.after}"
                weights = weights.changed(self._job, entry.weights or {}, where)
            yield entry.after, weights

    def _in_phase(self, weights: Weights, steering: Steering) -> Weights:
        assert steering.phase
        ends = list(phase_weights(self._job, weights, self._tempered))
        for _, last in ends:  # A mistake in a late phase should show now.
            self._check_drawable(last.values)
        first, last = ends[phase_number(self._job, steering.phase)]
        return last if first is last else first.towards(last, steering.ramp_share)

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
        return quoted(
            [path for each in files.values() for path in each] if isinstance(files, dict) else files
        )
