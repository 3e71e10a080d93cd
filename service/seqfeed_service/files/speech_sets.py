"""Finds the manifests in Kaldi's data folders, Lhotse's Shar folders and NeMo's tarred sets.

The recordings and archives that those manifests name are no shards, and are never hashed.
"""

import posixpath
import re
from collections import defaultdict

from seqfeed.errors import JobError
from seqfeed_service.files.compression import compression_of
from seqfeed_service.files.globs import check_named_once, expand_to_folders, numbered
from seqfeed_service.files.listing import File, list_folder, look_up
from seqfeed_service.files.remote import without_query

# The first of these that a folder has lists its utterances.
KALDI_FILES = ("segments", "wav.scp", "feats.scp", "text", "utt2spk")
SHAR_CUTS = re.compile(r"cuts\.([0-9]+)\.jsonl")
SHARDED_MANIFESTS = "sharded_manifests"


def plain_name(path: str) -> str:
    """Return a file's own name, without the suffix of its compression."""
    name = posixpath.basename(without_query(path))
    return posixpath.splitext(name)[0] if compression_of(name) else name


def kaldi_folders(patterns: list[str]) -> list[list[File]]:
    """Return the files of each data folder, in the order of KALDI_FILES.

    The folders below one are left out, since Kaldi keeps copies of its parts there.
    """
    patterns = [each for pattern in patterns for each in numbered(pattern)]
    folders = [folder for pattern in patterns for folder in expand_to_folders(pattern)]
    check_named_once(folders)
    return list(map(_kaldi_files, folders))


def _kaldi_files(folder: str) -> list[File]:
    listed = list_folder(folder).files
    # Where a file is there both compressed and not, Kaldi reads the plain one.
    names = {plain_name(name): name for name in sorted(listed, reverse=True)}
    if not names.keys() & {"wav.scp", "feats.scp"}:
        raise JobError(f"there is no wav.scp or feats.scp in {folder}; name a Kaldi data folder")
    own = [names[name] for name in KALDI_FILES if name in names]
    return [listed[name] or look_up(f"{folder}/{name}") for name in own]


def lhotse_manifests(files: list[File]) -> list[File]:
    """Leave out what lies beside the cuts of a Shar folder: its archives and other fields."""
    cuts = {file.path for file in files if SHAR_CUTS.fullmatch(plain_name(file.path))}
    shars = set(map(posixpath.dirname, cuts))
    found = [f for f in files if f.path in cuts or posixpath.dirname(f.path) not in shars]
    if tar := next(filter(_is_tar, found), None):
        raise JobError(f"{tar.path} is an archive; name the Shar folder, or the cuts in it")
    return found


def nemo_manifests(files: list[File]) -> list[File]:
    """Of each tarred set, take its whole manifest or else the sharded ones, but never both."""
    sets = {posixpath.dirname(file.path) for file in files if _is_tar(file)}
    whole, sharded = defaultdict[str, list[File]](list), defaultdict[str, list[File]](list)
    others = []
    for file in files:
        folder, is_json = posixpath.dirname(file.path), ".json" in plain_name(file.path)
        parent, name = posixpath.split(folder)
        if folder in sets:
            whole[folder] += [file] * is_json
        elif parent in sets:
            sharded[parent] += [file] * (is_json and name == SHARDED_MANIFESTS)
        elif is_json or not sets:
            others.append(file)
    for folder in sorted(sets):
        if len(whole[folder]) > 1 or not (whole[folder] or sharded[folder]):
            raise JobError(
                f"among the files of the tarred set {folder} are {len(whole[folder])} manifests; "
                "name just the manifests to read, and if the archives lie elsewhere, set root"
            )
    taken = {*others, *(file for folder in sets for file in whole[folder] or sharded[folder])}
    return [file for file in files if file in taken]


def _is_tar(file: File) -> bool:
    return plain_name(file.path).endswith(".tar")
