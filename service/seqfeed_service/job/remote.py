"""Object stores and other fsspec URLs. Every request is retried while its fault may pass."""

import errno
import io
from collections.abc import Callable
from typing import Any, TypeVar

from seqfeed.errors import DataError, JobError
from seqfeed_service.basics.faults import with_retries

ResultT = TypeVar("ResultT")
_EXTRAS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
_REQUEST_BYTES = 8 << 20


def is_url(path: str) -> bool:
    return "://" in path


def request(url: str, call: Callable[[Any, str], ResultT]) -> ResultT:
    """`call(filesystem, path)`. Raises FileNotFoundError, JobError or Unavailable."""
    import fsspec  # Slow to import, and local jobs never need it.

    try:
        filesystem, path = fsspec.url_to_fs(url)
    except (ImportError, ValueError) as fault:
        package = _EXTRAS.get(url.partition("://")[0])
        raise JobError(
            f"cannot open {url}: {f'pip install {package}' if package else fault}"
        ) from None

    def attempt() -> ResultT | FileNotFoundError:
        try:
            return call(filesystem, path)
        except FileNotFoundError:
            return FileNotFoundError(errno.ENOENT, "No such file", url)
        except Exception as fault:  # Each backend has errors of its own, with no common base.
            if isinstance(fault, PermissionError) or "Credential" in type(fault).__name__:
                raise JobError(f"cannot read {url}: {fault}; check the credentials") from None
            raise OSError(errno.EIO, f"{url}: {type(fault).__name__}: {fault}") from None

    if isinstance(result := with_retries(attempt), FileNotFoundError):
        raise result
    return result


def read_range(url: str, start: int, size: int) -> bytes:
    """One request, for these bytes alone."""
    if size <= 0:
        return b""
    content: bytes = request(
        url, lambda store, path: store.cat_file(path, start=start, end=start + size)
    )
    if len(content) > size:
        raise DataError(f"{url} cannot be read by range; copy it to a disk or an object store")
    return content


def open_remote(
    url: str, end: int | None = None, request_bytes: int = _REQUEST_BYTES
) -> io.BufferedReader:
    """Seekable. A failed request is tried again by itself, so a long read never starts over.

    With `end`, nothing past it is read, and no request is spent on the file's size.
    """
    size = request(url, lambda store, path: store.size(path)) if end is None else end
    return io.BufferedReader(_RemoteFile(url, size), request_bytes)


class _RemoteFile(io.RawIOBase):
    def __init__(self, url: str, size: int) -> None:
        self._url = url
        self._size = size
        self._place = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer: Any) -> int:
        content = self._next(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _next(self, size: int) -> bytes:
        content = read_range(self._url, self._place, min(size, self._size - self._place))
        self._place += len(content)
        return content
