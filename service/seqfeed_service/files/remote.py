"""Object stores and other fsspec URLs. Every request is retried while its fault may pass."""

import errno
import io
from collections.abc import Callable
from typing import Any, TypeVar

from seqfeed.errors import DataError, JobError
from seqfeed_service.util.retries import with_retries

ResultT = TypeVar("ResultT")
_EXTRAS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
_EXTRAS |= dict.fromkeys(("http", "https"), "aiohttp")
# These are HTTP statuses. `_PASSING` has the client errors that are worth trying again.
_ABSENT, _DENIED, _PASSING = (404, 410), (401, 403, 407), (408, 425, 429)
_REQUEST_BYTES = 8 << 20


def is_url(path: str) -> bool:
    return "://" in path


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def without_query(path: str) -> str:
    """Return what names the file, without the query in which a signed URL has its signature."""
    return path.partition("?")[0] if is_http(path) else path


def request(url: str, call: Callable[[Any, str], ResultT]) -> ResultT:
    """Return `call(filesystem, path)` for the URL.

    It raises FileNotFoundError only if the server said that there is no such file. A refusal is a
    JobError. Any other failure is tried again, and at last is Unavailable.
    """
    filesystem, path = open_filesystem(url)

    def attempt() -> ResultT | FileNotFoundError:
        try:
            return call(filesystem, path)
        except Exception as raised:  # Each backend has errors of its own, with no common base.
            fault, status = _real_fault(url, raised)
        if status in _ABSENT or (status is None and isinstance(fault, FileNotFoundError)):
            return FileNotFoundError(errno.ENOENT, "No such file", url)
        is_denied = isinstance(fault, PermissionError) or "Credential" in type(fault).__name__
        if is_denied or status in _DENIED:
            raise JobError(f"cannot read {url}: {fault}; check the credentials")
        if status and 400 <= status < 500 and status not in _PASSING:
            raise JobError(f"cannot read {url}: {fault}; check the URL")
        raise OSError(errno.EIO, f"{url}: {type(fault).__name__}: {fault}")

    if isinstance(result := with_retries(attempt), FileNotFoundError):
        raise result
    return result


def open_filesystem(url: str) -> tuple[Any, str]:
    import fsspec  # Slow to import, and local jobs never need it.

    try:
        if not is_http(url):
            filesystem, path = fsspec.url_to_fs(url)
            return filesystem, path
        # `url_to_fs` would split an IPv6 address at its "::". A signature covers the URL's very
        # characters, so they may not be encoded anew; and ranges count bytes as they are stored.
        is_signed = "?" in url and url.isascii() and " " not in url
        headers = {"Accept-Encoding": "identity"}
        return fsspec.filesystem("http", encoded=is_signed, headers=headers), url
    except (ImportError, ValueError) as fault:
        package = _EXTRAS.get(url.partition("://")[0])
        why = f"pip install {package}" if package else fault
        raise JobError(f"cannot open {url}: {why}") from None


def _real_fault(url: str, fault: BaseException) -> tuple[BaseException, int | None]:
    """Return the fault behind this one, and its HTTP status if it has one.

    Over HTTP and on the hub, fsspec reports other faults as a missing file too.
    """
    if isinstance(fault, FileNotFoundError) and (is_http(url) or url.startswith("hf://")):
        cause = fault.__cause__
        fault = fault if cause is None or isinstance(cause, ValueError) else cause
    response = getattr(fault, "response", None)
    status = getattr(response, "status_code", getattr(fault, "status", None))
    return fault, status if isinstance(status, int) else None


def read_range(url: str, start: int, size: int) -> bytes:
    """Fetch just these bytes, in one request."""
    if size <= 0:
        return b""
    end = start + size
    content: bytes = request(url, lambda store, path: store.cat_file(path, start=start, end=end))
    if len(content) > size:
        raise DataError(f"{url} cannot be read by range; copy it to a disk or an object store")
    return content


def open_remote(
    url: str, end: int | None = None, request_bytes: int = _REQUEST_BYTES
) -> io.BufferedReader:
    """Open a URL as a seekable file.

    A failed request is tried again by itself, so a long read never starts over. With `end`, nothing
    past that byte is read, and no request is spent on the file's size.
    """
    size = request(url, lambda store, path: store.size(path)) if end is None else end
    if size is None:
        raise no_size(url)
    return io.BufferedReader(RemoteFile(url, size), request_bytes)


def no_size(url: str) -> JobError:
    return JobError(f"the server does not tell the size of {url}; download it, and name the copy")


class RemoteFile(io.RawIOBase):
    def __init__(self, url: str, size: int) -> None:
        self._url = url
        self._size = size
        self.offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.offset = offset + (0, self.offset, self._size)[whence]
        return self.offset

    def readall(self) -> bytes:
        return self.next_bytes(self._size)

    def readinto(self, buffer: Any) -> int:
        content = self.next_bytes(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def next_bytes(self, size: int) -> bytes:
        content = self.bytes_at(self.offset, min(size, self._size - self.offset))
        self.offset += len(content)
        return content

    def bytes_at(self, start: int, size: int) -> bytes:
        content = read_range(self._url, start, size)
        if size > 0 and not content:  # A reader would take this for the file's end.
            raise DataError(f"{self._url} ends before its {self._size} bytes; write it again")
        return content
