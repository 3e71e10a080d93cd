"""A clip: what the cache's reference holds for one value of an audio field, and how it is found."""

import errno
import os
import posixpath
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import NamedTuple

from seqfeed_service.audio.archives import check_mark
from seqfeed_service.audio.byte_ranges import ByteRange, Missing, fetched, whole_file
from seqfeed_service.columns.types import Unfit
from seqfeed_service.files.remote import is_url, without_query

_NUMBERS = struct.Struct("<IIIIIIhIIQQI?")
ALL_CHANNELS = -1


class Clip(NamedTuple):
    frames: int  # This and the next two are the recording's `sound.Header`.
    rate: int
    seek_max: int
    start: int  # The clip is the recording's frames from here up to `stop`.
    stop: int
    heard_rate: int  # It is resampled to this.
    channel: int
    speed_numerator: int  # Its manifest asks for this speed, at every visit.
    speed_denominator: int
    offset: int  # Its bytes lie here in the holder, or in the archive that `tail` names.
    size: int
    mark: int  # See `archives`.
    is_path: bool
    tail: bytes  # A path, or the encoded audio where it cannot be read by range.

    def pack(self) -> bytes:
        return _NUMBERS.pack(*self[:-1]) + self.tail

    @staticmethod
    def unpack(packed: bytes) -> "Clip":
        return Clip._make((*_NUMBERS.unpack_from(packed), packed[_NUMBERS.size :]))

    @property
    def ratio(self) -> Fraction:
        """The samples that are heard for each frame that is stored."""
        return Fraction(self.heard_rate * self.speed_denominator, self.rate * self.speed_numerator)

    def path(self, holder: str) -> str:
        """Return the file that has the recording's bytes."""
        return beside(holder, os.fsdecode(self.tail)) if self.is_path else holder

    def load(self, holder: str) -> ByteRange | bytes:
        if not self.is_path:
            return self.tail or fetched(ByteRange(holder, self.offset, self.size))
        if not self.offset:
            return fetched(whole_file(self.path(holder)))
        check_mark(self.path(holder), self.offset, self.mark)
        return fetched(ByteRange(self.path(holder), self.offset, self.size))


def beside(holder: str, path: str) -> str:
    """Return where `path` leads, given that it is written in the file `holder`."""
    if is_url(path) or os.path.isabs(path):
        return path
    if not is_url(holder):
        return os.path.join(os.path.dirname(holder), path)
    scheme, _, inner = without_query(holder).rpartition("://")  # An object store knows no "..".
    return f"{scheme}://{posixpath.normpath(posixpath.join(posixpath.dirname(inner), path))}"


def under(root: str | None, path: str) -> str:
    """Return where `path` leads from a folder. Without one, it stays as it is written."""
    return beside(f"{without_query(root).rstrip('/')}/", path) if root else path


@contextmanager
def naming_faults(name: str, root: str | None, place: str = "") -> Iterator[None]:
    """Say which file a fault is in, and at which `place` in it, while a record's path is read."""
    try:
        yield
    except Missing as fault:
        raise Unfit(f"{name} {fault}; {_how_paths_count(root)}") from None
    except Unfit as fault:
        raise Unfit(f"{name}{place} {fault}") from None
    except OSError as fault:
        if fault.errno == errno.ENAMETOOLONG:
            raise Unfit("it holds text that is too long to be a path") from None
        raise


def _how_paths_count(root: str | None) -> str:
    if root:
        return "a relative path counts from the field's root"
    return "a path counts from the folder of the file that holds it, unless the field sets root"
