"""Gathers an evaluation's loss and outputs from ranks whose batches differ in shape."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqfeed.batch import IGNORED, Batch, stored_order
from seqfeed.errors import Error


@dataclass
class EvalAccumulator:
    loss: float = 0.0  # It is summed over the labels.
    label_count: int = 0
    row_count: int = 0
    # Each real row's sort value from `stored_order`, its prediction and its labels.
    rows: list[tuple[Any, Any, Any]] = field(default_factory=list)

    @staticmethod
    def of(accumulators: Iterable["EvalAccumulator"]) -> "EvalAccumulator":
        total = EvalAccumulator()
        for each in accumulators:
            total.loss += each.loss
            total.label_count += each.label_count
            total.row_count += each.row_count
            total.rows += each.rows
        return total

    def add(
        self, batch: Batch, label_count: int, mean_loss: Any, predictions: Any, labels: Any
    ) -> None:
        """Count one batch. `predictions` and `labels` are arrays, tuples of them, or None."""
        if mean_loss is not None and label_count:
            self.loss += float(mean_loss) * label_count
            self.label_count += label_count
        order = stored_order(batch)
        self.row_count += len(order)
        if predictions is not None:
            predicted, wanted = _rows(predictions, batch.size), _rows(labels, batch.size)
            self.rows += [(value, predicted[row], wanted[row]) for row, value in order.items()]

    def outputs(self) -> tuple[Any, Any]:
        """Return the real rows' predictions and labels, in stored order and padded with -100."""
        rows = sorted(self.rows, key=lambda row: row[0])
        return _stack([row[1] for row in rows]), _stack([row[2] for row in rows])


def _rows(outputs: Any, size: int) -> list[Any]:
    if outputs is None:
        return [None] * size
    if isinstance(outputs, tuple):
        return list(zip(*(_rows(each, size) for each in outputs), strict=True))
    if not isinstance(outputs, np.ndarray) or outputs.shape[:1] != (size,):
        raise Error(
            "predictions need one output a row, and this model's are padding-free or no tensors; "
            "set prediction_loss_only, or choose among them in preprocess_logits_for_metrics"
        )
    return list(outputs)


def _stack(rows: list[Any]) -> Any:
    if not rows or rows[0] is None:
        return None
    if isinstance(rows[0], tuple):
        return tuple(_stack(list(column)) for column in zip(*rows, strict=True))
    shape = [max(sizes) for sizes in zip(*(row.shape for row in rows), strict=True)]
    stacked = np.full((len(rows), *shape), IGNORED, rows[0].dtype)
    for number, row in enumerate(rows):
        stacked[number, ...][tuple(slice(size) for size in row.shape)] = row
    return stacked
