"""One row's value of one field, as text."""

from functools import cache
from typing import Any

import numpy as np

from seqfeed_service.basics.arrays import Array
from seqfeed_service.fields.coder import Coder


def is_tokens(value: Any, coder: Coder) -> bool:
    is_ids = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "iu"
    return is_ids and coder.tokenizer is not None


def decoded(tokens: Array, coder: Coder) -> tuple[bool, str, bool]:
    """Whether the row starts with the field's bos, its text, and whether it ends with its eos."""
    assert coder.tokenizer
    ids: list[int] = tokens.tolist()
    has_eos = bool(coder.back) and ids[-1:] == coder.back
    ids = ids[:-1] if has_eos else ids
    has_bos = coder.field.bos is not False and ids[:1] == coder.front[:1]
    return has_bos, coder.tokenizer.decode(ids[has_bos:]), has_eos


@cache
def hidden_in_front(coder: Coder) -> int:
    """How many of the field's bos and prefix tokens `decoded` writes nothing for."""
    if not coder.tokenizer:
        return 0
    has_bos = coder.field.bos is not False
    return has_bos + sum(not coder.tokenizer.decode([id_]) for id_ in coder.front[has_bos:])


def numbers(items: Array, coder: Coder) -> str:
    """Items apart by spaces, as `type = "ints"` reads them; an item's own numbers by commas."""
    if items.dtype.kind == "b":
        items = items.astype(np.uint8)
    if items.ndim <= 1:
        # NumPy's floats print the shortest text that reads back the same at their own precision.
        return " ".join(map(str, items if items.dtype.kind == "f" else items.tolist()))
    joint = "-" if coder.field.type == "word_alignment" else ","
    return " ".join(joint.join(map(str, item.reshape(-1))) for item in items)
