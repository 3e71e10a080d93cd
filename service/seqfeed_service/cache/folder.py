"""The cache folder as a whole: where it is, and how large it may grow.

This is kept apart from `cache.py`, so that a launcher can use it without loading Arrow.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs

from seqfeed.errors import Error

LAYOUT = "v3"
_EVICTABLE = ("blocks", "streamed")
_LIMIT_FILE = "size-limit"
_URL = re.compile(r"[a-zA-Z][\w+.:-]+:/")  # One slash will do, since a Path turns "//" into "/".


class StoredBlock(NamedTuple):
    used_ns: int
    size_bytes: int
    path: Path


def cache_folder(given: str | os.PathLike[str] | None, size_bytes: int | None = None) -> Path:
    """Create and return the given folder, else $SEQFEED_CACHE, else the user's cache folder.

    `size_bytes` limits its blocks. The limit is kept in the folder, so all that share it obey it.
    """
    chosen = given or os.environ.get("SEQFEED_CACHE") or platformdirs.user_cache_dir("seqfeed")
    if _URL.match(os.fspath(chosen)):
        raise Error(
            f"cannot use {chosen} as the cache: its files are mapped into memory, so it must be a "
            "folder on a disk, and no URL. An object store can be the shared cache"
        )
    folder = Path(chosen).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if size_bytes is not None:
            draft = folder / f"{_LIMIT_FILE}.{os.getpid()}"
            draft.write_text(f"{size_bytes}\n")
            draft.replace(folder / _LIMIT_FILE)
            prune(folder, size_bytes)
    except OSError as fault:
        raise Error(f"cannot use {folder} as the cache: {fault.strerror}; choose another") from None
    return folder


def size_limit(folder: Path) -> int | None:
    try:
        return int((folder / _LIMIT_FILE).read_text())
    except FileNotFoundError:
        return None
    except ValueError:
        raise Error(f"{folder / _LIMIT_FILE} should hold a number of bytes; delete it") from None


def lift_limit(folder: Path) -> None:
    (folder / _LIMIT_FILE).unlink(missing_ok=True)


def stored_blocks(folder: Path, kinds: Sequence[str] = _EVICTABLE) -> list[StoredBlock]:
    """Return the folder's blocks, the least recently used first."""
    blocks = []
    # Those of earlier layouts take room too.
    for path in (path for kind in kinds for path in folder.glob(f"v*/{kind}/*")):
        with suppress(FileNotFoundError):
            status, summary = path.stat(), path.parent.parent / "summaries" / path.name
            has_summary = path.parent.name == "blocks" and summary.exists()
            used_ns = (summary.stat() if has_summary else status).st_mtime_ns
            blocks.append(StoredBlock(used_ns, status.st_size, path))
    return sorted(blocks)


def prune(
    folder: Path, size_bytes: int, spare: Path | None = None, kinds: Sequence[str] = _EVICTABLE
) -> int:
    """Remove blocks until they take no more than `size_bytes`. Return the bytes freed."""
    blocks, freed_bytes = stored_blocks(folder, kinds), 0
    excess_bytes = sum(block.size_bytes for block in blocks) - size_bytes
    for block in blocks:
        if freed_bytes < excess_bytes and block.path != spare:
            block.path.unlink(missing_ok=True)
            freed_bytes += block.size_bytes
    return freed_bytes


def discard_scratch(folder: Path, pid: int) -> None:
    """Remove what a worker that has ended was writing."""
    for path in folder.glob(f"{LAYOUT}/scratch/{pid}-*"):
        path.unlink(missing_ok=True)
