"""Plain values and NumPy arrays as ZeroMQ frames: one of msgpack, and one per large array.

Large arrays are not copied in either direction. So an array must not change once encoded, and a
decoded array keeps its frame alive.
"""

from collections.abc import Sequence
from typing import Any

import msgpack
import numpy as np

Frame = bytes | memoryview

# ZeroMQ copies smaller frames anyway.
_OWN_FRAME_BYTES_MIN = 64 * 1024
_ARRAY = 1


def encode(value: object) -> list[Frame]:
    """Raises TypeError for anything but plain values and arrays of numbers."""
    frames: list[Frame] = []

    def extend(item: object) -> object:
        if isinstance(item, np.generic):
            return item.item()
        if not isinstance(item, np.ndarray):
            raise TypeError(f"a {type(item).__name__} is neither a plain value nor a NumPy array")
        if item.dtype.kind not in "biufc":
            return item.tolist()
        raw = np.ascontiguousarray(item).reshape(-1).view(np.uint8).data
        place: int | memoryview = raw
        if item.nbytes >= _OWN_FRAME_BYTES_MIN:
            frames.append(raw)
            place = len(frames)
        return msgpack.ExtType(_ARRAY, msgpack.packb([item.dtype.str, item.shape, place]))

    head = msgpack.packb(value, default=extend)
    return [head, *frames]


def decode(frames: Sequence[Frame]) -> Any:
    """The inverse of `encode`. Arrays come back aligned and writable."""

    def restore(_code: int, packed: bytes) -> object:
        dtype, shape, place = msgpack.unpackb(packed)
        raw = frames[place] if isinstance(place, int) else place
        return np.require(np.frombuffer(raw, dtype).reshape(shape), requirements=("A", "W"))

    return msgpack.unpackb(frames[0], ext_hook=restore, strict_map_key=False)


def size_bytes(frames: Sequence[Frame]) -> int:
    return sum(map(len, frames))
