"""Tells shards from the files that their writers leave beside them: indexes, locks, metadata."""

import posixpath
import re

from seqfeed.errors import JobError
from seqfeed_service.files.listing import File

# In a folder that has a name like the key, names like the value hold no examples.
_COMPANIONS = {
    r"data-\d+-of-\d+\.arrow|dataset\.arrow": r"state\.json|dataset_info\.json|cache-.*\.arrow",
    r".*\.l?mdb": r"lock\.mdb|.*\.l?mdb-lock",
    r".*\.rec": r".*\.(idx|lst)",
    r".*\.tar": r".*\.idx",
    r".*\.ds": r".*\.ds\.(index|metadata)",
    r".*[._]tfrecords?([-.].*)?": r".*\.(idx|index|labels\.txt)|(dataset_info|features)\.json",
}
_NOTES = re.compile(r"(readme|licen[cs]e)(\.(md|rst|txt))?", re.IGNORECASE)
_MARKERS = re.compile(r"_(SUCCESS|metadata|common_metadata|(started|committed)_.*)")


def is_marker(file: File) -> bool:
    """Return whether Spark or Hadoop wrote the file to tell of its folder as a whole."""
    return bool(_MARKERS.fullmatch(posixpath.basename(file.path)))


def without_markers(files: list[File]) -> list[File]:
    """Leave out the empty markers too, unless there is nothing else."""
    return [file for file in files if not is_marker(file)] or files


def without_companions(files: list[File]) -> list[File]:
    """Return the shards among the files of one folder, glob or path.

    A file that is the only one always stays.
    """
    if len(files) == 1:
        return files
    paths = [posixpath.split(file.path) for file in files]
    for folder, name in paths:
        if name == "dataset_dict.json":
            raise JobError(
                f"{folder} holds all splits of a Hugging Face dataset; name the folder of one, "
                f"such as {folder}/train"
            )
    notes = {path for path in paths if _NOTES.fullmatch(path[1])}
    companions = notes if len(notes) < len(paths) else set()
    # An empty marker adds no example. It stays, since saved states count it among the files.
    pairs = list(zip(files, paths, strict=True))
    companions |= {path for file, path in pairs if file.size and is_marker(file)}
    for shard, companion in _COMPANIONS.items():
        is_companion = re.compile(companion).fullmatch
        if not (beside := {path for path in paths if is_companion(path[1])}):
            continue
        shards = (path for path in paths if path not in beside)
        folders = {folder for folder, name in shards if re.fullmatch(shard, name)}
        companions |= {path for path in beside if path[0] in folders}
    return [file for file, path in pairs if path not in companions]
