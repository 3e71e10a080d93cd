"""Payloads that pass between processes of one machine in memory files, and not through a socket.

The coordinator owns the files. They have no path, so the kernel frees each when its last holder
ends, however that happens. Others reach one through the coordinator's entry in /proc, which Linux
opens only to the same user.

Files are used again, since fresh pages cost as much as a socket does. Two things make that safe:

- Whoever writes to a file, or maps it, holds a shared lock on it. The lock lasts as long as the
  map. The coordinator gives a file a new use only under an exclusive lock.
- A file opens with the serial number of its use. So a message that comes too late is refused.
"""

import fcntl
import mmap
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from seqfeed.net.wire import Frame

HEADER_BYTES = 64  # Frames start at multiples of this too, so that their arrays are aligned.
# A map keeps a descriptor, and a whole file with other ranks' bundles. So a trainer that keeps its
# batches gets copies past this many.
_MAPS_MAX = 24
_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()

Place = Sequence[int]  # A frame's offset in a file, and its size.


class MemoryFile(NamedTuple):
    """One use of one of the coordinator's files."""

    pid: int
    descriptor: int
    name: str  # It is random, so no other process's file is taken for this one.
    serial: int

    @property
    def header(self) -> bytes:
        return self.serial.to_bytes(HEADER_BYTES)


@cache
def machine() -> str:
    """Return a text that is equal in processes that can share memory, or "" if this one cannot."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')} {os.geteuid()}"
    except OSError:
        return ""


@contextmanager
def locked(file: MemoryFile, flags: int) -> Iterator[int]:
    """Give a descriptor of the file, under a shared lock. Raise OSError if its use is over."""
    # O_PATH opens nothing yet, so whatever else may have this number by now is left alone.
    found = os.open(f"/proc/{file.pid:d}/fd/{file.descriptor:d}", os.O_PATH)
    try:
        if os.readlink(path := f"/proc/self/fd/{found}") != f"/memfd:{file.name} (deleted)":
            raise FileNotFoundError(file.name)
        descriptor = os.open(path, flags)
    finally:
        os.close(found)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if os.pread(descriptor, HEADER_BYTES, 0) != file.header:
            raise FileNotFoundError(file.name)
        yield descriptor
    finally:
        os.close(descriptor)


def write(file: MemoryFile, frames: Sequence[Frame]) -> list[Place] | None:
    """Put frames into the file, and return their places. Return None without room or access."""
    places: list[Place] = []
    offset = HEADER_BYTES
    try:
        with locked(file, os.O_RDWR) as descriptor:
            for frame in frames:
                if os.pwrite(descriptor, frame, offset) < len(frame):
                    return None
                places.append((offset, len(frame)))
                offset += len(frame) + -len(frame) % HEADER_BYTES
    except OSError:
        return None
    return places


def mapped(descriptor: int, places: Sequence[Place]) -> tuple[mmap.mmap, list[Frame]]:
    """Return a map of these places, and its frames. Writing to them changes only this process's."""
    start = places[0][0] - places[0][0] % mmap.ALLOCATIONGRANULARITY
    content = mmap.mmap(descriptor, sum(places[-1]) - start, access=mmap.ACCESS_COPY, offset=start)
    view = memoryview(content)
    frames: list[Frame] = [view[at - start : at - start + size] for at, size in places]
    if any(len(frame) != size for frame, (_, size) in zip(frames, places, strict=True)):
        raise ValueError("the frames are out of order")
    return content, frames


def read(reference: Sequence[Any]) -> list[Frame] | None:
    """Return the frames at a file and places, as a message gives them, or None if they are gone."""
    try:
        file, places = reference
        with locked(MemoryFile(*file), os.O_RDONLY) as descriptor:
            content, frames = mapped(descriptor, places)
    except (OSError, ValueError, TypeError, LookupError):
        return None
    if len(_maps) >= _MAPS_MAX:
        return [memoryview(bytearray(frame)) for frame in frames]
    _maps.add(content)
    return frames
