"""Warnings about which of a source's records a job keeps."""

from collections.abc import Iterator
from typing import Any

from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.prepare.keys import DROPPED, NOT_KEPT
from seqfeed_service.prepare.split import OTHER_SIDE
from seqfeed_service.prepare.where import NO_MATCH
from seqfeed_service.util.findings import Finding

_BY_POSITION = (
    "split divides its {found:,} records by position, so examples change sides when a file is "
    'added or edited; set split_by to columns that name an example, or to "position" if the '
    "files never change"
)
_DROPPED = (
    "evaluate leaves out {found:,} of {among:,} examples ({subject}), so scores do not cover the "
    "whole set; lift that limit or function in this job"
)
_CROPPED = (
    "evaluate crops field {subject!r} in {found:,} of {among:,} examples, so scores do not cover "
    "all of their tokens; raise its max_length in this job"
)
# These say which set is evaluated. Bad records have a warning of their own.
MEANT = {OTHER_SIDE, NO_MATCH, NOT_KEPT, DROPPED, "bad record"}


def selection_findings(config: SourceConfig, index: dict[str, Any]) -> Iterator[Finding]:
    if config.source.split and not config.source.split_by:
        yield Finding(_BY_POSITION, "", index["records"])
    if config.job.evaluate:
        dropped = {why: count for why, count in index["dropped"].items() if why not in MEANT}
        examples = index["kept"] + sum(dropped.values())
        yield from (Finding(_DROPPED, why, count, examples) for why, count in dropped.items())
        yield from (Finding(_CROPPED, n, count, examples) for n, count in index["cropped"].items())
