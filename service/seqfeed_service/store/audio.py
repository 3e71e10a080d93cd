"""Prepares audio fields: reads each clip's header, and notes where the clip lies."""

import errno
import os
import posixpath
from collections.abc import Hashable, Iterator, Mapping
from contextlib import closing
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from seqfeed.errors import printable
from seqfeed_service.basics.activity import activity
from seqfeed_service.basics.findings import Finding
from seqfeed_service.fields.audio import sound
from seqfeed_service.fields.audio.clips import Clip
from seqfeed_service.fields.audio.spans import Missing, Span, in_turn, whole_file
from seqfeed_service.fields.audio.times import Times, frames_of
from seqfeed_service.fields.columns import Unfit
from seqfeed_service.formats.payload import Payload
from seqfeed_service.job.remote import is_url, without_query
from seqfeed_service.job.schema import SAMPLE_RATE_MAX, int_if_whole
from seqfeed_service.job.scope import Scope

_KNOWN_MAX = 100_000
_TOO_LOUD = (
    "{found:,} clips of field {subject!r} have samples far outside [-1, 1], with a peak of "
    "{largest:.7g}, and are clipped to that range; write them again at a scale where 1.0 is the "
    "loudest (from 16-bit scale, divide by 32768)"
)
_LATE = (
    "{found:,} clips of field {subject!r} are in Vorbis files that were cut without encoding them "
    "again, so they are heard late and the files' ends are lost; encode them again"
)


class Cell(NamedTuple):
    """A record's value for an audio field."""

    value: Any
    holder: str  # The file that it was read from.
    holder_number: int
    subject: str  # The record, for a message.
    times: Times | None  # Where the clip lies in its recording, unless it is all of it.


class Clips(NamedTuple):
    packed: dict[int, bytes]  # By row.
    bad: dict[int, str]  # Why a row has none.
    findings: list[Finding]


class _Recording(NamedTuple):
    name: str  # For a message.
    header: sound.Header
    where: tuple[int, int, bool, bytes]  # The last four members of a Clip.


class ClipMaker:
    def __init__(self, scope: Scope, name: str) -> None:
        sound.libraries()  # A missing one shows before the long work.
        self._name = name
        self._rate = scope.fields[name].sample_rate
        # Once a window is cut, a clip cannot be skipped; so all damage must be found now.
        self._thorough = scope.job.on_error == "skip"
        # A recording with many clips is probed once. A string says why it is bad.
        self._known: dict[Hashable, _Recording | str] = {}

    def make(self, cells: Mapping[int, Cell], limit: int) -> Clips:
        """It stops after `limit` bad rows."""
        headers: list[sound.Header] = []
        clips: dict[int, bytes] = {}
        bad: dict[int, str] = {}
        remote = any(is_url(cell.holder) or _names_url(cell.value) for cell in cells.values())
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
                    clips[row] = self._clip(cell, recording).pack()
                    headers.append(recording.header)
                except Unfit as fault:
                    bad[row] = f"field {self._name!r}: {fault}"
                finally:
                    activity.doing("")
                if len(bad) >= limit:
                    break
        return Clips(clips, bad, list(self._findings(headers)))

    def _findings(self, headers: list[sound.Header]) -> Iterator[Finding]:
        if loud := [each.peak for each in headers if each.peak > sound.PEAK_MAX]:
            yield Finding(_TOO_LOUD, self._name, len(loud), largest=max(loud))
        if late := sum(each.is_late for each in headers):
            yield Finding(_LATE, self._name, late)

    def _clip(self, cell: Cell, recording: _Recording) -> Clip:
        name, (frames, rate, seek_max, *_), where = recording
        part = frames_of(cell.times, frames, rate, name) if cell.times else range(frames)
        length = sound.resampled_length(len(part), Fraction(self._rate or rate, rate))
        if length > sound.SAMPLES_MAX:
            raise Unfit(
                f"{name} would have {length} samples, over the limit of {sound.SAMPLES_MAX}"
            )
        return Clip(
            length, frames, rate, seek_max, part.start, part.stop, cell.holder_number, *where
        )

    def _probe(self, cell: Cell) -> _Recording | str:
        try:
            return self._recording(cell)
        except Unfit as fault:
            return str(fault)

    def _recording(self, cell: Cell) -> _Recording:
        value, holder = self._plain(cell.value), cell.holder
        name = printable(beside(holder, value)) if isinstance(value, str) else "its audio"
        try:
            content: Span | bytes = value
            if isinstance(value, str):
                content = whole_file(beside(holder, value))
            elif isinstance(value, Payload):
                content = Span(holder, *value)
            header = sound.probe(content, thorough=self._thorough)
        except Missing as fault:
            why = "a path counts from the folder of the file that holds it"
            raise Unfit(f"{name} {fault}; {why}") from None
        except Unfit as fault:
            raise Unfit(f"{name} {fault}") from None
        except OSError as fault:
            if fault.errno == errno.ENAMETOOLONG:
                raise Unfit("it holds text that is too long to be a path") from None
            raise
        if isinstance(content, bytes):
            return _Recording(name, header, (0, 0, False, content))
        path = os.fsencode(value) if isinstance(value, str) else b""
        return _Recording(name, header, (*content[1:], bool(path), path))

    def _plain(self, value: Any) -> Any:
        """A path, bytes or a Payload."""
        if isinstance(value, dict) and value.get("array") is not None:
            return _encoded(value["array"], value.get("sampling_rate") or self._rate)
        value = _unwrapped(value)
        if isinstance(value, list | np.ndarray):
            return _encoded(value, self._rate)
        if value is None or value == "":
            raise Unfit("it has no value")
        if not isinstance(value, str | bytes | Payload):
            raise Unfit(f"it holds a {type(value).__name__}, where a path or audio is needed")
        return value


def beside(holder: str, path: str) -> str:
    """Where a path leads that is written in the file `holder`."""
    if is_url(path) or os.path.isabs(path):
        return path
    if not is_url(holder):
        return os.path.join(os.path.dirname(holder), path)
    scheme, _, inner = without_query(holder).rpartition("://")  # An object store knows no "..".
    return f"{scheme}://{posixpath.normpath(posixpath.join(posixpath.dirname(inner), path))}"


def is_path(value: Any) -> bool:
    return isinstance(_unwrapped(value), str)


def _unwrapped(value: Any) -> Any:
    """Hugging Face's tables hold samples, or else bytes, or else a path."""
    if isinstance(value, dict) and value.get("array") is None and value.keys() & {"bytes", "path"}:
        value = value.get("path") if value.get("bytes") is None else value["bytes"]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _shared_recording(cell: Cell) -> Hashable:
    """What all clips of the cell's recording have in common, or None if it is not shared."""
    value = cell.times and _unwrapped(cell.value)
    return (cell.holder, value) if isinstance(value, str | Payload) else None


def _names_url(value: object) -> bool:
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
