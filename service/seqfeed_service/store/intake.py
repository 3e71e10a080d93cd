"""From a piece of raw records to a source's fields: joins, `[[prepare]]` functions, tokenizing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from seqfeed.errors import JobError
from seqfeed_service.basics.arrays import Array, Ints
from seqfeed_service.basics.findings import Finding
from seqfeed_service.fields.audio.times import Times, time_columns, unused_offsets
from seqfeed_service.fields.bad_records import BadRecords
from seqfeed_service.fields.columns import KEY, Columns, Unfit, objects
from seqfeed_service.fields.context import contexts
from seqfeed_service.fields.functions import Example, Raised, Subjects, UserFunction
from seqfeed_service.fields.source import Convert, SourceFields
from seqfeed_service.fields.token_checks import token_findings
from seqfeed_service.fields.values import as_arrow, as_text, pick_values
from seqfeed_service.formats.partitions import partition_values, with_partitions
from seqfeed_service.formats.payload import Payload
from seqfeed_service.formats.records import (
    Piece,
    Reading,
    Records,
    Values,
    find_column,
    is_among,
    no_column,
    place,
)
from seqfeed_service.job.files import files_named_in, stamps_of
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.job.shards import Shard
from seqfeed_service.store.audio import Cell, ClipMaker, is_path
from seqfeed_service.store.joins import JoinTable
from seqfeed_service.store.keys import as_keys
from seqfeed_service.store.split import column_hashes, example_hashes

_RUN_RECORDS = 1024


@dataclass(frozen=True)
class Located:
    piece: Piece
    shard: Shard
    shard_digest: bytes
    first_in_shard: int
    first_in_unit: int
    first_id_of_unit: int | None = None  # It is counted only for functions that ask for an id.


class IdNeeded(BaseException):
    """A function asked for an example's id. It is no Exception, so that it passes through."""


@dataclass
class Taken:
    """What became of a piece."""

    rows: Ints  # The records that are still in.
    columns: Columns = field(default_factory=dict)
    online: dict[str, Array] = field(default_factory=dict)  # The text of online fields.
    clips: dict[str, Array] = field(default_factory=dict)  # Those of `columns` that are audio.
    joined: dict[str, list[Shard]] = field(default_factory=dict)  # Where joined audio was read.
    dropped: Counter[str] = field(default_factory=Counter)
    bad: dict[int, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    split_hashes: Array = field(default_factory=lambda: np.zeros(0, np.uint32))
    uses_folders: bool = False

    def leave_out(self, bad: dict[int, str]) -> None:
        self.bad |= bad
        self.rows = np.setdiff1d(self.rows, list(bad)) if bad else self.rows


class Intake:
    def __init__(self, resolved: Resolved, fields: SourceFields) -> None:
        self.fields = fields
        self.scope = scope = fields.scope
        self.first_shard = next((s for s in resolved.shards[scope.name] if s.size), None)
        self._join_shards = resolved.joins[scope.name]
        self.files_in_args = list(
            files_named_in([f.args for _, f in scope.prepare], resolved.folders)
        )
        inputs = [file for number, _ in scope.prepare for file in resolved.dependencies[number]]
        inputs += self.files_in_args
        version = stamps_of(inputs, resolved.run) if inputs else None
        self.functions = [
            (number, UserFunction(each.call, resolved.folders, each.args, version=version))
            for number, each in scope.prepare
        ]
        self._asked = wanted = self._wanted(None)
        # A column that some other field takes too must be read after all.
        others = [coder.column for name, coder in fields.coders.items() if name not in scope.audio]
        self._audio = [fields.coders[name].column for name in scope.audio]
        others += scope.source.split_columns
        by_range = [column for column in self._audio if not find_column(column, others)]
        self.reading = Reading(
            scope.source, wanted if scope.fields and not scope.prepare else None, by_range
        )
        self.holder_numbers: dict[str, int] = {}  # By path: what a Clip calls each file.
        self._clip_makers = {name: ClipMaker(scope, name) for name in scope.audio}
        self._late_allowed = scope.may_add_fields

    def take(self, located: Located, errors: BadRecords) -> Taken:
        records = located.piece.load()
        taken = Taken(np.arange(located.piece.records), findings=list(records.findings))
        taken.leave_out(records.bad)
        if self.scope.source.join and len(taken.rows):
            records = self._join(located, records, taken)
        records = self._add_folder_columns(located, records, taken, self._asked)
        if self.functions:
            records = self._call_functions(located, records, taken, errors.room)
        if len(taken.rows):
            self._make_fields(located, records, taken, errors.room)
        numbers, shard = records.numbers, located.shard
        errors.add(
            [f"{place(shard, int(numbers[row]))}: {taken.bad[row]}" for row in sorted(taken.bad)]
        )
        return taken

    def folder_columns(self, shard: Shard) -> dict[str, str | None]:
        """What the folders above a shard say of the columns that the job asks for."""
        return partition_values(shard.files[0].path, self._asked)

    def release(self) -> None:
        """Free the joined tables."""
        self.__dict__.pop("_joins", None)

    @cached_property
    def _joins(self) -> list[JoinTable]:
        joins = zip(self.scope.source.join, self._join_shards, strict=True)
        return [JoinTable(join, shards, self.reading) for join, shards in joins]

    def _add_folder_columns(
        self, located: Located, records: Records, taken: Taken, wanted: Sequence[str]
    ) -> Records:
        more = with_partitions(records, partition_values(located.shard.files[0].path, wanted))
        # A function may supply such a column itself, and then its saved states must stay valid.
        taken.uses_folders |= len(more.names) > len(records.names) and not self.functions
        return more

    def _join(self, located: Located, records: Records, taken: Taken) -> Records:
        assert self.scope.source.key
        records = self._add_folder_columns(located, records, taken, [self.scope.source.key])
        values = {KEY: (self._values(self.scope.source.key, located, records), as_keys)}
        made = self.fields.make(values, taken.rows, len(taken.rows) + 1, raw=False)
        taken.leave_out(made.bad)
        keys = np.full(located.piece.records, None, object)
        keys[made.rows] = made.columns.get(KEY, [])
        columns, names = dict(records.columns), list(records.names)
        for table in self._joins:
            if located.shard == self.first_shard and located.first_in_shard == 0:
                taken.findings += table.findings  # They are of the whole table, so they count once.
            found = table.find(keys.tolist())
            lacking = taken.rows[found[taken.rows] < 0]
            if table.join.missing == "drop":
                taken.dropped["no partner in a join"] += len(lacking)
                taken.rows = np.setdiff1d(taken.rows, lacking)
            else:
                why = f'is not in {table.path}; add it, or set missing = "drop" on the join'
                taken.leave_out({row: f"its key {keys[row]!r} {why}" for row in lacking.tolist()})
            joined = table.columns(found)
            # NeMo's `duration` is read in any case, but needed only beside an `offset`.
            needed = self._wanted([*names, *table.names]) if self.reading.wanted else list(joined)
            if both := [name for name in joined if name in columns and is_among(name, needed)]:
                raise JobError(f"the column {both[0]!r} is in {table.path} and in what it joins")
            for name in self._audio_columns(list(joined)):
                taken.joined[name] = table.shards(found)
            columns, names = columns | joined, names + table.names
        return records._replace(columns=columns, names=names)

    def _wanted(self, names: Sequence[str] | None) -> list[str]:
        """The columns to take from files that have `names`, or that may have any."""
        scope, coders = self.scope, self.fields.coders
        wanted = [coder.column for coder in coders.values()]
        for name in scope.audio:
            wanted += time_columns(coders[name].column, scope.fields[name], names).values()
        return (
            wanted + scope.source.split_columns + ([scope.source.key] if scope.source.key else [])
        )

    def _call_functions(
        self, located: Located, records: Records, taken: Taken, limit: int
    ) -> Records:
        lists = {
            name: values if isinstance(values, list) else values.to_pylist()
            for name, values in records.columns.items()
        }
        results: dict[int, Example] = {}
        audio = self._audio_columns(list(lists))
        run = 1 if audio else _RUN_RECORDS  # Clips are large.
        for first in range(0, len(taken.rows), run):
            if len(taken.bad) >= limit:
                break
            rows = taken.rows[first : first + run].tolist()
            given = [{name: values[row] for name, values in lists.items()} for row in rows]
            payloads = {n: given[0][n] for n in audio if isinstance(given[0][n], Payload)}
            read = {
                name: payload.read(self._holder(name, rows[0], located, taken))
                for name, payload in payloads.items()
            }
            given[0] |= read
            made = self._call_on(given, rows, located, records, taken)
            for row, result in zip(rows, made, strict=True):
                if result is not None:
                    # Audio that the functions passed on as it was need not be copied to the cache.
                    results[row] = result | {
                        n: payloads[n] for n in read if result.get(n) is read[n]
                    }
                elif row not in taken.bad:
                    taken.dropped["by a prepare function"] += 1
        taken.rows = np.array(list(results), np.int64)
        names = list({str(name): None for result in results.values() for name in result})
        every = [results.get(row, {}) for row in range(located.piece.records)]
        columns = {name: [result.get(name) for result in every] for name in names}
        return records._replace(columns=columns, names=names)

    def _call_on(
        self,
        examples: Sequence[Example | None],
        rows: list[int],
        located: Located,
        records: Records,
        taken: Taken,
    ) -> Sequence[Example | None]:
        subjects = Subjects(place(located.shard, ""), records.numbers[rows].tolist())
        lacked_id = False

        def id_of(row: int) -> int:
            nonlocal lacked_id
            if located.first_id_of_unit is None:
                lacked_id = True
                raise IdNeeded
            return located.first_id_of_unit + located.first_in_unit + row

        def blame(at: int, fault: Raised) -> None:
            taken.bad[rows[at]] = f"source {self.scope.name!r}, example {id_of(rows[at])}: {fault}"

        for number, function in self.functions:
            seeds = ((located.shard_digest, located.first_in_shard + row, number) for row in rows)
            own = contexts(
                self.fields, (partial(id_of, row) for row in rows), [0] * len(rows), seeds
            )
            examples = function.on_each(examples, own, subjects, blame)
            if lacked_id:  # A bare `except` in the function has caught it.
                raise IdNeeded
        return examples

    def _make_fields(self, located: Located, records: Records, taken: Taken, limit: int) -> None:
        values: dict[str, tuple[Values, Convert]] = {}
        for name in self._field_names(records):
            coder = self.fields.coder(name)
            if find_column(coder.column, records.names) or not self._late_allowed:
                values[name] = self._values(coder.column, located, records), coder.encode
                if name in self._clip_makers:
                    values[name] = self._make_clips(name, located, records, taken, limit), objects
        if not values:
            raise JobError(
                no_column(next(iter(self.scope.fields)), located.shard, records, self.scope.source)
            )
        if key := self.scope.source.key:
            values[KEY] = self._values(key, located, records), as_keys
        # Like the key, these get names that no field can have.
        split_by = {f"\0split_by column {c!r}": c for c in self.scope.source.split_columns}
        for name, column_name in split_by.items():
            values[name] = self._values(column_name, located, records), column_hashes
        made = self.fields.make(values, taken.rows, limit, raw=True)
        if split_by and made.columns:
            taken.split_hashes = example_hashes([np.asarray(made.columns.pop(n)) for n in split_by])
        taken.bad |= made.bad
        taken.rows, taken.columns = made.rows, made.columns
        for name, column in made.columns.items():
            if name in self._clip_makers:
                taken.clips[name] = np.asarray(column)
            if name != KEY:
                taken.findings += token_findings(self.fields.coder(name), column)
            if name != KEY and self.fields.coder(name).field.online:
                try:
                    text = as_text(as_arrow(pick_values(values[name][0], made.rows)))
                except Unfit as fault:
                    raise JobError(f"field {name!r} has online = true, but {fault}") from None
                taken.online[name] = text.to_numpy(zero_copy_only=False)

    def _make_clips(
        self, name: str, located: Located, records: Records, taken: Taken, limit: int
    ) -> list[bytes | None]:
        column = self.fields.coder(name).column
        values = _listed(self._values(column, located, records))
        field = self.scope.fields[name]
        cuts = time_columns(column, field, records.names)
        times = {key: _listed(self._values(own, located, records)) for key, own in cuts.items()}
        column = find_column(column, records.names) or column
        cells = {}
        for row in taken.rows.tolist():
            path = self._holder(column, row, located, taken)
            subject = place(located.shard, int(records.numbers[row]))
            own = Times(**{key: each[row] for key, each in times.items()}) if times else None
            cells[row] = Cell(values[row], path, self.holder_numbers[path], subject, own)
        clips, bad, findings = self._clip_makers[name].make(cells, limit)
        taken.bad |= bad
        taken.findings += findings
        if field.offset is None and "offset" not in cuts:
            paths = sum(is_path(values[row]) for row in clips)
            taken.findings += unused_offsets(
                name, records.names, self._wanted(records.names), paths
            )
        taken.rows = np.array(list(clips), np.int64)
        return [clips.get(row) for row in range(len(values))]

    def _audio_columns(self, names: Sequence[str]) -> list[str]:
        return [found for name in self._audio if (found := find_column(name, names))]

    def _holder(self, column: str, row: int, located: Located, taken: Taken) -> str:
        """The file that a value was read from."""
        shard = taken.joined[column][row] if column in taken.joined else located.shard
        return shard.files[0].path

    def _field_names(self, records: Records) -> Sequence[str]:
        return list(self.scope.fields) or records.names

    def _values(self, column: str, located: Located, records: Records) -> Values:
        if found := find_column(column, records.names):
            return records.columns[found]
        if located.first_in_shard == 0:
            raise JobError(no_column(column, located.shard, records, self.scope.source))
        return [None] * located.piece.records  # Earlier records had it, so these are bad ones.


def _listed(values: Values) -> list[Any]:
    return values if isinstance(values, list) else list(values.to_pylist())
