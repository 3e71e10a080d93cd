"""Reads the first records of some files with their format's reader, and says what columns hold."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from seqfeed_service.files.streams import reading_ahead
from seqfeed_service.formats.excerpt import Excerpt
from seqfeed_service.formats.records import Reading, Records, Values, as_list, read_shard
from seqfeed_service.init.names import in_snake_case, words
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import Shard, find_shards

Content = Literal[
    "audio", "turns", "ids", "array", "text", "numeral", "number", "bytes", "other", "nothing"
]

SAMPLE_BYTES = 1 << 20
EMPTY_SHARDS_MAX = 64  # After so many without a record, the search for one ends.
AUDIO_NAME = re.compile(r"\.(wav|flac|mp3|ogg|opus|sph|aiff?|m4a)\s*$", re.IGNORECASE)
_VALUES_JUDGED = 500
_AUDIO_MAGIC = re.compile(rb"RIFF....WAVE|fLaC|OggS|ID3|NIST_1A|\xff[\xf2\xf3\xfa\xfb]", re.DOTALL)
_TURNS_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|from|content|value)["']""")
_NUMERAL = re.compile(r"\s*[-+]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?\s*")


@dataclass(frozen=True)
class Column:
    name: str  # It is a path, such as `translation.en`, if the column lies in an object.
    values: list[Any]  # These are those that are not null.
    has_nulls: bool = False

    @cached_property
    def holds(self) -> Content:
        """What most of its values are. A numeral is a number that is stored as text."""
        counts = Counter(map(content_of, islice(filter(_is_filled, self.values), _VALUES_JUDGED)))
        return counts.most_common(1)[0][0] if counts else "nothing"

    @cached_property
    def texts(self) -> list[str]:
        own = (v.decode(errors="replace") if isinstance(v, bytes) else v for v in self.values)
        return [each for each in own if isinstance(each, str)]

    @cached_property
    def is_class(self) -> bool:
        """Whether a few short values come again and again, as labels and speakers do."""
        distinct = set(map(str, self.values)) if self.holds in ("text", "numeral", "number") else ()
        is_few = 0 < len(distinct) <= min(len(self.values) // 2, 50)
        return is_few and all(len(each.split()) <= 2 for each in distinct)

    @cached_property
    def is_prose(self) -> bool:
        """Whether it holds sentences, and not names or keys. Chinese has no spaces to tell by."""
        own = [each.strip() for each in self.texts] if self.holds == "text" else []
        worded = [t for t in own if (" " in t or not t.isascii()) and len(words(t[:200])) > 0]
        return len(worded) > len(own) / 2 and not self.is_class


class Sample:
    """The columns of a source's first records, with those that lie one level down in objects."""

    def __init__(self, records: Records) -> None:
        good = [row for row in range(len(records.numbers)) if row not in records.bad]
        self.columns: list[Column] = []
        for name, values in records.columns.items():
            listed = _as_python(values)
            self._add(name, [listed[row] for row in good])

    def named(self, names: Iterable[str], *holding: Content) -> Column | None:
        """Return the column with the first of these names, among those with such content."""
        fitting = {in_snake_case(c.name): c for c in self.holding(*holding)[::-1]}
        return next((fitting[name] for name in names if name in fitting), None)

    def holding(self, *contents: Content) -> list[Column]:
        return [each for each in self.columns if each.holds in contents]

    def has(self, *names: str) -> bool:
        return {each.name.partition(".")[0] for each in self.columns}.issuperset(names)

    def _add(self, name: str, values: list[Any], *, may_descend: bool = True) -> None:
        present = [each for each in values if each is not None]
        column = Column(name, present, len(present) < len(values))
        objects = [each if isinstance(each, dict) else {} for each in values]
        keys = {key: None for each in objects[:_VALUES_JUDGED] for key in each}
        if not (may_descend and column.holds == "other" and 0 < len(keys) <= _VALUES_JUDGED):
            self.columns.append(column)
            return
        for key in keys:
            self._add(f"{name}.{key}", [each.get(key) for each in objects], may_descend=False)


def first_records(spec: Files, shards: list[Shard] | None = None) -> Records | None:
    """Return about SAMPLE_BYTES of the first shard that has records."""
    for shard in (shards or find_shards(spec))[:EMPTY_SHARDS_MAX]:
        reading = Reading(spec, None, piece_bytes=SAMPLE_BYTES)
        files = {file.path: file for file in shard.files}
        with reading_ahead(files), closing(read_shard(shard, reading)) as pieces:
            if piece := next(pieces, None):
                return piece.load()
    return None


def count_records(spec: Files, shards: list[Shard], bytes_max: int) -> int | None:
    """Return how many records there are, or None as soon as they take more than `bytes_max`."""
    if sum(shard.size for shard in shards) > bytes_max:
        return None
    records = size_bytes = 0
    for shard in shards:
        with closing(read_shard(shard, Reading(spec, None))) as pieces:
            for piece in pieces:
                records, size_bytes = records + piece.records, size_bytes + piece.size_bytes
                if size_bytes > bytes_max:
                    return None
    return records


def content_of(value: Any) -> Content:
    if isinstance(value, bytes):
        if _AUDIO_MAGIC.match(value):
            return "audio"
        text = value[:1000].decode(errors="replace")[:-1]  # The cut may have split a character.
        return "bytes" if "\ufffd" in text or "\0" in text else "text"
    if isinstance(value, str):
        if _TURNS_AS_TEXT.match(value):
            return "turns"
        if len(value) < 4096 and "\n" not in value and AUDIO_NAME.search(value):
            return "audio"
        return "numeral" if len(value) < 64 and _NUMERAL.fullmatch(value) else "text"
    if isinstance(value, dict):
        if value.keys() >= {"role", "content"} or value.keys() >= {"from", "value"}:
            return "turns"
        inner = value.get("bytes") or value.get("path")
        is_sound = value.keys() <= {"bytes", "path"} and content_of(inner) == "audio"
        return "audio" if is_sound or value.keys() >= {"array", "sampling_rate"} else "other"
    if isinstance(value, list | np.ndarray) and len(value):
        if isinstance(first := value[0], dict):
            return "turns" if first.keys() & {"role", "from"} else "other"
        if isinstance(first, int | np.integer) and not isinstance(first, bool):
            return "ids"
        return "array" if content_of(first) in ("number", "ids", "array") else "other"
    if isinstance(value, Excerpt):
        return "audio"
    return "number" if isinstance(value, int | float | np.number) else "other"


def _is_filled(value: Any) -> bool:
    return (
        bool(value.strip())
        if isinstance(value, str)
        else not isinstance(value, list) or bool(value)
    )


def _as_python(values: Values) -> list[Any]:
    try:
        return as_list(values)
    except (ValueError, OverflowError, pa.ArrowException):  # Python has no such time, for one.
        return [None] * len(values)
