"""Measures how many draws of each source give it its share in the first stretches after a change.

Planning takes every draw for an example of mean length. But when a packed window is left halfway,
each long document goes back as half of one. Its source would then get too few tokens, and with
frequent changes it always would. So the worker that makes a change looks at the real lengths, and
lays out stretches that double in size, until all that was put back in part has been drawn again.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from seqfeed_service.batching.crop import cropped
from seqfeed_service.batching.draw import Visits, cached, draw_prepared
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.plan.put_back import NO_SLICES
from seqfeed_service.plan.steering import MEASURED_MAX
from seqfeed_service.plan.stream import Stream
from seqfeed_service.plan.window_plan import EpochStart, Range
from seqfeed_service.prepare.gather import Index
from seqfeed_service.util.arrays import Ints, offsets_of
from seqfeed_service.util.hashing import seed_of

# These decide the stream, so they never change.
_NEW_EXAMPLES_MAX = 512  # With more than this in a stretch, their mean says enough.
_FEW_EXAMPLES = 4
_WHOLE_EXAMPLE = 1024  # Where the mix counts examples, a part of one is counted in these units.


class _Ahead(NamedTuple):
    """What a source's next draws amount to, in the unit that the mix counts."""

    totals: Ints  # Entry n is for the first n draws.
    mean: Fraction  # Each later draw counts as this.

    def draws_for(self, amount: Fraction) -> Fraction:
        """Return how many draws make this amount. The last one may be needed only in part."""
        whole = int(self.totals.searchsorted(math.floor(amount), "right")) - 1
        is_last = whole == len(self.totals) - 1
        following = self.mean if is_last else int(self.totals[whole + 1] - self.totals[whole])
        return whole + (amount - int(self.totals[whole])) / following


def measured_stretches(prepared: PreparedJob, stream: Stream, here: EpochStart) -> list[list[int]]:
    """Return each source's draws in each stretch from `here` on, or none if means will do."""
    job, weights, names = stream.job, stream.mix.weights, list(stream.job.sources)
    active = [number for number, weight in enumerate(weights) if weight]
    sliced = {n: own for n in active if (own := here.put_back.get(names[n])) and own.sliced}
    by_tokens = job.mix.by != "examples" and any(stream.configs[n].sliced_field for n in active)
    if not (len(active) > 1 and (sliced or by_tokens) and stream.has_steady_shares):
        return []
    scale = Fraction(stream.first_window_after_change) / sum(weights)
    by_source = [
        _draws_by_stretch(prepared, stream, here, number, weight * scale)
        for number, weight in enumerate(weights)
    ]
    stretches, before = list[list[int]](), (0,) * len(names)
    for drawn in zip(*by_source, strict=True):
        if drawn != before:
            stretches.append([now - then for now, then in zip(drawn, before, strict=True)])
        if all(here.offsets[n] + drawn[n] >= own.stop for n, own in sliced.items()):
            break
        before = drawn
    return stretches


def _draws_by_stretch(
    prepared: PreparedJob, stream: Stream, here: EpochStart, number: int, examples: Fraction
) -> list[int]:
    """Count a source's draws up to each stretch's end. The first should be worth `examples`."""
    if not examples:
        return [0] * MEASURED_MAX
    amount = examples * _mean(stream, number)
    ahead, rounding = _look_ahead(prepared, stream, here, number, amount), Fraction(1, 2)
    if examples < _FEW_EXAMPLES:  # Rounded to the nearest at every change, it might never be drawn.
        seed = seed_of("rounding", stream.job.seed, stream.configs[number].name, here.drawn)
        rounding = Fraction(seed % _WHOLE_EXAMPLE, _WHOLE_EXAMPLE)
    return [math.floor(ahead.draws_for(amount * 2**n) + rounding) for n in range(MEASURED_MAX)]


def _mean(stream: Stream, number: int) -> Fraction:
    by, facts = stream.job.mix.by, stream.catalog.sources[stream.configs[number].name]
    return Fraction(_WHOLE_EXAMPLE) if by == "examples" else Fraction(facts.tokens[by], facts.kept)


def _look_ahead(
    prepared: PreparedJob, stream: Stream, here: EpochStart, number: int, amount: Fraction
) -> _Ahead:
    """Measure all that the source has put back, and new examples until they make this amount."""
    start, put_back = here.offsets[number], here.put_back.get(stream.configs[number].name)
    first_new = max(put_back.stop, start) if put_back else start
    stop = max(first_new, start + 1)
    while True:
        ahead = _measure(prepared, stream, here, Range(number, start, stop))
        wanted = min(start + math.ceil(ahead.draws_for(amount)), first_new + _NEW_EXAMPLES_MAX)
        if wanted <= stop:
            return ahead
        stop = wanted + math.isqrt(wanted - stop)


def _measure(prepared: PreparedJob, stream: Stream, here: EpochStart, offsets: Range) -> _Ahead:
    (number, start, stop), by = offsets, stream.job.mix.by
    source, mean = prepared.sources[number], _mean(stream, number)
    name, sliced_field = source.config.name, source.config.sliced_field
    put_back = here.put_back.get(name)
    put_back = put_back if put_back and start < put_back.stop else None
    if series := stream.series.get(number):
        wanted = put_back.drawn_from(start, stop) if put_back else np.arange(start, stop)
        span = range(int(wanted[0]), int(wanted[-1]) + 1)
        cycle = (put_back and put_back.cycle) or here.cycles[name]
        own = prepared.dataset.streaming[name].window(series, cycle, span, None)
        found: tuple[Index, Ints, Ints] = own.picked(wanted - span.start, span.stop)[:3]
        blocks = [each.facts for each in own.listed_in.blocks]
        if tokens := sum(each.tokens.get(by, 0) for each in blocks):  # The catalog has a sample.
            mean = Fraction(tokens, sum(each.kept for each in blocks))
    else:
        found = draw_prepared(prepared, stream.settings, stream.steering, put_back, offsets)
    visits = Visits(number, *found, np.arange(offsets.size, dtype=float))
    lengths = cropped(source.fields, cached(prepared, visits)).lengths
    amounts = np.full(offsets.size, _WHOLE_EXAMPLE) if by == "examples" else lengths[by].copy()
    slices = put_back.slices(start, stop) if put_back else NO_SLICES
    if len(slices.examples) and sliced_field in lengths:
        which, numbers = np.unique(slices.examples, return_inverse=True)
        left, whole = np.bincount(numbers, slices.lengths).astype(np.int64), lengths[sliced_field]
        amounts[which] = amounts[which] * left // np.maximum(np.maximum(whole[which], left), 1)
    return _Ahead(offsets_of(amounts), mean)
