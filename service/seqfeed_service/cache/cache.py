"""The cache folder. Entries are named by a fingerprint of all that decides them, and never change.

blocks/     examples as prepared; may be evicted at any time, and are then built again
summaries/  for each block, its counts and lengths; for each unit, its number of blocks
indexes/    for each source, the examples that its filters keep
hashes/     fingerprints of the users' files, by path, size and time
claims/     locks, by which the workers that share this folder divide the work
scratch/    entries being written
"""

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from seqfeed_service.cache.entry import Entry, read_entry, write_entry
from seqfeed_service.cache.folder import LAYOUT, cache_folder, prune, size_limit
from seqfeed_service.util.arrays import Array

Kind = Literal["blocks", "summaries", "indexes", "hashes"]
# After verifying this much, a process trusts the entries whose time shows no later write. So a
# huge cache opens at once.
_VERIFIED_BYTES_MAX = 2 << 30
_ABANDONED_S = 3600


class Cache:
    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self.root = cache_folder(folder) / LAYOUT
        self._verified_bytes = 0

    def path(self, kind: Kind, name: str) -> Path:
        return self.root / kind / name

    def has(self, kind: Kind, name: str) -> bool:
        return self.path(kind, name).exists()

    def read(self, kind: Kind, name: str) -> Entry | None:
        """Return the entry, or None if it is missing or damaged.

        Blocks and indexes are mapped. The other kinds are small, and are read into memory.
        """
        path = self.path(kind, name)
        if kind in ("summaries", "hashes"):
            return read_entry(path, verify=True, mapped=False)
        entry = read_entry(path, verify=self._verified_bytes < _VERIFIED_BYTES_MAX)
        self._verified_bytes += entry.size_bytes if entry else 0
        return entry

    def write(
        self,
        kind: Kind,
        name: str,
        meta: object,
        arrays: Mapping[str, Array | Iterable[Array]] | None = None,
    ) -> None:
        write_entry(self.folder(kind) / name, self.folder("scratch"), meta, arrays or {})
        if kind == "blocks" and (limit := self.limit_bytes()) is not None:
            prune(self.root.parent, limit, spare=self.path(kind, name))

    def limit_bytes(self) -> int | None:
        return size_limit(self.root.parent)

    def touch(self, name: str) -> None:
        """Note that a block was used. Its summary is touched, since the block's times must stay."""
        with suppress(OSError):  # It may be gone, or another user's.
            os.utime(self.path("summaries", name))

    def sweep(self) -> None:
        """Remove what killed writers left in scratch."""
        for path in self.root.glob("scratch/*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_S:
                    path.unlink()

    def folder(self, kind: str) -> Path:
        folder = self.root / kind
        folder.mkdir(parents=True, exist_ok=True)
        return folder
