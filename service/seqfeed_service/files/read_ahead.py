"""Reads a streaming source's files, of which many are open at once and none has been hashed.

A remote file is fetched in small requests, and the next is on its way while the last is parsed.
After each request the file is looked up again, so bytes of two versions are never joined. The time
spent waiting is counted, which tells `seqfeed status` whether storage is the limit.
"""

import io
from concurrent.futures import Future
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from seqfeed.errors import DataError, JobError
from seqfeed_service.files.listing import File, changed, look_up
from seqfeed_service.files.remote import RemoteFile, is_url
from seqfeed_service.util.activity import activity
from seqfeed_service.util.background import in_background

REQUEST_BYTES = 1 << 20
# The first requests are smaller, since a unit that has just been begun may move to another worker.
_FIRST_REQUESTS_DIVISOR = 4
_SMALL_REQUEST_BYTES = 32 << 10


def open_listed(file: File, until: int | None) -> BinaryIO:
    """Open a file as it was listed. The caller expects to need little or nothing past `until`."""
    raw = _ReadAhead(file, until or file.size) if is_url(file.path) else _TimedFile(file.path)
    return io.BufferedReader(raw, _SMALL_REQUEST_BYTES)


def look_up_again(file: File) -> File:
    try:
        return look_up(file.path)
    except JobError as fault:
        raise DataError(f"{fault}, though the job is running; put it back") from None


class _TimedFile(io.FileIO):
    def readinto(self, buffer: Any) -> int:
        with activity.waiting_for_storage():
            return super().readinto(buffer) or 0


class _Request(NamedTuple):
    span: range
    content: Future[bytes]


class _ReadAhead(RemoteFile):
    def __init__(self, file: File, until: int) -> None:
        super().__init__(file.path, file.size)
        self._file = file
        self._until = min(until, file.size)
        self._fetched_bytes = 0
        self._held: _Request | None = None
        self._ahead: _Request | None = None

    def readall(self) -> bytes:
        return b"".join(iter(partial(self.next_bytes, REQUEST_BYTES), b""))

    def next_bytes(self, size: int) -> bytes:
        if self.offset >= self._file.size:
            return b""
        if not (self._held and self.offset in self._held.span):
            self._move_on(size)
        assert self._held
        with activity.waiting_for_storage():
            content = self._held.content.result()
        start = self.offset - self._held.span.start
        self.offset += len(taken := content[start : start + size])
        return taken

    def _move_on(self, wanted: int) -> None:
        # A reader that jumps about, as Parquet's does between columns, gets only what it asks for.
        skipped = self.offset - (self._held.span.stop if self._held else 0)
        is_in_order = 0 <= skipped < REQUEST_BYTES and self.offset < self._until
        if self._ahead and self.offset in self._ahead.span:
            self._held = self._ahead
        elif is_in_order:
            self._held = self._request_in_order(self.offset)
        else:
            self._held = self._request(self.offset, wanted)
        end, self._ahead = self._held.span.stop, None
        if is_in_order and end < self._until:
            self._ahead = self._request_in_order(end)

    def _request_in_order(self, start: int) -> _Request:
        size = max(self._fetched_bytes // 2, REQUEST_BYTES // _FIRST_REQUESTS_DIVISOR)
        self._fetched_bytes += (size := min(size, REQUEST_BYTES, self._until - start))
        return self._request(start, size)

    def _request(self, start: int, size: int) -> _Request:
        span = range(start, min(start + max(size, _SMALL_REQUEST_BYTES), self._file.size))
        return _Request(span, in_background(partial(self._fetch, span)))

    def _fetch(self, span: range) -> bytes:
        content = b""
        try:
            while len(content) < len(span):
                content += self.bytes_at(span.start + len(content), len(span) - len(content))
        finally:  # A failure too may be due to a change, and that is then the better message.
            now = look_up_again(self._file)
            # Some object stores quote an ETag in a listing and not in a header, or the reverse.
            if (now.size, now.stamp.strip('"')) != (self._file.size, self._file.stamp.strip('"')):
                raise changed(now.path)
        return content
