"""The files of one source, and the shortest way for a job to name them."""

import os
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from seqfeed.errors import JobError
from seqfeed_service.files.listing import File
from seqfeed_service.files.remote import without_query
from seqfeed_service.files.speech_sets import plain_name
from seqfeed_service.init.draft import Location
from seqfeed_service.init.names import Side
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import find_shards, format_by_name

SIDES = ("src", "trg")
RAW_IDS = re.compile(r".*\.(bin|npy|ds|u16|u32)")


class Request(NamedTuple):
    """What the user has asked for. All paths are absolute."""

    patterns: list[str]  # They are in the user's order, where the source side comes first.
    out: str
    tokenizer: str | None
    encoding: str | None
    skips_bad_records: bool


class Entry(NamedTuple):
    """A file, the two files of parallel text, or a folder that its format reads as a whole."""

    paths: tuple[str, ...]
    name: str  # It is the path below the folder that holds all files, without a side's mark.
    format: str | None = None  # It is None unless the other files beside it tell.
    sides: tuple[Side, ...] = ()

    @property
    def may_be_text(self) -> bool:
        is_binary = self.format or RAW_IDS.fullmatch(plain_name(self.paths[0]))
        return not is_binary and format_by_name(self.paths[0]) in (None, "text")


@dataclass
class Corpus:
    entries: list[Entry]

    @property
    def is_parallel(self) -> bool:
        return len(self.entries[0].paths) > 1

    @property
    def shown(self) -> str:
        """Name it in a message."""
        first = " and ".join(map(shown, self.entries[0].paths))
        return first + f" and {len(self.entries) - 1:,} more" * (len(self.entries) > 1)

    @property
    def name(self) -> str:
        """Name it after what its files have in common."""
        names = [
            re.sub(r"(\.txt)?(\.(gz|zst|bz2|xz))?$", "", e.name, count=1) for e in self.entries
        ]
        start = os.path.commonprefix(names)  # noqa: RUF071
        if len(names) > 1:
            start = start.rstrip("0123456789")
        elif not self.is_parallel:
            start = posixpath.splitext(start)[0]
        folder = posixpath.basename(common_folder([e.paths[0] for e in self.entries]).rstrip("/"))
        own = re.findall(r"[^\W_]+", start) or re.findall(r"[^\W_]+", folder)
        return "_".join(own)[:40] or "data"

    def listed(self, count: int | None = None) -> Any:
        """Return a value for `files` that lists them all, or so many from all over the corpus."""
        step = -(-len(self.entries) // count) if count else 1
        sides = zip(*(each.paths for each in self.entries[::step]), strict=True)
        return self._by_side([list(map(Location, paths)) for paths in sides])

    def shortest(self, request: Request) -> Any:
        """Return a value for `files` that has a pattern where one names just the same files."""
        sides = [list(paths) for paths in zip(*(e.paths for e in self.entries), strict=True)]
        if len(self.entries) == 1:
            return self._by_side([Location(paths[0]) for paths in sides])
        found = [_pattern_of(paths, request) for paths in sides]
        with suppress(JobError):
            if all(found) and (not self.is_parallel or self._pairs_alike(found)):
                return self._by_side(found)
        return self.listed()

    def _pairs_alike(self, patterns: list[Location | None]) -> bool:
        shards = find_shards(Files(files=self._by_side(patterns)))
        pairs = {tuple(file.path for file in shard.files) for shard in shards}
        return pairs == {each.paths for each in self.entries}

    def _by_side(self, values: list[Any]) -> Any:
        return dict(zip(SIDES, values, strict=True)) if self.is_parallel else values[0]


def shown(path: str) -> str:
    """Name a file in a message, briefly."""
    below = without_query(path).removeprefix(f"{os.getcwd()}/")
    return repr(below if len(below) < 60 else "/".join(["...", *below.split("/")[-2:]]))


def list_files(pattern: str) -> list[File]:
    """List files as a source does. With a format that takes any file, no name is judged yet."""
    return [shard.files[0] for shard in find_shards(Files(files=[pattern], format="text"))]


def common_folder(paths: list[str]) -> str:
    """Return the folder that holds them all, with its slash."""
    common = os.path.commonprefix([without_query(path) for path in paths])  # noqa: RUF071
    return common[: common.rfind("/") + 1]


def _pattern_of(paths: list[str], request: Request) -> Location | None:
    start = os.path.commonprefix(paths).rstrip("0123456789")  # noqa: RUF071
    backwards = os.path.commonprefix([path[len(start) :][::-1] for path in paths])  # noqa: RUF071
    end = re.sub(r"^[^./_-]*", "", backwards[::-1])
    folder = common_folder(paths)
    made = [f"{start}*{end}"]
    if any("/" in path[len(folder) :] for path in paths):
        made.append(f"{folder}**/*{posixpath.basename(end)}")
    for pattern in made + (request.patterns if len(request.patterns) <= len(SIDES) else []):
        # The job file is not there yet, and must not become one of its own shards.
        if any(fnmatchcase(request.out, pattern.replace("**/", "") + e) for e in ("", "/*")):
            continue
        with suppress(JobError):
            if {file.path for file in list_files(pattern)} == set(paths):
                return Location(pattern)
    return None
