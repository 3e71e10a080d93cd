"""Turns a piece of raw records into a source's fields.

In turn, it joins other tables to them, adds the constants and the columns that folder names give,
applies `where` and `exclude`, runs the `[[prepare]]` functions, and encodes each field. The result
depends on the piece and on the source's recipe alone. A bad record is left out and named, and still
takes an id.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from seqfeed.errors import JobError
from seqfeed_service.columns.column import EXAMPLE_KEY, objects
from seqfeed_service.columns.types import Unfit
from seqfeed_service.columns.values import as_arrow, as_column, as_text, pick_values
from seqfeed_service.fields.alignment_checks import misnamed, unit_findings
from seqfeed_service.fields.bad_records import BadRecords
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.fields.lazy import Cell, LazyField, Reference
from seqfeed_service.fields.source_fields import Convert, SourceFields
from seqfeed_service.fields.token_checks import token_findings
from seqfeed_service.formats.partitions import partition_values, with_partitions
from seqfeed_service.formats.paths import names_near, values_at
from seqfeed_service.formats.records import (
    Reading,
    Records,
    Values,
    as_list,
    find_column,
    find_root,
    is_among,
    is_wanted,
    name_record,
    no_column,
)
from seqfeed_service.job.chat import LOSS_MASK
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.shards import Shard
from seqfeed_service.prepare.exclusions import Exclusions
from seqfeed_service.prepare.format_functions import format_functions
from seqfeed_service.prepare.functions import PrepareFunctions
from seqfeed_service.prepare.joins import JoinTable
from seqfeed_service.prepare.keys import as_keys
from seqfeed_service.prepare.pieces import Located, Preprocessed
from seqfeed_service.prepare.split import column_hashes, example_hashes
from seqfeed_service.prepare.unique import record_hashes
from seqfeed_service.prepare.where import apply_where
from seqfeed_service.transforms.functions import UserFunction


class Preprocessor:
    def __init__(self, resolved: ResolvedJob, fields: SourceFields) -> None:
        self.fields = fields
        self.config = config = fields.config
        self.functions = PrepareFunctions(resolved, fields)
        self._first_shard = next((s for s in resolved.shards[config.name] if s.size), None)
        self.holder_numbers: dict[str, int] = {}  # What a Reference calls the file at each path.
        self._join_shards = resolved.joins[config.name]
        self.exclusions = Exclusions(resolved.exclusions[config.name])
        self._wanted = self._wanted_from(None)
        # A lazy field's values can stay in the file, unless something else takes that column too.
        eager = [c for each in fields.encoders.values() if not each.lazy for c in each.columns]
        eager += config.source.split_columns + config.source.filter_columns
        by_range = [f.column for f in fields.lazy.values() if not find_column(f.column, eager)]
        wants_all = self.functions or not config.fields
        self._formats = format_functions(resolved, config)
        wanted = None if wants_all else self._wanted
        self.reading = Reading(config.source, wanted, by_range, functions=self._formats)

    @property
    def user_functions(self) -> list[UserFunction]:
        return [*self.functions.by_number.values(), *(f.function for f in self._formats.values())]

    def run(self, located: Located, errors: BadRecords) -> Preprocessed:
        records = located.piece.load()
        done = Preprocessed(located, np.arange(located.piece.records))
        done.findings += records.findings
        done.leave_out(records.bad)
        if records.dropped:
            done.dropped.update(records.dropped.values())
            done.rows = np.setdiff1d(done.rows, list(records.dropped))
        if self.config.source.join and len(done.rows):
            records = self._join(records, done)
        records = self._add_folder_columns(self._add_constants(records, done), done, self._wanted)
        self._filter(records, done, errors.room)
        if self.functions:
            records = self.functions.run(records, done, errors.room)
        self._leave_out_lacking(records, done)
        if len(done.rows):
            self._make_fields(records, done, errors.room)
        named = {row: name_record(located.shard, int(records.numbers[row])) for row in done.bad}
        errors.add([f"{named[row]}: {done.bad[row]}" for row in sorted(done.bad)])
        return done

    def is_first(self, shard: Shard) -> bool:
        """Tell whether the source's first records are in this shard."""
        is_from_start = not (shard.section and shard.section.number)
        return is_from_start and shard._replace(section=None) == self._first_shard

    def folder_columns(self, shard: Shard) -> dict[str, str | None]:
        """Return what the folders above a shard say of the columns that the job asks for."""
        return partition_values(shard.files[0].path, self._wanted)

    def release(self) -> None:
        """Free the joined tables. They are read again if they are needed."""
        self.__dict__.pop("_joins", None)
        self.exclusions.release()

    def _wanted_from(self, names: Sequence[str] | None) -> list[str]:
        """Return the columns to take from a file that has `names`, or that may have any."""
        source = self.config.source
        wanted = [column for each in self.fields.encoders.values() for column in each.columns]
        for lazy in self.fields.lazy.values():
            wanted += lazy.other_columns(names).values()
        wanted += source.split_columns + ([source.key] if source.key else [])
        return wanted + source.filter_columns

    def _add_constants(self, records: Records, done: Preprocessed) -> Records:
        constants = self.config.source.constants
        if both := [name for name in constants if is_among(name, records.names)]:
            raise JobError(
                f"{done.located.shard.files[0].path} has the column {both[0]!r}, which "
                f"sources.{self.config.name}.constants sets too; give the constant another name"
            )
        added = {name: pa.repeat(own, len(records.numbers)) for name, own in constants.items()}
        return records._replace(columns=records.columns | added, names=[*records.names, *added])

    def _filter(self, records: Records, done: Preprocessed, limit: int) -> None:
        source, located = self.config.source, done.located
        for column in source.where:
            if len(done.rows):
                values = self._values(column, located, records, after_functions=False)
                apply_where(source, column, values, done, limit)
        for column in source.exclude:
            if len(done.rows):
                values = self._values(column, located, records, after_functions=False)
                self.exclusions.apply(column, values, done, limit)

    def _leave_out_lacking(self, records: Records, done: Preprocessed) -> None:
        """Give the format's reason for a null that the job needs, unless a function filled it."""
        for column, reasons in records.lacking.items():
            if column in records.columns and is_wanted(column, self._wanted):
                values, rows = records.columns[column], np.intersect1d(done.rows, list(reasons))
                done.leave_out({row: reasons[row] for row in rows.tolist() if values[row] is None})

    def _add_folder_columns(
        self, records: Records, done: Preprocessed, wanted: Sequence[str]
    ) -> Records:
        more = with_partitions(records, partition_values(done.located.shard.files[0].path, wanted))
        # A function may supply such a column itself, and then its saved states must stay valid.
        done.uses_folders |= len(more.names) > len(records.names) and not self.functions
        return more

    @cached_property
    def _joins(self) -> list[JoinTable]:
        joins = zip(self.config.source.join, self._join_shards, strict=True)
        return [JoinTable(join, shards, self.reading) for join, shards in joins]

    def _join(self, records: Records, done: Preprocessed) -> Records:
        located, key = done.located, self.config.source.key
        assert key
        records = self._add_folder_columns(records, done, [key])
        values = {EXAMPLE_KEY: (self._values(key, located, records), as_keys)}
        made = self.fields.make(values, done.rows, len(done.rows) + 1, raw=False)
        done.leave_out(made.bad)
        keys = np.full(located.piece.records, None, object)
        keys[made.rows] = made.columns.get(EXAMPLE_KEY, [])
        columns, names = dict(records.columns), list(records.names)
        for table in self._joins:
            if self.is_first(located.shard) and located.first_in_shard == 0:
                done.findings += table.findings  # They are of the whole table, so they count once.
            found = table.find(keys.tolist())
            lacking = done.rows[found[done.rows] < 0]
            if table.join.missing == "drop":
                done.dropped["no partner in a join"] += len(lacking)
                done.rows = np.setdiff1d(done.rows, lacking)
            else:
                why = f'is not in {table.path}; add it, or set missing = "drop" on the join'
                done.leave_out({row: f"its key {keys[row]!r} {why}" for row in lacking.tolist()})
            joined = table.columns(found)
            # A lazy field may have columns read in case it needs them, and those may be in both.
            needed = self._wanted_from(names + table.names) if self.reading.wanted else list(joined)
            if both := [name for name in joined if name in columns and is_wanted(name, needed)]:
                raise JobError(f"the column {both[0]!r} is in {table.path} and in what it joins")
            for lazy in self.fields.lazy.values():
                if column := find_root(lazy.column, list(joined))[0]:
                    done.joined[column] = table.shards(found)
            columns, names = columns | joined, names + table.names
        return records._replace(columns=columns, names=names)

    def _make_fields(self, records: Records, done: Preprocessed, limit: int) -> None:
        config, located = self.config, done.located
        values: dict[str, tuple[Values, Convert]] = {}
        for name in config.fields or records.names:
            encoder = self.fields.encoder(name)
            may_lack = config.may_add_fields and values_at(encoder.column, records) is None
            if encoder.renderer:
                values |= self._conversations(encoder, records, done, limit)
            elif encoder.field.optional and values_at(encoder.column, records) is None:
                values[name] = [""] * located.piece.records, encoder.encode
                done.findings += misnamed(self.fields, records.names, len(done.rows))
            elif may_lack or name in config.job.loss_masks or name in config.online_texts:
                continue
            elif encoder.lazy:
                values[name] = self._references(encoder.lazy, records, done, limit), objects
            elif (kind := config.type_of_column(encoder.column)) and not self.functions:
                raise JobError(
                    f"the column {encoder.column!r} of source {config.name!r} says where values "
                    f'lie; declare the fields that you need, and give fields.{name} type = "{kind}"'
                )
            else:
                values[name] = self._values(encoder.column, located, records), encoder.encode
        if not values:
            first = next(iter(config.fields))
            raise self._no_column(first, located, records)
        if key := config.source.key:
            values[EXAMPLE_KEY] = self._values(key, located, records), as_keys
        # Like the key, these get names that no field can have.
        split_by = {f"\0split_by column {c!r}": c for c in config.source.split_columns}
        unique = {f"\0unique column {c!r}": c for c in config.source.unique or ()}
        for name, column_name in (split_by | unique).items():
            values[name] = self._values(column_name, located, records), column_hashes

        made = self.fields.make(values, done.rows, limit, raw=True)
        if split_by and made.columns:
            done.split_hashes = example_hashes([np.asarray(made.columns.pop(n)) for n in split_by])
        if unique and made.columns:
            done.record_hashes = record_hashes([np.asarray(made.columns.pop(n)) for n in unique])
        done.bad |= made.bad
        done.rows, done.columns = made.rows, made.columns
        for name in made.columns:
            if name != EXAMPLE_KEY:
                self._look_at(name, values[name][0], done)
            if name in config.alignments:
                raw = {field: own for field, (own, _) in values.items()}
                done.findings += unit_findings(self.fields, name, made.columns, raw, made.rows)

    def _look_at(self, name: str, raw: Values, done: Preprocessed) -> None:
        """Note what a block needs to know of a field, beyond its column."""
        encoder, column = self.fields.encoder(name), done.columns[name]
        done.findings += token_findings(encoder, column)
        if encoder.lazy:
            contents = [Reference.unpack(each).content for each in np.asarray(column)]
            done.lazy_types[name] = encoder.lazy.type_of(contents)
        if encoder.field.online:
            try:
                text = as_text(as_arrow(pick_values(raw, done.rows)))
            except Unfit as fault:
                raise JobError(f"field {name!r} has online = true, but {fault}") from None
            done.online[name] = text.to_numpy(zero_copy_only=False)

    def _conversations(
        self, encoder: FieldEncoder, records: Records, done: Preprocessed, limit: int
    ) -> dict[str, tuple[Values, Convert]]:
        """Return a chat field and its loss mask, which are made together."""
        # Jobs without a chat need not import Jinja.
        from seqfeed_service.fields.conversations import column_findings, tokenized

        assert encoder.renderer
        located, columns = done.located, {}
        for column in encoder.columns:
            # Many records have no tools, and a file's first ones need not show the column.
            is_lacking = column == encoder.field.tools and values_at(column, records) is None
            none = [None] * located.piece.records
            columns[column] = none if is_lacking else self._values(column, located, records)
        subject = name_record(located.shard, ""), records.numbers
        ids, mask, bad = tokenized(encoder, columns, done.rows, subject, limit)
        done.leave_out(bad)
        done.findings += [*encoder.renderer.take_findings(), *column_findings(encoder, records)]
        return {encoder.name: (ids, encoder.encode), encoder.name + LOSS_MASK: (mask, as_column)}

    def _references(
        self, lazy: LazyField, records: Records, done: Preprocessed, limit: int
    ) -> list[bytes | None]:
        located = done.located
        values = as_list(self._values(lazy.column, located, records))
        others = {
            key: as_list(self._values(column, located, records))
            for key, column in lazy.other_columns(records.names).items()
        }
        column = find_root(lazy.column, records.names)[0] or lazy.column
        cells = {
            row: Cell(
                values[row],
                {key: own[row] for key, own in others.items()},
                done.holder(column, row),
                name_record(located.shard, int(records.numbers[row])),
            )
            for row in done.rows.tolist()
        }
        probed = lazy.probe(cells, records.names, limit)
        done.bad |= probed.bad
        done.findings += probed.findings
        done.rows = np.array(list(probed.found), np.int64)
        references: list[bytes | None] = [None] * len(values)
        for row, (length, content) in probed.found.items():
            holder = self.holder_numbers[cells[row].holder]
            references[row] = Reference(length, holder, content).pack()
        return references

    def _values(
        self, column: str, located: Located, records: Records, *, after_functions: bool = True
    ) -> Values:
        if (found := values_at(column, records)) is not None:
            return found
        if located.first_in_shard == 0:
            raise self._no_column(column, located, records, after_functions)
        return [None] * located.piece.records  # Earlier records had it, so these are bad ones.

    def _no_column(
        self, column: str, located: Located, records: Records, after_functions: bool = True
    ) -> JobError:
        text = no_column(column, located.shard, names_near(column, records), self.config.source)
        order = "Those are what [[prepare]] returns" if after_functions else "[[prepare]] is later"
        is_alignment = any(self.fields.encoder(n).column == column for n in self.config.alignments)
        text += ". If a source may lack it, give the field optional = true" * is_alignment
        return JobError(text + f". {order}" * bool(self.functions))
