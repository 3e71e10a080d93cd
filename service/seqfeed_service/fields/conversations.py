"""Makes a chat field's ids and its loss mask, for a piece of records.

Each conversation is tokenized whole, as transformers does it. A token is trained if it overlaps a
trained span of the text.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqfeed_service.chat.renderer import Conversation
from seqfeed_service.chat.turns import without_nulls
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import Unfit
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.formats.paths import values_at
from seqfeed_service.formats.records import Records, Values, is_among
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Array, Ints, Mask, offsets_of
from seqfeed_service.util.findings import SHARE_BELOW_ALL, Finding

_NO_TOOLS = "no record has the column {subject!r}, which tools names; check its spelling"
_UNUSED = {
    column: f"its files have the column {column!r}, which field {{subject!r}} leaves out; {advice}"
    for column, advice in [
        ("tools", 'to use it, set tools = "tools"'),
        ("system", 'to use it, start the list in chat with {{ system = "{{system}}" }}'),
    ]
}
_NO_TEXT = Conversation("", [], trains_eos=False)


class Tokenized(NamedTuple):
    """It has a row for each record of the piece. Those of records that are out mean nothing."""

    ids: pa.Array  # They still lack the field's special tokens.
    mask: pa.Array  # It covers those too.
    bad: dict[int, str]


def tokenized(
    encoder: FieldEncoder,
    columns: Mapping[str, Values],
    rows: Ints,
    subject: tuple[str, Ints],
    limit: int,
) -> Tokenized:
    """Make the records `rows`, and stop at `limit` bad ones.

    `subject` names the records, as some text and each one's number, in case a template hangs.
    """
    assert encoder.renderer
    assert encoder.tokenizer
    lists, bad = {name: _python(values) for name, values in columns.items()}, dict[int, str]()
    conversations = [_NO_TEXT] * len(subject[1])
    noting = activity.doing_each(f"the chat template on {subject[0]}", subject[1][rows].tolist())
    try:
        for row, _ in zip(rows.tolist(), noting, strict=True):
            try:
                record = {name: own[row] for name, own in lists.items()}
                conversations[row] = encoder.renderer.render(record)
            except Unfit as fault:
                bad[row] = f"field {encoder.name!r}: {fault}"
                if len(bad) >= limit:
                    break
    finally:
        activity.doing("")
    texts = pa.array([each.text for each in conversations], pa.large_string())
    ids, starts, stops = encoder.tokenizer.encode_with_offsets(texts)
    mask = Ragged.of(_overlapping(conversations, ids.lengths, starts, stops), ids.lengths)
    trains_eos = np.array([each.trains_eos for each in conversations]).repeat(len(encoder.back))
    front = Ragged.tiled(np.zeros(1, bool), np.full(len(ids), len(encoder.front)))
    back = Ragged.of(trains_eos, np.full(len(ids), len(encoder.back)))
    return Tokenized(_lists(ids), _lists(Ragged.side_by_side([front, mask, back])), bad)


def column_findings(encoder: FieldEncoder, records: Records) -> Iterator[Finding]:
    """Notice a column of tools that no piece has, and the usual columns that the field omits."""
    if tools := encoder.field.tools:
        is_lacking = values_at(tools, records) is None
        yield Finding(_NO_TOOLS, tools, int(is_lacking), 1, share_max=SHARE_BELOW_ALL)
    for column, wording in _UNUSED.items():
        if is_among(column, records.names) and not is_among(column, encoder.columns):
            yield Finding(wording, encoder.name, 1)


def _python(values: Values) -> list[Any]:
    if isinstance(values, list):
        return values
    found: list[Any] = without_nulls(values.to_pylist(maps_as_pydicts="lossy"))
    return found


def _overlapping(
    conversations: Sequence[Conversation], lengths: Ints, starts: Ints, stops: Ints
) -> Mask:
    """Return which tokens overlap a span. With all texts end to end, that is one search."""
    firsts = offsets_of(np.array([len(each.text) for each in conversations]))
    spans = [
        (first + span.start, first + span.stop)
        for first, each in zip(firsts.tolist(), conversations, strict=False)
        for span in each.trained
        if span.stop > span.start
    ]
    span_starts, span_stops = np.array([*spans, (firsts[-1] + 1,) * 2]).T
    shifts = firsts[:-1].repeat(lengths)
    is_trained: Mask = (
        span_starts[span_stops.searchsorted(starts + shifts, "right")] < stops + shifts
    )
    return is_trained


def _lists(column: Ragged) -> pa.Array:
    items: Array = column.flat()
    return pa.LargeListArray.from_arrays(offsets_of(column.lengths), pa.array(items))
