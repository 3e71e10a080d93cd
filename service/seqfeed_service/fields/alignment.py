"""Fields that refer to other fields: followers, and word alignments.

`align_followers` and `shift_pairs` change `columns` in place. They return the rows that cannot be
mended, each with the reason.
"""

from collections.abc import Mapping

import numpy as np

from seqfeed.errors import JobError
from seqfeed_service.columns.column import Columns
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.fields.lazy import reference_lengths, with_lengths
from seqfeed_service.job.chat import LOSS_MASK
from seqfeed_service.util.arrays import Ints, narrowed


def align_followers(columns: Columns, encoders: Mapping[str, FieldEncoder]) -> dict[int, str]:
    """Make each followed field exactly `stride` times as long as its followers."""
    bad: dict[int, str] = {}
    settled = set()
    for name, encoder in encoders.items():
        field = encoder.field
        if field.follows is None or name not in columns or field.follows not in columns:
            continue
        leader, leading = columns[field.follows], encoders[field.follows]
        lengths = _lengths(columns, leading)
        if field.stride == 1 and isinstance(leader, Ragged):
            columns[name] = _cover_specials(sequence(columns, name), encoder, leader, leading)
        wanted = _lengths(columns, encoder) * field.stride
        allowed = 0 if field.follows in settled else field.max_mismatch
        wrong = (np.abs(wanted - lengths) > allowed) | ((lengths == 0) & (wanted > 0))
        if leading.lazy:
            wrong |= (wanted == 0) & (lengths > 0)
        for row in np.flatnonzero(wrong).tolist():
            is_mask = name == field.follows + LOSS_MASK
            advice = "cut the two alike" if is_mask else "check stride, or raise max_mismatch"
            bad[row] = (
                f"field {name!r} has {wanted[row] // field.stride} items, so at stride "
                f"{field.stride} {field.follows!r} should have {wanted[row]}, but it has "
                f"{lengths[row]}; {advice}"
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


def shift_pairs(columns: Columns, encoders: Mapping[str, FieldEncoder]) -> dict[int, str]:
    """Shift word alignments to index the rows as batched, and link the two eos as Marian does."""
    bad: dict[int, str] = {}
    for name, encoder in encoders.items():
        if encoder.field.type != "word_alignment" or name not in columns:
            continue
        sides = [encoders[side] for side in linked_fields(encoders)]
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


def linked_fields(encoders: Mapping[str, FieldEncoder]) -> list[str]:
    """Return the two fields that word alignments link, which are the first two of tokens."""
    tokenized = [name for name, encoder in encoders.items() if encoder.tokenizer]
    plain = [
        name
        for name, encoder in encoders.items()
        if encoder.field.type in (None, "ints") and not encoder.field.follows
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


def _lengths(columns: Columns, encoder: FieldEncoder) -> Ints:
    column = columns[encoder.name]
    if encoder.lazy and not isinstance(column, Ragged) and column.dtype == object:
        return reference_lengths(column)
    return sequence(columns, encoder.name).lengths


def _cover_specials(
    follower: Ragged, encoder: FieldEncoder, leader: Ragged, leading: FieldEncoder
) -> Ragged:
    """Give a follower items for its leader's special tokens, where it lacks them.

    Weights and labels may come for the words alone, or with the eos. A special token gets the
    weight 1, or the encoder's `special_fill`.
    """
    front, back = len(leading.front), len(leading.back)
    short = leader.lengths - follower.lengths
    lacks_both = short == front + back
    if not (front or back) or not short.any():
        return follower
    floats = follower.dtype.kind == "f"
    fill = np.full((1, *follower.item_shape), 1 if floats else encoder.special_fill)
    fill = fill.astype(follower.dtype) if floats else narrowed(fill)
    before = Ragged.tiled(fill, (lacks_both | (short == front)) * front)
    return Ragged.side_by_side([before, follower, Ragged.tiled(fill, lacks_both * back)])
