"""Finds the files that a path, glob, folder or URL names."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from typing import Any, NamedTuple

from seqfeed.errors import JobError
from seqfeed_service.job.remote import is_url, request

_STAMP_KEYS = ("ETag", "etag", "generation", "LastModified", "mtime", "updated", "created")


class File(NamedTuple):
    path: str
    size: int
    stamp: str  # Changes whenever the content may have.


def look_up(path: str) -> File:
    """The one file at `path`, as it is now."""
    try:
        if is_url(path):
            return _remote_file(path, request(path, _fresh_info))
        status = os.stat(path)
    except FileNotFoundError:
        raise JobError(f"there is no file {path}") from None
    except OSError as fault:
        raise JobError(f"cannot read {path}: {fault.strerror or fault}") from None
    if stat.S_ISDIR(status.st_mode):
        raise JobError(f"{path} is a folder, where a file is needed")
    if not stat.S_ISREG(status.st_mode):
        raise JobError(f"{path} is a pipe or device; save its content to a file, and name that")
    return File(path, status.st_size, f"{status.st_mtime_ns}:{status.st_ctime_ns}")


def expand(pattern: str) -> list[File]:
    """The files, in natural name order: part2 comes before part10."""
    files = _expand_remote(pattern) if is_url(pattern) else _expand_local(pattern)
    if not files:
        raise JobError(f"{pattern} matches no file")
    return sorted(files, key=lambda file: (_natural(file.path), file.path))


def _expand_local(pattern: str) -> list[File]:
    paths = [pattern]
    if not os.path.lexists(pattern) and glob.has_magic(pattern):
        # A bracket in the name of a folder that exists is a character, not a glob.
        root = os.path.dirname(pattern)
        while not os.path.isdir(root):
            root = os.path.dirname(root)
        found = glob.glob(pattern[len(root) :].lstrip("/"), root_dir=root, recursive=True)
        paths = [os.path.join(root, each) for each in found]
    return [look_up(file) for file in dict.fromkeys(each for p in paths for each in _walk(p))]


def _walk(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    try:
        names = os.listdir(path)
    except OSError as fault:
        raise JobError(f"cannot list {path}: {fault.strerror}") from None
    for name in names:
        if not _is_hidden(name):
            yield from _walk(os.path.join(path, name))


def _expand_remote(pattern: str) -> list[File]:
    def find(store: Any, inner: str) -> list[File] | None:
        store.invalidate_cache()
        if glob.has_magic(inner):
            found = store.glob(inner, detail=True)
        elif store.isdir(inner):
            found = {
                path: info
                for path, info in store.find(inner, detail=True).items()
                if not any(map(_is_hidden, path[len(inner) :].split("/")))
            }
        else:
            return None
        files = {path: info for path, info in found.items() if info["type"] == "file"}
        return [_remote_file(store.unstrip_protocol(path), info) for path, info in files.items()]

    try:
        files = request(pattern, find)
    except FileNotFoundError:
        return []
    return [look_up(pattern)] if files is None else files


def _fresh_info(store: Any, path: str) -> dict[str, Any]:
    store.invalidate_cache(path)
    info: dict[str, Any] = store.info(path)
    return info


def _remote_file(url: str, info: dict[str, Any]) -> File:
    stamp = next((str(info[key]) for key in _STAMP_KEYS if key in info), "")
    return File(url, info["size"], stamp)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_"))


def _natural(path: str) -> list[int | str]:
    parts = re.split("([0-9]+)", path)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
