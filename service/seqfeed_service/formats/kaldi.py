"""A Kaldi data folder: `segments`, `wav.scp`, `feats.scp`, `text` and `utt2spk`, joined by key.

The first of these that the folder has lists the utterances, and gives their order. The others are
read whole, once a piece needs their column, so they may be in any order.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeed_service.files.speech_sets import plain_name
from seqfeed_service.formats.common.commands import decoded_by
from seqfeed_service.formats.common.keyed_lines import KeyedLines, shown
from seqfeed_service.formats.common.lines import NOT_UTF8, Lines, read_lines
from seqfeed_service.formats.common.rowwise import BadRecord
from seqfeed_service.formats.excerpt import Excerpt
from seqfeed_service.formats.records import Piece, Reading, Records, select
from seqfeed_service.job.shards import Shard
from seqfeed_service.util.arrays import Ints
from seqfeed_service.util.findings import Finding

# Each of these columns comes from that file.
_FILES = {"audio": "wav.scp", "text": "text", "speaker": "utt2spk", "feats": "feats.scp"}
_IN_ARK = re.compile(r"(.+):([0-9]{1,18})")
_SEGMENT = re.compile(r"\S+\s+([-+.0-9eE]+)\s+([-+.0-9eE]+)(?:\s+([0-9]{1,3}))?", re.ASCII)
_NO_TEXT = "{found:,} utterances have no line in their Kaldi folder's text, so their text is empty"
_NOT_LISTED = (
    "{found:,} lines of a Kaldi folder's {subject} are left out, since its segments, or else its "
    "wav.scp or feats.scp, lacks their utterances"
)


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    runs = list(read_lines(shard.files[0].path, reading))
    folder, first = _Folder(shard, reading, runs), 0
    for lines in runs:
        count = lines.without_blanks().total
        yield Piece(count, lines.size_bytes, partial(folder.load, slice(first, first + count)))
        first += count


class _Folder:
    def __init__(self, shard: Shard, reading: Reading, runs: list[Lines]) -> None:
        self._paths = {plain_name(file.path): file.path for file in shard.files}
        self._reading = reading
        self._runs = runs
        self._names = ["utt", *(c for c, name in _FILES.items() if name in self._paths)]
        self._joined: dict[str, tuple[KeyedLines, Ints]] = {}

    def load(self, rows: slice) -> Records:
        utterances = self._utterances
        columns: dict[str, list[Any]] = {}
        lacking: dict[str, dict[int, str]] = {}
        findings: list[Finding] = []
        for column in select(self._names, self._reading):
            columns[column], lacking[column] = [], {}
            for index, make in enumerate(self._makers(column, rows)):
                try:
                    columns[column].append(make())
                except BadRecord as fault:
                    columns[column].append(None)
                    lacking[column][index] = str(fault)
            findings += self._findings(column, rows)
        return Records(columns, self._names, utterances.numbers[rows], {}, findings, lacking)

    @cached_property
    def _utterances(self) -> KeyedLines:
        return KeyedLines(next(iter(self._paths.values())), self._runs)

    def _join(self, name: str) -> tuple[KeyedLines, Ints]:
        """Return a file, and the row that it has for each utterance."""
        if name not in self._joined:
            path, utterances = self._paths[name], self._utterances
            is_first = path == utterances.path
            lines = utterances if is_first else KeyedLines(path, read_lines(path, self._reading))
            keys = _first_words(utterances.values) if self._by_recording(name) else utterances.keys
            self._joined[name] = lines, lines.rows_of(keys)
        return self._joined[name]

    def _by_recording(self, name: str) -> bool:
        return name == "wav.scp" and "segments" in self._paths

    def _makers(self, column: str, rows: slice) -> Iterator[Callable[[], Any]]:
        """Yield a call for each utterance that gives its value, or raises BadRecord."""
        keys = self._utterances.keys[rows].to_pylist()
        if column == "utt":
            return (partial(_decoded, key) for key in keys)
        name = _FILES[column]
        lines, found = self._join(name)
        values = lines.values_at(found[rows])
        if self._by_recording(name):
            segments = self._utterances.values[rows].to_pylist()
            return (partial(_segment, *pair) for pair in zip(segments, values, strict=True))
        return (partial(_value, name, *pair) for pair in zip(keys, values, strict=True))

    def _findings(self, column: str, rows: slice) -> Iterator[Finding]:
        if column == "utt" or self._by_recording(name := _FILES[column]):
            return
        lines, found = self._join(name)
        if column == "text" and (count := int((found[rows] < 0).sum())):
            yield Finding(_NO_TEXT, name, count)
        if rows.start == 0 and (count := len(lines.keys) - int(np.count_nonzero(found >= 0))):
            yield Finding(_NOT_LISTED, name, count)


def _first_words(values: pa.Array) -> pa.Array:
    words = pc.ascii_split_whitespace(values.view(pa.large_string()), max_splits=1)
    return pc.list_element(words, 0).view(pa.large_binary())


def _decoded(value: bytes, name: str = "") -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise BadRecord(f"in {name}, {NOT_UTF8}" if name else NOT_UTF8) from None


def _value(name: str, key: bytes, value: bytes | None) -> str | Excerpt:
    if name == "text":
        return _decoded(value or b"", name)
    if not value:
        raise BadRecord(f"{name} has nothing for {shown(key)}; add that, or remove this line")
    text = _decoded(value, name)
    if name != "wav.scp":
        return text
    if text.endswith("|"):
        return decoded_by(text[:-1])
    return Excerpt(ark[1], byte=int(ark[2])) if (ark := _IN_ARK.fullmatch(text)) else Excerpt(text)


def _segment(segment: bytes, recording: bytes | None) -> Excerpt:
    if not (parts := _SEGMENT.fullmatch(_decoded(segment))):
        raise BadRecord(
            "a segment is a key, a recording, two times such as 1.25, and maybe a channel"
        )
    whole = _value("wav.scp", segment.split()[0], recording)
    assert isinstance(whole, Excerpt)
    channel = int(parts[3]) if parts[3] else None
    if whole.channel is not None and channel:
        raise BadRecord(
            f"it asks for channel {channel}, but its command in wav.scp leaves just one"
        )
    channel = channel if whole.channel is None else whole.channel
    return replace(whole, offset=parts[1], end=parts[2], channel=channel)
