"""The coordinator's memory files, in which bundles pass from workers to readers on its machine.

A build is lent a file, and its result then names places there. The state machine gets those as
frames like any others. So it counts them as it counts all bundles, and any reader can be sent them
through its socket. `seqfeed.net.shared_memory` says why a file never changes under a reader.

What the files take beyond the bundles that the coordinator holds is spare: it waits for the next
build, or a trainer still reads it. That counts against the budget too, and has a limit of its own.
"""

import fcntl
import os
import secrets
import weakref
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from seqfeed.net import shared_memory
from seqfeed.net.shared_memory import MemoryFile, Place, mapped
from seqfeed.net.wire import Frame
from seqfeed_service.protocol.tasks import BuildTask, Built

_FILES_MAX = 128  # Each takes up to three descriptors.
_IDLE_MAX_S = 5.0


@dataclass(eq=False)
class _File:
    use: MemoryFile
    used_at_s: float
    size_bytes: int = 0
    task: BuildTask | None = None  # The build to which it is lent.
    # The places of the frames that the coordinator still holds, by the frames' identities.
    places: dict[int, Place] = field(default_factory=dict)

    @property
    def is_idle(self) -> bool:
        return self.task is None and not self.places

    @property
    def spare_bytes(self) -> int:
        """A build has been promised its room already, so nothing of a lent file is spare."""
        held_bytes = sum(size for _, size in list(self.places.values()))
        return self.size_bytes - held_bytes if self.task is None else 0


class MemoryFiles:
    def __init__(self, spare_bytes_max: int) -> None:
        self.spare_bytes = 0  # It is as of the last `trim`.
        self._spare_bytes_max = spare_bytes_max
        self._files: list[_File] = []  # The one that was lent longest ago comes first.
        self._can_share = _can_share()

    @property
    def size_bytes(self) -> int:
        return sum(each.size_bytes for each in self._files)

    def reaches(self, machine: str) -> bool:
        """Return whether a peer that is on this `machine` can open the files."""
        return self._can_share and bool(machine) and machine == shared_memory.machine()

    def lend(self, task: BuildTask, now_s: float) -> MemoryFile | None:
        """Return a file for a build, or None if its result had better come through the socket."""
        # The latest comes first, so that few files are in use, and readers have those mapped.
        file = next((each for each in self._files[::-1] if each.is_idle and _renew(each)), None)
        if file:
            self._files.remove(file)
        elif len(self._files) < _FILES_MAX and self.spare_bytes <= self._spare_bytes_max:
            with suppress(OSError):
                file = _new_file()
        if file is None:
            return None
        file.task, file.used_at_s = task, now_s
        self._files.append(file)
        return file.use

    def take_back(self, built: Built) -> list[Frame] | None:
        """Return the frames that a build has left in its file, or None if they are lost."""
        lent = {(f.task.incarnation, f.task.number): f for f in self._files if f.task}
        file, places = lent.get((built.incarnation, built.number)), built.places
        if not (file and places):
            return None
        self._end_loan(file)
        try:
            with shared_memory.locked(file.use, os.O_RDONLY) as descriptor:
                frames = shared_memory.frames_at(mapped(descriptor), places, descriptor)
        except OSError:
            return None
        for frame, place in zip(frames, places, strict=True):
            file.places[id(frame)] = place
            weakref.finalize(frame, file.places.pop, id(frame)).atexit = False
        return frames

    def reference_to(self, frames: Sequence[Frame]) -> list[Any] | None:
        """Return where a reader finds these frames of one bundle, if they are in a file."""
        for file in self._files:
            if id(frames[0]) in file.places:
                return [file.use, [file.places[id(frame)] for frame in frames]]
        return None

    def trim(self, tasks: Container[int], now_s: float) -> None:
        """End the loans to all but `tasks`, and close the idle files that are old or too many.

        Trainers keep what they have mapped of a closed file, as a part of their own memory.
        """
        for file in self._files:
            if file.task and file.task.number not in tasks:
                self._end_loan(file)
            elif not file.is_idle:
                file.used_at_s = now_s
        self.spare_bytes = sum(each.spare_bytes for each in self._files)
        for file in [each for each in self._files if each.is_idle]:
            if self.spare_bytes > self._spare_bytes_max or now_s - file.used_at_s > _IDLE_MAX_S:
                self.spare_bytes -= file.size_bytes
                self._files.remove(file)
                os.close(file.use.descriptor)

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop().use.descriptor)

    @staticmethod
    def _end_loan(file: _File) -> None:
        file.task, file.size_bytes = None, os.fstat(file.use.descriptor).st_size


def _new_file() -> _File:
    name = f"seqfeed-bundles-{secrets.token_hex(16)}"
    descriptor = os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    use = MemoryFile(os.getpid(), descriptor, name, serial=0)
    try:
        os.fchmod(descriptor, 0o600)
        # Reading a map past its file's end would kill the reader.
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        os.pwrite(descriptor, use.header, 0)
    except OSError:
        os.close(descriptor)
        raise
    return _File(use, used_at_s=0.0)


def _renew(file: _File) -> bool:
    """Begin the file's next use, unless some process still has it."""
    descriptor = file.use.descriptor
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    file.use = file.use._replace(serial=file.use.serial + 1)
    os.pwrite(descriptor, file.use.header, 0)
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return True


def _can_share() -> bool:
    """Return whether frames keep their file from a new use. Sandboxes may differ from Linux."""
    if not hasattr(os, "memfd_create"):
        return False
    with suppress(OSError):
        file = _new_file()
        try:
            with shared_memory.locked(file.use, os.O_RDONLY) as descriptor:
                _held = shared_memory.frames_at(mapped(descriptor), [(0, 1)], descriptor)
            return not _renew(file)
        finally:
            os.close(file.use.descriptor)
    return False
