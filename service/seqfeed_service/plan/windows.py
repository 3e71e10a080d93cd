"""Chooses how many examples make a window, and divides a stretch into windows of that size."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from seqfeed_service.job.schema import WINDOW_MAX, Job, Pack
from seqfeed_service.job.settings import BatchSettings, StreamSettings
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.plan.mix import shares_of
from seqfeed_service.plan.window_plan import BatchGroup, Range, Stretch, Window
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.util.arrays import round_up

# These decide the stream of every job with a default window, so they never change.
_EXAMPLES = 100_000
_EXAMPLES_THROUGH_PYTHON = 25_000
_STEPS = 16
_STEPS_MIN = 2
_BYTES = 1 << 30
_BYTES_THROUGH_PYTHON = 128 << 20
_PACKED_TOKENS = 8 << 20
_PACKED_TOKENS_STREAMED = 4 << 20  # A resume has to tokenize its window again.
_STEPS_AFTER_CHANGE = 32


@dataclass(frozen=True)
class Divider:
    """Divides stretches into windows.

    An index into a stretch counts its examples, or under polling those of its longest source.
    """

    size: int
    settings: BatchSettings
    reshapes: bool  # Whether a window's rows may have other lengths than its examples.

    def after_change(self, since: int, step: Fraction, multiple: int, least: int) -> "Divider":
        """Return the divider for a window that comes `since` draws after a change of the mix.

        Windows start small and double. So the mix shows at once, and if the next change comes soon,
        little has been built in vain and little is put back.
        """
        size = round_up(max(math.ceil(_STEPS_AFTER_CHANGE * step), since, least), multiple)
        return replace(self, size=size) if since >= 0 and size < self.size else self

    def window_at(self, stretch: Stretch, start: int) -> tuple[Window, int | None]:
        """Return the window at `start`, and where the next one starts, unless the stretch ends."""
        groups = [stretch.ranges] if stretch.mode == "mix" else [[each] for each in stretch.ranges]
        sizes = [sum(each.size for each in ranges) for ranges in groups]
        if stretch.mode == "polling":  # Every source gives the window equally many examples.
            depth = round_up(max(self.size // len(groups), 1), self.settings.whole_step or 1)
            stop, end = self.stop(start, depth, max(sizes)), max(sizes)
            subsets = [(min(start, size), min(stop, size)) for size in sizes]
        else:  # The groups follow each other, and the window lies within one of them.
            subsets, stop, end = [], start, 0
            for size in sizes:
                subset = (0, 0)
                if 0 <= start - end < size:
                    subset = (start - end, self.stop(start - end, self.size, size))
                    stop = end + subset[1]
                subsets.append(subset)
                end += size
        chosen = [
            self._batch_group(stretch, ranges, size, *subset)
            for ranges, size, subset in zip(groups, sizes, subsets, strict=True)
            if subset[0] < subset[1]
        ]
        window = Window(batch_groups=chosen, mode=stretch.mode, arrangement=stretch.arrangement)
        return window, stop if stop < end else None

    def stop(self, start: int, size: int, end: int) -> int:
        """Return where the window ends.

        It takes in a rest that would be dropped or be too small.
        """
        rest, settings = end - start - size, self.settings
        is_dropped = settings.drop_last and rest < (settings.whole_step or 0)
        is_small = settings.balance and 2 * rest < size
        return end if rest <= 0 or is_dropped or is_small else start + size

    def _batch_group(
        self, stretch: Stretch, ranges: list[Range], size: int, start: int, stop: int
    ) -> BatchGroup:
        # Laplace's bins lie in drawn order, so a window can form its own once lengths are final.
        by_window = stretch.arrangement is None or (
            stretch.arrangement.order == "laplace" and self.reshapes
        )
        if not by_window and (start, stop) != (0, size):
            keep = self.whole_steps(size)
            return BatchGroup(ranges=ranges, keep=keep, subset=(min(start, keep), min(stop, keep)))
        shares = shares_of(tuple(each.size for each in ranges))
        counts = zip(ranges, shares.counts(start), shares.counts(stop), strict=True)
        own = [Range(r.source, r.start + a, r.start + b) for r, a, b in counts if a < b]
        return BatchGroup(ranges=own, keep=self.whole_steps(stop - start))

    def whole_steps(self, size: int) -> int:
        step = self.settings.whole_step
        return size - size % step if self.settings.drop_last and step else size


def window_size(
    job: Job,
    configs: Sequence[SourceConfig],
    catalog: Catalog,
    settings: StreamSettings,
    weights: list[Fraction],
    bound: Callable[[int], int] | None = None,
) -> int:
    """Return the examples in a window. `bound` may lower the default, down to two steps."""
    size = job.batch.window or _default_size(job, configs, catalog, settings, weights, bound)
    return round_up(size, settings.batch.whole_step or 1)  # type: ignore[no-any-return]


def step_size(
    job: Job, catalog: Catalog, settings: StreamSettings, weights: list[Fraction]
) -> Fraction:
    """Estimate how many examples a step holds."""
    lengths = _mean_lengths(catalog, weights)
    if job.pack and lengths[job.pack.field]:
        return Fraction(_packed_step_tokens(job.pack, settings), lengths[job.pack.field])
    return Fraction(_rows_per_batch(settings, lengths) * settings.batch.per_step)


def _default_size(
    job: Job,
    configs: Sequence[SourceConfig],
    catalog: Catalog,
    settings: StreamSettings,
    weights: list[Fraction],
    bound: Callable[[int], int] | None,
) -> int:
    by_source = zip(weights, catalog.sources.values(), strict=True)
    mean_bytes = sum(weight * facts.example_bytes for weight, facts in by_source) / sum(weights)
    through_python = any(config.per_example for config in configs)
    size = _EXAMPLES_THROUGH_PYTHON if through_python else _EXAMPLES
    step = step_size(job, catalog, settings, weights)
    if job.pack and _mean_lengths(catalog, weights)[job.pack.field]:
        wanted_tokens = _PACKED_TOKENS_STREAMED if job.streaming else _PACKED_TOKENS
        size = math.floor(step * math.ceil(wanted_tokens / _packed_step_tokens(job.pack, settings)))
    elif settings.order.startswith("sorted") and any(s.per_example or s.regroups for s in configs):
        size = WINDOW_MAX  # New lengths can be sorted only within a window.
    fitting = (_BYTES_THROUGH_PYTHON if through_python else _BYTES) / Fraction(mean_bytes)
    wanted = min(max(Fraction(size), _STEPS * step), fitting)
    if bound and (lower := bound(math.ceil(wanted))) < wanted:
        wanted = Fraction(math.floor(lower // step * step))
    wanted = max(wanted, _STEPS_MIN * step)
    return min(math.ceil(wanted), WINDOW_MAX)


def _mean_lengths(catalog: Catalog, weights: list[Fraction]) -> Counter[str]:
    lengths, total = Counter[str](), sum(weights)
    for weight, facts in zip(weights, catalog.sources.values(), strict=True):
        share = weight / total
        for name, tokens in facts.tokens.items():
            lengths[name] += math.ceil(share * tokens / max(facts.kept, 1))
    return lengths


def _packed_step_tokens(pack: Pack, settings: StreamSettings) -> int:
    rows = _rows_per_batch(settings, Counter({pack.field: pack.length}))
    return rows * settings.batch.per_step * (pack.length - pack.overlap)


def _rows_per_batch(settings: StreamSettings, lengths: Counter[str]) -> int:
    """Estimate how many rows of these lengths fit in a batch."""
    limits, longest = settings.batch, max([1, *lengths.values()])
    counts = [limits.max_rows] if limits.max_rows else []
    for limit in filter(None, (limits.max_tokens, limits.max_unpadded_tokens)):
        by_field = limit.items() if isinstance(limit, dict) else [("", limit)]
        counts += [tokens // (lengths[name] or longest) for name, tokens in by_field]
    if limits.fit:
        counts.append(next((rows for length, rows in limits.fit if length >= longest), 1))
    return max(min(counts), 1)
