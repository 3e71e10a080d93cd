"""Recognises files by content, so that a moved or touched file is the same data."""

import hashlib
from collections.abc import Sequence

from seqfeed.errors import DataError, JobError
from seqfeed_service.basics.activity import activity
from seqfeed_service.basics.keyed import digest
from seqfeed_service.formats.streams import open_raw
from seqfeed_service.job.files import File, look_up, stamps_of
from seqfeed_service.job.remote import is_url
from seqfeed_service.store.cache import Cache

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
        self.key = digest(stamps_of(self.files, run)).hex()
        self._digests: list[bytes] | None = None if named else []

    def is_hashed(self) -> bool:
        return self._digests is not None or self._cache.has("hashes", self.key)

    def digests(self) -> list[bytes]:
        if self._digests is None:
            if entry := self._cache.read("hashes", self.key):
                self._digests = entry.meta
            else:
                digests = [_hash(file.path) for file in self.files]
                for file in self.files:
                    if look_up(file.path) != file:
                        raise _changed(file.path)
                self._cache.write("hashes", self.key, digests)
                self._digests = digests
        assert self._digests is not None
        return self._digests

    def check_unchanged(self, path: str) -> None:
        number = self.paths[path]
        try:
            now = look_up(path)
        except JobError as fault:
            raise DataError(f"{fault}, though the job is running; put it back") from None
        if now != self.files[number]:
            if now.size != self.files[number].size or _hash(path) != self.digests()[number]:
                raise _changed(path)
            self.files[number] = now


def digest_as_found(cache: Cache, file: File) -> bytes:
    """Of a local file that may change under the job, as a function's own log does."""
    key = digest(file).hex()
    if entry := cache.read("hashes", key):
        return bytes(entry.meta)
    cache.write("hashes", key, found := _hash(file.path))
    return found


def _hash(path: str) -> bytes:
    sha = hashlib.sha256()
    with open_raw(path) as file:
        while content := file.read(_READ_BYTES):
            sha.update(content)
            activity.tick()
    return sha.digest()[:16]


def _changed(path: str) -> DataError:
    return DataError(f"{path} changed under the running job; restore it, or start the job again")
