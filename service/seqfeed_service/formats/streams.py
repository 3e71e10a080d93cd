"""Opens a file, local or remote, and undoes its compression."""

import lzma
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO
from weakref import WeakValueDictionary

import pyarrow as pa

from seqfeed.errors import DataError
from seqfeed_service.job.files import is_url, open_filesystem
from seqfeed_service.job.shards import compression_of

_opened: WeakValueDictionary[str, BinaryIO] = WeakValueDictionary()


def open_raw(path: str) -> BinaryIO:
    """The bytes as stored, seekable."""
    if is_url(path):
        filesystem, inner = open_filesystem(path)
        file: BinaryIO = filesystem.open(inner, "rb")
    else:
        file = open(path, "rb")  # noqa: SIM115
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


def _inflated(raw: BinaryIO, compression: str) -> Any:
    if compression == "xz":
        return lzma.LZMAFile(raw)
    # Arrow's streams report a truncated zstd file; fsspec's return it short.
    return pa.CompressedInputStream(raw, compression)
