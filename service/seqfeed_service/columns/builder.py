"""Takes a function's results apart by field."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from seqfeed_service.columns.column import Columns, objects
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import Example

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

    def columns(self) -> Columns:
        """Return the fields that any kept result has, with None where one lacked it."""
        made = {name: self.values(name) for name in self._runs}
        return {
            name: own if isinstance(own, Ragged) else objects(own)
            for name, own in made.items()
            if isinstance(own, Ragged) or any(each is not None for each in own)
        }

    def values(self, name: str) -> Run:
        runs = self._runs[name]
        raggeds = [run for run in runs if isinstance(run, Ragged)]
        if len(raggeds) == len(runs) and len({(r.dtype, r.item_shape) for r in raggeds}) == 1:
            items = np.concatenate([run.flat() for run in raggeds])
            return Ragged.of(items, np.concatenate([run.lengths for run in raggeds]))
        return [each for run in runs for each in (run.rows() if isinstance(run, Ragged) else run)]


def _joined(values: list[Any]) -> Run:
    """Join arrays only where that loses nothing, since later results may be of other kinds."""
    if set(map(type, values)) != {np.ndarray}:
        return values
    (dtype, ndim), *others = set(map(attrgetter("dtype", "ndim"), values))
    shapes = {each.shape[1:] for each in values} if ndim > 1 else {()}
    if others or not ndim or dtype.kind not in "biuf" or len(shapes) > 1 or 0 in shapes.pop():
        return values
    return Ragged.of(np.concatenate(values), np.fromiter(map(len, values), np.int64, len(values)))
