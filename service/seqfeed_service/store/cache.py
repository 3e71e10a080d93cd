"""The cache folder. Entries are named by a digest of all that decides them, and never change.

blocks/     examples as prepared; may be evicted at any time, and are then built again
summaries/  for each block, its counts and lengths; for each unit, its number of blocks
indexes/    for each source, the examples that its filters keep
hashes/     digests of the users' files, by path, size and time
claims/     locks, by which the workers that share this folder divide the work
scratch/    entries being written
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import filelock

from seqfeed_service.basics.arrays import Array
from seqfeed_service.store.entry import Entry, read_entry, write_entry
from seqfeed_service.store.folder import LAYOUT, cache_folder, prune, size_limit

Kind = Literal["blocks", "summaries", "indexes", "hashes"]
# Past this, a process trusts entries that were not written to, so a huge cache opens at once.
_VERIFIED_BYTES_MAX = 2 << 30
_ABANDONED_S = 3600


class Cache:
    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self.root = cache_folder(folder) / LAYOUT
        self._verified_bytes = 0

    def path(self, kind: Kind, key: str) -> Path:
        return self.root / kind / key

    def has(self, kind: Kind, key: str) -> bool:
        return self.path(kind, key).exists()

    def read(self, kind: Kind, key: str) -> Entry | None:
        """Blocks and indexes are mapped. The other kinds are small, and are read into memory."""
        path = self.path(kind, key)
        if kind in ("summaries", "hashes"):
            return read_entry(path, verify=True, mapped=False)
        entry = read_entry(path, verify=self._verified_bytes < _VERIFIED_BYTES_MAX)
        self._verified_bytes += entry.size_bytes if entry else 0
        return entry

    def write(
        self,
        kind: Kind,
        key: str,
        meta: object,
        arrays: Mapping[str, Array | Iterable[Array]] | None = None,
    ) -> None:
        write_entry(self._folder(kind) / key, self._folder("scratch"), meta, arrays or {})
        if kind == "blocks" and (limit := self.limit_bytes()) is not None:
            prune(self.root.parent, limit, spare=self.path(kind, key))

    def limit_bytes(self) -> int | None:
        return size_limit(self.root.parent)

    def touch(self, key: str) -> None:
        """Mark a block as used. Its summary bears the mark, so that the block's times stay."""
        with suppress(OSError):  # It may be gone, or another user's.
            os.utime(self.path("summaries", key))

    @contextmanager
    def claim(self, key: str) -> Iterator[bool]:
        """Whether no other worker is on `key`. A hint: two builders of one entry do no harm."""
        path = self._folder("claims") / key
        lock = filelock.FileLock(path, blocking=False, thread_local=False)
        is_mine = True
        try:
            lock.acquire()
        except filelock.Timeout:
            is_mine = False
        except (OSError, NotImplementedError):
            pass  # Some network file systems have no locks, and there each worker does it all.
        try:
            yield is_mine
        finally:
            if is_mine:
                with suppress(OSError):
                    path.unlink()
                lock.release()

    def sweep(self) -> None:
        """Remove what killed writers left in scratch."""
        for path in self.root.glob("scratch/*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_S:
                    path.unlink()

    def _folder(self, name: str) -> Path:
        folder = self.root / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder
