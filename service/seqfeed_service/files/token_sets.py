"""Finds the shards of Megatron and of MosaicML Streaming, which have indexes beside them."""

import json
import posixpath

from seqfeed.errors import JobError
from seqfeed_service.files.compression import compression_of
from seqfeed_service.files.listing import File, look_up
from seqfeed_service.files.remote import without_query
from seqfeed_service.files.streams import open_raw

_MDS_INDEX = "index.json"
_INDEX_BYTES_MAX = 1 << 30


def megatron_pairs(files: list[File]) -> list[list[File]]:
    """Return the `.bin` and the `.idx` of each dataset of which `files` has either."""
    by_path, stems = {file.path: file for file in files}, dict[str, None]()
    for file in files:
        stem, suffix = posixpath.splitext(file.path)
        if suffix not in (".bin", ".idx"):
            raise JobError(f"{file.path} is no .idx or .bin of Megatron's; name just those")
        stems[stem] = None
    paths = [[f"{stem}.bin", f"{stem}.idx"] for stem in stems]
    return [[by_path.get(path) or look_up(path) for path in pair] for pair in paths]


def is_mds(file: File) -> bool:
    return _raw_path(file.path).endswith(".mds")


def mds_shards(files: list[File]) -> list[File]:
    """Return the shards that the indexes among `files` list, or else the shards among them.

    A shard may be there both compressed and not, and an index may list what those below it do.
    """
    by_path, found = {file.path: file for file in files}, dict[str, File]()
    indexes = [file for file in files if posixpath.basename(file.path) == _MDS_INDEX]
    for index in sorted(indexes, key=lambda file: file.path.count("/")):
        for forms in _listed(index):
            if (raw := next(iter(forms))) not in found:
                found[raw] = _first_of(forms, by_path, index)
    # Beside the listed ones, a folder may have shards that an earlier, longer run has left.
    listed_folders = {posixpath.dirname(path) for path in found}
    for file in filter(is_mds, files) if indexes else files:
        if posixpath.dirname(file.path) in listed_folders:
            continue
        if indexes:
            raise JobError(f"no {_MDS_INDEX} lists {file.path}; its writer may not have finished")
        found.setdefault(_raw_path(file.path), file)
    if not found:
        raise JobError(f"{indexes[0].path} lists no shards")
    return list(found.values())


def _raw_path(path: str) -> str:
    path = without_query(path)
    return posixpath.splitext(path)[0] if compression_of(path) else path


def _listed(index: File) -> list[dict[str, int]]:
    """Return, for each shard, the size of its raw file and of its compressed one, by path."""
    folder = posixpath.dirname(index.path)
    try:
        if index.size > _INDEX_BYTES_MAX:
            raise ValueError("it is over 1 GiB")
        with open_raw(index.path) as file:
            shards = json.load(file)["shards"]
        if others := {shard["format"] for shard in shards} - {"mds"}:
            raise JobError(f"{index.path} lists shards of {others.pop()}; name them as files")
        forms = ([shard["raw_data"], shard["zip_data"]] for shard in shards)
        return [{f"{folder}/{f['basename']}": int(f["bytes"]) for f in own if f} for own in forms]
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError) as fault:
        why = f"{type(fault).__name__}: {fault}"
        raise JobError(f"{index.path} is not MosaicML Streaming's index ({why})") from None


def _first_of(forms: dict[str, int], by_path: dict[str, File], index: File) -> File:
    raw, last = next(iter(forms)), next(reversed(forms))
    file = by_path.get(last) or by_path.get(raw) or look_up(last)
    if file.path != raw and not compression_of(file.path):
        raise JobError(f"the compression of {file.path} is not read; write it with zstd")
    if file.size != forms[file.path]:
        raise JobError(
            f"{file.path} has {file.size:,} bytes, where {index.path} says {forms[file.path]:,}; "
            "fetch or write it again"
        )
    return file
