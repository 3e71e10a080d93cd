"""`[[sources.NAME.join]]`: more columns for a source's records, found by key.

The wanted columns of the joined files are held in memory while a worker prepares the source.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from seqfeed.errors import DataError, JobError
from seqfeed_service.columns.types import Unfit
from seqfeed_service.columns.values import find_unfit, pick_values
from seqfeed_service.formats.paths import names_near, values_at
from seqfeed_service.formats.records import (
    Reading,
    Records,
    Values,
    find_column,
    name_record,
    no_column,
    read_shard,
)
from seqfeed_service.job.schema import Join
from seqfeed_service.job.shards import Shard
from seqfeed_service.prepare.keys import as_keys
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Ints, groups, offsets_of
from seqfeed_service.util.findings import Finding


class JoinTable:
    def __init__(self, join: Join, shards: Sequence[Shard], asked: Reading) -> None:
        self.join = join
        self.path = shards[0].files[0].path
        self.names: list[str] = []
        self.findings: list[Finding] = []
        self._pieces: list[tuple[Shard, Records]] = []
        self._rows: dict[str, int] = {}
        wanted = None if asked.wanted is None else [join.key, *asked.wanted]
        reading = asked._replace(spec=join, wanted=wanted)
        for shard in shards:
            for piece in read_shard(shard, reading):
                self._add(shard, piece.load())
                activity.tick()
        self._starts = offsets_of(np.array([len(each.numbers) for _, each in self._pieces]))

    def find(self, keys: Sequence[str | None]) -> Ints:
        """Return each key's row, or -1."""
        return np.array([self._rows.get(key, -1) for key in keys], np.int64)  # type: ignore[arg-type]

    def shards(self, rows: Ints) -> list[Shard]:
        """Return the shard of each row. Where the row is -1, the shard is an arbitrary one."""
        numbers = np.searchsorted(self._starts, rows, "right") - 1
        return [self._pieces[number][0] for number in numbers.tolist()]

    def columns(self, rows: Ints) -> dict[str, Values]:
        """Return the values of these rows, with None where the row is -1."""
        names = {name: None for _, records in self._pieces for name in records.columns}
        columns: dict[str, list[Any]] = {name: [None] * len(rows) for name in names}
        for number, own in groups(np.searchsorted(self._starts, rows, "right")):
            if number == 0:
                continue
            for name, values in self._pieces[number - 1][1].columns.items():
                picked = pick_values(values, rows[own] - self._starts[number - 1])
                for at, value in zip(own.tolist(), _python(picked), strict=True):
                    columns[name][at] = value
        return dict(columns)

    def _add(self, shard: Shard, records: Records) -> None:
        def fail(row: int, why: str) -> DataError:
            return DataError(f"{name_record(shard, int(records.numbers[row]))}: {why}")

        # Skipping one here would show only later, as a missing key in another file.
        for row in sorted(records.bad):
            raise fail(row, records.bad[row])
        key_path = self.join.key
        if (values := values_at(key_path, records)) is None:
            raise JobError(no_column(key_path, shard, names_near(key_path, records), self.join))
        column = find_column(key_path, records.names) or ""
        records.columns.pop(column, None)
        try:
            keys = as_keys(values).tolist()
        except Unfit as fault:
            row, why = min(find_unfit(as_keys, values, 1).items(), default=(0, str(fault)))
            raise fail(row, f"its key: {why}") from None
        for row, key in enumerate(keys):
            if key in self._rows:
                why = f"the key {key!r} is repeated; a joined file may have each key once"
                raise fail(row, why)
            self._rows[key] = len(self._rows)
        self.names += [name for name in records.names if name not in (column, *self.names)]
        self.findings += records.findings
        self._pieces.append((shard, records))


def _python(values: Values) -> list[Any]:
    """Convert to Python values. Lists of numbers stay arrays, which keeps their dtype."""
    if isinstance(values, list):
        return values
    is_list = pa.types.is_list(values.type) or pa.types.is_large_list(values.type)
    holds_numbers = is_list and pa.types.is_primitive(values.type.value_type)
    if holds_numbers and not values.flatten().null_count:
        return list(values.to_numpy(zero_copy_only=False))
    return list(values.to_pylist())
