"""Payloads that pass between processes of one machine in memory files, and not through a socket.

The coordinator owns the files. They have no path, so the kernel frees each when its last holder
ends, however that happens. Others reach one through the coordinator's entry in /proc, which Linux
opens only to the same user.

Files are used again, since fresh pages cost as much as a socket does. Two things make that safe:

- Whoever writes to a file, or has frames that lie in it, holds a shared lock on it. The coordinator
  gives a file a new use only under an exclusive lock.
- A file starts with the serial number of its use. So a message that comes too late is refused.
"""

import fcntl
import mmap
import os
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seqfeed.net.wire import Frame

HEADER_BYTES = 64  # Frames start at multiples of this too, so that their arrays are aligned.
# A lock keeps a descriptor, and a whole file with other ranks' bundles. So a trainer that keeps its
# batches gets copies past this many.
_LOCKS_MAX = 24
# Mapping pages costs as much as copying them, so a map is kept for its file's next use.
_MAPS_MAX, _MAP_KEPT_S = 16, 1.0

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


class _Locked(np.ndarray[Any, Any]):
    """A file's bytes, which hold its lock until they and all views of them are gone.

    A tiny map of the locked descriptor keeps the lock. A finalizer would do too, but Python loses
    a Ctrl-C that arrives while one runs.
    """

    lock: mmap.mmap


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


def mapped(descriptor: int) -> mmap.mmap:
    """Return a read-only map of a whole file. It does not keep the descriptor's lock."""
    with open(f"/proc/self/fd/{descriptor}", "rb", buffering=0) as unlocked:
        return mmap.mmap(unlocked.fileno(), 0, access=mmap.ACCESS_READ)


def frames_at(content: mmap.mmap, places: Sequence[Place], descriptor: int) -> list[Frame]:
    """Return frames of a map. They, and all views of them, keep the descriptor's lock."""
    if not all(0 <= at <= at + size <= len(content) for at, size in places):
        raise ValueError("a frame lies outside its file")
    whole = np.frombuffer(content, np.uint8).view(_Locked)
    whole.lock = mmap.mmap(descriptor, 1, access=mmap.ACCESS_READ)
    return [whole.data[at : at + size] for at, size in places]


class Receiver:
    """A reader's end. Only one thread may use it at a time."""

    def __init__(self) -> None:
        self._maps: dict[str, tuple[mmap.mmap, float]] = {}  # By name, with the time of last use.
        self._locking: list[weakref.ref[Any]] = []

    def read(self, reference: Sequence[Any]) -> list[Frame] | None:
        """Return the frames at a file and places, or None if they are out of reach."""
        try:
            file, places = MemoryFile(*reference[0]), reference[1]
            with locked(file, os.O_RDONLY) as descriptor:
                frames = frames_at(self._map_of(file, descriptor), places, descriptor)
            self._locking = [each for each in self._locking if each() is not None]
            if len(self._locking) >= _LOCKS_MAX:
                return [memoryview(bytearray(frame)) for frame in frames]
            self._locking.append(weakref.ref(memoryview(frames[0]).obj))
        except (OSError, ValueError, TypeError, LookupError):
            return None
        return frames

    def close(self) -> None:
        self._maps = {}

    def _map_of(self, file: MemoryFile, descriptor: int) -> mmap.mmap:
        content, _ = self._maps.pop(file.name, (None, 0))
        if content is None or len(content) < content.size():
            content = mapped(descriptor)
        now_s, latest = time.monotonic(), list(self._maps.items())[1 - _MAPS_MAX :]
        self._maps = {name: own for name, own in latest if now_s - own[1] < _MAP_KEPT_S}
        self._maps[file.name] = content, now_s
        return content
