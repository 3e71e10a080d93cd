"""Looks at one file or folder, local or remote. A look that fails is an error, never absence."""

import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from seqfeed.errors import DataError, JobError
from seqfeed_service.files.remote import is_url, no_size, request

# What object stores call the value that changes with a file's content.
_STAMP_KEYS = (
    *("ETag", "etag", "generation", "blob_id", "xet_hash", "Content-MD5", "Digest"),
    *("LastModified", "mtime", "updated", "created"),
)
_WEAK = "weak:"


class File(NamedTuple):
    path: str
    size: int
    stamp: str  # It changes whenever the content may have, unless it is weak.


class Listing(NamedTuple):
    """What a folder holds, by name."""

    folders: list[str]
    files: dict[str, File | None]  # None for a local file, which is cheap to look up if wanted.


class IsFolder(JobError):
    """A file was looked for, and a folder found."""


def look_up(path: str) -> File:
    """Return the one file at `path` as it is now, or raise a JobError."""
    try:
        if is_url(path):
            return _remote_file(path, request(path, _fresh_info))
        status = os.stat(path)
    except FileNotFoundError:
        raise JobError(f"there is no file {path}") from None
    except OSError as fault:
        raise JobError(f"cannot read {path}: {fault.strerror or fault}") from None
    if stat.S_ISDIR(status.st_mode):
        raise IsFolder(f"{path} is a folder, where a file is needed")
    if not stat.S_ISREG(status.st_mode):
        raise JobError(f"{path} is a pipe or device; save its content to a file, and name that")
    return File(path, status.st_size, f"{status.st_mtime_ns}:{status.st_ctime_ns}")


def changed(path: str) -> DataError:
    return DataError(f"{path} changed under the running job; restore it, or start the job again")


def stamps_of(files: Sequence[File], run: str) -> list[object]:
    """Return a value that changes whenever the files may have.

    A weak stamp vouches for a file only within one run, so the value then includes `run`.
    """
    return [*files, run * any(file.stamp.startswith(_WEAK) for file in files)]


def files_named_in(value: object, folders: Sequence[str]) -> Iterator[File]:
    """Yield the local files that any text in a function's `args` names.

    A relative name is tried in each of `folders`, and in the current folder.
    """
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from files_named_in(each, folders)
    elif isinstance(value, str) and "\0" not in value:
        paths = (os.path.join(folder, os.path.expanduser(value)) for folder in (*folders, ""))
        for path in dict.fromkeys(map(os.path.abspath, paths)):
            if os.path.isfile(path) and os.access(path, os.R_OK):
                yield look_up(path)


def list_folder(folder: str) -> Listing:
    """Return what the folder holds, which is nothing if there is no such folder."""
    try:
        return _list_remote(folder) if is_url(f"{folder}/") else _list_local(folder)
    except (FileNotFoundError, NotADirectoryError):
        return Listing([], {})
    except OSError as fault:
        raise JobError(f"cannot list {folder}: {fault.strerror or fault}") from None


def _list_local(folder: str) -> Listing:
    listing = Listing([], {})
    with os.scandir(f"{folder}/") as entries:
        for entry in entries:
            if entry.is_dir():
                listing.folders.append(entry.name)
            else:
                listing.files[entry.name] = None
    return listing


def _list_remote(folder: str) -> Listing:
    # fsspec's own `glob` and `find` leave out a folder whose listing fails, so they are not used.
    def inside(store: Any, path: str) -> list[dict[str, Any]]:
        store.invalidate_cache(path)
        found = store.ls(path, detail=True)
        return [info for info in found if info["name"].strip("/") != path.strip("/")]

    listing = Listing([], {})
    for info in request(f"{folder}/", inside):
        name = posixpath.basename(info["name"].rstrip("/"))
        if info["type"] == "directory":
            listing.folders.append(name)
        else:  # The object store's own name for it has lost the URL's host.
            listing.files[name] = _remote_file(f"{folder}/{name}", info)
    return listing


def _fresh_info(store: Any, path: str) -> dict[str, Any]:
    store.invalidate_cache(path)
    info: dict[str, Any] = store.info(path)
    return info


def _remote_file(url: str, info: dict[str, Any]) -> File:
    if info["type"] == "directory":
        raise IsFolder(f"{url} is a folder, where a file is needed")
    if info["size"] is None:
        raise no_size(url)
    # HTTP's Last-Modified counts whole seconds, so it may miss an edit.
    weak = f"{_WEAK}{info.get('Last-Modified')}"
    return File(url, info["size"], next((str(info[k]) for k in _STAMP_KEYS if info.get(k)), weak))
