"""Signs of life from long work: a count that shows progress, and a note that outlives a crash.

Each process has one `activity`. Work ticks it as it moves on, and notes each call that might crash
or hang. A worker keeps the note and a count of heartbeats in a file that its supervisor reads, so
the call can be named even after the worker has died.
"""

import mmap
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

NOTE_BYTES = 1024
# The shared file holds the note, then a count of heartbeats.
SHARED_BYTES = NOTE_BYTES + 8
# A note starts with a number. If that is not 0, one less than it is to follow the note's text.
_NUMBER = struct.Struct("q")


class Activity:
    def __init__(self) -> None:
        self.ticks = 0
        self.storage_s = 0.0  # How long the work has waited for storage, in all.
        self._note: mmap.mmap | bytearray = bytearray(SHARED_BYTES)

    def share(self, descriptor: int) -> None:
        """Keep the note in a file that the supervising process reads if this one dies or hangs."""
        self._note = mmap.mmap(descriptor, SHARED_BYTES)

    def beat(self) -> None:
        """Show the supervisor that Python still runs here, whether or not the work moves on."""
        _NUMBER.pack_into(self._note, NOTE_BYTES, read_beats(self._note) + 1)

    def tick(self) -> None:
        self.ticks += 1

    def doing(self, what: str) -> None:
        """Say what is about to run, if it is the user's code or a decoder. "" clears the note."""
        self.ticks += 1
        note = as_note(what)
        self._note[: len(note)] = note

    def doing_each(self, what: str, numbers: Iterable[int]) -> Iterator[int]:
        """Yield each number, with the note set to `what` followed by that number.

        Unlike `doing`, this is cheap enough to use for every example.
        """
        self.doing(what)
        slot = memoryview(self._note).cast("q")
        for number in numbers:
            self.ticks += 1
            slot[0] = number + 1
            yield number

    @contextmanager
    def waiting_for_storage(self) -> Iterator[None]:
        started_s = time.monotonic()
        try:
            yield
        finally:
            self.storage_s += time.monotonic() - started_s

    @property
    def note(self) -> str:
        return read_note(bytes(self._note))


def as_note(what: str) -> bytes:
    return (_NUMBER.pack(0) + what.encode(errors="replace"))[: NOTE_BYTES - 1] + b"\0"


def read_note(content: bytes) -> str:
    (number,) = _NUMBER.unpack_from(content)
    text = content[_NUMBER.size :].partition(b"\0")[0].decode(errors="replace")
    return f"{text}{number - 1}" if number else text


def read_beats(content: bytes | bytearray | mmap.mmap) -> int:
    return int(_NUMBER.unpack_from(content, NOTE_BYTES)[0])


activity = Activity()
