"""Opens a file, local or remote, and undoes its compression."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import BinaryIO
from weakref import WeakValueDictionary

from seqfeed.errors import DataError
from seqfeed_service.files.compression import Damaged, compression_of, inflated
from seqfeed_service.files.listing import File, look_up
from seqfeed_service.files.read_ahead import open_listed
from seqfeed_service.files.remote import is_url, open_remote
from seqfeed_service.util.activity import activity

_DISGUISES = {
    b"\x1f\x8b": "is gzip data; give it a name that ends in .gz",
    b"\x28\xb5\x2f\xfd": "is zstd data; give it a name that ends in .zst",
    b"\xfd7zXZ": "is xz data; give it a name that ends in .xz",
    b"BZh91AY&": "is bzip2 data; give it a name that ends in .bz2",
    b"\x04\x22\x4d\x18": "is lz4 data, which cannot be read; decompress it with `lz4 -d`",
    b"PK\x03\x04": "is a zip archive or a spreadsheet; unpack it, or save it as text",
    b"version https://git-lfs": "is a Git LFS pointer; run `git lfs pull`",
}
_EMPTY_BYTES_MAX = 512  # Compressed, an empty file fits in this, even with a long name.
_COPY_BYTES_FREE, _COPY_RATIO_MAX = 256 << 20, 100

_opened: WeakValueDictionary[str, BinaryIO] = WeakValueDictionary()
# Every format opens its files here, so none of them has to know that a source streams.
_listed: ContextVar[Mapping[str, File] | None] = ContextVar("listed", default=None)


@contextmanager
def reading_ahead(files: Mapping[str, File]) -> Iterator[None]:
    """Meanwhile, open these files, by their paths, as `read_ahead` does."""
    token = _listed.set(files)
    try:
        yield
    finally:
        _listed.reset(token)


def open_raw(path: str, until: int | None = None) -> BinaryIO:
    """Open the file's bytes as they are stored, without decompressing. The result can seek."""
    file: BinaryIO
    if listed := (_listed.get() or {}).get(path):
        file = open_listed(listed, until)
    else:
        file = open_remote(path) if is_url(path) else open(path, "rb")  # noqa: SIM115
    _opened[path] = file
    return file


def bytes_read(path: str) -> int:
    """Return how far a format's reader has come in a file, for the progress bar."""
    file = _opened.get(path)
    return 0 if file is None or file.closed else file.tell()


@contextmanager
def open_stream(path: str) -> Iterator[BinaryIO]:
    """Open the content, decompressed if the suffix says so. Damage to it is a DataError."""
    compression = compression_of(path)
    with open_raw(path) as raw:
        if not (compression and raw.read(1)):  # An empty file is an empty shard, whatever its name.
            yield raw
            return
        raw.seek(0)
        try:
            with inflated(raw, compression) as stream:
                yield stream
        except Damaged as fault:
            raise DataError(
                f"{path} is cut short, damaged, or not {compression} data ({fault}); "
                "fetch or write it again"
            ) from None


def is_empty(file: File) -> bool:
    if not (compression_of(file.path) and 0 < file.size <= _EMPTY_BYTES_MAX):
        return file.size == 0
    with open_stream(file.path) as stream:
        return not stream.read(1)


@contextmanager
def open_seekable(path: str) -> Iterator[BinaryIO]:
    """Open the decompressed content so that it can seek, for formats that end in a directory."""
    if not compression_of(path):
        with open_raw(path) as file:
            yield file
        return
    with local_copy(path) as local, open(local, "rb") as file:
        yield file


@contextmanager
def local_copy(path: str) -> Iterator[str]:
    """Give a local path to the decompressed content, for libraries that map their files.

    That is `path` itself if it will do, and otherwise a temporary file.
    """
    if not (is_url(path) or compression_of(path)):
        yield path
        return
    stored_bytes = look_up(path).size
    with tempfile.NamedTemporaryFile(prefix="seqfeed-") as spool:
        with open_stream(path) as stream:
            while content := stream.read(1 << 20):
                spool.write(content)
                activity.tick()
                if spool.tell() > max(_COPY_BYTES_FREE, _COPY_RATIO_MAX * stored_bytes):
                    raise DataError(
                        f"{path} inflates past the limit of {_COPY_RATIO_MAX} times its size; "
                        "if that is right, decompress it and name the result"
                    )
        spool.flush()
        yield spool.name


def check_not_disguised(path: str, head: bytes) -> None:
    """Refuse a file whose first bytes show that it is not what its name says."""
    for prefix, problem in _DISGUISES.items():
        if head.startswith(prefix):
            raise DataError(f"{path} {problem}")
