"""RETURNN's HDF: each stream holds all sequences end to end, and `seqLengths` says where to cut.

Its columns are `data` (the file's `inputs`), each target, and `seq_tag`.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from seqfeed.errors import DataError
from seqfeed_service.files.streams import open_seekable
from seqfeed_service.formats.common.libraries import require
from seqfeed_service.formats.records import (
    PIECE_BYTES,
    RECORD_BYTES_MAX,
    Piece,
    Reading,
    Records,
    Values,
    select,
    too_large,
)
from seqfeed_service.job.shards import Shard
from seqfeed_service.util.arrays import Ints

with require("hdf", "h5py"):
    import h5py

TAG_COLUMN = "seq_tag"
_PIECE_ROWS_MAX = 16_384


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    path = shard.files[0].path
    with open_seekable(path) as file:
        try:
            with h5py.File(file, "r") as root:
                yield from _pieces(path, root, reading)
        except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as fault:
            if getattr(fault, "errno", None):
                raise
            problem = "is cut short, damaged, or not RETURNN's HDF"
            raise DataError(f"{path} {problem}: {fault}") from None


def _pieces(path: str, root: Any, reading: Reading) -> Iterator[Piece]:
    streams = _streams(root)
    names = [*streams, TAG_COLUMN]
    wanted = select(names, reading)
    widths = [each.dtype.itemsize * math.prod(each.shape[1:]) for each in streams.values()]
    frame_bytes = np.array(widths, np.float64) * [name in wanted for name in streams]
    starts, done = np.zeros(len(streams), np.int64), 0
    while done < len(root["seqLengths"]):
        lengths = root["seqLengths"][done : done + _PIECE_ROWS_MAX, : len(streams)].astype(np.int64)
        sizes = lengths @ frame_bytes + 128
        count = int(np.searchsorted(np.cumsum(sizes), reading.piece_bytes or PIECE_BYTES)) + 1
        lengths, sizes = lengths[:count], sizes[:count]
        if sizes.max() > RECORD_BYTES_MAX:
            raise too_large(f"{path}, record {done + sizes.argmax() + 1}", int(sizes.max()))
        columns: dict[str, Values] = {
            name: _cut(name, stream, int(starts[index]), lengths[:, index])
            for index, (name, stream) in enumerate(streams.items())
            if name in wanted
        }
        if TAG_COLUMN in wanted:
            columns[TAG_COLUMN] = root["seqTags"].asstr("utf-8")[done : done + len(sizes)].tolist()
        numbers = np.arange(done + 1, done + len(sizes) + 1)
        yield Piece(len(sizes), int(sizes.sum()), partial(Records, columns, names, numbers, {}))
        starts, done = starts + lengths.sum(axis=0), done + len(sizes)
    for (name, stream), total in zip(streams.items(), starts.tolist(), strict=True):
        if total != len(stream):
            raise ValueError(f"seqLengths gives {name} {total} frames, but it has {len(stream)}")


def _streams(root: Any) -> dict[str, Any]:
    """Return the file's streams by name, in the order of the columns of `seqLengths`."""
    if "seqLengths" not in root or "seqTags" not in root:
        raise ValueError("it has no seqLengths or no seqTags")
    targets = root.get("targets/data", {})
    streams = {"data": root["inputs"]} if "inputs" in root else {}
    if "data" in streams and "data" in targets:
        raise ValueError("it has both inputs and a target called data")
    streams |= {name: targets[name] for name in sorted(targets)}
    table, tags = root["seqLengths"], root["seqTags"]
    if not all(isinstance(each, h5py.Dataset) for each in (table, tags, *streams.values())):
        raise ValueError("it has a group where an array is needed")
    if table.ndim != 2 or table.shape[1] < len(streams) or tags.shape != table.shape[:1]:
        raise ValueError(
            f"seqLengths has the shape {table.shape}, for {len(streams)} streams and "
            f"{len(tags)} tags"
        )
    return streams


def _cut(name: str, stream: Any, start: int, lengths: Ints) -> Values:
    stops = np.cumsum(lengths)
    if lengths.min() < 0 or start + stops[-1] > len(stream):
        raise ValueError(f"seqLengths does not fit the {len(stream)} frames of {name}")
    if h5py.check_string_dtype(stream.dtype):
        texts = np.split(stream.asstr("utf-8")[start : start + stops[-1]], stops[:-1])
        return [each[0] if len(each) == 1 else each.tolist() for each in texts]
    frames = stream[start : start + stops[-1]]
    return np.split(frames.astype(frames.dtype.newbyteorder("="), copy=False), stops[:-1])
