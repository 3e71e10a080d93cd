"""Notices data that does not fit its field's tokenizer or special tokens."""

from collections.abc import Iterator

import numpy as np

from seqfeed.batch import IGNORED
from seqfeed_service.basics.arrays import Array, Ints
from seqfeed_service.basics.findings import Finding
from seqfeed_service.fields.coder import Coder
from seqfeed_service.fields.columns import Column
from seqfeed_service.fields.ragged import Ragged
from seqfeed_service.fields.tokenizers.base import Tokenizer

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


def token_findings(coder: Coder, column: Column) -> Iterator[Finding]:
    """`column` is as `coder.encode` made it, with the special tokens added."""
    if not isinstance(column, Ragged) or column.item_shape or column.dtype.kind not in "iu":
        return
    front, back, name = len(coder.front), len(coder.back), coder.name
    if not (front or back or coder.tokenizer):
        return
    own = column.slices(front, column.lengths - front - back)
    has_tokens = own.lengths > 0
    for wording, ends, specials in [
        (_TWO_BOS, own.slices(0, has_tokens), coder.front),
        (_TWO_EOS, own.lasts(has_tokens), coder.back),
    ]:
        if specials:
            doubled = int((ends.flat() == specials[0]).sum())
            yield Finding(wording, name, doubled, len(own), share_max=_DOUBLED_SHARE_MAX)
    if tokenizer := coder.tokenizer:
        # Counting in the whole column, less what was added, saves a copy of it.
        added = np.array(coder.front + coder.back, np.int64)
        unknown, outside = _misfits(column.flat(), tokenizer) - len(own) * _misfits(
            added, tokenizer
        )
        tokens = int(own.lengths.sum())
        yield Finding(UNKNOWN, name, int(unknown), tokens, share_max=_UNKNOWN_SHARE_MAX)
        yield Finding(_OUTSIDE, name, int(outside))


def _misfits(ids: Array, tokenizer: Tokenizer) -> Ints:
    """How many of the ids are the unknown token's, and how many are no token's."""
    is_outside = (ids >= tokenizer.size) | ((ids < 0) & (ids != IGNORED))
    unknown = 0 if tokenizer.unknown_id is None else np.count_nonzero(ids == tokenizer.unknown_id)
    return np.array([unknown, np.count_nonzero(is_outside)])
