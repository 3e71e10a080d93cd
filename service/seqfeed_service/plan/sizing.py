"""How many examples make a window, and in how many parts it is built."""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from seqfeed_service.basics.arrays import round_up
from seqfeed_service.job.schema import WINDOW_MAX, Job
from seqfeed_service.job.scope import Scope
from seqfeed_service.job.settings import Settings
from seqfeed_service.store.catalog import Catalog, SourceFacts

# These decide the stream of every job with a default window, so they never change.
_EXAMPLES = 100_000
_EXAMPLES_THROUGH_PYTHON = 25_000
_STEPS = 16
_STEPS_MIN = 2
_BYTES = 1 << 30
_BYTES_THROUGH_PYTHON = 128 << 20
_PACKED_TOKENS = 8 << 20

# These decide only how the work is divided.
_PART_BYTES = 48 << 20
_PART_BYTES_DECODED = 16 << 20
_PART_ROWS_THROUGH_PYTHON = 4096


def window_size(
    job: Job, scopes: Sequence[Scope], catalog: Catalog, settings: Settings, weights: list[Fraction]
) -> int:
    size = job.batch.window or _default_size(job, scopes, catalog, settings, weights)
    return round_up(size, whole_step(settings) or 1)  # type: ignore[no-any-return]


def whole_step(settings: Settings) -> int | None:
    """The rows of a step, where only a row limit applies."""
    rows = None if settings.rules.shapes else settings.rules.rows_only
    return rows * settings.rules.per_step if rows else None


def part_count(scopes: Sequence[Scope], examples: int, size_bytes: int) -> int:
    """Where Python may change lengths, only the whole window shows how it is cut."""
    if any(scope.per_example for scope in scopes):
        return 1
    per_row = any(scope.collate or scope.transforms("row") for scope in scopes)
    by_rows = examples // _PART_ROWS_THROUGH_PYTHON if per_row else 0
    part_bytes = _PART_BYTES_DECODED if any(scope.audio for scope in scopes) else _PART_BYTES
    return max(math.ceil(size_bytes / part_bytes), by_rows, 1)


def example_bytes(facts: SourceFacts) -> int:
    return facts.size_bytes // max(facts.kept, 1) + 1


def _default_size(
    job: Job, scopes: Sequence[Scope], catalog: Catalog, settings: Settings, weights: list[Fraction]
) -> int:
    lengths, mean_bytes = Counter[str](), Fraction(0)
    total = sum(weights)
    for weight, facts in zip(weights, catalog.sources.values(), strict=True):
        share = weight / total
        mean_bytes += share * example_bytes(facts)
        for name, tokens in facts.tokens.items():
            lengths[name] += math.ceil(share * tokens / max(facts.kept, 1))

    through_python = any(scope.per_example for scope in scopes)
    size = _EXAMPLES_THROUGH_PYTHON if through_python else _EXAMPLES
    step = Fraction(_rows_per_batch(settings, lengths) * settings.rules.per_step)
    if job.pack and lengths[job.pack.field]:
        rows = _rows_per_batch(settings, Counter({job.pack.field: job.pack.length}))
        tokens = rows * settings.rules.per_step * (job.pack.length - job.pack.overlap)
        step = Fraction(tokens, lengths[job.pack.field])
        size = math.floor(step * math.ceil(_PACKED_TOKENS / tokens))
    elif settings.order.startswith("sorted") and any(s.per_example or s.regroups for s in scopes):
        size = WINDOW_MAX  # New lengths can be sorted only within a window.
    bound = (_BYTES_THROUGH_PYTHON if through_python else _BYTES) / mean_bytes
    wanted = max(min(max(Fraction(size), _STEPS * step), bound), _STEPS_MIN * step)
    return min(math.ceil(wanted), WINDOW_MAX)


def _rows_per_batch(settings: Settings, lengths: Counter[str]) -> int:
    """Roughly, for rows of these lengths."""
    rules, longest = settings.rules, max([1, *lengths.values()])
    counts = [rules.max_rows] if rules.max_rows else []
    for limit in filter(None, (rules.max_tokens, rules.max_unpadded_tokens)):
        by_field = limit.items() if isinstance(limit, dict) else [("", limit)]
        counts += [tokens // (lengths[name] or longest) for name, tokens in by_field]
    if rules.fit:
        counts.append(next((rows for length, rows in rules.fit if length >= longest), 1))
    return max(min(counts), 1)
