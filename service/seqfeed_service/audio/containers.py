"""Compares the size that a sound file's header gives with the size that the file has.

libsndfile takes a cut file for a shorter one. For some containers it leaves a line in its log, but
the log ends after 2 KB, which a file's tags can fill. So the common headers are read here.
"""

import os
import re
import struct
from typing import Any, NamedTuple

from seqfeed_service.columns.types import Unfit


class _Chunks(NamedTuple):
    """A container that is a row of chunks, each with a name and a size."""

    start: int
    header: struct.Struct
    alignment: int
    size_counts_header: bool = False


_RIFF = _Chunks(12, struct.Struct("<4sI"), 2)
_IFF = _Chunks(12, struct.Struct(">4sI"), 2)
_CHUNKS = {
    b"RIFF": _RIFF,
    b"RF64": _RIFF,
    b"RIFX": _IFF,
    b"FORM": _IFF,
    b"caff": _Chunks(8, struct.Struct(">4sQ"), 1),
    b"riff": _Chunks(40, struct.Struct("<4s12xQ"), 8, size_counts_header=True),  # Wave64.
}
_SAMPLE_CHUNKS = (b"data", b"SSND", b"BODY")
_CHUNKS_MAX = 1024
_AU = {b".snd": struct.Struct(">4xII"), b"dns.": struct.Struct("<4xII")}
_NIST_HEADER_BYTES = 1024
_NIST_COUNT = re.compile(rb"^sample_count -i (\d+)", re.MULTILINE)
# The headers of these are too short to fill the log. The last match is the number of frames.
_LOGGED_FRAMES = {
    "AVR": r"Frames +: (\d+)",
    "MPC2K": r"Frames +: (\d+)",
    "MAT4": r"Cols +: (\d+)",
    "MAT5": r"Cols +: (\d+)",
    "WVE": r"Data length (\d+)",
}
_SLACK_BYTES = 8  # Some writers count a chunk's own header.


def check_size(file: Any, sound: Any) -> None:
    """Raise Unfit unless the file holds what its header says. `sound` is the open SoundFile."""
    offset, size = file.tell(), file.seek(0, os.SEEK_END)
    if found := _samples(file):
        start, promised = found
        if size - start + _SLACK_BYTES < promised:
            raise Unfit(f"is cut short: it has {size - start} of its {promised} bytes of samples")
    elif sound.frames < (promised := _promised_frames(file, sound)):
        raise Unfit(f"is cut short: it has {sound.frames} of its {promised} samples")
    elif _is_logged_as_cut(sound):
        raise Unfit("is cut short")
    file.seek(offset)  # libsndfile goes on from where it was.


def _samples(file: Any) -> tuple[int, int] | None:
    """Return where the samples start, and how many bytes of them the header gives, if it knows."""
    head = _read(file, 0, 12)
    if au := _AU.get(head[:4]):
        start, size = au.unpack(head)
        return start, _known(size, 4)
    chunks = _CHUNKS.get(head[:4])
    if chunks is None:
        return None
    offset, header, long_size = chunks.start, chunks.header, None
    for _ in range(_CHUNKS_MAX):
        if len(content := _read(file, offset, header.size)) < header.size:
            break
        name, size = header.unpack(content)
        offset, size = offset + header.size, max(size - header.size * chunks.size_counts_header, 0)
        if name == b"ds64":  # RF64 has its sizes here.
            long_size = _known(int.from_bytes(_read(file, offset + 8, 8), "little"), 8)
        if name in _SAMPLE_CHUNKS:
            return offset, long_size or _known(size, 4 if header.size == 8 else 8)
        offset = min(offset + size + -size % chunks.alignment, 1 << 62)
    return None


def _known(size: int, width_bytes: int) -> int:
    """Return a header's size, or 0 if it is a placeholder.

    A program that writes to a pipe cannot go back to its header, so it gives a huge size.
    """
    return size if size >> 8 * (width_bytes - 1) < 0x7F else 0


def _promised_frames(file: Any, sound: Any) -> int:
    counts: list[Any] = []
    if sound.format == "NIST":
        counts = _NIST_COUNT.findall(_read(file, 0, _NIST_HEADER_BYTES))
    elif pattern := _LOGGED_FRAMES.get(sound.format):
        counts = re.findall(pattern, sound.extra_info)
    return int(counts[-1]) if counts else 0


def _is_logged_as_cut(sound: Any) -> bool:
    if sound.format == "SDS":  # Here the log counts the frames that are there.
        held = re.search(r"Frames +: (\d+)", sound.extra_info)
        return bool(held and int(held[1]) < sound.frames)
    return sound.format == "VOC" and "truncated" in sound.extra_info


def _read(file: Any, start: int, size: int) -> bytes:
    file.seek(start)
    content: bytes = file.read(size)
    return content
