"""Builds a source's index: which examples its filters keep, and their lengths.

Each of its arrays has an entry for every kept example. An array that would only count up from 0
is left out.

    rows       its row among all that the blocks hold
    ids        its id
    extents    for each sequence field, where its items start in its block and how many they are,
               before any crop. They lie together, so that an example costs one cache miss.

Under `concat.groups` those describe the groups' members, one group after another, and two more
describe the kept examples: `groups`, where each starts, and `lines`, its id.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import partial
from typing import Any, Protocol

import numpy as np
import xxhash

from seqfeed.errors import DataError
from seqfeed_service.columns.column import EXAMPLE_KEY
from seqfeed_service.columns.types import ColumnType
from seqfeed_service.fields.bad_records import BadRecords
from seqfeed_service.fields.edits import inner_segments, plan_edits
from seqfeed_service.fields.limits import cropped_lengths, out_of_limits
from seqfeed_service.fields.loss_masks import reason_for, untrained, untrained_finding
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.job.shards import Shard
from seqfeed_service.prepare.blocks import Block, Summary, merge_types
from seqfeed_service.prepare.keys import DROPPED, NONE_DROPPED, NOT_KEPT, KeyLists, read_key_list
from seqfeed_service.prepare.split import OTHER_SIDE, outside_by_hash, outside_by_position
from seqfeed_service.prepare.unique import REPEATED, repeats
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Array, Ints, Mask, offsets_of, ranges, sums
from seqfeed_service.util.findings import SHARE_BELOW_ALL, Finding, added_up

Arrays = dict[str, Array | Iterable[Array]]


class Blocks(Protocol):
    """What an index needs of a unit."""

    @property
    def shards(self) -> Sequence[Shard]: ...
    def count(self) -> int | None: ...
    def summary(self, number: int) -> Summary: ...
    def block(self, number: int) -> Block: ...
    def locate(self, number: int, record: int) -> str: ...


class IndexBuilder:
    """Applies a source's filters to the summaries of its blocks, in little memory.

    It holds a mask for each block, and otherwise one block's lengths at a time. For filters by key,
    and for groups, it also holds the source's keys.
    """

    def __init__(self, fields: SourceFields, units: Sequence[Blocks], key_lists: KeyLists) -> None:
        self._key_lists = key_lists
        self._fields = fields
        self._config = fields.config
        self._units = units
        self._block_ids = [(u, n) for u, unit in enumerate(units) for n in range(unit.count() or 0)]
        self._errors = BadRecords(self._config.job)
        self._dropped = Counter[str]()
        self._cropped = Counter[str]()
        self._findings: list[Finding] = []
        self._uses_folders = False
        self._tokens = Counter[str]()
        self._selection = xxhash.xxh3_64()
        self._kept = 0
        self._types: dict[str, ColumnType] = {}
        records, rows, self._fingerprints, self._other_bytes = [], [], [], 0
        for unit, number in self._blocks():
            summary = unit.summary(number)
            self._errors.add(summary.bad_named, summary.bad_count)
            self._types = merge_types(self._types, summary.types, unit.shards[0].files[0].path)
            self._dropped.update(summary.dropped)
            self._findings = added_up(self._findings + summary.findings)
            self._uses_folders |= summary.uses_folders
            self._other_bytes += summary.other_bytes
            self._fingerprints.append(summary.fingerprint)
            records.append(summary.records)
            rows.append(len(summary.numbers))
        self._first_ids = offsets_of(np.array(records))
        self._first_rows = offsets_of(np.array(rows))
        self._records = int(self._first_ids[-1])
        self._sequences = [name for name, each in self._types.items() if each.kind == "sequence"]

    def build(self) -> tuple[dict[str, Any], Arrays]:
        arrays = self._keep_groups() if self._config.grouped else self._keep_examples()
        shapes = {name: self._types[name].item_shape for name in self._sequences}
        items = sum(self._tokens[name] * int(np.prod(shape)) for name, shape in shapes.items())
        meta = {
            "blocks": self._block_ids,
            "fingerprints": self._fingerprints,
            "first_rows": self._first_rows.tolist(),
            "types": self._types,
            "records": self._records,
            "kept": self._kept,
            "dropped": dict(+(self._dropped + Counter({"bad record": self._errors.count}))),
            "cropped": dict(+self._cropped),
            "skipped": self._errors.named,
            "findings": self._findings,
            "uses_folders": self._uses_folders,
            "tokens": {name: self._tokens[name] for name in self._sequences},
            "size_bytes": 4 * items + self._other_bytes * self._kept // max(self._records, 1),
            "selection": self._selection.digest(),
        }
        return meta, arrays

    def _blocks(self) -> Iterator[tuple[Blocks, int]]:
        for unit, number in self._block_ids:
            activity.tick()
            yield self._units[unit], number

    def _keep_examples(self) -> Arrays:
        by_key = self._filter_keys()
        if self._config.source.unique:
            by_key[REPEATED] = repeats(self._record_hashes, int(self._first_rows[-1]))
        masks: list[Mask | slice] = []
        for block, (unit, number) in enumerate(self._blocks()):
            summary = unit.summary(number)
            ids = summary.numbers.astype(np.int64) + self._first_ids[block]
            rows = slice(*self._first_rows[block : block + 2])

            def name_row(row: int, unit: Blocks = unit, number: int = number) -> str:
                return unit.locate(number, int(unit.summary(number).numbers[row]))

            reasons = self._other_side(ids, summary.split_hashes)
            reasons |= {reason: mask[rows] for reason, mask in by_key.items()}
            lacking = untrained(self._fields, summary.lengths, summary.first_trained)
            keep = self._filter(ids, summary.lengths, reasons, name_row, lacking)
            masks.append(slice(None) if keep.all() else keep)

        def by_block(what: str) -> Iterator[Array]:
            for block, (unit, number) in enumerate(self._blocks()):
                yield self._column(what, block, unit, number)[masks[block]]

        names = ["extents"]
        names += ["ids"] * (self._kept < self._records)
        names += ["rows"] * (self._kept < int(self._first_rows[-1]))
        return {name: by_block(name) for name in names}

    def _column(self, what: str, block: int, unit: Blocks, number: int) -> Array:
        summary = unit.summary(number)
        if what == "extents":
            extents = np.zeros((len(summary.numbers), len(self._sequences), 2), np.uint32)
            for name, lengths in summary.lengths.items():
                # A block holds none of a lazy field's items, so they start nowhere.
                offsets = offsets_of(lengths) * (name not in self._config.lazy_fields)
                if offsets[-1] >= 1 << 32:
                    raise DataError(
                        f"{unit.shards[0].files[0].path}: field {name!r} has over 2^32 items in "
                        "one block of the cache; make its examples shorter"
                    )
                extents[:, self._sequences.index(name)] = np.column_stack([offsets[:-1], lengths])
            return extents
        first = self._first_ids[block] if what == "ids" else self._first_rows[block]
        own = summary.numbers if what == "ids" else np.arange(len(summary.numbers))
        wide = self._first_ids[-1] >= 1 << 32
        return np.asarray(own.astype(np.int64) + first, np.int64 if wide else np.uint32)

    def _other_side(self, ids: Ints, split_hashes: Array) -> dict[str, Mask]:
        source = self._config.source
        if not source.split:
            return {}
        if source.split_columns:
            return {OTHER_SIDE: outside_by_hash(source.split, split_hashes)}
        return {OTHER_SIDE: outside_by_position(source.split, ids, self._records)}

    def _groups_on_other_side(self, lines: Ints, members: Ints, offsets: Ints) -> dict[str, Mask]:
        """Under `split_by`, a group with members on both sides would leak, so neither keeps it."""
        source = self._config.source
        if not (source.split and source.split_columns):
            return self._other_side(lines, np.zeros(0))
        hashes = np.concatenate([unit.summary(n).split_hashes for unit, n in self._blocks()])
        outside = sums(outside_by_hash(source.split, hashes[members]).astype(np.int64), offsets)
        return {OTHER_SIDE: outside == np.diff(offsets), "on both sides of the split": outside > 0}

    def _filter(
        self,
        ids: Array,
        lengths: dict[str, Array],
        reasons: dict[str, Mask],
        name_row: Callable[[int], str],
        lacking_answers: dict[str, Mask],
    ) -> Mask:
        """Return which of these examples are kept.

        Count them, and the others under their reason.
        """
        keep = np.ones(len(ids), bool)
        for reason, rows in reasons.items():
            self._dropped[reason] += int((keep & rows).sum())
            keep &= ~rows
        for reason, rows in out_of_limits(self._fields, lengths, keep, name_row).items():
            self._dropped[reason] += int(rows.sum())
            keep &= ~rows
        for name, rows in lacking_answers.items():
            self._dropped[reason_for(name)] += (count := int((keep & rows).sum()))
            finding = untrained_finding(name, count, int(keep.sum()))
            self._findings = added_up([*self._findings, finding])
            keep &= ~rows
        for name, own in (lengths | cropped_lengths(self._fields, lengths)).items():
            self._tokens[name] += int(own[keep].sum(dtype=np.int64))
            if self._config.field(name).too_long == "crop":
                self._cropped[name] += int((keep & (own < lengths[name])).sum())
        self._selection.update(ids[keep].astype("<i8").data)
        self._kept += int(keep.sum())
        return keep

    def _record_hashes(self) -> Iterator[Array]:
        return (unit.summary(number).record_hashes for unit, number in self._blocks())

    def _keys(self) -> list[str]:
        keys: list[str] = []
        for unit, number in self._blocks():
            block = unit.block(number)
            if block.rows:
                keys += block.take(EXAMPLE_KEY, np.arange(block.rows)).tolist()  # type: ignore[union-attr]
            block.entry.check()
        return keys

    def _filter_keys(self) -> dict[str, Mask]:
        source, reasons = self._config.source, {}
        keys = self._keys() if source.keep_keys or source.drop_keys or source.unique_keys else []

        def is_among(listed: Set[str]) -> Mask:
            return np.fromiter(map(listed.__contains__, keys), bool, len(keys))

        if (listed := self._key_lists.keep) is not None:
            reasons[NOT_KEPT] = ~is_among(listed)
        if (listed := self._key_lists.drop) is not None:
            reasons[DROPPED] = is_among(listed)
            if listed and not source.streaming:  # A streamed block may well have none of them.
                others, example = int((~reasons[DROPPED]).sum()), min(listed)[:60]
                counts = Finding(NONE_DROPPED, example, others, len(keys))
                self._findings.append(counts._replace(share_max=SHARE_BELOW_ALL))
        if source.unique_keys:
            reasons["repeated key"] = np.ones(len(keys), bool)
            reasons["repeated key"][list(_first_rows(keys).values())] = False
        return reasons

    def _keep_groups(self) -> Arrays:
        concat = self._config.concat
        assert concat is not None
        assert concat.groups is not None
        lines, counts, members = self._read_groups(concat.groups, concat.delimiter)
        whole: dict[str, Array] = {}
        for what in ("ids", "extents"):
            by_block = [self._column(what, block, *at) for block, at in enumerate(self._blocks())]
            whole[what] = np.concatenate(by_block)
        offsets = offsets_of(counts)
        lengths = lengths_in(whole["extents"][members], self._sequences)
        edits = plan_edits(lengths, inner_segments(offsets), concat, self._fields)
        joined = {name: sums(edit.total, offsets) for name, edit in edits.items()}
        reasons = self._groups_on_other_side(lines, members, offsets)
        keep = self._filter(lines, joined, reasons, partial(_name_line, concat.groups, lines), {})
        members = members[ranges(offsets[:-1][keep], counts[keep])]
        self._selection.update(members.astype("<i8").data)
        groups = {"rows": members, "groups": offsets_of(counts[keep]), "lines": lines[keep]}
        return {**{what: values[members] for what, values in whole.items()}, **groups}

    def _read_groups(self, path: str, delimiter: str) -> tuple[Array, Array, Array]:
        """Return each good line's id and number of members, and the members' rows."""
        keys = self._keys()
        rows = _first_rows(keys)
        if len(rows) < len(keys) and not self._config.source.unique_keys:
            twice = Counter(keys).most_common(1)[0][0]
            raise DataError(
                f"source {self._config.name!r} has the key {twice!r} twice, so {path} is "
                "ambiguous; set unique_keys = true to use the first"
            )
        lines, counts, members, self._records = [], [], [], 0
        for number, line in read_key_list(path):
            self._records = number
            listed = [key.strip() for key in line.split(delimiter)]
            if unknown := [key for key in listed if key not in rows]:
                why = f"source {self._config.name!r} has no key {unknown[0]!r}"
                rule = f"keys are separated by {delimiter!r}"
                rule += ", and a dropped record has none" * any(self._dropped.values())
                self._errors.add([f"{path}, line {number}: {why} ({rule})"])
                continue
            lines.append(number - 1)
            counts.append(len(listed))
            members += [rows[key] for key in listed]
        return np.array(lines, np.int64), np.array(counts, np.int64), np.array(members, np.int64)


def lengths_in(extents: Array, sequences: Iterable[str]) -> dict[str, Ints]:
    return {name: extents[:, number, 1].astype(np.int64) for number, name in enumerate(sequences)}


def _first_rows(keys: list[str]) -> dict[str, int]:
    return dict(zip(reversed(keys), range(len(keys) - 1, -1, -1), strict=True))


def _name_line(path: str, lines: Array, row: int) -> str:
    return f"{path}, line {lines[row] + 1}"
