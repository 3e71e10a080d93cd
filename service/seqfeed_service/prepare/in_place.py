"""Leaves the ids of a local token file where they are, so that the cache holds no copy of them.

A block is made as any other is. If a field then turns out to hold just what the file does, apart
from its special tokens, the block keeps only where that lies. Reading it maps the file.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa

from seqfeed_service.cache.guard import Guard
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.files.listing import changed
from seqfeed_service.formats.records import Stored
from seqfeed_service.job.shards import Shard
from seqfeed_service.prepare.pieces import Located
from seqfeed_service.util.arrays import Array

Contents = tuple[dict[str, Any], dict[str, Array]]

# A file of terabytes has thousands of blocks, and a map for each would use up the address space.
_maps: WeakValueDictionary[tuple[object, ...], Array] = WeakValueDictionary()


class TokenFile(NamedTuple):
    """A file that is read in place. The guard checks it before and after each build."""

    path: str
    guard: Guard
    check_path: Callable[[str], None]

    @staticmethod
    def of(
        shards: Sequence[Shard], guard: Guard, check: Callable[[str], None]
    ) -> "TokenFile | None":
        """Return the file of a unit with these shards, if it can be read in place."""
        is_alone = len(shards) == 1 and shards[0].is_in_place
        return TokenFile(shards[0].files[0].path, guard, check) if is_alone else None

    def check(self) -> None:
        self.check_path(self.path)

    def ids(self, stored: Stored) -> Array:
        self.check()
        status = os.stat(self.path)
        key = self.path, status.st_ino, status.st_size
        if (content := _maps.get(key)) is None:
            with pa.memory_map(self.path) as file:  # The buffer keeps a map, and no descriptor.
                content = _maps[key] = np.frombuffer(file.read_buffer(), np.uint8)
        if len(content) < stored.stop:
            raise changed(self.path)
        return content[stored.start : stored.stop].view(stored.dtype)


class InPlace(NamedTuple):
    """Where a field's ids lie, and the special tokens that each row gets when it is read."""

    start: int
    stop: int
    dtype: str
    front: Sequence[int]
    back: Sequence[int]


def without_copies(
    block: Contents, pieces: Sequence[Located], file: TokenFile | None, fields: SourceFields
) -> Contents:
    """Return a block's contents, without the items that the file has."""
    (meta, arrays), spans = block, [each.piece.stored for each in pieces if each.piece.stored]
    if not (file and spans and meta["rows"] and np.dtype(spans[0].dtype).isnative):
        return block
    stored = spans[0]._replace(stop=spans[-1].stop)
    ids, in_place = file.ids(stored), {}
    for name in (name for name, kind in meta["kinds"].items() if kind == "sequence"):
        encoder, items = fields.encoder(name), arrays[f"items/{name}"]
        added = len(encoder.front) + len(encoder.back)
        if items.dtype.kind not in "iu" or items.shape != (len(ids) + added * meta["rows"],):
            continue
        if added:
            rows = Ragged.of(items, np.diff(arrays[f"offsets/{name}"].astype(np.int64)))
            items = rows.slices(len(encoder.front), rows.lengths - added).flat()
        if np.array_equal(items, ids):
            in_place[name] = InPlace(*stored, encoder.front, encoder.back)
    copied = {k: each for k, each in arrays.items() if k.removeprefix("items/") not in in_place}
    return meta | {"in_place": in_place}, copied
