"""Finds what a window takes of each streaming source, and tells of what its blocks held.

A prepared source's drops and warnings are in the catalog. Those of a streaming source are found
only as it is read, so they reach the trainer with the windows.
"""

from collections.abc import Iterator, Mapping

from seqfeed_service.batching.drops import Drops
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.plan.offsets import span_of
from seqfeed_service.plan.stream import Stream
from seqfeed_service.plan.window_plan import WindowPlan
from seqfeed_service.prepare.selection import MEANT
from seqfeed_service.streaming.window import Streamed
from seqfeed_service.util.findings import added_up


def stream_window(prepared: PreparedJob, stream: Stream, plan: WindowPlan) -> dict[int, Streamed]:
    found = {}
    for each in plan.window.ranges:
        if series := stream.series.get(each.source):
            span = span_of(plan, each)
            own = prepared.dataset.streaming[series.name].window(series, *span)
            if (put_back := plan.put_back.get(series.name)) and each.start < put_back.stop:
                wanted = put_back.drawn_from(each.start, each.stop) - span.offsets.start
                own = own.picked(wanted, put_back.stop)
            found[each.source] = own
    return found


def count_drops(prepared: PreparedJob, streamed: Mapping[int, Streamed], drops: Drops) -> None:
    for number, own in streamed.items():
        name = prepared.sources[number].config.name
        for block in own.finished:
            for reason, count in block.found["dropped"].items():
                drops.drop(name, reason, count * (reason not in MEANT))
            for field, count in block.found["cropped"].items():
                drops.crop(name, field, count)


def warnings_of(
    prepared: PreparedJob, streamed: Mapping[int, Streamed]
) -> Iterator[tuple[str, str]]:
    """Yield each warning after its key. Later windows may repeat it with other counts."""
    for number, own in streamed.items():
        source = f"source {prepared.sources[number].config.name!r}"
        found = [block.found for block in own.listed_in.blocks]
        for bad in (bad.partition("\n")[0] for each in found for bad in each["skipped"]):
            yield f"{source}: {bad}", f"{source}: skipped a bad record: {bad}"
        for finding in added_up(finding for each in found for finding in each["findings"]):
            if finding.warning:
                key = f"{source}: {finding.subject}: {finding.wording}"
                yield key, f"{source}, in the blocks of one window: {finding.warning}"
