"""Finds the files that a path, folder or glob names, alike on disks and in object stores.

A folder stands for all the files below it, whether it is named or matched. Names that tools keep
for themselves are passed over, unless the pattern spells out their first character.
"""

import glob
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from os.path import realpath
from typing import NamedTuple

from seqfeed.errors import JobError
from seqfeed_service.files.companions import without_companions
from seqfeed_service.files.listing import File, IsFolder, Listing, list_folder, look_up
from seqfeed_service.files.remote import is_http, is_url, without_query

_LISTINGS_AT_ONCE = 16
_NUMBERED_MAX = 1_000_000
# NeMo spells the braces out, since a shell or Slurm would take them for its own.
_RANGE = re.compile(r"(?:\{|_OP_)([0-9]{1,12})\.\.([0-9]{1,12})(?:\}|_CL_)")


class _Search(NamedTuple):
    folder: str
    parts: tuple[str, ...]  # What is left of the pattern. With none left, every file is wanted.


def expand(pattern: str) -> list[File]:
    """Return the pattern's files in natural name order, where part2 comes before part10."""
    if is_http(pattern):
        if "*" in without_query(pattern):
            raise JobError(f"{pattern} is a glob, but HTTP lists no files; name each URL in a list")
        return [look_up(pattern)]
    start = _without_wildcards(pattern.rstrip("/"))
    files = _search(start) if start.parts else _file_or_folder(start.folder)
    if not files:
        raise JobError(f"{pattern} matches no file")
    return sorted(files, key=lambda file: (_natural(file.path), file.path))


def data_files(pattern: str) -> list[File]:
    """Do as `expand`, but spell out ranges, and leave out the indexes and notes beside shards."""
    return [file for each in numbered(pattern) for file in without_companions(expand(each))]


def check_named_once(paths: Iterable[str]) -> None:
    path, times = Counter(paths).most_common(1)[0]
    if times > 1:
        raise JobError(f"{path} is named twice; to see it more often, use repeat or weight")


def expand_to_folders(pattern: str) -> list[str]:
    """Return the folders that the pattern itself names, and none of those below them."""
    if is_http(pattern) or "**" in pattern:
        raise JobError(f"{pattern} cannot stand for folders; use a path, or a glob without **")
    start = _without_wildcards(pattern.rstrip("/"))
    searches = [start]
    for _ in start.parts:
        searches = [each for one in searches for each in _below(one, list_folder(one.folder))]
    if not searches:
        raise JobError(f"{pattern} matches no folder")
    return sorted((each.folder for each in searches), key=lambda path: (_natural(path), path))


def numbered(pattern: str) -> list[str]:
    """Spell out ranges such as `{0..9}`, `{000..127}` and `_OP_0..9_CL_`.

    A pattern that names files as it is written has none, since names may hold those characters.
    """
    start, *rest = _RANGE.split(pattern)
    if not rest or _names_files(pattern):
        return [pattern]
    ranges = [range(int(a), int(b) + 1) for a, b in zip(rest[::3], rest[1::3], strict=True)]
    if not 0 < math.prod(map(len, ranges)) <= _NUMBERED_MAX:
        raise JobError(f"{pattern} should count upwards, to at most {_NUMBERED_MAX:,} files")
    patterns = [start]
    for first, numbers, after in zip(rest[::3], ranges, rest[2::3], strict=True):
        width = len(first) if first.startswith("0") else 0
        patterns = [f"{each}{number:0{width}}{after}" for each in patterns for number in numbers]
    return patterns


def _names_files(pattern: str) -> bool:
    try:
        return bool(expand(pattern))
    except JobError:  # A bucket that may not be listed refuses a missing file, and so may a server.
        return False


def _without_wildcards(pattern: str) -> _Search:
    """Split the pattern at its first wildcard. A bracket or star in a name that exists is none."""
    folder, *parts = pattern.split("/")
    while parts and (not glob.has_magic(parts[0]) or _holds(folder, parts[0])):
        folder += f"/{parts.pop(0)}"
    return _Search(folder, tuple(filter(None, parts)))


def _holds(folder: str, name: str) -> bool:
    if not is_url(f"{folder}/"):
        return os.path.lexists(f"{folder}/{name}")
    # Only brackets are common enough in names to be worth a request.
    return "[" in name and any(name in names for names in list_folder(folder))


def _file_or_folder(path: str) -> list[File]:
    # Looking it up comes first, since that needs no right to list a bucket.
    try:
        file = look_up(path)
    except IsFolder:
        return _search(_Search(path, ()))
    # Some tools mark a folder of an object store with an empty object of the same name.
    return (_search(_Search(path, ())) if is_url(path) and not file.size else []) or [file]


def _search(start: _Search) -> list[File]:
    """Search level by level, so that an object store's folders can be listed side by side."""
    found: dict[str, File] = {}
    searches, seen = [start], {start}
    with ThreadPoolExecutor(_LISTINGS_AT_ONCE) as pool:
        list_each = pool.map if is_url(f"{start.folder}/") else map
        while searches:
            deeper: list[_Search] = []
            listings = list_each(list_folder, [search.folder for search in searches])
            for search, listing in zip(searches, listings, strict=True):
                for name, file in listing.files.items():
                    if _is_wanted(name, search.parts):
                        path = f"{search.folder}/{name}"
                        found[path] = file or look_up(path)
                deeper += _below(search, listing)
            searches = [each for each in dict.fromkeys(deeper) if each not in seen]
            seen.update(searches)
    return list(found.values())


def _is_wanted(file: str, parts: tuple[str, ...]) -> bool:
    if not parts:
        return not _is_reserved(file)
    if parts[0] == "**":
        return _is_wanted(file, parts[1:] or ("*",))
    is_hidden = file.startswith(".") and not parts[0].startswith(".")
    return len(parts) == 1 and not is_hidden and fnmatchcase(file, parts[0])


def _below(search: _Search, listing: Listing) -> Iterator[_Search]:
    folder, parts = search
    part, rest = (parts[0], parts[1:]) if parts else ("*", ())
    if part == "**":
        yield from _below(_Search(folder, rest), listing) if rest else ()
        part, rest = "*", parts
    if part in (".", ".."):
        yield _Search(f"{folder}/{part}", rest)
    for name in listing.folders:
        if fnmatchcase(name, part) and (part[0] == name[0] or not _is_reserved(name)):
            _check_no_loop(folder, name)
            yield _Search(f"{folder}/{name}", rest)


def _is_reserved(name: str) -> bool:
    """Return whether a name holds no data. As in Spark, `_column=value` is a partition, and may."""
    is_tools = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return is_tools or name == "lost+found"


def _check_no_loop(folder: str, name: str) -> None:
    path = f"{folder}/{name}"
    if os.path.islink(path) and f"{realpath(folder)}/".startswith(f"{realpath(path)}/"):
        raise JobError(f"{path} links to a folder that holds it; remove it, or narrow the pattern")


def _natural(path: str) -> list[int | str]:
    parts = re.split("([0-9]+)", path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
