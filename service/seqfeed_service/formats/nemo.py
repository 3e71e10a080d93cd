"""NeMo's manifests, tarred or not: JSONL, to which this adds the column `audio`.

An entry with a `shard_id` names a member of `audio_N.tar`, and any other names a file. The manifest
alone decides the records, so it may list just some of an archive's members, in any order.
"""

import posixpath
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from seqfeed_service.files.remote import without_query
from seqfeed_service.files.speech_sets import SHARDED_MANIFESTS
from seqfeed_service.formats import jsonl
from seqfeed_service.formats.common.rowwise import BadRecord
from seqfeed_service.formats.excerpt import Excerpt
from seqfeed_service.formats.records import Piece, Reading, Records, select
from seqfeed_service.job.schema import int_if_whole
from seqfeed_service.job.shards import Shard

_KEYS = ("audio_filepath", "shard_id", "offset", "duration")
_SKIP = "_skipme"
# A recording with several entries is in the archive once, and its later entries have this mark.
_REPEAT = re.compile(r"-sub[0-9]+(?=(\.[^.]*)?$)")


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    is_sharded = posixpath.dirname(without_query(shard.files[0].path)).endswith(SHARDED_MANIFESTS)
    wanted = None if reading.wanted is None else [*reading.wanted, *_KEYS, _SKIP]
    for piece in jsonl.read(shard, reading._replace(wanted=wanted)):
        yield piece._replace(load=partial(_load, piece, ".." * is_sharded, reading))


def _load(piece: Piece, tar_folder: str, reading: Reading) -> Records:
    raw, none = piece.load(), [None] * piece.records
    audio: list[Excerpt | None] = []
    lacking = {}
    for index, entry in enumerate(zip(*(raw.columns.get(k, none) for k in _KEYS), strict=True)):
        try:
            audio.append(_audio(tar_folder, *entry))
        except BadRecord as fault:
            audio.append(None)
            lacking[index] = str(fault)
    columns, names = raw.columns | {"audio": audio}, list(dict.fromkeys(["audio", *raw.names]))
    return raw._replace(
        columns={name: columns[name] for name in select(names, reading) if name in columns},
        names=names,
        lacking={"audio": lacking},
        dropped={n: "marked _skipme" for n, is_so in enumerate(columns.get(_SKIP, ())) if is_so},
    )


def _audio(tar_folder: str, path: Any, shard_id: Any, offset: Any, duration: Any) -> Excerpt:
    if not (isinstance(path, str) and path):
        raise BadRecord(f"its audio_filepath is {path!r:.40}, where a name is needed")
    duration = duration or None  # NeMo takes 0 for the rest of the recording.
    if shard_id is None:
        return Excerpt(path, offset, duration)
    if type(shard_id := int_if_whole(shard_id)) is not int:
        raise BadRecord(f"its shard_id is {shard_id!r:.40}, where a whole number is needed")
    names = tuple(dict.fromkeys([path, _REPEAT.sub("", path)]))
    return Excerpt(f"audio_{shard_id}.tar", offset, duration, members=names, folder=tar_folder)
