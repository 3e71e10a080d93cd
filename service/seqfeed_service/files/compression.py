"""Inflates a file that holds one or more compressed streams, end to end.

Every byte must belong to a stream, or be padding that the format's own tool allows. The libraries'
file classes do not hold to that: Python's xz and bzip2 readers take whatever they cannot read after
the first stream for the end of the data, and Arrow's refuse padding and zstd's long windows.
"""

import bz2
import io
import lzma
import posixpath
import sys
from collections.abc import Callable
from typing import Any, BinaryIO, Protocol, cast

from zlib_ng import zlib_ng as zlib  # It inflates more than twice as fast as Python's own.

from seqfeed_service.files.remote import without_query

_READ_BYTES = 128 << 10
_ZSTD_WINDOW_LOG_MAX = 31  # The most that `zstd --long` can write. Its readers' default is 27.

COMPRESSIONS = {
    ".gz": "gzip",
    ".tgz": "gzip",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".bz2": "bz2",
    ".xz": "xz",
}


def compression_of(path: str) -> str | None:
    return COMPRESSIONS.get(posixpath.splitext(without_query(path))[1].lower())


class Damaged(Exception):
    """The compressed data is cut short or broken."""


class _Decompressor(Protocol):
    """What the libraries' decompressors have in common. Each reads one stream."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class _Gzip:
    """Makes zlib act like the others, which keep the input that they had no room for."""

    def __init__(self) -> None:
        # It takes zlib's own header too, which TFRecord files may have.
        self._zlib = zlib.decompressobj(zlib.MAX_WBITS | 32)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        content = self._zlib.decompress(data or self._zlib.unconsumed_tail, max_length)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = len(content) < max_length
        return content


def inflated(raw: BinaryIO, compression: str) -> BinaryIO:
    """Return the decompressed content of `raw` as a file.

    Its `read` gives fewer bytes than asked for only at the end, and raises Damaged for bad data.
    """
    return io.BufferedReader(_Streams(raw, compression), _READ_BYTES)


def _library(compression: str) -> tuple[Callable[[], _Decompressor], type[Exception]]:
    """Return a function that makes a decompressor, and the error that bad data raises in it."""
    if compression == "gzip":
        return _Gzip, cast(type[Exception], zlib.error)  # Its stub takes it for an instance.
    if compression == "bz2":
        return bz2.BZ2Decompressor, OSError
    if compression == "xz":
        return lzma.LZMADecompressor, lzma.LZMAError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG_MAX}
    return lambda: zstd.ZstdDecompressor(options=options), zstd.ZstdError


class _Streams(io.RawIOBase):
    def __init__(self, raw: BinaryIO, compression: str) -> None:
        self._raw = raw
        self._compression = compression
        self._new, self._refusal = _library(compression)
        self._stream: _Decompressor | None = self._new()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while stream := self._stream:
            if stream.eof:
                data = self._past_padding(stream.unused_data)
                self._stream = self._new() if data else None
            elif not stream.needs_input:
                data = b""
            elif not (data := self._raw.read(_READ_BYTES)):
                raise Damaged("it ends in the middle of a stream")
            try:
                content = self._stream.decompress(data, len(buffer)) if self._stream else b""
            except self._refusal as fault:
                raise Damaged(fault) from None
            if content:
                buffer[: len(content)] = content
                return len(content)
        return 0

    def _past_padding(self, data: bytes) -> bytes:
        """Skip the padding. Return the next stream's first bytes, or none at the file's end."""
        zeros = 0
        while data := data or self._raw.read(_READ_BYTES):
            rest = data.lstrip(b"\0")
            zeros, data = zeros + len(data) - len(rest), rest
            if data:
                break
        # xz calls it Stream Padding. gzip and bzip2 pass over the zeros that fill a last block.
        is_allowed = {"xz": zeros % 4 == 0, "zstd": False}.get(self._compression, not data)
        if zeros and not is_allowed:
            raise Damaged(f"{zeros:,} zero bytes follow one of its streams")
        return data
