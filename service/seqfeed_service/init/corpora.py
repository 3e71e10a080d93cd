"""Sorts the files that a user names into corpora, each of which becomes a source.

Names alone decide here. Shards go together, the two sides of parallel text are paired, and files
that are named as held out, or as something other than data, are set aside.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from seqfeed.errors import JobError
from seqfeed_service.files.companions import is_marker, without_companions
from seqfeed_service.files.listing import File
from seqfeed_service.files.remote import without_query
from seqfeed_service.files.speech_sets import (
    SHAR_CUTS,
    SHARDED_MANIFESTS,
    lhotse_manifests,
    nemo_manifests,
    plain_name,
)
from seqfeed_service.files.token_sets import is_mds
from seqfeed_service.init.draft import Location, check_writable
from seqfeed_service.init.names import Side, side_of, split_of, without_numbers, words
from seqfeed_service.init.sample import AUDIO_NAME
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import find_shards, format_by_name
from seqfeed_service.util.messages import quoted

KeyT = TypeVar("KeyT")
SIDES = ("src", "trg")
SOURCES_MAX = 16  # More corpora than this are taken for the shards of one.
RAW_IDS = re.compile(r".*\.(bin|npy|ds|u16|u32)")
_WHOLE_WORDS = {"all", "full", "complete", "validated"}
_NOT_DATA = re.compile(
    r".*\.(model|spm|vocab|toml|ya?ml|md|py|sh|log|lock|jinja|safetensors|pt|pkl|png|jpe?g|pdf)"
    r"|(tokenizer(_config)?|special_tokens_map|added_tokens|(generation_)?config|dataset_infos?"
    r"|vocab)\.json|(vocab|merges|dict\.\w+)\.txt|readme.*|licen[cs]e.*",
    re.IGNORECASE,
)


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
        folder = posixpath.basename(_common_folder([e.paths[0] for e in self.entries]).rstrip("/"))
        own = re.findall(r"[^\W_]+", start) or re.findall(r"[^\W_]+", folder)
        return "_".join(own)[:40] or "data"

    def listed(self, count: int | None = None) -> Any:
        """Return a value for `files` that lists them all, or so many from all over the corpus."""
        step = -(-len(self.entries) // count) if count else 1
        sides = zip(*(each.paths for each in self.entries[::step]), strict=True)
        return self._by_side([list(map(Location, paths)) for paths in sides])

    def shortest(self, patterns: list[str]) -> Any:
        """Return a value for `files` that has a pattern where one names just the same files."""
        sides = [list(paths) for paths in zip(*(e.paths for e in self.entries), strict=True)]
        if len(self.entries) == 1:
            return self._by_side([Location(paths[0]) for paths in sides])
        found = [_pattern_of(paths, patterns) for paths in sides]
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


@dataclass
class Found:
    corpora: list[Corpus] = field(default_factory=list)
    held_out: list[Corpus] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # These files hold no records.
    recordings: list[str] = field(default_factory=list)
    split: str | None = None  # What the corpora are named as, if that is validation or test data.


def shown(path: str) -> str:
    """Name a file in a message, briefly."""
    below = without_query(path).removeprefix(f"{os.getcwd()}/")
    return repr(below if len(below) < 60 else "/".join(["...", *below.split("/")[-2:]]))


def find_corpora(patterns: list[str]) -> Found:
    """`patterns` are absolute, and in the user's order, where the source side comes first."""
    ranks: dict[File, int] = {}
    for rank, pattern in enumerate(patterns):
        for file in _listed(pattern):
            ranks.setdefault(file, rank)
    files = [each for each in without_companions(list(ranks)) if not is_marker(each)]
    check_writable(file.path for file in files)
    found, formats = Found(), _formats_of_folders(files)
    paths: list[str] = []
    for path in formats:
        if AUDIO_NAME.search(name := plain_name(path)):
            found.recordings.append(path)
        else:
            (found.others if _NOT_DATA.fullmatch(name) else paths).append(path)
    start = len(_common_folder(paths))
    entries = [Entry((path,), without_query(path)[start:], formats[path]) for path in paths]
    entries = _paired(entries, {file.path: rank for file, rank in ranks.items()})
    by_split = _by_split(entries)
    if "train" not in by_split and len(by_split) > 1:
        first, second = (shown(own[0].paths[0]) for own in by_split.values())
        raise JobError(
            f"{first} and {second} are named as validation and test data, which one job would "
            "mix; name the files of just one, or the training files"
        )
    used = "train" if "train" in by_split else next(iter(by_split), None)
    found.split = None if used == "train" else used
    for split, own in by_split.items():
        (found.corpora if split == used else found.held_out).extend(_corpora(own))
    return found


def _listed(pattern: str) -> list[File]:
    """List files as a source does. With a format that takes any file, no name is judged yet."""
    return [shard.files[0] for shard in find_shards(Files(files=[pattern], format="text"))]


def _by_split(entries: list[Entry]) -> dict[str, list[Entry]]:
    """A name that tells no split means training data, unless it is that of all splits together."""
    named = {split_of(each.name) for each in entries} - {None}
    has_splits = "train" in named and len(named) > 1

    def split(entry: Entry) -> str:
        is_whole = has_splits and _WHOLE_WORDS.intersection(words(entry.name))
        return split_of(entry.name) or ("all" if is_whole else "train")

    return _grouped(entries, split)


def _formats_of_folders(files: list[File]) -> dict[str, str | None]:
    """Return the paths to read, with the format of those that the files beside them tell."""
    folders = {posixpath.dirname(f.path): "mds" for f in files if is_mds(f)}
    scps = (f.path for f in files if plain_name(f.path) in ("wav.scp", "feats.scp"))
    folders |= {posixpath.dirname(path): "kaldi" for path in scps}
    outermost = {f: kind for f, kind in folders.items() if not folders.keys() & _folders_above(f)}
    files = [f for f in files if not (folders and folders.keys() & _folders_above(f.path))]
    if "mds" in folders.values():
        files = [each for each in files if plain_name(each.path) != "index.json"]
    formats: dict[str, str | None] = {file.path: None for file in files}
    for marker, kind, manifests_among in [
        (SHAR_CUTS, "lhotse", lhotse_manifests),
        (re.compile(r"audio_[0-9]+\.tar"), "nemo", nemo_manifests),
    ]:
        sets = {posixpath.dirname(f.path) for f in files if marker.fullmatch(plain_name(f.path))}
        sets |= {f"{folder}/{SHARDED_MANIFESTS}" for folder in sets}
        inside = [each for each in files if posixpath.dirname(each.path) in sets]
        if any(".json" in plain_name(each.path) for each in inside):
            for file in inside:
                del formats[file.path]
            formats |= {file.path: kind for file in manifests_among(inside)}
    for index in [path for path in formats if path.endswith(".idx")]:
        formats.pop(f"{index.removesuffix('.idx')}.bin", None)
    return formats | outermost


def _folders_above(path: str) -> set[str]:
    return {path[: slash.start()] for slash in re.finditer("/", path)}


def _common_folder(paths: list[str]) -> str:
    """Return the folder that holds them all, with its slash. A folder's name may tell a split."""
    common = os.path.commonprefix([without_query(path) for path in paths])  # noqa: RUF071
    return common[: common.rfind("/") + 1]


def _paired(entries: list[Entry], ranks: dict[str, int]) -> list[Entry]:
    """Join each two text files whose names differ just in a language, or in `src` and `trg`."""
    sides = {each: side_of(each.name) for each in entries if each.may_be_text}
    sets = _grouped(entries, lambda each: side.rest if (side := sides.get(each)) else each)
    label_ranks: dict[str, int] = {}
    for entry, side in sides.items():
        if side:
            label_ranks.setdefault(side.label, ranks[entry.paths[0]])

    def place(marked: tuple[Side, Entry]) -> tuple[int, int, bool]:
        side = marked[0]
        is_named_first = f"{side.label}-" in side.rest[0]  # So is `en` in `train.en-de.en`.
        return side.role, label_ranks[side.label], not is_named_first

    paired = []
    for own in sets.values():
        marked = sorted(((side, e) for e in own if (side := sides.get(e))), key=place)
        if len(marked) > 2:
            raise JobError(
                f"{quoted(each.name for each in own)} look like {len(own)} sides of one text; "
                "name two of them, the source first"
            )
        if len(marked) == 2:
            (first, source), (second, target) = marked
            own = [Entry(source.paths + target.paths, "".join(first.rest), None, (first, second))]
        paired += own
    return paired


def _corpora(entries: list[Entry]) -> list[Corpus]:
    def kind(entry: Entry) -> Hashable:
        labels = tuple(side.label for side in entry.sides)
        suffix = format_by_name(entry.paths[0]) or posixpath.splitext(plain_name(entry.name))[1]
        return entry.format, labels, without_numbers(suffix) * (not labels)

    by_name = _grouped(entries, lambda each: (kind(each), without_numbers(each.name))).values()
    groups = by_name if len(by_name) <= SOURCES_MAX else _grouped(entries, kind).values()
    return list(map(Corpus, groups))


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], KeyT]) -> dict[KeyT, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return dict(groups)


def _pattern_of(paths: list[str], patterns: list[str]) -> Location | None:
    start = os.path.commonprefix(paths).rstrip("0123456789")  # noqa: RUF071
    backwards = os.path.commonprefix([path[len(start) :][::-1] for path in paths])  # noqa: RUF071
    end = re.sub(r"^[^./_-]*", "", backwards[::-1])
    folder = _common_folder(paths)
    made = [f"{start}*{end}"]
    if any("/" in path[len(folder) :] for path in paths):
        made.append(f"{folder}**/*{posixpath.basename(end)}")
    for pattern in made + (patterns if len(patterns) <= len(SIDES) else []):
        with suppress(JobError):
            if {file.path for file in _listed(pattern)} == set(paths):
                return Location(pattern)
    return None
