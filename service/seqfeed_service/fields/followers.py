"""Fields that follow another, with one item for every few of its items."""

from collections.abc import Mapping

import numpy as np

from seqfeed_service.columns.column import Columns
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.fields.alignment import sequence
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.fields.lazy import reference_lengths, with_lengths
from seqfeed_service.job.chat import LOSS_MASK
from seqfeed_service.util.arrays import Ints, narrowed


def align_followers(columns: Columns, encoders: Mapping[str, FieldEncoder]) -> dict[int, str]:
    """Make each followed field exactly `stride` times as long as its followers, in place.

    Return the rows that cannot be mended, each with the reason.
    """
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
