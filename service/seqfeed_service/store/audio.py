"""Prepares audio fields: reads each clip's header, and notes where the clip lies."""

import errno
import os
import posixpath
from fractions import Fraction
from typing import Any

import numpy as np

from seqfeed.errors import printable
from seqfeed_service.basics.activity import activity
from seqfeed_service.fields.audio import sound
from seqfeed_service.fields.audio.clips import Clip
from seqfeed_service.fields.audio.spans import Span, whole_file
from seqfeed_service.fields.columns import Unfit
from seqfeed_service.formats.payload import Payload
from seqfeed_service.job.remote import is_url
from seqfeed_service.job.schema import SAMPLE_RATE_MAX
from seqfeed_service.job.scope import Scope


class ClipMaker:
    def __init__(self, scope: Scope, name: str) -> None:
        self._rate = scope.fields[name].sample_rate
        # Once a window is cut, a clip cannot be skipped; so all damage must be found now.
        self._thorough = scope.job.on_error == "skip"

    def make(self, value: Any, holder: str, holder_number: int, subject: str) -> bytes:
        """A packed Clip for a value that was read from the file `holder`. Raises Unfit."""
        value = self._plain(value)
        name = printable(beside(holder, value)) if isinstance(value, str) else "its audio"
        activity.doing(f"the audio decoder on {subject}")
        try:
            content: Span | bytes = value
            if isinstance(value, str):
                content = whole_file(beside(holder, value))
            elif isinstance(value, Payload):
                content = Span(holder, *value)
            frames, rate = sound.probe(content, thorough=self._thorough)
        except Unfit as fault:
            raise Unfit(f"{name} {fault}") from None
        except OSError as fault:
            if fault.errno == errno.ENAMETOOLONG:
                raise Unfit("it holds text that is too long to be a path") from None
            raise
        finally:
            activity.doing("")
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
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], bytes | str):
            value = value[0]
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
