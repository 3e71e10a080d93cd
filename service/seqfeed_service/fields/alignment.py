"""Fields that refer to other fields: followers, and word alignments.

Both functions change `columns` in place, and return the rows that cannot be mended, with why.
"""

from collections.abc import Mapping

import numpy as np

from seqfeed.errors import JobError
from seqfeed_service.basics.arrays import Ints, narrowed
from seqfeed_service.fields.audio.clips import clip_lengths, with_lengths
from seqfeed_service.fields.coder import Coder
from seqfeed_service.fields.columns import Columns
from seqfeed_service.fields.ragged import Ragged


def align_followers(columns: Columns, coders: Mapping[str, Coder]) -> dict[int, str]:
    """Make each followed field exactly `stride` times as long as its followers."""
    bad: dict[int, str] = {}
    settled = set()
    for name, coder in coders.items():
        field = coder.field
        if field.follows is None or name not in columns or field.follows not in columns:
            continue
        leader, leading = columns[field.follows], coders[field.follows]
        lengths = _lengths(columns, leading)
        if field.stride == 1 and isinstance(leader, Ragged):
            columns[name] = _cover_specials(sequence(columns, name), coder, leader, leading)
        wanted = _lengths(columns, coder) * field.stride
        allowed = 0 if field.follows in settled else field.max_mismatch
        wrong = (np.abs(wanted - lengths) > allowed) | ((lengths == 0) & (wanted > 0))
        if leading.field.type == "audio":
            wrong |= (wanted == 0) & (lengths > 0)
        for row in np.flatnonzero(wrong).tolist():
            bad[row] = (
                f"field {name!r} has {wanted[row] // field.stride} items, so at stride "
                f"{field.stride} {field.follows!r} should have {wanted[row]}, but it has "
                f"{lengths[row]}; check stride, or raise max_mismatch"
            )
        wanted = np.where(wrong, lengths, wanted)
        if (wanted != lengths).any():
            columns[field.follows] = (
                leader.resized(np.minimum(lengths, wanted), wanted)
                if isinstance(leader, Ragged)
                else with_lengths(leader, wanted)
            )
        settled.add(field.follows)
    return bad


def place_pairs(columns: Columns, coders: Mapping[str, Coder]) -> dict[int, str]:
    """Make word alignments index the rows as batched, and link the two eos as Marian does."""
    bad: dict[int, str] = {}
    for name, coder in coders.items():
        if coder.field.type != "word_alignment" or name not in columns:
            continue
        sides = [coders[side] for side in linked_fields(coders)]
        pairs = sequence(columns, name)
        lengths = np.column_stack([sequence(columns, side.name).lengths for side in sides])
        words = lengths - [len(side.front) + len(side.back) for side in sides]
        owners = np.repeat(np.arange(len(pairs)), pairs.lengths)
        items = pairs.flat().astype(np.int64)
        for pair in np.flatnonzero(((items >= words[owners]) | (items < 0)).any(axis=1)).tolist():
            row = int(owners[pair])
            bad[row] = (
                f"field {name!r} has the pair {items[pair, 0]}-{items[pair, 1]}, but the sentences "
                f"have {words[row, 0]} and {words[row, 1]} tokens; positions count tokens, from 0"
            )
        pairs = Ragged.of(narrowed(items + [len(side.front) for side in sides]), pairs.lengths)
        if all(side.back for side in sides):
            ends = Ragged.of(narrowed(lengths - 1), np.ones(len(pairs), np.int64))
            pairs = Ragged.side_by_side([pairs, ends])
        columns[name] = pairs
    return bad


def linked_fields(coders: Mapping[str, Coder]) -> list[str]:
    """The source and target of word alignments: the first two fields of tokens."""
    tokenized = [name for name, coder in coders.items() if coder.tokenizer]
    plain = [
        name
        for name, coder in coders.items()
        if coder.field.type in (None, "ints") and not coder.field.follows
    ]
    linked = tokenized if len(tokenized) >= 2 else plain
    if len(linked) < 2:
        raise JobError("a word alignment needs two fields of tokens to link")
    return linked[:2]


def sequence(columns: Columns, name: str) -> Ragged:
    column = columns.get(name)
    if not isinstance(column, Ragged):
        raise JobError(f"field {name!r} must be a sequence here: give it a tokenizer or a type")
    return column


def _lengths(columns: Columns, coder: Coder) -> Ints:
    column = columns[coder.name]
    if coder.field.type == "audio" and not isinstance(column, Ragged) and column.dtype == object:
        return clip_lengths(column)
    return sequence(columns, coder.name).lengths


def _cover_specials(follower: Ragged, coder: Coder, leader: Ragged, leading: Coder) -> Ragged:
    """Weights and labels come for the words, with or without eos. Specials get 1, or a fill."""
    front, back = len(leading.front), len(leading.back)
    short = leader.lengths - follower.lengths
    lacks_both = short == front + back
    if not (front or back) or not short.any():
        return follower
    floats = follower.dtype.kind == "f"
    fill = np.full((1, *follower.item_shape), 1 if floats else coder.special_fill)
    fill = fill.astype(follower.dtype) if floats else narrowed(fill)
    before = Ragged.tiled(fill, (lacks_both | (short == front)) * front)
    return Ragged.side_by_side([before, follower, Ragged.tiled(fill, lacks_both * back)])
