"""What the cache holds for an audio field: for each example, one packed Clip."""

import struct
from typing import NamedTuple

import numpy as np

from seqfeed_service.basics.arrays import Array, Ints
from seqfeed_service.fields.columns import Shape, objects

_NUMBERS = struct.Struct("<IIIIIIIQQ?")


class Clip(NamedTuple):
    """It names no folder, since a cache entry is found by content and the files may have moved."""

    length: int  # In the field's samples, and mended to fit its followers.
    frames: int  # These three are the recording's Header.
    rate: int
    seek_max: int
    start: int  # The clip is the recording's frames from here up to `stop`.
    stop: int
    holder: int  # The file that holds the value: one of the source's joined files, or its unit's.
    offset: int  # Of its bytes in the holder, if `tail` is empty.
    size: int
    is_path: bool
    tail: bytes  # The path as written, or the encoded audio where it cannot be read by range.

    def pack(self) -> bytes:
        return _NUMBERS.pack(*self[:-1]) + self.tail

    @staticmethod
    def unpack(packed: bytes) -> "Clip":
        return Clip._make((*_NUMBERS.unpack_from(packed), packed[_NUMBERS.size :]))


def clip_lengths(clips: Array) -> Ints:
    return _numbers(clips, "length")


def with_lengths(clips: Array, lengths: Ints) -> Array:
    """Decoding will cut each clip to its length, or repeat its last sample."""
    pairs = zip(clips.tolist(), lengths.tolist(), strict=True)
    return objects([Clip.unpack(clip)._replace(length=length).pack() for clip, length in pairs])


def clips_shape(clips: Array) -> Shape:
    """Of the column that they decode to."""
    return Shape("sequence", "float32", (), -1, 1, np.unique(_numbers(clips, "rate")).tolist())


def _numbers(clips: Array, name: str) -> Ints:
    place = Clip._fields.index(name)
    return np.array([_NUMBERS.unpack_from(clip)[place] for clip in clips.tolist()], np.int64)
