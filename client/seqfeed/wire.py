"""How a message becomes frames: a msgpack header, then a payload that is passed on untouched.

A receiver checks the type of every field it knows and ignores the others, so fields may be added.
"""

import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, dataclass_transform

import msgpack

from seqfeed.codec import Frame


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
    return [msgpack.packb([type(message).__name__, header]), *getattr(message, "payload", ())]


def unpack(frames: Sequence[Frame]) -> Message:
    try:
        name, header = msgpack.unpackb(frames[0])
        kind = Message.kinds[name]
        values = {key: header[key] for key in kind.header_types if key in header}
        for key, value in values.items():
            if not isinstance(value, kind.header_types[key]):
                raise TypeError(f"{name}.{key} is a {type(value).__name__}")
        if kind.has_payload:
            values["payload"] = list(frames[1:])
        return kind(**values)
    except (ValueError, TypeError, LookupError) as fault:
        raise Malformed(repr(fault)[:200]) from fault
