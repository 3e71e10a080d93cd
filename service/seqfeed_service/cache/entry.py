"""One file of the cache: plain values and arrays, written atomically and read by mapping.

Layout: the arrays, each aligned; a msgpack footer; then the footer's size, the time of writing
and a checksum. The file's own time is set to the one inside, so any later write shows.

A map shows what is written to its file later. So whoever reads from one checks the entry before
and after, and trusts nothing that was read until the second check has passed.
"""

import logging
import os
import struct
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa
import xxhash

from seqfeed.errors import DataError
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Array

log = logging.getLogger(__name__)
_TRAILER = struct.Struct("<QQQ")
_ALIGNMENT = 64
# Where a file system can, Linux caches a write of this size and alignment in one huge page. Rows
# from random places of a large cache then cost neither a page fault nor a walk of the page tables.
_HUGE_PAGE_BYTES = 2 << 20
_MALFORMED = (struct.error, ValueError, TypeError)
_Stamp = tuple[int, int, int]


class Damaged(DataError):
    """An entry changed while it was mapped. All that was made from it must be made again."""


class Entry:
    def __init__(self, path: Path, content: memoryview, status: os.stat_result) -> None:
        """Raise one of `_MALFORMED` if `content` is not this entry's."""
        footer_bytes = _TRAILER.unpack(content[-_TRAILER.size :])[0]
        body = content[: -_TRAILER.size]
        name, self.meta, layouts = msgpack.unpackb(body[-footer_bytes:])
        if name != path.name:
            raise ValueError("another entry was copied over it")
        self.arrays: dict[str, Array] = {
            key: np.ndarray(shape, dtype, body, start)
            for key, (dtype, shape, start) in layouts.items()
        }
        self.size_bytes = len(content)
        self._path = str(path)
        self._content = content
        self._inode = status.st_ino
        self._stamp: _Stamp | None = _stamp_of(status)

    def check(self) -> None:
        """Raise Damaged unless the map holds what was written. Mostly this costs one `stat`."""
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            status = None
        # An entry may be evicted or replaced at any time, but that does not change what is mapped.
        stamp = _stamp_of(status) if status and status.st_ino == self._inode else None
        if stamp == self._stamp:
            return
        if not (_is_backed(self._content) and _has_right_checksum(self._content)):
            if stamp:
                _discard(self._path)
            raise Damaged(f"the cache entry {self._path} keeps changing; check what writes to it")
        self._stamp = stamp


def write_entry(
    path: Path,
    scratch: Path,
    meta: object,
    arrays: Mapping[str, Array | Iterable[Array]],
    *,
    sync: bool = True,
) -> None:
    """Write an entry in `scratch`, and then move it to `path`.

    An array may come as several of one dtype, so that it need never be in memory whole. An entry
    that is verified whenever it is read needs no `sync`.
    """
    descriptor, name = tempfile.mkstemp(dir=scratch, prefix=f"{os.getpid()}-")
    try:
        with open(descriptor, "wb", buffering=_HUGE_PAGE_BYTES) as file:
            checksum = xxhash.xxh3_64()

            def write(content: Any) -> None:
                checksum.update(rest := memoryview(content))
                while len(rest) >= (room := _HUGE_PAGE_BYTES - file.tell() % _HUGE_PAGE_BYTES):
                    file.write(rest[:room])
                    file.flush()
                    rest = rest[room:]
                file.write(rest)
                activity.tick()

            layouts = {}
            for key, runs in arrays.items():
                write(bytes(-file.tell() % _ALIGNMENT))
                start, count, last = file.tell(), 0, np.zeros(0, np.int64)
                for last in [runs] if isinstance(runs, np.ndarray) else runs:
                    write(np.ascontiguousarray(last).reshape(-1).view(np.uint8))
                    count += len(last)
                layouts[key] = [last.dtype.str, [count, *last.shape[1:]], start]
            write(footer := msgpack.packb([path.name, meta, layouts]))
            written_s = int(time.time()) - 2  # In the past, so that a write in this second shows.
            file.write(_TRAILER.pack(len(footer), written_s, checksum.intdigest()))
            file.flush()
            # The entry takes its folder's permissions, so that a shared cache stays shared.
            os.fchmod(descriptor, path.parent.stat().st_mode & 0o666)
            if sync:
                os.fsync(descriptor)
        os.utime(name, (time.time(), written_s))
        os.replace(name, path)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(name)
        raise


def read_entry(path: Path, *, verify: bool, mapped: bool = True) -> Entry | None:
    """Return the entry, or None if it is missing or damaged. A damaged one is removed.

    Without `verify`, the checksum is checked only if the file's time shows a later write.
    """
    try:
        status = path.stat()
        with (pa.memory_map if mapped else pa.OSFile)(str(path)) as file:
            content = memoryview(file.read_buffer()).cast("B")  # It keeps a map, and no descriptor.
    except FileNotFoundError:
        return None
    with suppress(*_MALFORMED):
        written_s = _TRAILER.unpack(content[-_TRAILER.size :])[1]
        if (not verify and status.st_mtime == written_s) or _has_right_checksum(content):
            return Entry(path, content, status)
    _discard(str(path))
    return None


def install_entry(draft: Path, path: Path) -> bool:
    """Move a copy of an entry to `path`, and return True; or return False if it is damaged."""
    with pa.memory_map(str(draft)) as file:
        content = memoryview(file.read_buffer()).cast("B")
    with suppress(*_MALFORMED):
        if _has_right_checksum(content):
            Entry(path, content, draft.stat())  # It must be the entry of this very name.
            os.chmod(draft, path.parent.stat().st_mode & 0o666)
            # It keeps the time of its copying, so it is verified whenever it is opened.
            os.replace(draft, path)
            return True
    return False


def _stamp_of(status: os.stat_result) -> _Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _has_right_checksum(content: memoryview) -> bool:
    checksum: int = _TRAILER.unpack(content[-_TRAILER.size :])[2]
    return xxhash.xxh3_64_intdigest(content[: -_TRAILER.size]) == checksum


def _is_backed(content: memoryview) -> bool:
    """Return whether a map's file still reaches the end of the map.

    Reading past the file's end would kill this process. So the kernel is asked to copy the last
    byte, which it merely refuses.
    """
    reading, writing = os.pipe()
    try:
        return os.write(writing, content[-1:]) == 1
    except OSError:
        return False
    finally:
        os.close(reading)
        os.close(writing)


def _discard(path: str) -> None:
    log.warning("the cache entry %s is damaged, and will be built again", path)
    Path(path).unlink(missing_ok=True)
