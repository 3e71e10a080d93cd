"""Walks through an Ogg file's pages (RFC 3533).

libsndfile passes over a page that is cut or damaged, and reads only one of the streams that follow
each other in a chained file. It says nothing of either.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from seqfeed_service.columns.types import Unfit

MAGIC = b"OggS"
_HEADER = struct.Struct("<5xBqIIIB")
_FIRST, _LAST = 2, 4  # Flags: the page begins its stream, or ends it.
_PAGE_BYTES_MAX = _HEADER.size + 255 * 256
_READ_BYTES = 4 << 20
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Page(NamedTuple):
    flags: int
    granule: int  # The samples up to its end, or -1 if no packet ends in it.
    stream: int
    number: int


def check_pages(file: Any) -> int:
    """Raise Unfit unless the file is whole. Return how many granules its last page covers."""
    pages = _pages(file)
    last, granule_before, has_begun = next(pages), 0, False
    assert last
    for page in pages:
        if page is None:
            # Either alone is harmless: a tag at the end, or a recorder that was stopped.
            if not last.flags & _LAST:
                raise Unfit("is cut short or damaged: an Ogg page is not whole")
        elif page.flags & _FIRST:
            if has_begun:
                raise Unfit(
                    "is a chained Ogg file, of which only one part would be heard; decode it "
                    "whole, as ffmpeg does, and encode it again"
                )
        else:
            has_begun = True
            if page.stream != last.stream:
                continue
            # What was recorded from a broadcast skips pages between its headers and its sound.
            if page.number != last.number + 1 and last.granule > 0:
                raise Unfit(f"is damaged: Ogg page {page.number} follows page {last.number}")
            granule_before, last = max(granule_before, last.granule), page
    return max(last.granule - granule_before, 0)


def _pages(file: Any) -> Iterator[_Page | None]:
    """Yield each page, and None for bytes that are no page. The file must start with MAGIC."""
    file.seek(0)
    content, start, has_more = b"", 0, True
    while True:
        if has_more and len(content) - start < _PAGE_BYTES_MAX:
            more = file.read(_READ_BYTES)
            content, start, has_more = content[start:] + more, 0, len(more) == _READ_BYTES
        if start == len(content):
            return
        if content.startswith(MAGIC, start):
            page, start = _page_at(content, start)
            yield page
        else:
            yield None
            found = content.find(MAGIC, start)
            start = found if found >= 0 else len(content) - len(MAGIC) * has_more


def _page_at(content: bytes, start: int) -> tuple[_Page, int]:
    """Return the page at `start`, and where it ends."""
    body = start + _HEADER.size
    if body <= len(content):
        flags, granule, stream, number, checksum, segments = _HEADER.unpack_from(content, start)
        stop = body + segments + sum(content[body : body + segments])
        if stop <= len(content):
            zeroed = content[start : body - 5] + bytes(4) + content[body - 1 : stop]
            if _checksum(zeroed) != checksum:
                raise Unfit(f"is damaged: Ogg page {number} fails its checksum")
            return _Page(flags, granule, stream, number), stop
    raise Unfit("is cut short: its last Ogg page is not whole")


def _checksum(page: bytes) -> int:
    """Compute Ogg's CRC, which is zlib's with the bits reversed and no inversion at either end."""
    mirrored = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    return int.from_bytes(mirrored.to_bytes(4, "little").translate(_REVERSED_BITS), "big")
