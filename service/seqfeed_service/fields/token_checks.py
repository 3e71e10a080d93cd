"""Notices data that does not fit its field's tokenizer or special tokens."""

from collections.abc import Iterator

import numpy as np

from seqfeed.batch import IGNORED
from seqfeed_service.columns.column import Column
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.tokenizers.base import Tokenizer
from seqfeed_service.util.arrays import Array, Ints
from seqfeed_service.util.findings import Finding

UNKNOWN = (
    "{share:.1%} of the tokens of field {subject!r} are unknown to its tokenizer ({found:,} of "
    "{among:,}); check that it is the one for this language, letter case and encoding"
)
_OUTSIDE = (
    "field {subject!r} has {found:,} ids that its tokenizer lacks; check that the data was "
    "tokenized with this one"
)
_TWO_BOS = (
    "{found:,} of {among:,} examples already start with the bos or prefix of field {subject!r}, "
    "and now have it twice; leave it out of the job, or take it out of the data"
)
_TWO_EOS = (
    "{found:,} of {among:,} examples already end with the eos of field {subject!r}, and now have "
    "two; set eos = false, or take it out of the data"
)
_UNKNOWN_SHARE_MAX = 0.05
# A text may quote a special token, and any id may be a special one, so a few prove nothing.
_DOUBLED_SHARE_MAX = 0.01


def token_findings(encoder: FieldEncoder, column: Column) -> Iterator[Finding]:
    """Check a column that `encoder.encode` made, and that thus has its special tokens."""
    if not isinstance(column, Ragged) or column.item_shape or column.dtype.kind not in "iu":
        return
    front, back, name = len(encoder.front), len(encoder.back), encoder.name
    if not (front or back or encoder.tokenizer):
        return
    own = column.slices(front, column.lengths - front - back)
    has_tokens = own.lengths > 0
    for wording, ends, specials in [
        (_TWO_BOS, own.slices(0, has_tokens), encoder.front),
        (_TWO_EOS, own.lasts(has_tokens), encoder.back),
    ]:
        if specials:
            doubled = int((ends.flat() == specials[0]).sum())
            yield Finding(wording, name, doubled, len(own), share_max=_DOUBLED_SHARE_MAX)
    if tokenizer := encoder.tokenizer:
        # Counting in the whole column, less what was added, saves a copy of it.
        added = np.array(encoder.front + encoder.back, np.int64)
        in_added = len(own) * _misfits(added, tokenizer)
        unknown, outside = _misfits(column.flat(), tokenizer) - in_added
        tokens = int(own.lengths.sum())
        yield Finding(UNKNOWN, name, int(unknown), tokens, share_max=_UNKNOWN_SHARE_MAX)
        yield Finding(_OUTSIDE, name, int(outside))


def _misfits(ids: Array, tokenizer: Tokenizer) -> Ints:
    """Count the ids that are the unknown token's, and those that are no token's."""
    is_outside = (ids >= tokenizer.size) | ((ids < 0) & (ids != IGNORED))
    unknown = 0 if tokenizer.unknown_id is None else np.count_nonzero(ids == tokenizer.unknown_id)
    return np.array([unknown, np.count_nonzero(is_outside)])
