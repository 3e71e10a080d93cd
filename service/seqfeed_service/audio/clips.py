"""A clip: what the cache's reference holds for one value of an audio field, and how it is found."""

import os
import posixpath
import struct
from typing import NamedTuple

from seqfeed_service.audio.byte_ranges import ByteRange, fetched, whole_file
from seqfeed_service.files.remote import is_url, without_query

_NUMBERS = struct.Struct("<IIIIIQQ?")


class Clip(NamedTuple):
    frames: int  # This and the next two are the recording's `sound.Header`.
    rate: int
    seek_max: int
    start: int  # The clip is the recording's frames from here up to `stop`.
    stop: int
    offset: int  # Its bytes lie here in the holder, if `tail` is empty.
    size: int
    is_path: bool
    tail: bytes  # The path as written, or the encoded audio where it cannot be read by range.

    def pack(self) -> bytes:
        return _NUMBERS.pack(*self[:-1]) + self.tail

    @staticmethod
    def unpack(packed: bytes) -> "Clip":
        return Clip._make((*_NUMBERS.unpack_from(packed), packed[_NUMBERS.size :]))

    def path(self, holder: str) -> str:
        """Return the file that has the recording's bytes."""
        return beside(holder, os.fsdecode(self.tail)) if self.is_path else holder

    def load(self, holder: str) -> ByteRange | bytes:
        if self.is_path:
            return fetched(whole_file(self.path(holder)))
        return self.tail or fetched(ByteRange(holder, self.offset, self.size))


def beside(holder: str, path: str) -> str:
    """Return where `path` leads, given that it is written in the file `holder`."""
    if is_url(path) or os.path.isabs(path):
        return path
    if not is_url(holder):
        return os.path.join(os.path.dirname(holder), path)
    scheme, _, inner = without_query(holder).rpartition("://")  # An object store knows no "..".
    return f"{scheme}://{posixpath.normpath(posixpath.join(posixpath.dirname(inner), path))}"
