"""`[chunk]`: cuts long rows into chunks of one length."""

from collections.abc import Collection
from dataclasses import replace
from math import lcm

import numpy as np

from seqfeed.errors import JobError
from seqfeed_service.batching.drops import Drops
from seqfeed_service.batching.rows import Rows
from seqfeed_service.batching.splice import sliced
from seqfeed_service.job.schema import Chunk
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.util.arrays import Ints, ranges
from seqfeed_service.util.hashing import seed_of, uniform

# Overlapping rows may make a window exceed one of these limits, but not both.
_REPEATS_MAX, _ITEMS_MAX = 64, 1 << 30
_IDLE_HOP = (
    'chunk.hop has no effect with pick = "random", whose one chunk may start anywhere; leave it '
    'out, or set pick = "all"'
)


def chunked(config: SourceConfig, rows: Rows, chunk: Chunk, drops: Drops) -> Rows:
    strides = cut_together(config, rows, "chunk", chunk.field, chunk.whole)
    lengths = rows.lengths[chunk.field]
    spare = np.maximum(lengths - chunk.length, 0)
    if chunk.pick == "random":
        if chunk.hop:  # The release took the two together, so they are not refused.
            drops.warnings.append(("chunk.hop", _IDLE_HOP))
        stride = lcm(*strides.values())
        draws = uniform(seed_of("chunk", config.job.seed, config.name), rows.passes, rows.ids)
        which = np.arange(len(rows))
        starts = (draws * (spare // stride + 1)).astype(np.int64) * stride
    else:
        hop = chunk.hop or chunk.length
        counts = 1 - (-spare // hop)  # The first chunk that reaches the end is the last.
        check_repeats(lengths, counts, chunk.length, "chunk.hop")
        which, starts = np.repeat(np.arange(len(rows)), counts), ranges(0, counts) * hop
    sizes = np.minimum(lengths[which] - starts, chunk.length)
    kept = sizes >= chunk.min_length
    drops.drop(config.name, "chunks under chunk.min_length", int((~kept & (sizes > 0)).sum()))
    chunks = sliced(rows, which[kept], starts[kept], sizes[kept], strides)
    overlap = chunk.length - (chunk.hop or chunk.length)
    if overlap < 0 and chunk.pick == "all":
        drops.crop(config.name, chunk.field, int((spare > 0).sum()))
    if overlap > 0 and config.job.evaluate:
        repeated = overlap * (starts[kept] > 0)
        scored = {name: each for name, each in strides.items() if name not in config.lazy_fields}
        chunks = replace(chunks, repeated={name: repeated // s for name, s in scored.items()})
    return chunks


def check_repeats(lengths: Ints, row_counts: Ints, row_length: int, key: str) -> None:
    given, made = int(lengths.sum()), int((row_counts - 1).sum()) * row_length
    if made > max(_REPEATS_MAX * given, _ITEMS_MAX):
        raise JobError(
            f"{key} repeats each item {made // given:,} times, which makes {made:,} items of one "
            "window; let the rows overlap less, or set a smaller batch.window"
        )


def cut_together(
    config: SourceConfig, rows: Rows, table: str, leader: str, whole: Collection[str]
) -> dict[str, int]:
    """Return the strides of `leader` and its followers, which are cut alike.

    It raises a JobError for any other sequence field that is output and is not among `whole`.
    """
    if leader not in rows.lengths:
        raise JobError(f"{table}.field names {leader!r}, which is no sequence before sorting")
    strides = {leader: 1} | {n: s for n, s in config.followers(leader).items() if n in rows.lengths}
    for name in rows.lengths:
        if name not in strides and name not in whole and config.field(name).output:
            way = "name it in chunk.copy" if table == "chunk" else "set output = false"
            follows = f"set fields.{name}.follows, or " * (not config.field(name).tokenizer)
            raise JobError(
                f"[{table}] cuts {leader!r}, and cannot tell how to cut {name!r} with it; "
                f"{follows}{way}, or leave out [{table}]"
            )
    return strides
