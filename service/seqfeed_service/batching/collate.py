"""Calls the user's `collate` function on each batch, in place of padding it."""

from typing import Any

from seqfeed.errors import DataError
from seqfeed.net import wire
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows
from seqfeed_service.batching.transform import call_on_many
from seqfeed_service.columns.column import Columns, as_dicts
from seqfeed_service.util.arrays import Ints


def collate(
    prepared: PreparedJob, rows: Rows, content: Columns, edges: Ints
) -> list[dict[str, Any] | None] | None:
    if not any(by_source := [source.config.collate for source in prepared.sources]):
        return None
    calls = [by_source[source] for source in rows.sources[edges[:-1]].tolist()]
    dicts, results = list(as_dicts(content, prepared.dtypes)), []
    for call, start, stop in zip(calls, edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        subject = f"the batch that starts with {prepared.subject(rows, start)}"
        batch = dicts[start:stop]
        result = call_on_many(prepared.functions[call], subject, batch) if call else None
        try:
            if call and not (isinstance(result, dict) and result):
                raise TypeError(f"it returned {repr(result)[:60]}")
            # It is copied, since the function may fill the same arrays again for the next batch.
            results.append(wire.decode([bytes(frame) for frame in wire.encode(result)]))
        except (TypeError, ValueError, OverflowError) as fault:
            raise DataError(
                f"{subject}: {call} must return a dict of arrays or plain values: {fault}"
            ) from None
    return results
