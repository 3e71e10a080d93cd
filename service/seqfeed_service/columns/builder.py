"""Takes a function's results apart by field."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from seqfeed_service.columns.column import Column, objects
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import Example
from seqfeed_service.util.arrays import Ints

Run = Ragged | list[Any]


class ColumnBuilder:
    """Gathers the examples that a function returns, and gives their values field by field.

    Plain arrays are joined as they come, so that a window never holds an object for each.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.kept: list[int] = []  # The numbers of the results that were not None.
        self._count = 0
        self._runs: dict[str, list[Run]] = {name: [] for name in names}

    def add(self, results: Sequence[Example | None]) -> None:
        examples = [each for each in results if each is not None]
        self.kept += [at for at, each in enumerate(results, self._count) if each is not None]
        self._count += len(results)
        for name, runs in self._runs.items() if examples else ():
            runs.append(_joined([each.get(name) for each in examples]))

    def columns(self) -> dict[str, Run]:
        """Return each field's value in each kept result, with None where a result lacked it."""
        return {name: self.values(name) for name in self._runs}

    def values(self, name: str) -> Run:
        runs = self._runs[name]
        raggeds = [run for run in runs if isinstance(run, Ragged)]
        if runs and len(raggeds) == len(runs) and len({run.dtype for run in raggeds}) == 1:
            items = np.concatenate([run.flat() for run in raggeds])
            return Ragged.of(items, np.concatenate([run.lengths for run in raggeds]))
        return [each for run in runs for each in (run.rows() if isinstance(run, Ragged) else run)]


def with_others(made: Run, others: Column, dtype: str, order: Ints) -> Run:
    """Put a field's values in rows that no function was called on behind `made`, and reorder all.

    Those rows come out as if a function had been given them, and had returned them as they were.
    """
    if not isinstance(others, Ragged):
        values: list[Any] = made.rows() if isinstance(made, Ragged) else made
        return list(objects(values + others.tolist()).take(order).tolist())
    others = others.astype(np.dtype(dtype or others.dtype))
    if not len(made):
        return others
    if not isinstance(made, Ragged):
        made = Ragged.of(np.concatenate(made), np.fromiter(map(len, made), np.int64, len(made)))
    return Ragged.concat([made, others]).take(order)


def _joined(values: list[Any]) -> Run:
    """Join arrays only where that loses nothing, since later results may be of other kinds."""
    if set(map(type, values)) != {np.ndarray} or set(map(attrgetter("ndim"), values)) != {1}:
        return values
    dtype, *others = set(map(attrgetter("dtype"), values))
    if others or dtype.kind not in "biuf":
        return values
    return Ragged.of(np.concatenate(values), np.fromiter(map(len, values), np.int64, len(values)))
