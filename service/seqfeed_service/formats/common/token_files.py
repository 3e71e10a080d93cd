"""What the readers of token files share: documents of ids that lie end to end in a file."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from seqfeed_service.formats.records import Piece, Records, Stored
from seqfeed_service.util.arrays import Array, Ints, offsets_of
from seqfeed_service.util.findings import Finding

COLUMN = "tokens"
# What an index needs for even an empty document, so that a run of them fills a piece too.
DOCUMENT_BYTES_MIN = 16


def piece_of(
    stored: Stored,
    lengths: Ints,
    done: int,
    ids: Callable[[], Array],
    findings: Callable[[Array], Sequence[Finding]] = lambda _: (),
) -> Piece:
    """Return a piece of documents that follow `done` others. `ids` gives all of their items."""

    def load() -> Records:
        items = ids()
        items = items.astype(items.dtype.newbyteorder("="), copy=False)
        column = pa.LargeListArray.from_arrays(offsets_of(lengths), pa.array(items))
        numbers = np.arange(done + 1, done + len(lengths) + 1)
        return Records({COLUMN: column}, [COLUMN], numbers, {}, findings(items))

    size_bytes = max(stored.stop - stored.start, DOCUMENT_BYTES_MIN * len(lengths))
    return Piece(len(lengths), size_bytes, load, stored)
