"""Reads a binary file from front to back, trusting no length that it states."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from seqfeed.errors import DataError
from seqfeed_service.files.compression import compression_of
from seqfeed_service.files.listing import File
from seqfeed_service.files.streams import check_not_disguised, open_stream
from seqfeed_service.formats.records import PIECE_BYTES, RECORD_BYTES_MAX, too_large


class Scanner:
    def __init__(self, stream: BinaryIO, file: File) -> None:
        self.path = file.path
        self.position = 0
        # Whether `position` is also an offset in the stored file, as a `Payload` needs.
        self.in_place = not compression_of(file.path)
        self._stream = stream
        self._size = file.size

    def read(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer at the end of the file."""
        content = self._stream.read(size)
        self.position += len(content)
        return content

    def exactly(self, size: int) -> bytes:
        self._check_holds(size)
        if size > RECORD_BYTES_MAX:
            raise too_large(f"{self.path}, at byte {self.position}", size)
        content = self.read(size)
        if len(content) < size:
            raise self.cut_short()
        return content

    def skip(self, size: int) -> None:
        self._check_holds(size)
        if self.in_place:
            self._stream.seek(size, os.SEEK_CUR)
            self.position += size
            return
        if size > RECORD_BYTES_MAX:
            raise too_large(f"{self.path}, at byte {self.position}", size)
        for done in range(0, size, PIECE_BYTES):
            self.exactly(min(size - done, PIECE_BYTES))

    def cut_short(self) -> DataError:
        return DataError(
            f"{self.path} is cut short or damaged after byte {self.position}; "
            "fetch or write it again"
        )

    def not_a(self, kind: str, head: bytes) -> DataError:
        """Return the error for a file that is wrong from its first bytes, `head`."""
        check_not_disguised(self.path, head)
        return DataError(f"{self.path} is damaged, or not {kind}; check format")

    def _check_holds(self, size: int) -> None:
        if size < 0 or (self.in_place and self.position + size > self._size):
            raise self.cut_short()


@contextmanager
def scan(file: File) -> Iterator[Scanner]:
    with open_stream(file.path) as stream:
        yield Scanner(stream, file)
