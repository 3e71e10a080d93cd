"""Opens a file, local or remote, and undoes its compression."""

import lzma
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO
from weakref import WeakValueDictionary

import pyarrow as pa

from seqfeed.errors import DataError
from seqfeed_service.job.remote import is_url, open_remote
from seqfeed_service.job.shards import compression_of

_DISGUISES = {
    b"\x1f\x8b": "is gzip data; give it a name that ends in .gz",
    b"\x28\xb5\x2f\xfd": "is zstd data; give it a name that ends in .zst",
    b"\xfd7zXZ": "is xz data; give it a name that ends in .xz",
    b"BZh91AY&": "is bzip2 data; give it a name that ends in .bz2",
    b"PK\x03\x04": "is a zip archive or a spreadsheet; unpack it, or save it as text",
    b"version https://git-lfs": "is a Git LFS pointer; run `git lfs pull`",
}

_opened: WeakValueDictionary[str, BinaryIO] = WeakValueDictionary()


def open_raw(path: str) -> BinaryIO:
    """The bytes as stored, seekable."""
    file: BinaryIO = open_remote(path) if is_url(path) else open(path, "rb")  # noqa: SIM115
    _opened[path] = file
    return file


def bytes_read(path: str) -> int:
    """How far a format's reader has come in a file, for the progress bar."""
    file = _opened.get(path)
    return 0 if file is None or file.closed else file.tell()


@contextmanager
def open_stream(path: str) -> Iterator[BinaryIO]:
    """The content, decompressed if its suffix says so. Damage to it is a DataError."""
    compression = compression_of(path)
    with ExitStack() as stack:
        stream = stack.enter_context(open_raw(path))
        if compression and stream.read(1):  # An empty file is an empty shard, whatever its name.
            stream.seek(0)
            stream = stack.enter_context(_inflated(stream, compression))
        try:
            yield stream
        except (OSError, EOFError, lzma.LZMAError) as fault:
            if not compression or getattr(fault, "errno", None):
                raise
            raise DataError(
                f"{path} is cut short, damaged, or not {compression} data ({fault}); "
                "fetch or write it again"
            ) from None


@contextmanager
def open_seekable(path: str) -> Iterator[BinaryIO]:
    """The content, for formats that keep their directory at the end."""
    if not compression_of(path):
        with open_raw(path) as file:
            yield file
        return
    with local_copy(path) as local, open(local, "rb") as file:
        yield file


@contextmanager
def local_copy(path: str) -> Iterator[str]:
    """A path to the content, for libraries that map it: `path` itself, if that will do."""
    if not (is_url(path) or compression_of(path)):
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="seqfeed-") as spool:
        with open_stream(path) as stream:
            shutil.copyfileobj(stream, spool, 1 << 20)
        spool.flush()
        yield spool.name


def check_not_disguised(path: str, head: bytes) -> None:
    """Refuse a file whose first bytes show that it is not what its name says."""
    for prefix, problem in _DISGUISES.items():
        if head.startswith(prefix):
            raise DataError(f"{path} {problem}")


def _inflated(raw: BinaryIO, compression: str) -> Any:
    if compression == "xz":
        return lzma.LZMAFile(raw)
    # Arrow's streams report a truncated zstd file; fsspec's return it short.
    return pa.CompressedInputStream(raw, compression)
