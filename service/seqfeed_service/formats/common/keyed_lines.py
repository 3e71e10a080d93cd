"""Kaldi's text files, in which each line is a key, white space, and a value."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeed.errors import DataError, printable
from seqfeed_service.formats.common.lines import Lines
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Ints


class KeyedLines:
    """A whole file in Arrow's arrays, which take little more memory than it has bytes."""

    def __init__(self, path: str, runs: Iterable[Lines]) -> None:
        self.path = path
        keys, values, numbers = [], [], [np.zeros(0, np.int64)]
        for lines in filter(lambda each: each.total, map(Lines.without_blanks, runs)):
            # These kernels go by bytes, so a line that is not UTF-8 keeps its key.
            text = pc.ascii_trim_whitespace(lines.raw().view(pa.large_string()))
            words = pc.ascii_split_whitespace(text, max_splits=1)
            flat, offsets = words.values.view(pa.large_binary()), words.offsets.to_numpy()
            keys.append(flat.take(offsets[:-1]))
            values.append(flat.take(pa.array(offsets[:-1] + 1, mask=np.diff(offsets) < 2)))
            numbers.append(lines.numbers)
            activity.tick()
        self.keys = pa.chunked_array(keys, pa.large_binary()).combine_chunks()
        self.values = pa.chunked_array(values, pa.large_binary()).combine_chunks().fill_null(b"")
        self.numbers = np.concatenate(numbers)
        repeated = np.flatnonzero(self.rows_of(self.keys) != np.arange(len(self.keys)))
        if len(repeated):
            key = shown(self.keys[repeated[0]].as_py())
            raise DataError(
                f"{path}, line {self.numbers[repeated[0]]}: the key {key} is repeated; keep one "
                "line for each key"
            )

    def rows_of(self, keys: pa.Array) -> Ints:
        """Return the row of each key, or -1. It hashes all rows, so ask for many keys at once."""
        rows: Ints = pc.index_in(keys, self.keys).fill_null(-1).to_numpy().astype(np.int64)
        return rows

    def values_at(self, rows: Ints) -> list[bytes | None]:
        return list(self.values.take(pa.array(rows, mask=rows < 0)).to_pylist())


def shown(key: bytes) -> str:
    return printable(repr(key[:100].decode(errors="replace")))
