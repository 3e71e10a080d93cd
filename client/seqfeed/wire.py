"""How a message becomes frames: a msgpack header, then a payload that is passed on untouched.

A receiver checks the type of every field it knows and ignores the others, so fields may be added.
"""

import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import islice
from typing import Any, ClassVar, dataclass_transform

import msgpack

from seqfeed.codec import Frame

# The coordinator hangs up on a larger frame before it reads it, so ours travel in pieces.
FRAME_BYTES_MAX = 32 << 20
_PIECES = "#pieces"


class Malformed(Exception):
    """A peer sent frames that are no message of ours."""


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Message:
    """Subclasses are frozen dataclasses. A field named `payload` travels as frames of its own."""

    kinds: ClassVar[dict[str, type["Message"]]] = {}
    header_types: ClassVar[dict[str, Any]]
    has_payload: ClassVar[bool]

    def __init_subclass__(cls) -> None:
        declared: Any = dataclass(frozen=True)(cls)
        cls.header_types = {each.name: _checkable(each.type) for each in fields(declared)}
        cls.has_payload = cls.header_types.pop("payload", None) is not None
        Message.kinds[cls.__name__] = cls


def _checkable(annotation: Any) -> Any:
    """The annotation as `isinstance` takes it."""
    if isinstance(annotation, types.UnionType):
        return tuple(map(_checkable, typing.get_args(annotation)))
    return (int, float) if annotation is float else typing.get_origin(annotation) or annotation


def pack(message: Message) -> list[Frame]:
    header = {name: getattr(message, name) for name in message.header_types}
    payload: list[Frame] = getattr(message, "payload", [])
    if any(len(frame) > FRAME_BYTES_MAX for frame in payload):
        cut = [_cut(memoryview(frame)) for frame in payload]
        header[_PIECES] = list(map(len, cut))
        payload = [piece for pieces in cut for piece in pieces]
    return [msgpack.packb([type(message).__name__, header]), *payload]


def _cut(frame: memoryview) -> list[memoryview]:
    starts = range(0, len(frame) or 1, FRAME_BYTES_MAX)
    return [frame[start : start + FRAME_BYTES_MAX] for start in starts]


def _join(pieces: Sequence[Frame], counts: list[int]) -> list[Frame]:
    if sum(counts) != len(pieces) or min(counts) < 1:
        raise ValueError("the pieces do not add up")
    rest = iter(pieces)
    return [
        next(rest) if count == 1 else memoryview(bytearray().join(islice(rest, count)))
        for count in counts
    ]


def unpack(frames: Sequence[Frame]) -> Message:
    try:
        name, header = msgpack.unpackb(frames[0])
        kind = Message.kinds[name]
        values = {key: header[key] for key in kind.header_types if key in header}
        for key, value in values.items():
            if not isinstance(value, kind.header_types[key]):
                raise TypeError(f"{name}.{key} is a {type(value).__name__}")
        if kind.has_payload:
            payload = list(frames[1:])
            values["payload"] = _join(payload, header[_PIECES]) if _PIECES in header else payload
        elif len(frames) > 1:
            raise ValueError(f"{name} has no payload")
        return kind(**values)
    except (ValueError, TypeError, LookupError) as fault:
        raise Malformed(repr(fault)[:200]) from fault
