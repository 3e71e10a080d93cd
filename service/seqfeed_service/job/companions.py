"""Tells shards from the files that their writers leave beside them: indexes, locks, metadata."""

import posixpath
import re

from seqfeed.errors import JobError
from seqfeed_service.job.files import File

# In a folder that has a name like the key, names like the value hold no examples.
_COMPANIONS = {
    r"data-\d+-of-\d+\.arrow|dataset\.arrow": r"state\.json|dataset_info\.json|cache-.*\.arrow",
    r".*\.l?mdb": r"lock\.mdb|.*\.l?mdb-lock",
    r".*\.rec": r".*\.(idx|lst)",
    r".*\.tar": r".*\.idx",
    r".*[._]tfrecords?([-.].*)?": r".*\.(idx|index|labels\.txt)|(dataset_info|features)\.json",
}
_NOTES = re.compile(r"(readme|licen[cs]e)(\.(md|rst|txt))?", re.IGNORECASE)
_MARKERS = re.compile(r"_(SUCCESS|metadata|common_metadata|(started|committed)_.*)")


def is_marker(file: File) -> bool:
    """Whether Spark or Hadoop wrote it, to tell of a folder as a whole."""
    return bool(_MARKERS.fullmatch(posixpath.basename(file.path)))


def without_companions(files: list[File]) -> list[File]:
    """`files` are those of one folder, glob or path. A file that is named alone always stays."""
    if len(files) == 1:
        return files
    places = [posixpath.split(file.path) for file in files]
    for folder, name in places:
        if name == "dataset_dict.json":
            raise JobError(
                f"{folder} holds all splits of a Hugging Face dataset; name the folder of one, "
                f"such as {folder}/train"
            )
    notes = {place for place in places if _NOTES.fullmatch(place[1])}
    companions = notes if len(notes) < len(places) else set()
    # An empty marker adds no example. It stays, since saved states count it among the files.
    marked = zip(files, places, strict=True)
    companions |= {place for file, place in marked if file.size and is_marker(file)}
    for shard, companion in _COMPANIONS.items():
        is_companion = re.compile(companion).fullmatch
        if not (beside := {place for place in places if is_companion(place[1])}):
            continue
        shards = (place for place in places if place not in beside)
        folders = {folder for folder, name in shards if re.fullmatch(shard, name)}
        companions |= {place for place in beside if place[0] in folders}
    return [file for file, place in zip(files, places, strict=True) if place not in companions]
