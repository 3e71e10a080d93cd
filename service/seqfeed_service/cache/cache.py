"""The cache folder. Entries are named by a fingerprint of all that decides them, and never change.

blocks/     examples as prepared; may be evicted at any time, and are then built again
streamed/   the blocks of streaming sources, each with its summary; evicted likewise
summaries/  for each block, its counts and lengths; for each unit, its number of blocks; for each
            job with several sources, where their files are
indexes/    for each source, the examples that its filters keep
hashes/     fingerprints of the users' files, by path, size and time
claims/     locks, by which the workers that share this folder divide the work
scratch/    entries being written

With a shared cache behind it, all but indexes are copied there as they are written. Whoever is
about to build an entry calls `fetch` first, and no other call looks there.
"""

import logging
import os
import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from seqfeed_service.cache.entry import Entry, install_entry, read_entry, write_entry
from seqfeed_service.cache.folder import LAYOUT, cache_folder, prune, size_limit
from seqfeed_service.cache.shared import SharedCache, shared_location
from seqfeed_service.util.arrays import Array

log = logging.getLogger(__name__)
Kind = Literal["blocks", "streamed", "summaries", "indexes", "hashes"]
# After verifying this much, a process trusts the entries whose time shows no later write. So a
# huge cache opens at once.
_VERIFIED_BYTES_MAX = 2 << 30
_ABANDONED_S = 3600
# Streaming has no end, so its blocks have a limit even where the user has set none.
STREAMED_BYTES_MAX = 20 * 10**9
_PRUNES_PER_LIMIT = 256


class Cache:
    def __init__(
        self, folder: str | os.PathLike[str] | None, shared: str | os.PathLike[str] | None = None
    ) -> None:
        self.root = cache_folder(folder) / LAYOUT
        self.shared = SharedCache(location) if (location := shared_location(shared)) else None
        self._verified_bytes = 0
        self._prune_after_bytes = 0

    def path(self, kind: Kind, name: str) -> Path:
        return Path(self._location(kind, name))

    def has(self, kind: Kind, name: str) -> bool:
        try:
            os.stat(self._location(kind, name))
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def read(self, kind: Kind, name: str) -> Entry | None:
        """Return the entry, or None if it is missing or damaged.

        Blocks and indexes are mapped. The other kinds are small, and are read into memory.
        """
        path = self.path(kind, name)
        if kind not in ("blocks", "indexes"):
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
        path, scratch = self.folder(kind) / name, self.folder("scratch")
        write_entry(path, scratch, meta, arrays or {}, sync=kind != "streamed")
        if kind == "streamed":
            self.touch_streamed(name)
        if self.shared and kind != "indexes":
            self.shared.upload(f"{kind}/{name}", self.path(kind, name))
        self._make_room(kind, name)

    def fetch(self, kind: Kind, name: str) -> bool:
        """Copy an entry from the shared cache, unless it is here. Return whether it is here now."""
        if self.has(kind, name) or not self.shared:
            return self.has(kind, name)
        draft = self.folder("scratch") / f"{os.getpid()}-{secrets.token_hex(8)}"
        try:
            if not self.shared.download(f"{kind}/{name}", draft):
                return False
            if not install_entry(draft, self.folder(kind) / name):
                log.warning("%s/%s in the shared cache is damaged, and is built again", kind, name)
                return False
        finally:
            draft.unlink(missing_ok=True)
        self._make_room(kind, name)
        return True

    def share(self, kind: Kind, name: str) -> bool:
        """Copy an entry to the shared cache, unless it is there. Return whether either has it."""
        if self.shared and self.shared.has(f"{kind}/{name}"):
            return True
        if self.shared and self.has(kind, name):
            self.shared.upload(f"{kind}/{name}", self.path(kind, name))
        return self.has(kind, name)

    def limit_bytes(self) -> int | None:
        return size_limit(self.root.parent)

    def touch(self, name: str) -> None:
        """Note that a block was used. Its summary is touched, since the block's times must stay."""
        with suppress(OSError):  # It may be gone, or another user's.
            os.utime(self._location("summaries", name))

    def touch_streamed(self, name: str) -> None:
        with suppress(OSError):
            os.utime(self.path("streamed", name))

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

    def _location(self, kind: Kind, name: str) -> str:
        """Making a Path costs more than looking at its file, and a start looks at every entry."""
        return f"{self.root}/{kind}/{name}"

    def _make_room(self, kind: Kind, name: str) -> None:
        """Evict old blocks for a new entry. That lists them all, so it is not done for each."""
        if kind not in ("blocks", "streamed"):
            return
        limit, path = self.limit_bytes(), self.path(kind, name)
        if kind == "streamed":
            with suppress(FileNotFoundError):
                self._prune_after_bytes -= path.stat().st_size
            if self._prune_after_bytes > 0:
                return
            self._prune_after_bytes = (limit or STREAMED_BYTES_MAX) // _PRUNES_PER_LIMIT
        if limit is not None:
            prune(self.root.parent, limit, spare=path)
        elif kind == "streamed":
            prune(self.root.parent, STREAMED_BYTES_MAX, spare=path, kinds=[kind])
