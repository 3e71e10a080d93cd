"""Word alignments, whose pairs link the items of two other fields.

In a batch, a pair indexes the two rows as they are, special tokens included. Pairs that count words
become pairs of tokens where their text does: at prepare, or for online fields after the example
transforms. A linked field without a tokenizer stays text, and its side of a pair counts words.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqfeed.errors import JobError
from seqfeed_service.columns.column import Columns
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import Unfit
from seqfeed_service.columns.values import as_arrow, as_text, pick_values
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.formats.records import Values
from seqfeed_service.tokenizers.word_spans import count_words
from seqfeed_service.util.arrays import Array, Ints, narrowed, offsets_of, ranges, sums

# Two linked words give a pair for each token of one with each of the other.
_PAIRS_MAX = 1 << 20


class Origin(NamedTuple):
    """What a linked field was made from."""

    texts: Values
    seeds: Array | None = None  # They are those of its random splits, if it has any.

    def of_rows(self, rows: Ints) -> "Origin":
        return Origin(
            pick_values(self.texts, rows), None if self.seeds is None else self.seeds[rows]
        )


def link_tokens(
    columns: Columns,
    encoder: FieldEncoder,
    sides: Sequence[FieldEncoder],
    origins: Mapping[str, Origin],
    is_final: bool,
) -> dict[int, str]:
    """Make an alignment index its rows as batched, in place, and return the bad rows with reasons.

    Unless `is_final`, the text is tokenized later, and the pairs are only checked.
    """
    name, unit = encoder.name, encoder.field.unit
    if not is_final and len(origins) < len(sides):
        return {}  # A transform supplies the rest.
    pairs = encoder.typed(columns[name])
    if unit == "words":
        texts = [_texts(name, side.name, origins) for side in sides]
        counts = np.column_stack(list(map(count_words, texts)))
    else:
        counts = np.column_stack([_plain_lengths(columns, side) for side in sides])
    pairs, bad = _inside(name, pairs, counts, unit)
    if not (is_final and (unit == "tokens" or any(side.tokenizer for side in sides))):
        columns[name] = pairs
        return bad
    if unit == "words":
        tokens = [
            _tokens_of_words(columns, side, own, origins[side.name].seeds, words)
            for side, own, words in zip(sides, texts, counts.T, strict=True)
        ]
        pairs, too_many = _in_tokens(pairs, counts, tokens)
        why = f"links words so long that they make over {_PAIRS_MAX:,} pairs of tokens"
        bad |= dict.fromkeys(too_many.tolist(), f"field {name!r} {why}; split those words")
    fronts = np.array([len(side.front) for side in sides])
    made = Ragged.of(narrowed(pairs.flat() + fronts), pairs.lengths)
    if all(side.back for side in sides):  # Marian links the two eos.
        lengths = np.column_stack([sequence(columns, side.name).lengths for side in sides])
        ends = Ragged.of(narrowed(lengths - 1), np.ones(len(pairs), np.int64))
        is_aligned = (pairs.lengths > 0) | (not encoder.field.optional)
        made = Ragged.side_by_side([made, ends.lasts(is_aligned)])
    columns[name] = made
    return bad


def sequence(columns: Columns, name: str) -> Ragged:
    column = columns.get(name)
    if not isinstance(column, Ragged):
        raise JobError(f"field {name!r} must be a sequence here: give it a tokenizer or a type")
    return column


def _texts(name: str, side: str, origins: Mapping[str, Origin]) -> pa.Array:
    try:
        if side not in origins:
            raise Unfit("the data lacks it")
        return as_text(as_arrow(origins[side].texts))
    except Unfit as fault:
        raise JobError(f"field {name!r} counts the words of {side!r}, but {fault}") from None


def _plain_lengths(columns: Columns, side: FieldEncoder) -> Ints:
    if not isinstance(columns.get(side.name), Ragged):
        raise JobError(
            f"an alignment counts the tokens of {side.name!r}, which has none; give that a "
            'tokenizer, or set unit = "words" on the alignment'
        )
    return sequence(columns, side.name).lengths - len(side.front) - len(side.back)


def _inside(name: str, pairs: Ragged, counts: Ints, unit: str) -> tuple[Ragged, dict[int, str]]:
    """Return the pairs that lie within their sentences, and the rows that have others."""
    items = pairs.flat()
    is_outside = (items >= counts.repeat(pairs.lengths, axis=0)) | (items < 0)
    if not is_outside.any():
        return pairs, {}
    bad, is_outside = {}, is_outside[:, 0] | is_outside[:, 1]
    owners = np.arange(len(pairs)).repeat(pairs.lengths)
    for row, (source, target) in zip(owners[is_outside].tolist(), items[is_outside], strict=True):
        bad[row] = (
            f"field {name!r} has the pair {source}-{target}, but the sentences have "
            f"{counts[row, 0]} and {counts[row, 1]} {unit}; positions count {unit}, from 0"
        )
    return pairs.only(~is_outside), bad


def _tokens_of_words(
    columns: Columns, side: FieldEncoder, texts: pa.Array, seeds: Array | None, words: Ints
) -> tuple[Ints, Ints]:
    """Return, for each word of all rows, its first token in its row, and how many it has."""
    if not side.tokenizer:
        return ranges(0, words), np.ones(words.sum(), np.int64)
    lengths = _plain_lengths(columns, side)
    spans = side.word_spans(texts, sequence(columns, side.name), words, seeds)
    # Each row gets one more word, which takes the tokens of any white space at its end.
    edges = offsets_of(words + 1)
    firsts, lasts = (own + edges[:-1].repeat(lengths) for own in spans)
    own = ranges(edges[:-1], words)
    starts = offsets_of(np.bincount(lasts, minlength=edges[-1]))[own]
    stops = offsets_of(np.bincount(firsts, minlength=edges[-1]))[own + 1]
    return starts - offsets_of(lengths)[:-1].repeat(words), stops - starts


def _in_tokens(
    pairs: Ragged, words: Ints, tokens: Sequence[tuple[Ints, Ints]]
) -> tuple[Ragged, Ints]:
    """Link all tokens of linked words, in order. Also return the rows that would have too many."""
    starts, counts = [], []
    for side, (own_starts, own_counts) in enumerate(tokens):
        linked = pairs.flat()[:, side] + offsets_of(words[:, side])[:-1].repeat(pairs.lengths)
        starts.append(own_starts[linked])
        counts.append(own_counts[linked])
    edges = offsets_of(pairs.lengths)
    is_over = sums(counts[0] * counts[1], edges) > _PAIRS_MAX
    counts[0] *= ~is_over.repeat(pairs.lengths)
    # With all rows' source tokens numbered through, one number sorts a pair within the whole.
    reach = np.zeros(len(pairs), np.int64)
    np.maximum.at(reach, np.arange(len(pairs)).repeat(pairs.lengths), starts[0] + counts[0])
    rows = offsets_of(reach)
    sources = ranges(starts[0] + rows[:-1].repeat(pairs.lengths), counts[0])
    keys = ranges(sources << 32 | starts[1].repeat(counts[0]), counts[1].repeat(counts[0]))
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]  # A token may lie in several words.
    lengths = np.diff(keys.searchsorted(rows << 32))
    items = np.column_stack([(keys >> 32) - rows[:-1].repeat(lengths), keys & 0xFFFFFFFF])
    return Ragged.of(items, lengths), np.flatnonzero(is_over)
