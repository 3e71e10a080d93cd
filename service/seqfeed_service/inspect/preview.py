"""`seqfeed peek`: a batch as a person would like to read it."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from seqfeed.batch import Batch
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.inspect.cells import decoded, is_tokens, numbers
from seqfeed_service.inspect.output import one_line
from seqfeed_service.inspect.view import View
from seqfeed_service.util.arrays import Array, Mask, run_offsets

_BAR_WIDTH = 12
_CHARACTERS_SHOWN = 120
_ITEMS_SHOWN = 16
_SEGMENTS_SHOWN = 4
_RUNS_SHOWN, _RUN_END_SHOWN = 5, 36


class Preview:
    def __init__(self, view: View, rows: int, *, ids: bool, full: bool) -> None:
        self._view = view
        self._rows = rows
        self._ids = ids
        self._full = full

    def lines(self, batch: Batch) -> Iterator[str]:
        filler = ", a filler that carries no loss" if batch.filler else ""
        phase = f", phase {one_line(batch.phase)}" if batch.phase else ""
        yield f"epoch {batch.epoch}, step {batch.step}{phase}: {batch.size} rows{filler}"
        cells = {field: self._view.cells(batch, field) for field in batch}
        labels = {field: one_line(field).ljust(max(map(len, batch))) for field in batch}
        trained = {field: self._view.trained(batch, field) for field in batch}
        for field, label in labels.items():
            outline = self._outline(batch, field, cells[field] is not None)
            if (mask := trained[field]) is not None:
                share = mask.sum() / max(batch.lengths[field].sum(), 1)
                outline += f", {share:.1%} of the tokens ⟦trained⟧"
            yield f"  {label}  {outline}"
        # The rows shown are spread over the batch, since its last ones have the most padding.
        shown = np.linspace(0, batch.size - 1, min(self._rows, batch.size)).round().astype(int)
        for row in shown.tolist():
            yield f"  row {row}: {_origin(batch, row)}"
            yield from self._records(batch, row)
            for field, values in cells.items():
                if values is not None and (source := batch.sources[row]):
                    encoder, mask = self._view.encoder(source, field), trained[field]
                    text = (
                        self._text(values[row], encoder)
                        if mask is None
                        else self._marked(values[row], mask[row], encoder)
                    )
                    if self._view.is_padded(batch, field):
                        text = _with_padding(text, len(values[row]), batch[field].shape[1])
                    yield f"    {labels[field]}  {text}"
        yield ""

    def _records(self, batch: Batch, row: int) -> Iterator[str]:
        segments = batch.segments[row] if batch.ids[row] >= 0 else []
        for source, example, _, _ in segments if self._full else segments[:_SEGMENTS_SHOWN]:
            assert source
            yield f"    from {one_line(self._view.locate(source, example))}"

    def _outline(self, batch: Batch, field: str, by_row: bool) -> str:
        value = batch[field]
        if not isinstance(value, np.ndarray):
            return "list" if by_row else self._cropped(repr(value))
        outline = f"{value.dtype} {list(value.shape)}"
        if self._view.is_padded(batch, field) and value.size:
            real = batch.lengths[field].sum() / (value.shape[0] * value.shape[1])
            outline += f", {1 - real:.1%} padding"
        return outline

    def _text(self, value: Any, encoder: FieldEncoder) -> str:
        if is_tokens(value, encoder) and not self._ids:
            has_bos, text, has_eos = decoded(value, encoder)
            return "<bos>" * has_bos + self._cropped(text) + "<eos>" * has_eos
        if isinstance(value, bytes):
            return f"{len(value):,} bytes: {self._cropped(repr(value))}"
        if not isinstance(value, np.ndarray):
            return self._cropped(str(value))
        if self._full or value.size <= _ITEMS_SHOWN:
            return numbers(value, encoder)
        if value.dtype.kind != "f":
            return self._cropped(numbers(value[:_CHARACTERS_SHOWN], encoder))
        with np.errstate(all="ignore"):
            mean = value.mean(dtype=np.float64)
        return f"from {value.min():.4g} to {value.max():.4g}, mean {mean:.4g}"

    def _marked(self, tokens: Array, is_trained: Mask, encoder: FieldEncoder) -> str:
        """Show each run of tokens by its ends, since mistakes in a mask lie where runs meet."""
        assert encoder.tokenizer
        edges, shown = run_offsets(is_trained[: len(tokens)]).tolist(), []
        for start, stop in pairwise(edges if self._full else edges[: _RUNS_SHOWN + 1]):
            own = tokens[start:stop]
            text = numbers(own, encoder) if self._ids else encoder.tokenizer.decode(own.tolist())
            if not self._full and len(text) > 2 * _RUN_END_SHOWN + 1:
                text = f"{text[:_RUN_END_SHOWN]}…{text[-_RUN_END_SHOWN:]}"
            shown.append(f"⟦{text}⟧" if is_trained[start] else text)
        return one_line((" " * self._ids).join(shown)) + "…" * (len(shown) < len(edges) - 1)

    def _cropped(self, text: str) -> str:
        if self._full or len(text) <= _CHARACTERS_SHOWN:
            return one_line(text)
        return one_line(text[:_CHARACTERS_SHOWN]) + "…"


def _with_padding(text: str, length: int, width: int) -> str:
    filled = _BAR_WIDTH * length // max(width, 1)
    padding = f" <pad>*{width - length}" if length < width else ""
    bar = "█" * filled + "░" * (_BAR_WIDTH - filled)
    return f"{bar} {length:>{len(str(width))}}/{width}  {text}{padding}"


def _origin(batch: Batch, row: int) -> str:
    if batch.ids[row] < 0:
        return "no example"
    names = [f"{segment.source} #{segment.id}" for segment in batch.segments[row]]
    more = f" + {len(names) - _SEGMENTS_SHOWN} more" if len(names) > _SEGMENTS_SHOWN else ""
    key = "" if batch.example_keys[row] is None else f" ({batch.example_keys[row]})"
    return one_line(" + ".join(names[:_SEGMENTS_SHOWN]) + more + key)
