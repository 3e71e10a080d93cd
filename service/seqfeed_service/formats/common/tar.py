"""The members of a tar archive, front to back.

`tarfile` parses the headers. Left alone, it takes a damaged or missing header for the end of the
archive, stops at the first of several archives that were joined with `cat`, and reads an extended
header of any size.
"""

import tarfile
from collections.abc import Iterator

from seqfeed.errors import DataError
from seqfeed_service.formats.common.binary import Scanner

_HEADER_BYTES_MAX = 64 << 10
_PADDING_BYTES_MAX = 16 << 20
_ZEROS = bytes(tarfile.BLOCKSIZE)


class _Headers:
    """The file as `tarfile` sees it. It seeks forwards only."""

    def __init__(self, scanner: Scanner) -> None:
        self.last = b""
        self.room = _HEADER_BYTES_MAX  # The bytes that this member's headers may still take.
        self._scanner = scanner
        self._unread = b""

    def read(self, size: int) -> bytes:
        self.room -= size
        if self.room < 0 or size < 0:
            raise tarfile.ReadError(f"a header is larger than {_HEADER_BYTES_MAX >> 10} KiB")
        self.last, self._unread = self._unread or self._scanner.read(size), b""
        return self.last

    def tell(self) -> int:
        return self._scanner.position - len(self._unread)

    def seek(self, position: int) -> None:
        self._scanner.skip(position - self.tell())

    def find_archive(self) -> bytes:
        """Pass the zeros that end an archive. Return the first block of the next, if any."""
        start = self._scanner.position
        while (block := self._scanner.read(len(_ZEROS))) == _ZEROS:
            if self._scanner.position - start > _PADDING_BYTES_MAX:
                raise DataError(
                    f"{self._scanner.path} is damaged: from byte {start}, its zeros run past the "
                    f"limit of {_PADDING_BYTES_MAX >> 20} MiB; fetch or write it again"
                )
        self._unread = block if block.strip(b"\0") else b""
        return self._unread


def members(scanner: Scanner) -> Iterator[tarfile.TarInfo]:
    """Yield each member while `scanner` stands before its content, which the caller may read."""
    headers = _Headers(scanner)
    while head := headers.find_archive():
        is_first = headers.tell() == 0
        try:
            archive = tarfile.TarFile(fileobj=headers, encoding="utf-8")  # type: ignore[arg-type]
            is_first = False
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                headers.room = _HEADER_BYTES_MAX
                yield member
        except (tarfile.TarError, ValueError, IndexError) as fault:
            if is_first:
                raise scanner.not_a("a tar archive", head) from None
            raise DataError(f"{scanner.cut_short()} ({fault})") from None
        if headers.last != _ZEROS:
            raise scanner.cut_short()
