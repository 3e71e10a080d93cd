"""One row's value of one field, as text."""

from functools import cache
from typing import Any

import numpy as np

from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.util.arrays import Array


def is_tokens(value: Any, encoder: FieldEncoder) -> bool:
    is_ids = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "iu"
    return is_ids and encoder.tokenizer is not None


def decoded(tokens: Array, encoder: FieldEncoder) -> tuple[bool, str, bool]:
    """Return whether the row starts with its bos, its text, and whether it ends with its eos."""
    assert encoder.tokenizer
    ids: list[int] = tokens.tolist()
    has_eos = bool(encoder.back) and ids[-1:] == encoder.back
    ids = ids[:-1] if has_eos else ids
    has_bos = encoder.field.bos is not False and ids[:1] == encoder.front[:1]
    return has_bos, encoder.tokenizer.decode(ids[has_bos:]), has_eos


@cache
def hidden_in_front(encoder: FieldEncoder) -> int:
    """Count the field's bos and prefix tokens for which `decoded` writes nothing."""
    if not encoder.tokenizer:
        return 0
    has_bos = encoder.field.bos is not False
    return has_bos + sum(not encoder.tokenizer.decode([id_]) for id_ in encoder.front[has_bos:])


def numbers(items: Array, encoder: FieldEncoder) -> str:
    """Join items with spaces, as `type = "ints"` reads them, and an item's numbers with commas."""
    if items.dtype.kind == "b":
        items = items.astype(np.uint8)
    if items.ndim <= 1:
        # NumPy's floats print the shortest text that reads back the same at their own precision.
        return " ".join(map(str, items if items.dtype.kind == "f" else items.tolist()))
    joint = "-" if encoder.field.type == "word_alignment" else ","
    return " ".join(joint.join(map(str, item.reshape(-1))) for item in items)
