"""A reader's place in a stream, and its form in a checkpoint."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgpack

from seqfeed.errors import StateError

STATE_VERSION = 1
_PACKED_BYTES_MAX = 1 << 20
COUNT_MAX = 1 << 48


class Cursor(NamedTuple):
    """The same on every rank that has taken the same number of batches."""

    epoch: int = 0
    window: bytes = b""  # Only the service reads this. Empty until it has sent one.
    consumed: int | None = None  # The window's batches, over all ranks. None: the epoch's start.
    total: int | None = None  # The window's batch count, once a worker has cut it.
    digest: bytes = b""  # Of the window's rows, to notice a function that is not deterministic.
    seen: int = 0  # Examples in the consumed batches.

    def at_start_of(self, epoch: int) -> "Cursor":
        """The window stays: it records the data, and where changed weights took over."""
        return Cursor(epoch, self.window)

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(self)
        return packed

    @staticmethod
    def unpack(packed: bytes) -> "Cursor":
        try:
            cursor = Cursor(*msgpack.unpackb(packed))
        except (ValueError, TypeError) as fault:
            raise damaged() from fault
        counts = [cursor.epoch, cursor.seen]
        counts += [each for each in (cursor.consumed, cursor.total) if each is not None]
        blobs = (cursor.window, cursor.digest)
        if not all(map(_is_count, counts)) or any(type(blob) is not bytes for blob in blobs):
            raise damaged()
        return cursor


def damaged() -> StateError:
    return StateError("the state's position is damaged; load a state as state_dict() gave it")


def to_state(cursor: Cursor, step: int) -> dict[str, Any]:
    position = base64.b64encode(zlib.compress(cursor.pack())).decode()
    return {"version": STATE_VERSION, "epoch": cursor.epoch, "step": step, "position": position}


def from_state(state: Mapping[str, Any]) -> tuple[Cursor, int]:
    """The cursor and the step that `to_state` was given."""
    keys = ("version", "epoch", "step", "position")
    if not isinstance(state, Mapping) or any(key not in state for key in keys):
        raise StateError(f"this is no seqfeed state: state_dict() gives the keys {', '.join(keys)}")
    if state["version"] != STATE_VERSION:
        raise StateError(
            f"the state has version {state['version']!r} and this seqfeed reads version "
            f"{STATE_VERSION}; upgrade seqfeed"
        )
    inflater = zlib.decompressobj()
    try:
        packed = inflater.decompress(base64.b64decode(state["position"]), _PACKED_BYTES_MAX)
    except (ValueError, TypeError, zlib.error) as fault:
        raise damaged() from fault
    if not inflater.eof:
        raise damaged()
    cursor = Cursor.unpack(packed)
    if not _is_count(state["step"]):
        raise StateError(f"the state's step is {state['step']!r}, which is no count")
    if state["epoch"] != cursor.epoch:
        raise StateError(
            f"the state says epoch {state['epoch']!r}, but its position is in epoch "
            f"{cursor.epoch}; load it unedited, then call set_epoch()"
        )
    return cursor, state["step"]


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < COUNT_MAX
