"""`split` and `split_by`: which side of a split each example is on.

Under `split_by`, each example has a hash of its values in those columns, and `split` is a range
of hashes. Users' validation sets rest on it, so nothing in this file may change its results.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from seqfeed_service.columns.types import Unfit
from seqfeed_service.columns.values import as_arrow, is_bytes
from seqfeed_service.formats.records import Values
from seqfeed_service.util.arrays import Array, Ints, Mask
from seqfeed_service.util.hashing import permute, scramble, seed_of

OTHER_SIDE = "in another split"
_HASH_BITS = 32


def column_hashes(values: Values) -> Array:
    """Hash each value as text, so that 7 and 7.0 in a Parquet file match "7" in a TSV."""
    array = as_arrow(values)
    try:
        distinct = (array if is_bytes(array) else _as_text(array)).dictionary_encode()
    except pa.ArrowException:
        raise Unfit(f"it holds {array.type}, where text or numbers are needed") from None
    contents = distinct.dictionary.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, contents), np.uint64, len(contents))
    return np.asarray(hashes.take(distinct.indices.to_numpy()))


def example_hashes(by_column: Sequence[Array]) -> Array:
    """Combine the columns' hashes regardless of order, so a pair and its reverse share a side."""
    mixed = scramble(seed_of("split_by"), reduce(np.add, by_column))
    return (mixed >> np.uint64(64 - _HASH_BITS)).astype(np.uint32)


def outside_by_hash(split: Sequence[float], hashes: Array) -> Mask:
    return _outside(split, hashes.astype(np.int64), 1 << _HASH_BITS)


def outside_by_position(split: Sequence[float], ids: Ints, records: int) -> Mask:
    return _outside(split, permute(ids, records, seed_of("split")), records)


def _outside(split: Sequence[float], draws: Ints, total: int) -> Mask:
    low, high = (round(fraction * total) for fraction in split)
    return (draws < low) | (draws >= high)


def _as_text(array: pa.Array) -> pa.Array:
    text = pa.large_string()
    if pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        lists = array.cast(pa.large_list(array.type.value_type))
        offsets = pc.subtract(lists.offsets, lists.offsets[0])
        lists = pa.LargeListArray.from_arrays(offsets, _as_text(lists.flatten()))
        return pc.binary_join(lists, pa.scalar(" ", text))
    if array.null_count:
        raise Unfit("it holds a null")
    if pa.types.is_floating(array.type):
        floats = array.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(floats), floats), pc.less(pc.abs(floats), 2.0**63))
        whole = pc.if_else(is_whole, floats, 0.0).cast(pa.int64())
        return pc.if_else(is_whole, whole.cast(text), array.cast(text))
    return array.cast(text)
