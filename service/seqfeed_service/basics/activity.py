"""Signs of life from long work: a count that shows progress, and a note that outlives a crash."""

import mmap

NOTE_BYTES = 1024


class Activity:
    def __init__(self) -> None:
        self.ticks = 0
        self._note: mmap.mmap | bytearray = bytearray(NOTE_BYTES)

    def share(self, descriptor: int) -> None:
        """Keep the note in a file that the supervising process reads if this one dies."""
        self._note = mmap.mmap(descriptor, NOTE_BYTES)

    def tick(self) -> None:
        self.ticks += 1

    def doing(self, what: str) -> None:
        """Say what is about to run, if it is the user's code or a decoder. "" clears the note."""
        self.ticks += 1
        text = what.encode(errors="replace")[: NOTE_BYTES - 1] + b"\0"
        self._note[: len(text)] = text

    @property
    def note(self) -> str:
        return read_note(bytes(self._note))


def read_note(content: bytes) -> str:
    return content.partition(b"\0")[0].decode(errors="replace")


activity = Activity()
