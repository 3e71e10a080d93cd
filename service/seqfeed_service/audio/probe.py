"""Reads the header of each recording while a source is prepared, and notes where its clips lie."""

import os
from collections.abc import Hashable, Iterator, Mapping
from contextlib import closing
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from seqfeed.errors import printable
from seqfeed_service.audio import sound
from seqfeed_service.audio.archives import Tars, in_ark, mark_at
from seqfeed_service.audio.byte_ranges import ByteRange, in_turn, whole_file
from seqfeed_service.audio.clips import ALL_CHANNELS, Clip, beside, naming_faults, under
from seqfeed_service.audio.times import Times, frames_of
from seqfeed_service.columns.types import Unfit
from seqfeed_service.fields.lazy import Cell, Probed
from seqfeed_service.files.remote import is_url
from seqfeed_service.formats.excerpt import Excerpt
from seqfeed_service.formats.payload import Payload
from seqfeed_service.job.schema import SAMPLE_RATE_MAX, int_if_whole
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import LENGTH_MAX
from seqfeed_service.util.findings import Finding

_KNOWN_MAX = 100_000
_WHOLE = Excerpt("")
_TOO_LOUD = (
    "{found:,} clips of field {subject!r} have samples far outside [-1, 1], with a peak of "
    "{largest:.7g}, and are clipped to that range; write them again at a scale where 1.0 is the "
    "loudest (from 16-bit scale, divide by 32768)"
)
_LATE = (
    "{found:,} clips of field {subject!r} are in Vorbis files that were cut without encoding them "
    "again, so they are heard late and the files' ends are lost; encode them again"
)


class _Recording(NamedTuple):
    name: str  # Messages call it this.
    header: sound.Header
    where: tuple[int, int, int, bool, bytes]  # The last five fields of a Clip.


class Prober:
    def __init__(
        self,
        name: str,
        sample_rate: int | None,
        *,
        thorough: bool,
        root: str | None = None,
        channel: int | None = None,
    ) -> None:
        """If `thorough`, every recording is decoded whole, to find all damage now."""
        sound.libraries()  # If one is missing, that shows before the long work.
        self._name = name
        self._rate = sample_rate
        self._thorough = thorough
        self._root = root
        self._channel = channel
        self._tars = Tars()
        # A recording with many clips is probed once. A string says why it is bad.
        self._known: dict[Hashable, _Recording | str] = {}

    def probe(self, cells: Mapping[int, Cell], limit: int) -> Probed:
        """Find the clip of each cell. It stops after `limit` bad rows."""
        headers: list[sound.Header] = []
        clips: dict[int, tuple[int, bytes]] = {}
        bad: dict[int, str] = {}
        remote = any(is_url(cell.holder) or _names_url(cell.value) for cell in cells.values())
        remote |= is_url(self._root or "")
        if len(self._known) > _KNOWN_MAX:
            self._known.clear()
        keys = {row: _shared_recording(cell) for row, cell in cells.items()}
        firsts = {key: row for row, key in reversed(keys.items()) if key not in self._known}
        probed = {row: cells[row] for row, key in keys.items() if not key or firsts.get(key) == row}
        with closing(in_turn(self._probe, probed.values(), ahead=remote)) as results:
            for row, cell in cells.items():
                near = " or one of the next few" * remote
                activity.doing(f"the audio decoder on {cell.subject}{near}")
                try:
                    recording = next(results)() if row in probed else self._known[keys[row]]
                    if keys[row]:
                        self._known[keys[row]] = recording
                    if isinstance(recording, str):
                        raise Unfit(recording)
                    clips[row] = self._clip(cell, recording)
                    headers.append(recording.header)
                except Unfit as fault:
                    bad[row] = f"field {self._name!r}: {fault}"
                finally:
                    activity.doing("")
                if len(bad) >= limit:
                    break
        return Probed(clips, bad, list(self._findings(headers)))

    def _findings(self, headers: list[sound.Header]) -> Iterator[Finding]:
        if loud := [each.peak for each in headers if each.peak > sound.PEAK_MAX]:
            yield Finding(_TOO_LOUD, self._name, len(loud), largest=max(loud))
        if late := sum(each.is_late for each in headers):
            yield Finding(_LATE, self._name, late)

    def _clip(self, cell: Cell, recording: _Recording) -> tuple[int, bytes]:
        """Return the length in the field's samples, and the packed Clip."""
        name, (frames, rate, seek_max, *_), where = recording
        excerpt = cell.value if isinstance(cell.value, Excerpt) else _WHOLE
        speed = _as_fraction(excerpt.speed)
        cut = _frames(cell, excerpt, recording)
        heard = self._rate or excerpt.rate or rate, self._channel_of(excerpt, recording), *speed
        clip = Clip._make((frames, rate, seek_max, cut.start, cut.stop, *heard, *where))
        length = sound.resampled_length(len(cut), clip.ratio)
        if length > LENGTH_MAX:
            raise Unfit(f"{name} would have {length} samples, over the limit of {LENGTH_MAX}")
        return length, clip.pack()

    def _channel_of(self, excerpt: Excerpt, recording: _Recording) -> int:
        name, count = recording.name, recording.header.channels
        if excerpt.channel is not None and self._channel:
            raise Unfit(
                f"it is one channel of {name} already, so it has no channel {self._channel}"
            )
        channel = self._channel if excerpt.channel is None else excerpt.channel
        if channel is not None and channel >= count:
            raise Unfit(f"{name} has no channel {channel}: it has {count}, which count from 0")
        return ALL_CHANNELS if channel is None else channel

    def _probe(self, cell: Cell) -> _Recording | str:
        try:
            return self._recording(cell)
        except Unfit as fault:
            return str(fault)

    def _recording(self, cell: Cell) -> _Recording:
        value, holder = self._plain(cell.value), cell.holder
        name, path, root = "its audio", "", self._root
        if isinstance(value, Excerpt):
            root = None if value.is_beside else root
            path = under(root or value.folder, value.path)
            inner = f"/{value.members[0]}" if value.members else f":{value.byte}" * bool(value.byte)
            name = printable(beside(holder, path) + inner)
        with naming_faults(name, root):
            content: ByteRange | bytes = value
            if isinstance(value, Excerpt):
                content = self._bytes_of(value, beside(holder, path))
            elif isinstance(value, Payload):
                content = ByteRange(holder, *value)
            header = sound.probe(content, thorough=self._thorough)
        if isinstance(content, bytes):
            return _Recording(name, header, (0, 0, 0, False, content))
        mark = mark_at(content.path, content.offset) if path and content.offset else 0
        return _Recording(name, header, (*content[1:], mark, bool(path), os.fsencode(path)))

    def _bytes_of(self, excerpt: Excerpt, path: str) -> ByteRange:
        if excerpt.members:
            return self._tars.member(path, excerpt.members)
        return in_ark(whole_file(path), excerpt.byte) if excerpt.byte else whole_file(path)

    def _plain(self, value: Any) -> Any:
        """Turn any form of audio that a record may hold into an Excerpt, bytes or a Payload."""
        if isinstance(value, dict) and value.get("array") is not None:
            return _encoded(value["array"], value.get("sampling_rate") or self._rate)
        value = _unwrapped(value)
        if isinstance(value, list | np.ndarray):
            return _encoded(value, self._rate)
        if value is None or value == "":
            raise Unfit("it has no value")
        if not isinstance(value, str | bytes | Payload | Excerpt):
            raise Unfit(f"it holds a {type(value).__name__}, where a path or audio is needed")
        return Excerpt(value) if isinstance(value, str) else value


def _frames(cell: Cell, excerpt: Excerpt, recording: _Recording) -> range:
    """Return the frames that the record's format, or else the job's columns, cut out."""
    name, (frames, rate, *_), _ = recording
    own, columns = Times(excerpt.offset, excerpt.duration, excerpt.end), Times(**cell.others)
    if own == Times():
        return (
            frames_of(columns, frames, rate, name, of_format=False)
            if cell.others
            else range(frames)
        )
    if cell.others:
        raise Unfit("its format says where it starts and ends; set offset = false for this source")
    return frames_of(own, frames, rate * excerpt.speed, name, of_format=True)


@lru_cache
def _as_fraction(speed: float) -> tuple[int, int]:
    return Fraction(speed).limit_denominator(1000).as_integer_ratio()


def is_path(value: Any) -> bool:
    return isinstance(_unwrapped(value), str)


def _unwrapped(value: Any) -> Any:
    """Unwrap a Hugging Face value, which holds samples, or else bytes, or else a path."""
    if isinstance(value, dict) and value.get("array") is None and value.keys() & {"bytes", "path"}:
        value = value.get("path") if value.get("bytes") is None else value["bytes"]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _shared_recording(cell: Cell) -> Hashable:
    """Return what identifies the cell's recording, or None if no other clip can share it."""
    if isinstance(excerpt := cell.value, Excerpt):
        return cell.holder, excerpt.folder, excerpt.path, excerpt.members, excerpt.byte
    value = cell.others and _unwrapped(cell.value)
    return (cell.holder, value) if isinstance(value, str | Payload) else None


def _names_url(value: object) -> bool:
    value = value.path if isinstance(value, Excerpt) else value
    return isinstance(value, str) and is_url(value)


def _encoded(values: object, rate: object) -> bytes:
    try:
        samples = np.asarray(values)
    except ValueError:
        raise Unfit("it holds a list that is not one channel of samples") from None
    if samples.ndim != 1 or samples.dtype.kind not in "fi" or not len(samples):
        raise Unfit("it holds a list that is not one channel of samples")
    if rate is None:
        raise Unfit("it holds bare samples, so sample_rate must say at what rate they are")
    rate = int_if_whole(rate.item() if isinstance(rate, np.generic) else rate)
    if not (type(rate) is int and 0 < rate <= SAMPLE_RATE_MAX):
        raise Unfit(
            f"its sampling_rate is {rate!r:.40}, where a whole number from 1 to {SAMPLE_RATE_MAX} "
            "is needed"
        )
    if not np.abs(samples.astype(np.float64)).max() <= sound.PEAK_MAX:
        raise Unfit("it holds samples outside [-1, 1]; scale them in a [[prepare]] function")
    return sound.as_wav(samples.astype(np.float32), rate)
