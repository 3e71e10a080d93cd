"""A reader's position in a stream, and the state that holds it in a checkpoint.

The state is stored by users, so every later version must read it. A position is packed as a list,
which means that its fields keep their order, and that a new one goes last and has a default.

A state never gets another key, since torch.distributed.checkpoint refuses a checkpoint that lacks a
key of today's state. So the run's progress follows the position in the same text, after a colon.
"""

import base64
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgpack

from seqfeed.errors import StateError

STATE_VERSION = 1
_PACKED_BYTES_MAX = 1 << 20
_PROGRESS_BYTES_MAX = 16 << 20
COUNT_MAX = 1 << 48


class Position(NamedTuple):
    """Where a reader stands. It is the same on all ranks that have taken equally many batches."""

    epoch: int = 0
    # The current window's packed plan, which only the service reads. It is empty at first.
    plan: bytes = b""
    # How many of that window's batches all ranks have taken, or None at the start of an epoch.
    consumed: int | None = None
    total: int | None = None  # The window's number of batches, once a worker has cut it.
    # A fingerprint of the window's rows shows whether a function is not deterministic.
    fingerprint: bytes = b""
    seen: int = 0  # How many examples the consumed batches held.

    def at_start_of(self, epoch: int) -> "Position":
        """Return the position at the start of `epoch`.

        The plan is kept, since it records the data, and where changed weights took over.
        """
        return Position(epoch, self.plan)

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(self)
        return packed

    @staticmethod
    def unpack(packed: bytes) -> "Position":
        try:
            position = Position(*msgpack.unpackb(packed))
        except (ValueError, TypeError) as fault:
            raise damaged() from fault
        counts = [position.epoch, position.seen]
        counts += [each for each in (position.consumed, position.total) if each is not None]
        blobs = (position.plan, position.fingerprint)
        if not all(map(_is_count, counts)) or any(type(blob) is not bytes for blob in blobs):
            raise damaged()
        return position


def damaged() -> StateError:
    return StateError("the state's position is damaged; load a state as state_dict() gave it")


def to_state(position: Position, step: int, progress: bytes = b"") -> dict[str, Any]:
    packed = filter(None, (position.pack(), progress))
    text = ":".join(base64.b64encode(zlib.compress(each)).decode() for each in packed)
    return {"version": STATE_VERSION, "epoch": position.epoch, "step": step, "position": text}


def from_state(state: Mapping[str, Any]) -> tuple[Position, int]:
    """Return the position and the step that `to_state` was given, or raise StateError."""
    keys = ("version", "epoch", "step", "position")
    if not isinstance(state, Mapping) or any(key not in state for key in keys):
        raise StateError(f"this is no seqfeed state: state_dict() gives the keys {', '.join(keys)}")
    if state["version"] != STATE_VERSION:
        raise StateError(
            f"the state has version {state['version']!r} and this seqfeed reads version "
            f"{STATE_VERSION}; upgrade seqfeed"
        )
    position = Position.unpack(_inflated(state["position"], 0, _PACKED_BYTES_MAX))
    if not _is_count(state["step"]):
        raise StateError(f"the state's step is {state['step']!r}, which is no count")
    if state["epoch"] != position.epoch:
        raise StateError(
            f"the state says epoch {state['epoch']!r}, but its position is in epoch "
            f"{position.epoch}; load it unedited, then call set_epoch()"
        )
    return position, state["step"]


def progress_in(state: Mapping[str, Any]) -> bytes:
    """Return the progress that `to_state` was given, from a state that `from_state` takes."""
    has_progress = isinstance(text := state["position"], str) and ":" in text
    return _inflated(text, 1, _PROGRESS_BYTES_MAX) if has_progress else b""


def _inflated(text: Any, number: int, bytes_max: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        own = text.split(":", 1)[number] if isinstance(text, str) else text
        packed = inflater.decompress(base64.b64decode(own), bytes_max)
    except (ValueError, TypeError, zlib.error) as fault:
        raise damaged() from fault
    if not inflater.eof:
        raise damaged()
    return packed


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < COUNT_MAX
