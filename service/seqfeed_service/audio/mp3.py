"""Makes sure that an MP3 file says how long it is.

MP3 has no length of its own. Most encoders put one in a first, silent frame, the Xing frame.
Without that, libsndfile guesses from the bit rate and stops where its guess ends, which may be in
mid-sentence. So the frames of such a file are counted, and it is given a Xing frame.
"""

import os
import re
import struct
from typing import Any, NamedTuple

from seqfeed_service.columns.types import Unfit

_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")  # Layer III of MPEG 2.5, 2 and 1.
_KBITS_MPEG1 = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_KBITS_MPEG2 = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_RATES_MPEG1 = (44100, 48000, 32000, 0)
_XING = struct.Struct(">4sIII")  # Its name, flags, then frames and bytes if flags 1 and 2 are set.
_HEAD_BYTES = 4096
_TRAILING_TAG_BYTES = 128


class _Frame(NamedTuple):
    start: int
    stop: int
    kind: tuple[int, bool]  # Its rate, and whether it is mono. A stream keeps to one.
    xing_start: int


def with_length(file: Any) -> bytes | None:
    """Return the content to decode instead of the file, or None if the file is right as it is."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = _past_tag(file.read(10), 0)
    file.seek(start)
    head = file.read(_HEAD_BYTES)
    if head.startswith(b"fLaC") or (first := _find_frame(head, 0, None)) is None:
        return None
    name, flags, promised, size_bytes = _XING.unpack_from(head + bytes(64), first.xing_start)
    has_xing = name in (b"Xing", b"Info")
    spare_bytes = size - start - first.start - size_bytes
    if has_xing and flags & 3 == 3 and 0 <= spare_bytes <= _TRAILING_TAG_BYTES:
        return None

    file.seek(start)
    frames = _frames(file.read(size - start), first)[has_xing:]
    if has_xing and flags & 1:
        if len(frames) < promised - 1:  # Encoders differ in whether the Xing frame counts.
            raise Unfit(f"is cut short: it has {len(frames)} of its {promised} MP3 frames")
        if len(frames) <= promised:
            return None
    if not frames:
        raise Unfit("has no samples")
    # The first frame's header, with no checksum and a bit rate that leaves room.
    header = bytes([0xFF, frames[0][1] | 1, frames[0][2] & 0x0C | 0x90, frames[0][3]])
    own = _frame_at(header, 0)
    assert own
    xing = _XING.pack(b"Xing", 3, len(frames), own.stop + sum(map(len, frames)))
    return b"".join([(header.ljust(own.xing_start, b"\0") + xing).ljust(own.stop, b"\0"), *frames])


def _frames(content: bytes, first: _Frame) -> list[bytes]:
    """Return all the frames that are whole. Tags and junk between them are passed over."""
    frames = []
    frame: _Frame | None = first
    while frame and frame.stop <= len(content):
        frames.append(content[frame.start : frame.stop])
        offset = _past_tag(content, frame.stop)
        frame = _frame_at(content, offset) or _find_frame(content, offset, first.kind)
        if frame and frame.kind != first.kind:
            raise Unfit("changes its rate or its channels midway; encode it again")
    return frames


def _find_frame(content: bytes, start: int, kind: tuple[int, bool] | None) -> _Frame | None:
    """Find the next frame that another follows, since any bytes may look like one header."""
    for match in _SYNC.finditer(content, start):
        frame = _frame_at(content, match.start())
        after = frame and _frame_at(content, frame.stop)
        if frame and after and frame.kind == after.kind == (kind or frame.kind):
            return frame
    return None


def _frame_at(content: bytes, start: int) -> _Frame | None:
    if start + 4 > len(content) or not _SYNC.match(content, start):
        return None
    _, second, third, fourth = content[start : start + 4]
    version, is_mono = second >> 3 & 3, fourth >> 6 == 3
    is_mpeg1 = version == 3
    kbits = (_KBITS_MPEG1 if is_mpeg1 else _KBITS_MPEG2)[third >> 4]
    rate = _RATES_MPEG1[third >> 2 & 3] // {3: 1, 2: 2, 0: 4}[version]
    if not (kbits and rate):
        return None
    size = (144_000 if is_mpeg1 else 72_000) * kbits // rate + (third >> 1 & 1)
    side_bytes = ((17, 9), (32, 17))[is_mpeg1][is_mono]
    return _Frame(start, start + size, (rate, is_mono), start + 4 + side_bytes)


def _past_tag(content: bytes, start: int) -> int:
    """Skip an ID3v2 tag at `start`, if there is one. Its size is in four bytes of seven bits."""
    if not content.startswith(b"ID3", start):
        return start
    sevens = reversed(content[start + 6 : start + 10])
    return start + 10 + sum((byte & 0x7F) << 7 * n for n, byte in enumerate(sevens))
