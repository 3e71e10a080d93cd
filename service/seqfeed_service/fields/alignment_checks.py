"""Notices word alignments that the job most likely describes wrongly."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from seqfeed_service.columns.column import Columns
from seqfeed_service.columns.types import Unfit
from seqfeed_service.columns.values import as_arrow, as_text, pick_values
from seqfeed_service.fields.alignment import sequence
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.formats.records import Values
from seqfeed_service.tokenizers.word_spans import count_words
from seqfeed_service.util.arrays import Ints, offsets_of, sums
from seqfeed_service.util.findings import Finding

_IN_WORDS = (
    "in {found:,} of {among:,} examples, the pairs of field {subject!r} reach no further than "
    'there are words, though there are more tokens; if they count words, set unit = "words"'
)
_MISNAMED = (
    "{found:,} examples have no alignment, since their files lack its column, but they have the "
    "column {subject!r}; if that is the one, name it as the field's column"
)
_EXAMPLES_MIN = 100  # A few sparse alignments prove nothing.
_SHARE_MAX = 0.95


def misnamed(fields: SourceFields, names: Sequence[str], count: int) -> Iterator[Finding]:
    """Look among a file's columns for one that an optional alignment was meant to have."""
    used = {encoder.column.lower() for encoder in fields.encoders.values()}
    for name in names:
        if name.lower() not in used and any(w in name.lower() for w in ("align", "aln", "link")):
            yield Finding(_MISNAMED, name, count)


def unit_findings(
    fields: SourceFields, name: str, columns: Columns, raw: Mapping[str, Values], rows: Ints
) -> Iterator[Finding]:
    """Check an alignment that is said to count tokens. `columns` were made of `rows` of `raw`."""
    sides = list(map(fields.encoder, fields.config.linked))
    if fields.encoder(name).field.unit != "tokens" or not all(side.tokenizer for side in sides):
        return
    try:
        texts = [as_text(as_arrow(pick_values(raw[side.name], rows))) for side in sides]
    except Unfit:
        return  # The data holds ids.
    pairs = sequence(columns, name)
    has_more, is_past = np.zeros(len(pairs), bool), np.zeros(pairs.lengths.sum(), bool)
    for places, side, own in zip(pairs.flat().T, sides, texts, strict=True):
        words = count_words(own) + len(side.front)
        tokens = sequence(columns, side.name).lengths - len(side.back)
        has_more |= tokens > words
        is_past |= (places >= words.repeat(pairs.lengths)) & (places < tokens.repeat(pairs.lengths))
    can_tell = has_more & (pairs.lengths > 2)
    if can_tell.sum() >= _EXAMPLES_MIN:
        found = can_tell & (sums(is_past, offsets_of(pairs.lengths)) == 0)
        yield Finding(_IN_WORDS, name, int(found.sum()), int(can_tell.sum()), share_max=_SHARE_MAX)
