"""What preparing notices in the data: things that are allowed, but are most often a mistake.

A reader or a field counts them piece by piece. The counts are kept with each block's summary and
in the index, so a warm cache gives the same warnings as a cold one.
"""

from collections.abc import Iterable
from typing import NamedTuple

SHARE_BELOW_ALL = 1 - 1e-15  # With this `share_max`, there is a warning only if all are found.


class Finding(NamedTuple):
    # A template that we wrote. It may hold {subject}, {found}, {among}, {share} and {largest}.
    wording: str
    subject: str  # A field or a column. Findings with the same wording and subject are added up.
    found: int
    among: int = 0  # How many were looked at, where the share matters.
    largest: float = 0
    share_max: float = 0  # Up to this share, clean data has it too, so there is no warning.

    @property
    def share(self) -> float:
        return self.found / (self.among or self.found or 1)

    @property
    def warning(self) -> str | None:
        if self.share <= self.share_max:
            return None
        return self.wording.format(**self._asdict(), share=self.share)


def added_up(findings: Iterable[Finding]) -> list[Finding]:
    totals: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        key = finding.wording, finding.subject
        if earlier := totals.get(key):
            finding = finding._replace(
                found=earlier.found + finding.found,
                among=earlier.among + finding.among,
                largest=max(earlier.largest, finding.largest),
            )
        totals[key] = finding
    return list(totals.values())
