"""The args of built-in transforms that name files, as a source's `files` does."""

import posixpath
from typing import Any, NamedTuple

from seqfeed_service.files.companions import without_markers
from seqfeed_service.files.globs import data_files
from seqfeed_service.files.listing import File
from seqfeed_service.files.remote import without_query
from seqfeed_service.job.built_ins import built_in_transform
from seqfeed_service.util.hashing import fingerprint_of


class Found(NamedTuple):
    files: list[File]
    fingerprint: str  # It covers their sizes and relative names, so that the files may move.


def file_args_of(call: object, args: object) -> list[str]:
    """Return the keys that name files. It takes values that the schema has not yet seen."""
    built_in = built_in_transform(call) if isinstance(call, str) else None
    if not (built_in and isinstance(args, dict)):
        return []
    return [key for key in built_in.file_args if key in args]


def find(patterns: Any) -> Found:
    """List each pattern's files. One that several patterns name counts once."""
    files: dict[str, File] = {}
    named: list[tuple[str, int]] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        own = without_markers(data_files(pattern))
        paths = [posixpath.normpath(f"/{without_query(each.path).lstrip('/')}") for each in own]
        folder = posixpath.commonpath(list(map(posixpath.dirname, paths)))
        for file, path in zip(own, paths, strict=True):
            if files.setdefault(file.path, file) is file:
                named.append((path.removeprefix(folder).lstrip("/"), file.size))
    return Found(list(files.values()), fingerprint_of(named).hex())
