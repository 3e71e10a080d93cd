"""`seqfeed cat`: the stream's rows as TSV."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from seqfeed.batch import Batch
from seqfeed.errors import Error
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.inspect.cells import decoded, hidden_in_front, is_tokens, numbers
from seqfeed_service.inspect.output import one_line
from seqfeed_service.inspect.view import View
from seqfeed_service.util.arrays import Array
from seqfeed_service.util.messages import hint


class TsvWriter:
    def __init__(self, view: View, fields: Sequence[str], *, ids: bool, terminal: bool) -> None:
        """Write these fields, or those of the first batch if `fields` is empty."""
        self._view = view
        self._fields = list(fields)
        self._ids = ids
        self._escape = one_line if terminal else _one_cell

    def header(self, batch: Batch) -> str:
        return "\t".join(map(self._escape, self._fields_of(batch))) + "\n"

    def lines(self, batch: Batch) -> list[str]:
        """Return a line for each row that holds an example."""
        real = np.flatnonzero(batch.ids >= 0).tolist()
        columns = [self._column(batch, field, real) for field in self._fields_of(batch)]
        return ["\t".join(cells) + "\n" for cells in zip(*columns, strict=True)]

    def _fields_of(self, batch: Batch) -> list[str]:
        self._fields = self._fields or list(batch)
        if lacking := [field for field in self._fields if field not in batch]:
            raise Error(f"the batches have no field {lacking[0]!r}; {hint(lacking[0], batch)}")
        return self._fields

    def _column(self, batch: Batch, field: str, rows: list[int]) -> list[str]:
        values = self._view.cells(batch, field)
        if values is None:
            raise Error(f"field {field!r} is not one value a row; name the others with --field")
        encoder, sources = self._view.encoder, batch.sources
        for row in rows if not self._ids else ():
            if encoder(source := sources[row] or "", field).field.type == "word_alignment":
                values[row] = self._as_written(values[row], batch, row, source)
        try:
            return [self._cell(values[row], encoder(sources[row] or "", field)) for row in rows]
        except UnicodeDecodeError:
            raise Error(
                f"field {field!r} holds bytes that are not text; name the others with --field"
            ) from None

    def _as_written(self, pairs: Array, batch: Batch, row: int, source: str) -> Array:
        """Shift pairs to count only the tokens that the text shows, so no bos, eos or prefix."""
        pairs = pairs.astype(np.int64)
        for side, encoder in enumerate(self._view.linked_encoders(source)):
            if encoder.tokenizer and encoder.name in batch.lengths:
                length = int(batch.lengths[encoder.name][row])
                pairs = pairs[pairs[:, side] < length - len(encoder.back)]
            pairs[:, side] -= hidden_in_front(encoder)
            pairs = pairs[pairs[:, side] >= 0]
        return pairs

    def _cell(self, value: Any, encoder: FieldEncoder) -> str:
        if is_tokens(value, encoder) and not self._ids:
            return self._escape(decoded(value, encoder)[1])
        if isinstance(value, np.ndarray):
            return numbers(value, encoder)
        return self._escape(value.decode() if isinstance(value, bytes) else str(value))


def _one_cell(text: str) -> str:
    """Escape only what would end a cell or a line, since the rest is a trainer's data."""
    return text.replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r")
