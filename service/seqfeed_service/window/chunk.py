"""`[chunk]`: cuts long rows into pieces of one length."""

from collections.abc import Collection
from math import lcm

import numpy as np

from seqfeed.errors import JobError
from seqfeed_service.basics.arrays import ranges
from seqfeed_service.basics.keyed import key_of, uniform
from seqfeed_service.job.schema import Chunk
from seqfeed_service.job.scope import Scope
from seqfeed_service.window.rows import Rows
from seqfeed_service.window.splice import sliced


def chunked(scope: Scope, rows: Rows, chunk: Chunk) -> Rows:
    strides = cut_together(scope, rows, "chunk", chunk.field, chunk.whole)
    lengths = rows.lengths[chunk.field]
    spare = np.maximum(lengths - chunk.length, 0)
    if chunk.pick == "random":
        stride = lcm(*strides.values())
        draws = uniform(key_of("chunk", scope.job.seed, scope.name), rows.passes, rows.ids)
        which = np.arange(len(rows))
        starts = (draws * (spare // stride + 1)).astype(np.int64) * stride
    else:
        hop = chunk.hop or chunk.length
        counts = 1 - (-spare // hop)  # The first chunk that reaches the end is the last.
        which, starts = np.repeat(np.arange(len(rows)), counts), ranges(0, counts) * hop
    sizes = np.minimum(lengths[which] - starts, chunk.length)
    kept = sizes >= chunk.min_length
    return sliced(rows, which[kept], starts[kept], sizes[kept], strides)


def cut_together(
    scope: Scope, rows: Rows, table: str, leader: str, whole: Collection[str]
) -> dict[str, int]:
    """The strides of `leader` and its followers. Any other sequence field must be accounted for."""
    if leader not in rows.lengths:
        raise JobError(f"{table}.field names {leader!r}, which is no sequence before sorting")
    strides = {leader: 1} | {n: s for n, s in scope.followers(leader).items() if n in rows.lengths}
    for name in rows.lengths:
        if name not in strides and name not in whole and scope.field(name).output:
            way = "name it in chunk.copy" if table == "chunk" else "set output = false"
            raise JobError(
                f"[{table}] cuts {leader!r}, and cannot tell how to cut {name!r} with it; set "
                f"fields.{name}.follows, or {way}"
            )
    return strides
