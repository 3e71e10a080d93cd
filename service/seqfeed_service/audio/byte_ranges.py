"""Where a clip's encoded bytes lie, and reading them on a decoder's behalf."""

import io
import os
import stat
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, NamedTuple, TypeVar

from seqfeed_service.columns.types import Unfit
from seqfeed_service.files.remote import is_url, open_remote, read_range, request

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")
_READ_AHEAD_BYTES = 64 << 10
_FETCHED_WHOLE_BYTES = 4 << 20
_REQUESTS_AT_ONCE = 16


class ByteRange(NamedTuple):
    """Bytes of a file: all of a sound file, or one member of an archive."""

    path: str
    offset: int
    size: int


class Missing(Unfit):
    """There is no such file."""


def whole_file(path: str) -> ByteRange:
    """Return a file's range. Raise Unfit if the path is at fault, and OSError if storage is."""
    try:
        if is_url(path):
            info = request(path, lambda filesystem, inner: filesystem.info(inner))
            is_file, size = info["type"] == "file", info["size"]
        else:
            status = os.stat(path)
            is_file, size = stat.S_ISREG(status.st_mode), status.st_size
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise Missing("is not there") from None
    if not is_file:
        raise Unfit("is a folder, pipe or device")
    return ByteRange(path, 0, size)


def fetched(byte_range: ByteRange) -> ByteRange | bytes:
    """Fetch a remote clip in one request, unless it is so long that only slices may be wanted."""
    if not (is_url(byte_range.path) and 0 < byte_range.size <= _FETCHED_WHOLE_BYTES):
        return byte_range
    return read_range(*byte_range)


def in_turn(
    work: Callable[[ItemT], ResultT], items: Iterable[ItemT], *, ahead: bool
) -> Generator[Callable[[], ResultT]]:
    """Yield, for each item, a call that gives its result.

    Working `ahead`, in threads, hides the latency of an object store.
    """
    if not ahead:
        yield from (partial(work, item) for item in items)
        return
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        begun: deque[Callable[[], ResultT]] = deque()
        for item in items:
            begun.append(pool.submit(work, item).result)
            if len(begun) > _REQUESTS_AT_ONCE:
                yield begun.popleft()
        yield from begun


@contextmanager
def open_range(content: ByteRange | bytes) -> Iterator[Any]:
    """Open a seekable file of just those bytes."""
    if isinstance(content, bytes):
        yield io.BytesIO(content)
        return
    if is_url(content.path):
        request_bytes = min(content.size + 1, _READ_AHEAD_BYTES)
        file = open_remote(content.path, content.offset + content.size, request_bytes=request_bytes)
    else:
        file = open(content.path, "rb")  # noqa: SIM115
    with file:
        view = _View(file, content)
        try:
            yield view
        finally:
            if view.fault:
                raise view.fault


class _View:
    """A range of a file, as a file that keeps its exception in `fault` and does not raise it.

    A decoder calls it from C, where an exception is lost and would pass for a damaged clip.
    """

    def __init__(self, file: BinaryIO, byte_range: ByteRange) -> None:
        self.fault: BaseException | None = None
        self._file = file
        self._byte_range = byte_range
        self._offset = 0

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = max((0, self._offset, self._byte_range.size)[whence] + offset, 0)
        return self._offset

    def read(self, size: int) -> bytes:
        size = min(size, self._byte_range.size - self._offset)
        if size <= 0 or self.fault:
            return b""
        try:
            self._file.seek(self._byte_range.offset + self._offset)
            content = self._file.read(size)
        except BaseException as fault:
            self.fault = fault
            return b""
        self._offset += len(content)
        return content
