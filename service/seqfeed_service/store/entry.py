"""One file of the cache: plain values and arrays, written atomically and read by mapping.

Layout: the arrays, each aligned; a msgpack footer; then the footer's size, the time of writing
and a checksum. The file's own time is set to the one inside, so any later write shows.
"""

import logging
import os
import struct
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
import numpy as np
import pyarrow as pa
import xxhash

from seqfeed_service.basics.activity import activity
from seqfeed_service.basics.arrays import Array

log = logging.getLogger(__name__)
_TRAILER = struct.Struct("<QQQ")
_ALIGNMENT = 64


class Entry(NamedTuple):
    meta: Any
    arrays: dict[str, Array]
    size_bytes: int


def write_entry(
    path: Path, scratch: Path, meta: object, arrays: Mapping[str, Array | Iterable[Array]]
) -> None:
    """An array may come in pieces of one dtype, so that it need never be in memory whole."""
    descriptor, name = tempfile.mkstemp(dir=scratch, prefix=f"{os.getpid()}-")
    try:
        with open(descriptor, "wb") as file:
            checksum = xxhash.xxh3_64()

            def write(content: Any) -> None:
                file.write(content)
                checksum.update(content)
                activity.tick()

            places = {}
            for key, pieces in arrays.items():
                write(bytes(-file.tell() % _ALIGNMENT))
                start, count, last = file.tell(), 0, np.zeros(0, np.int64)
                for last in [pieces] if isinstance(pieces, np.ndarray) else pieces:
                    write(np.ascontiguousarray(last).reshape(-1).view(np.uint8))
                    count += len(last)
                places[key] = [last.dtype.str, [count, *last.shape[1:]], start]
            write(footer := msgpack.packb([meta, places]))
            written_s = int(time.time()) - 2  # In the past, so that a write in this second shows.
            file.write(_TRAILER.pack(len(footer), written_s, checksum.intdigest()))
            file.flush()
            os.fchmod(
                descriptor, path.parent.stat().st_mode & 0o666
            )  # A shared cache stays shared.
            os.fsync(descriptor)
        os.utime(name, (time.time(), written_s))
        os.replace(name, path)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(name)
        raise


def read_entry(path: Path, *, verify: bool) -> Entry | None:
    """None if it is missing or damaged. One that was written to is verified in any case."""
    try:
        modified_s = path.stat().st_mtime
        with pa.memory_map(str(path)) as file:  # The buffer keeps the map, and no descriptor.
            content = memoryview(file.read_buffer()).cast("B")
    except FileNotFoundError:
        return None
    body = content[: -_TRAILER.size]
    try:
        footer_bytes, written_s, checksum = _TRAILER.unpack(content[-_TRAILER.size :])
        if (verify or modified_s != written_s) and xxhash.xxh3_64_intdigest(body) != checksum:
            raise ValueError("wrong checksum")
        meta, places = msgpack.unpackb(body[-footer_bytes:])
        arrays = {
            key: np.ndarray(shape, dtype, body, start)
            for key, (dtype, shape, start) in places.items()
        }
    except (struct.error, ValueError, TypeError):
        log.warning("the cache entry %s is damaged, and will be built again", path)
        path.unlink(missing_ok=True)
        return None
    return Entry(meta, arrays, len(content))
