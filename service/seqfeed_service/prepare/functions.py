"""Runs a source's `[[prepare]]` functions on a piece of records.

A function's draws are seeded by its record's number in the shard and by that shard's content. So
a block depends neither on the job's seed nor on the files before it, unless a function asks for
`context.id`. Then `IdNeeded` tells the unit to count the records before it, and to try again.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from seqfeed_service.columns.types import Example
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.files.listing import files_named_in, stamps_of
from seqfeed_service.formats.payload import Payload
from seqfeed_service.formats.records import Records, as_list, find_column, is_among, name_record
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.prepare.pieces import Preprocessed
from seqfeed_service.transforms.functions import Raised, Subjects, UserFunction, contexts
from seqfeed_service.util.findings import Finding

_RECORDS_AT_ONCE = 1024
_LEFT_OUT = (
    "a [[prepare]] function leaves the column {subject!r} out of {found:,} records, so their whole "
    "files are used; return it with the record, or set that key of the field to false"
)


class IdNeeded(BaseException):
    """A function asked for an id that is not yet counted. `except Exception` lets this through."""


class PrepareFunctions:
    def __init__(self, resolved: ResolvedJob, fields: SourceFields) -> None:
        self._fields = fields
        calls, folders = fields.config.prepare, resolved.folders
        self.files_in_args = list(files_named_in([each.args for _, each in calls], folders))
        inputs = [file for number, _ in calls for file in resolved.dependencies[number]]
        inputs += self.files_in_args
        version = stamps_of(inputs, resolved.run) if inputs else None
        self.by_number = {
            number: UserFunction(each.call, folders, each.args, version=version)
            for number, each in calls
        }

    def __bool__(self) -> bool:
        return bool(self.by_number)

    def run(self, records: Records, done: Preprocessed, limit: int) -> Records:
        """Return the records as the functions leave them. It stops after `limit` bad rows."""
        lists = {name: as_list(values) for name, values in records.columns.items()}
        found = (find_column(each.column, list(lists)) for each in self._fields.lazy.values())
        lazy_columns = list(filter(None, found))
        at_once = 1 if lazy_columns else _RECORDS_AT_ONCE  # A lazy field's values are large.
        results: dict[int, Example] = {}
        for first in range(0, len(done.rows), at_once):
            if len(done.bad) >= limit:
                break
            rows = done.rows[first : first + at_once].tolist()
            given = [{name: values[row] for name, values in lists.items()} for row in rows]
            payloads = {n: given[0][n] for n in lazy_columns if isinstance(given[0][n], Payload)}
            read = {n: each.read(done.holder(n, rows[0])) for n, each in payloads.items()}
            given[0] |= read
            for row, result in zip(rows, self._call(given, rows, records, done), strict=True):
                if result is not None:
                    # What the functions passed on as it was need not be copied to the cache.
                    unchanged = {n: payloads[n] for n in read if result.get(n) is read[n]}
                    results[row] = result | unchanged
                elif row not in done.bad:
                    done.dropped["by a prepare function"] += 1
        done.rows = np.array(list(results), np.int64)
        done.findings += self._left_out(lists, results)
        names = list({str(name): None for result in results.values() for name in result})
        every = [results.get(row, {}) for row in range(len(records.numbers))]
        columns = {name: [result.get(name) for result in every] for name in names}
        return records._replace(columns=columns, names=names)

    def _left_out(
        self, given: dict[str, list[Any]], results: dict[int, Example]
    ) -> Iterator[Finding]:
        """Count records that lost a column which says what part of a file a lazy field takes."""
        for lazy in self._fields.lazy.values():
            for wanted in lazy.other_columns(list(given)).values():
                if column := find_column(wanted, list(given)):
                    had = (each for row, each in results.items() if given[column][row] is not None)
                    yield Finding(_LEFT_OUT, column, sum(not is_among(column, [*r]) for r in had))

    def _call(
        self, given: Sequence[Example | None], rows: list[int], records: Records, done: Preprocessed
    ) -> Sequence[Example | None]:
        located, source = done.located, self._fields.config.name
        subjects = Subjects(name_record(located.shard, ""), records.numbers[rows].tolist())
        lacked_id = False

        def id_of(row: int) -> int:
            nonlocal lacked_id
            if located.first_id_of_unit is None:
                lacked_id = True
                raise IdNeeded
            return located.first_id_of_unit + located.first_in_unit + row

        def blame(at: int, fault: Raised) -> None:
            done.bad[rows[at]] = f"source {source!r}, example {id_of(rows[at])}: {fault}"

        for number, function in self.by_number.items():
            seeds = ((located.shard_fingerprint, located.first_in_shard + r, number) for r in rows)
            ids = (partial(id_of, row) for row in rows)
            own = contexts(self._fields, ids, [0] * len(rows), seeds)
            given = function.on_each(given, own, subjects, blame)
            if lacked_id:  # A bare `except` in the function has caught it.
                raise IdNeeded
        return given
