"""The kind of a SentencePiece model, and which of its pieces are user-defined symbols.

The library has no method that tells, and its own classes for the model's file refuse all but the
newest protobuf package. So the few fields that matter are read from the file's bytes.
"""

from collections.abc import Iterator

import numpy as np

from seqfeed_service.util.arrays import Array

# From sentencepiece_model.proto.
_PIECES_FIELD, _TYPE_FIELD, _USER_DEFINED = 1, 3, 4
_TRAINER_FIELD, _MODEL_TYPE_FIELD = 2, 3
UNIGRAM, BPE = 1, 2
# From protobuf's encoding.
_VARINT, _FIXED_BYTES = 0, {1: 8, 5: 4}


def user_defined(model: bytes) -> Array:
    """Return whether each id is a user-defined symbol.

    `model` is not checked here, so the library must have loaded it first.
    """
    values = (value for number, value in _fields(model) if number == _PIECES_FIELD)
    pieces = (value for value in values if isinstance(value, bytes))
    return np.array([(_TYPE_FIELD, _USER_DEFINED) in _fields(piece) for piece in pieces])


def model_type(model: bytes) -> object:
    """Return UNIGRAM, BPE, or the number of another kind."""
    trainer = dict(_fields(model)).get(_TRAINER_FIELD)
    settings = dict(_fields(trainer)) if isinstance(trainer, bytes) else {}
    return settings.get(_MODEL_TYPE_FIELD, UNIGRAM)


def _fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            value, at = _varint(message, at)
            yield number, value
            continue
        if (size := _FIXED_BYTES.get(wire_type)) is None:
            size, at = _varint(message, at)
        yield number, message[at : at + size]
        at += size


def _varint(message: bytes, at: int) -> tuple[int, int]:
    """Return the number that starts at `at`, and where it ends."""
    value = shift = 0
    while message[at] & 128:
        value, shift, at = value | (message[at] & 127) << shift, shift + 7, at + 1
    return value | message[at] << shift, at + 1
