"""Sorts the files that a user names into corpora, each of which becomes a source.

Names alone decide here. Shards go together, the two sides of parallel text are paired, and files
that are named as held out, or as something other than data, are set aside.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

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
from seqfeed_service.init.corpus import Corpus, Entry, common_folder, list_files, shown
from seqfeed_service.init.draft import check_writable
from seqfeed_service.init.names import Side, side_of, split_of, without_numbers, words
from seqfeed_service.init.sample import AUDIO_NAME
from seqfeed_service.job.shards import format_by_name
from seqfeed_service.util.messages import quoted

KeyT = TypeVar("KeyT")
SOURCES_MAX = 16  # More corpora than this are taken for the shards of one.
_WHOLE_WORDS = {"all", "full", "complete", "validated"}
_NOT_DATA = re.compile(
    r".*\.(model|spm|vocab|toml|ya?ml|md|py|sh|log|lock|jinja|safetensors|pkl|png|jpe?g|pdf)"
    r"|(tokenizer(_config)?|special_tokens_map|added_tokens|(generation_)?config|dataset_infos?)"
    r"\.json|(merges|dict\.\w+)\.txt|vocab\..*|(readme|licen[cs]e)(\.\w+)?",
    re.IGNORECASE,
)


@dataclass
class Found:
    corpora: list[Corpus] = field(default_factory=list)
    held_out: list[Corpus] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # These files hold no records.
    recordings: list[str] = field(default_factory=list)
    split: str | None = None  # What the corpora are named as, if that is validation or test data.


def find_corpora(patterns: list[str]) -> Found:
    ranks: dict[File, int] = {}
    for rank, pattern in enumerate(patterns):
        for file in list_files(pattern):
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
    start = len(common_folder(paths))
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
    indexed = {posixpath.dirname(f.path) for f in files if plain_name(f.path) == "index.json"}
    with_shards = {posixpath.dirname(each.path) for each in files if is_mds(each)}
    folders = dict.fromkeys(sorted(indexed & with_shards), "mds")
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
        if {side.label for side, _ in marked} >= {"aa", "ab"}:  # So `split` names its parts.
            marked = []
        if len(marked) > 2:
            raise JobError(
                f"{quoted(each.name for each in own)} look like {len(own)} sides of one text; "
                "name two of them, the source first, or just one if they are not parallel"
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
