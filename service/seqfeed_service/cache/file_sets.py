"""Recognises files by content, so that a moved or touched file is the same data."""

import hashlib
from collections.abc import Sequence

from seqfeed.errors import JobError
from seqfeed_service.cache.cache import Cache
from seqfeed_service.files.listing import File, changed, look_up, stamps_of
from seqfeed_service.files.read_ahead import look_up_again
from seqfeed_service.files.remote import is_url
from seqfeed_service.files.streams import open_raw
from seqfeed_service.util.activity import activity
from seqfeed_service.util.hashing import fingerprint_of

_READ_BYTES = 4 << 20


class FileSet:
    """Files that are hashed together, once; the result is remembered by path, size and time."""

    def __init__(self, cache: Cache, named: Sequence[File], run: str) -> None:
        self._cache = cache
        # Times differ between machines that hold copies, so each worker looks for itself.
        self.files = [file if is_url(file.path) else look_up(file.path) for file in named]
        self.paths = {file.path: number for number, file in enumerate(named)}
        for file, there in zip(self.files, named, strict=True):
            if file.size != there.size:
                raise JobError(
                    f"{file.path} has {file.size} bytes here, but had {there.size} when the job "
                    "started; give every worker the same files, or start the job again"
                )
        self.name = fingerprint_of(stamps_of(self.files, run)).hex()
        self._fingerprints: list[bytes] | None = None if named else []

    def is_hashed(self) -> bool:
        return self._fingerprints is not None or self._cache.has("hashes", self.name)

    def fingerprints(self) -> list[bytes]:
        if self._fingerprints is None:
            self._cache.fetch("hashes", self.name)
            if entry := self._cache.read("hashes", self.name):
                self._fingerprints = entry.meta
            else:
                fingerprints = [_hash(file.path) for file in self.files]
                for file in self.files:
                    if look_up(file.path) != file:
                        raise changed(file.path)
                self._cache.write("hashes", self.name, fingerprints)
                self._fingerprints = fingerprints
        assert self._fingerprints is not None
        return self._fingerprints

    def check_unchanged(self, path: str) -> None:
        number = self.paths[path]
        now = look_up_again(self.files[number])
        if now != self.files[number]:
            if now.size != self.files[number].size or _hash(path) != self.fingerprints()[number]:
                raise changed(path)
            self.files[number] = now


def fingerprint_as_found(cache: Cache, file: File) -> bytes:
    """Return the fingerprint of a local file as it is now.

    Unlike a FileSet's files, it may change under the job, as a function's own log does.
    """
    name = fingerprint_of(file).hex()
    if entry := cache.read("hashes", name):
        return bytes(entry.meta)
    cache.write("hashes", name, found := _hash(file.path))
    return found


def _hash(path: str) -> bytes:
    sha = hashlib.sha256()
    with open_raw(path) as file:
        while content := file.read(_READ_BYTES):
            sha.update(content)
            activity.tick()
    return sha.digest()[:16]
