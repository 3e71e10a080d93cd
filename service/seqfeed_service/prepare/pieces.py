"""A piece of records on its way into a block: where it was read, and what has become of it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from seqfeed_service.columns.column import Columns
from seqfeed_service.columns.types import ColumnType, Unfit
from seqfeed_service.columns.values import find_unfit
from seqfeed_service.formats.records import Piece
from seqfeed_service.job.shards import Shard
from seqfeed_service.util.arrays import Array, Ints, Mask
from seqfeed_service.util.findings import Finding


@dataclass(frozen=True)
class Located:
    piece: Piece
    shard: Shard
    shard_fingerprint: bytes
    first_in_shard: int  # So many records of its shard come before it.
    first_in_unit: int
    first_id_of_unit: int | None = None  # It is counted only for functions that ask for an id.


@dataclass
class Preprocessed:
    """A piece's results, to which each stage adds. Rows count from the piece's first record."""

    located: Located
    rows: Ints  # These records are still in.
    columns: Columns = field(default_factory=dict)
    online: dict[str, Array] = field(default_factory=dict)  # The text of online fields.
    # What the columns that hold a lazy field's references decode to.
    lazy_types: dict[str, ColumnType] = field(default_factory=dict)
    # For a lazy field's column that came from a join, the shard that each row's value is from.
    joined: dict[str, list[Shard]] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)
    bad: dict[int, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    split_hashes: Array = field(default_factory=lambda: np.zeros(0, np.uint32))
    record_hashes: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    uses_folders: bool = False

    def leave_out(self, bad: dict[int, str]) -> None:
        self.bad |= bad
        self.rows = np.setdiff1d(self.rows, list(bad)) if bad else self.rows

    def keep_if(self, test: Callable[[Ints], Mask], key: str, reason: str, limit: int) -> None:
        """Drop the rows that fail a test, for that reason. Those on which it raises Unfit are bad.

        `key` names the test in the job file. The search for bad rows stops at `limit` of them.
        """
        try:
            is_kept = test(self.rows)
        except Unfit:
            unfit = find_unfit(test, self.rows, limit)
            self.leave_out({int(self.rows[at]): f"{key}: {why}" for at, why in unfit.items()})
            if len(unfit) >= limit or not len(self.rows):
                self.rows = self.rows[:0]
                return
            is_kept = test(self.rows)
        self.dropped[reason] += int((~is_kept).sum())
        self.rows = self.rows[is_kept]

    def holder(self, column: str, row: int) -> str:
        """Return the file that a value was read from."""
        shard = self.joined[column][row] if column in self.joined else self.located.shard
        return shard.files[0].path
