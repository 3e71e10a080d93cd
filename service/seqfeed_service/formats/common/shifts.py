"""Notices line-parallel files that are out of step, from the lengths of their lines.

A streamed file's lines are not counted first, so a missing one would otherwise show only at its
end. Sides whose lengths are unrelated prove nothing, as with labels or summaries. But if they are
closely related once one side is moved by a few lines, that side has lost or gained those lines.
"""

from collections.abc import Iterator

import numpy as np

from seqfeed_service.formats.common.lines import Lines
from seqfeed_service.util.arrays import Array
from seqfeed_service.util.findings import Finding

_SHIFTED = (
    "column {subject!r} seems to be out of step with the first in about {found:,} lines: their "
    "lengths match only if it is moved by up to {largest:.0f}; look for a missing or extra line"
)
_LINES_MIN = 100
_SHIFT_MAX = 4
# Translations correlate by about 0.9, and neighbouring sentences of a document by up to 0.4.
_UNRELATED_MAX, _RELATED_MIN = 0.5, 0.75


def shift_findings(name: str, first: Lines, other: Lines) -> Iterator[Finding]:
    if first.total < _LINES_MIN:
        return
    fixed, moved = (np.sqrt(each.stops - each.starts) for each in (first, other))
    fixed = fixed[_SHIFT_MAX:-_SHIFT_MAX]

    def correlation(shift: int) -> float:
        return _correlation(fixed, moved[_SHIFT_MAX + shift :][: len(fixed)])

    if correlation(0) < _UNRELATED_MAX:
        shift = max(range(-_SHIFT_MAX, _SHIFT_MAX + 1), key=correlation)
        if correlation(shift) > _RELATED_MIN:
            yield Finding(_SHIFTED, name, first.total, largest=abs(shift))


def _correlation(first: Array, second: Array) -> float:
    spread = first.std() * second.std()
    return float(((first - first.mean()) * second).mean() / spread) if spread > 1e-9 else 0.0
