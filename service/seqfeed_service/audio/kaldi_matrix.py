"""Kaldi's binary matrices: plain ones of floats or doubles, and its three compressed kinds.

CM2 and CM3 hold 16 or 8 bits for each value, on one scale for the whole matrix. CM holds 8 bits,
column after column, and each column has a scale of its own with three straight parts.
"""

import struct
from typing import Any, NamedTuple

import numpy as np

from seqfeed_service.columns.types import Unfit
from seqfeed_service.util.arrays import Array

_BINARY = b"\0B"
_PLAIN = struct.Struct("<BiBi")  # Each count follows its own size in bytes.
_COMPRESSED = struct.Struct("<ffii")
_DTYPES = {b"FM": "<f4", b"DM": "<f8", b"CM": "u1", b"CM2": "<u2", b"CM3": "u1"}
_HEAD_BYTES_MAX = len(b"\0BCM2 ") + _COMPRESSED.size
_KNOTS = (0, 64, 192, 255)  # At these bytes, a column of a CM has the four values of its header.
_KNOTS_BYTES = 2 * len(_KNOTS)
# Past so many unwanted bytes in each column of a CM, a read for each column is the faster way.
_SKIPPED_BYTES_MIN = 8192


class Header(NamedTuple):
    kind: bytes
    rows: int
    columns: int
    start: int  # The values, or the columns' headers, start so far into the matrix.
    low: float = 0
    span: float = 0

    @property
    def size_bytes(self) -> int:
        scales = _KNOTS_BYTES * (self.kind == b"CM")
        return self.start + self.columns * (scales + self.rows * self.dtype.itemsize)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_DTYPES[self.kind])


def read_header(file: Any) -> Header:
    """Read the header of the matrix that starts the file. Unfit's message continues its name."""
    file.seek(0)
    head = file.read(_HEAD_BYTES_MAX)
    if head.lstrip().startswith(b"["):
        raise Unfit("is a matrix in text form; write it in binary with copy-feats")
    kind, _, numbers = head.removeprefix(_BINARY).partition(b" ")
    if not head.startswith(_BINARY) or kind not in _DTYPES:
        raise Unfit(f"is not where a matrix starts, but {head[:5]!r}")
    layout = _COMPRESSED if kind.startswith(b"C") else _PLAIN
    if len(numbers) < layout.size:
        raise Unfit("is cut short")
    start = len(head) - len(numbers) + layout.size
    if layout is _COMPRESSED:
        low, span, rows, columns = layout.unpack_from(numbers)
        is_sound = np.isfinite([low, span]).all()
    else:
        low, span, (rows_bytes, rows, columns_bytes, columns) = 0, 0, layout.unpack_from(numbers)
        is_sound = rows_bytes == columns_bytes == 4
    if not is_sound or min(rows, columns) < 0:
        raise Unfit("has a damaged header")
    if not (rows and columns):
        raise Unfit("is an empty matrix")
    return Header(kind, rows, columns, start, low, span)


def read_rows(file: Any, header: Header, rows: range, columns: range) -> Array:
    """Return a part of the matrix as float32."""
    with np.errstate(over="ignore", invalid="ignore"):  # As in Kaldi, what is too large is inf.
        if header.kind == b"CM":
            return _by_column(file, header, rows, columns)
        start = header.start + rows.start * header.columns * header.dtype.itemsize
        stored = _read(file, start, header.dtype, len(rows), header.columns)
        stored = stored[:, columns.start : columns.stop]
        return stored.astype(np.float32) if stored.dtype.kind == "f" else _scaled(stored, header)


def as_matrix(values: Array) -> bytes:
    rows, columns = values.shape
    return _BINARY + b"FM " + _PLAIN.pack(4, rows, 4, columns) + values.astype("<f4").tobytes()


def _by_column(file: Any, header: Header, rows: range, columns: range) -> Array:
    at = header.start + columns.start * _KNOTS_BYTES
    knots = _scaled(_read(file, at, np.dtype("<u2"), len(columns), len(_KNOTS)), header)
    first = header.start + header.columns * _KNOTS_BYTES
    starts = [first + column * header.rows for column in columns]
    if header.rows - len(rows) < _SKIPPED_BYTES_MIN:
        stored = _read(file, starts[0], header.dtype, len(columns), header.rows)
        stored = stored[:, rows.start : rows.stop]
    else:
        parts = [_read(file, start + rows.start, header.dtype, 1, len(rows)) for start in starts]
        stored = np.concatenate(parts)
    table = [knots[:, :1]]  # It has each column's value for each byte.
    for part, steps in enumerate(np.diff(_KNOTS).tolist()):
        low, high = knots[:, part, None], knots[:, part + 1, None]
        table.append(low + (high - low) * np.arange(1, steps + 1, dtype=np.float32) * (1 / steps))
    values: Array = np.hstack(table).take(stored.T + 256 * np.arange(len(columns)))
    return values


def _scaled(stored: Array, header: Header) -> Array:
    return header.low + stored.astype(np.float32) * header.span / int(np.iinfo(stored.dtype).max)


def _read(file: Any, start: int, dtype: np.dtype[Any], *shape: int) -> Array:
    file.seek(start)
    content = file.read(size := shape[0] * shape[1] * dtype.itemsize)
    if len(content) < size:
        raise Unfit("is cut short")
    return np.frombuffer(content, dtype).reshape(shape)
