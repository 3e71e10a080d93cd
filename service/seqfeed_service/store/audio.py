"""Prepares audio fields: reads each clip's header, and notes where the clip lies."""

import errno
import os
import posixpath
from collections.abc import Mapping
from contextlib import closing
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from seqfeed.errors import printable
from seqfeed_service.basics.activity import activity
from seqfeed_service.fields.audio import sound
from seqfeed_service.fields.audio.clips import Clip
from seqfeed_service.fields.audio.spans import Missing, Span, in_turn, whole_file
from seqfeed_service.fields.columns import Unfit
from seqfeed_service.formats.payload import Payload
from seqfeed_service.job.remote import is_url
from seqfeed_service.job.schema import SAMPLE_RATE_MAX
from seqfeed_service.job.scope import Scope


class Cell(NamedTuple):
    """A record's value for an audio field."""

    value: Any
    holder: str  # The file that it was read from.
    holder_number: int
    subject: str  # The record, for a message.


class ClipMaker:
    def __init__(self, scope: Scope, name: str) -> None:
        sound.libraries()  # A missing one shows before the long work.
        self._name = name
        self._rate = scope.fields[name].sample_rate
        # Once a window is cut, a clip cannot be skipped; so all damage must be found now.
        self._thorough = scope.job.on_error == "skip"

    def make(
        self, cells: Mapping[int, Cell], limit: int
    ) -> tuple[dict[int, bytes], dict[int, str]]:
        """By row: the packed Clips, and why there is none. It stops after `limit` bad rows."""
        clips: dict[int, bytes] = {}
        bad: dict[int, str] = {}
        remote = any(is_url(cell.holder) or _names_url(cell.value) for cell in cells.values())
        with closing(in_turn(self._make, cells.values(), ahead=remote)) as results:
            for (row, cell), result in zip(cells.items(), results, strict=True):
                near = " or one of the next few" * remote
                activity.doing(f"the audio decoder on {cell.subject}{near}")
                try:
                    clips[row] = result()
                except Unfit as fault:
                    bad[row] = f"field {self._name!r}: {fault}"
                finally:
                    activity.doing("")
                if len(bad) >= limit:
                    break
        return clips, bad

    def _make(self, cell: Cell) -> bytes:
        value, holder, holder_number = self._plain(cell.value), cell.holder, cell.holder_number
        name = printable(beside(holder, value)) if isinstance(value, str) else "its audio"
        try:
            content: Span | bytes = value
            if isinstance(value, str):
                content = whole_file(beside(holder, value))
            elif isinstance(value, Payload):
                content = Span(holder, *value)
            frames, rate = sound.probe(content, thorough=self._thorough)
        except Missing as fault:
            why = "a path counts from the folder of the file that holds it"
            raise Unfit(f"{name} {fault}; {why}") from None
        except Unfit as fault:
            raise Unfit(f"{name} {fault}") from None
        except OSError as fault:
            if fault.errno == errno.ENAMETOOLONG:
                raise Unfit("it holds text that is too long to be a path") from None
            raise
        length = sound.resampled_length(frames, Fraction(self._rate or rate, rate))
        if length > sound.SAMPLES_MAX:
            raise Unfit(
                f"{name} would have {length} samples, over the limit of {sound.SAMPLES_MAX}"
            )
        if isinstance(content, bytes):
            return Clip(length, frames, rate, holder_number, 0, 0, False, content).pack()
        path = os.fsencode(value) if isinstance(value, str) else b""
        return Clip(length, frames, rate, holder_number, *content[1:], bool(path), path).pack()

    def _plain(self, value: Any) -> Any:
        """A path, bytes or a Payload."""
        if isinstance(value, dict) and value.get("array") is not None:
            return _encoded(value["array"], value.get("sampling_rate") or self._rate)
        if isinstance(value, dict) and value.keys() & {"bytes", "path"}:  # Hugging Face's.
            value = value.get("path") if value.get("bytes") is None else value["bytes"]
        if isinstance(value, list | np.ndarray):
            return _encoded(value, self._rate)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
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
    scheme, _, inner = holder.rpartition("://")  # An object store knows no "..".
    return f"{scheme}://{posixpath.normpath(posixpath.join(posixpath.dirname(inner), path))}"


def _names_url(value: object) -> bool:
    return isinstance(value, str) and is_url(value)


def _encoded(values: object, rate: object) -> bytes:
    try:
        samples = np.asarray(values)
    except ValueError:
        raise Unfit("it holds a list that is not one channel of samples") from None
    if samples.ndim != 1 or samples.dtype.kind not in "fi" or not len(samples):
        raise Unfit("it holds a list that is not one channel of samples")
    if not (isinstance(rate, int) and 0 < rate <= SAMPLE_RATE_MAX):
        raise Unfit("it holds bare samples, so sample_rate must say at what rate they are")
    if not np.abs(samples.astype(np.float64)).max() <= 2:  # Lossy decoders overshoot a little.
        raise Unfit("it holds samples outside [-1, 1]; scale them in a [[prepare]] function")
    return sound.as_wav(samples.astype(np.float32), rate)
