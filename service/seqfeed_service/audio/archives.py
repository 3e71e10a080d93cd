"""Finds a recording in an archive that a manifest names: a tar, or one of Kaldi's.

Such an archive is not hashed. If it were written again in another order, an offset could lead to
another recording of the same length. So a reference keeps a mark of the bytes around its offset.
"""

import threading
import zlib
from collections.abc import Sequence

from seqfeed_service.audio.byte_ranges import ByteRange, Missing, open_range, whole_file
from seqfeed_service.columns.types import Unfit
from seqfeed_service.files.compression import compression_of
from seqfeed_service.files.listing import File
from seqfeed_service.formats.common.binary import scan
from seqfeed_service.formats.common.tar import members
from seqfeed_service.util.activity import activity

_MEMBERS_MAX = 1_000_000
# Before an offset lies a tar member's header, or Kaldi's key. After it lies a matrix's shape.
_MARKED_BEFORE, _MARKED_AFTER = 512, 22
_KALDIIO_MAGIC = b"AUDIO"

_Members = dict[str, tuple[int, int] | str]  # Each has its offset and size, or why it is unusable.


class Tars:
    """The members of the tar archives that were last asked for. Threads may share it."""

    def __init__(self) -> None:
        self._listed: dict[str, _Members] = {}
        self._lock = threading.Lock()

    def member(self, tar: str, names: Sequence[str]) -> ByteRange:
        """Return the member that has the first of `names` that is there."""
        with self._lock:
            if tar not in self._listed:
                if sum(map(len, self._listed.values())) > _MEMBERS_MAX:
                    self._listed.clear()
                self._listed[tar] = _list(whole_file(tar))
            listed = self._listed[tar]
        found = next((listed[name] for name in names if name in listed), "is not in that archive")
        if isinstance(found, str):
            raise Unfit(found)
        return ByteRange(tar, *found)


def _list(tar: ByteRange) -> _Members:
    if compression_of(tar.path):
        raise Unfit("is in a compressed archive, which cannot be read by range; decompress it")
    listed: _Members = {}
    with scan(File(tar.path, tar.size, "")) as scanner:
        for member in members(scanner):
            activity.tick()
            name = member.name.removeprefix("./")
            if name in listed:
                listed[name] = "is in that archive twice; give each recording a name of its own"
            elif not member.isreg() or member.issparse():
                listed[name] = "is a link there; write the archive with `tar --dereference`"
            else:
                listed[name] = member.offset_data, member.size
    return listed


def in_ark(ark: ByteRange, byte: int) -> ByteRange:
    """Return the recording that starts at a byte of a Kaldi archive."""
    with open_range(ark) as file:
        file.seek(byte)
        head = file.read(len(_KALDIIO_MAGIC) + 9)
    if head.startswith(b"RIFF"):
        size = 8 + int.from_bytes(head[4:8], "little")
    elif head.startswith(_KALDIIO_MAGIC) and len(head) > len(_KALDIIO_MAGIC):
        width, *digits = head[len(_KALDIIO_MAGIC) :]
        byte, size = (
            byte + len(_KALDIIO_MAGIC) + 1 + width,
            int.from_bytes(digits[:width], "little"),
        )
    else:
        raise Unfit(f"is not where a recording starts, but {head[:5]!r}")
    if byte + size > ark.size:
        raise Unfit("is cut short")
    return ByteRange(ark.path, byte, size)


def mark_at(path: str, offset: int) -> int:
    start = max(offset - _MARKED_BEFORE, 0)
    around = ByteRange(path, start, offset + _MARKED_AFTER - start)
    try:
        with open_range(around) as file:
            return zlib.crc32(file.read(around.size))
    except (FileNotFoundError, NotADirectoryError):
        raise Missing("is not there") from None


def check_mark(path: str, offset: int, mark: int) -> None:
    if mark_at(path, offset) != mark:
        raise Missing(f"no longer has at byte {offset} what it had when it was prepared")
