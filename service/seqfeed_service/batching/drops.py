"""What a window's stages drop, cut or replace, beyond what the index did."""

from collections import Counter

from seqfeed_service.fields.bad_records import BadRecords
from seqfeed_service.fields.loss_masks import reason_for, untrained_finding
from seqfeed_service.job.schema import Job

# An evaluation's warning of each kind has these words before its count, and these after it.
_WORDINGS = {
    "dropped": ("leaves out", "examples ({})"),
    "cropped": ("crops field {!r} in", "examples"),
    "replaced": ("replaces", "examples (by {})"),
}
KINDS = tuple(_WORDINGS)


class Drops:
    def __init__(self, job: Job) -> None:
        self.bad = BadRecords(job)
        self.warnings: list[tuple[str, str]] = []  # Each has a key, under which it is given once.
        self._counts = Counter[tuple[str, str, str]]()

    def drop(self, source: str, reason: str, count: int) -> None:
        self._counts[source, "dropped", reason] += count

    def drop_untrained(self, source: str, field: str, count: int, among: int) -> None:
        self.drop(source, f"{reason_for(field)} after transforms", count)
        if warning := untrained_finding(field, count, among).warning:
            text = f"source {source!r}, in one window: {warning}"
            self.warnings.append((f"{source}: {reason_for(field)}", text))

    def crop(self, source: str, field: str, count: int) -> None:
        self._counts[source, "cropped", field] += count

    def replace(self, source: str, transform: str, count: int) -> None:
        self._counts[source, "replaced", transform] += count

    def listed(self) -> list[tuple[str, str, str, int]]:
        """Return each source with a kind, that kind's reason, field or transform, and a count."""
        return [(*key, count) for key, count in self._counts.items() if count]

    def evaluation_warnings(self) -> list[tuple[str, int, str]]:
        """Return each warning as text, count and text, so that the trainer can add counts up."""
        advice = ", so scores do not cover the whole set; lift that limit or function in this job"
        warnings = []
        for source, kind, why, count in self.listed():
            before, after = (words.format(why) for words in _WORDINGS[kind])
            warnings.append((f"source {source!r}: evaluate {before} ", count, f" {after}{advice}"))
        return warnings
