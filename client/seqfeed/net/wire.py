"""Turns values and messages into ZeroMQ frames, and back. Nothing here uses pickle.

A value is plain data with NumPy arrays in it. It becomes one frame of msgpack, and one more for
each large array. Those are not copied in either direction, so an array must not change once it is
encoded, and a decoded array keeps its frame alive.

A message becomes a msgpack header, followed by a payload that is passed on untouched. A receiver
checks the type of every field that it knows and ignores the others, so fields may be added. The
names on the wire are those of the first release, whose clients are still served.
"""

import types
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import islice
from typing import Any, ClassVar, TypeVar, dataclass_transform

import msgpack
import numpy as np

Frame = bytes | memoryview
RecordT = TypeVar("RecordT")

# The coordinator hangs up on a larger frame before it reads it, so ours travel in fragments.
FRAME_BYTES_MAX = 32 << 20
_FRAGMENTS = "#pieces"
# ZeroMQ copies smaller frames anyway.
_OWN_FRAME_BYTES_MIN = 64 * 1024
_ARRAY, _READ_ONLY = 1, 2


@dataclass(frozen=True)
class ReadOnly:
    """Marks an array that its receiver only reads, so that it is not copied to be writable."""

    array: np.ndarray[Any, Any]


def encode(value: object) -> list[Frame]:
    """Return the frames of a value. Raises TypeError for all but plain data and arrays."""
    frames: list[Frame] = []

    def extend(item: object) -> object:
        item, code = (item.array, _READ_ONLY) if isinstance(item, ReadOnly) else (item, _ARRAY)
        if isinstance(item, np.generic):
            return item.item()
        if not isinstance(item, np.ndarray):
            raise TypeError(f"a {type(item).__name__} is neither a plain value nor a NumPy array")
        if item.dtype.kind not in "biufc":
            return item.tolist()
        raw = np.ascontiguousarray(item).reshape(-1).view(np.uint8).data
        content: int | memoryview = raw
        if item.nbytes >= _OWN_FRAME_BYTES_MIN:
            frames.append(raw)
            content = len(frames)
        return msgpack.ExtType(code, msgpack.packb([item.dtype.str, item.shape, content]))

    head = msgpack.packb(value, default=extend)
    return [head, *frames]


def decode(frames: Sequence[Frame]) -> Any:
    """Return the value that `encode` was given. Arrays are aligned, and writable unless marked."""

    def restore(code: int, packed: bytes) -> object:
        dtype, shape, content = msgpack.unpackb(packed)
        raw = frames[content] if isinstance(content, int) else content
        array = np.frombuffer(raw, dtype).reshape(shape)
        return np.require(array, requirements=("A",) if code == _READ_ONLY else ("A", "W"))

    return msgpack.unpackb(frames[0], ext_hook=restore, strict_map_key=False)


def from_plain(kind: type[RecordT], plain: Mapping[str, Any]) -> RecordT:
    """Make a named tuple of a dict, without the names that a later version may have added."""
    known: Any = kind
    return kind(**{name: plain[name] for name in known._fields if name in plain})


def size_bytes(frames: Sequence[Frame]) -> int:
    return sum(map(len, frames))


class Malformed(Exception):
    """A peer sent frames that are no message of ours."""


def sent_as(name: str) -> Any:
    """Declare a message's field that has another name on the wire."""
    return field(metadata={"wire": name})


@dataclass_transform(frozen_default=True, field_specifiers=(field, sent_as))
class Message:
    """Each subclass is a frozen dataclass. A field named `payload` travels as frames of its own.

    The wire knows a subclass by its `tag`, which is its name unless one is given. A base class
    that is never sent itself has an empty tag.
    """

    by_tag: ClassVar[dict[str, type["Message"]]] = {}
    tag: ClassVar[str]
    header: ClassVar[dict[str, tuple[str, Any]]]  # Each wire name's attribute and type.
    has_payload: ClassVar[bool]

    def __init_subclass__(cls, tag: str | None = None) -> None:
        declared: Any = dataclass(frozen=True)(cls)
        cls.header = {
            each.metadata.get("wire", each.name): (each.name, _checkable(each.type))
            for each in fields(declared)
        }
        cls.has_payload = cls.header.pop("payload", None) is not None
        cls.tag = cls.__name__ if tag is None else tag
        if cls.tag:
            Message.by_tag[cls.tag] = cls


def pack(message: Message) -> list[Frame]:
    header = {key: getattr(message, name) for key, (name, _) in message.header.items()}
    payload: list[Frame] = getattr(message, "payload", [])
    if any(len(frame) > FRAME_BYTES_MAX for frame in payload):
        fragments = [_fragments(memoryview(frame)) for frame in payload]
        header[_FRAGMENTS] = list(map(len, fragments))
        payload = [fragment for of_frame in fragments for fragment in of_frame]
    return [msgpack.packb([message.tag, header]), *payload]


def unpack(frames: Sequence[Frame]) -> Message:
    """Return the message in these frames, or raise Malformed."""
    try:
        tag, header = msgpack.unpackb(frames[0])
        kind, values = Message.by_tag[tag], {}
        for key, (name, wanted_type) in kind.header.items():
            if key in header:
                value = values[name] = header[key]
                if not isinstance(value, wanted_type):
                    raise TypeError(f"{tag}.{key} is a {type(value).__name__}")
        if kind.has_payload:
            payload = list(frames[1:])
            is_whole = _FRAGMENTS not in header
            values["payload"] = payload if is_whole else _joined(payload, header[_FRAGMENTS])
        elif len(frames) > 1:
            raise ValueError(f"{tag} has no payload")
        return kind(**values)
    except (ValueError, TypeError, LookupError) as fault:
        raise Malformed(repr(fault)[:200]) from fault


def _checkable(annotation: Any) -> Any:
    """Return the annotation as `isinstance` takes it."""
    if isinstance(annotation, types.UnionType):
        return tuple(map(_checkable, typing.get_args(annotation)))
    return (int, float) if annotation is float else typing.get_origin(annotation) or annotation


def _fragments(frame: memoryview) -> list[memoryview]:
    starts = range(0, len(frame) or 1, FRAME_BYTES_MAX)
    return [frame[start : start + FRAME_BYTES_MAX] for start in starts]


def _joined(fragments: Sequence[Frame], counts: list[int]) -> list[Frame]:
    if sum(counts) != len(fragments) or min(counts) < 1:
        raise ValueError("the fragments do not add up")
    rest = iter(fragments)
    return [
        next(rest) if count == 1 else memoryview(bytearray().join(islice(rest, count)))
        for count in counts
    ]
