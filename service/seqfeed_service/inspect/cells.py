"""One row's value of one field, as text."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from seqfeed.batch import Batch
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.util.arrays import Array


class JobFields:
    """The fields of all of a job's sources, which say what a batch's values mean."""

    def __init__(self, sources: Iterable[SourceFields]) -> None:
        self.by_source = {fields.config.name: fields for fields in sources}
        self._encoders: dict[tuple[str, str], FieldEncoder] = {}

    def encoder(self, source: str, field: str) -> FieldEncoder:
        if (source, field) not in self._encoders:
            self._encoders[source, field] = self.by_source[source].encoder(field)
        return self._encoders[source, field]

    def is_padded(self, batch: Batch, field: str) -> bool:
        """Tell whether `batch.lengths` describes the field.

        A collate function may make anything.
        """
        config = self.by_source[next(each for each in batch.sources if each)].config
        return field in batch.lengths and field in batch and not config.collate

    def cells(self, batch: Batch, field: str) -> list[Any] | None:
        """Return each row's value without padding, or None if the field has not one a row."""
        values = batch[field]
        if self.is_padded(batch, field):
            lengths = batch.lengths[field].tolist()
            return [row[:length] for row, length in zip(values, lengths, strict=True)]
        has_rows = isinstance(values, list) or (isinstance(values, np.ndarray) and values.ndim)
        return list(values) if has_rows and len(values) == batch.size else None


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


def numbers(items: Array, encoder: FieldEncoder) -> str:
    """Join items with spaces, as `type = "ints"` reads them, and an item's numbers with commas."""
    if items.dtype.kind == "b":
        items = items.astype(np.uint8)
    if items.ndim <= 1:
        # NumPy's floats print the shortest text that reads back the same at their own precision.
        return " ".join(map(str, items if items.dtype.kind == "f" else items.tolist()))
    joint = "-" if encoder.field.type == "word_alignment" else ","
    return " ".join(joint.join(map(str, item.reshape(-1))) for item in items)
