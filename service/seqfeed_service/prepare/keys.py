"""Example keys, and files that list them."""

from collections.abc import Iterator, Set
from typing import NamedTuple

import pyarrow as pa

from seqfeed.errors import DataError
from seqfeed_service.columns.values import as_arrow, as_text, whole_numbers
from seqfeed_service.formats.common.lines import read_lines
from seqfeed_service.formats.records import Reading, Values
from seqfeed_service.job.schema import Files
from seqfeed_service.util.arrays import Array

NOT_KEPT, DROPPED = "not in keep_keys", "in drop_keys"
NONE_DROPPED = (
    "none of its {among:,} records has a key that drop_keys lists, such as {subject!r}; each line "
    "there should be just one key"
)


class KeyLists(NamedTuple):
    """The keys in a source's `keep_keys` and `drop_keys`, where it has those."""

    keep: Set[str] | None
    drop: Set[str] | None


def as_keys(values: Values) -> Array:
    """Convert keys to text, so that 7 in a Parquet file matches "7" in a TSV."""
    array = as_arrow(values)
    if pa.types.is_floating(array.type):  # pandas turns a column of integers with a gap to floats.
        array = pa.array(whole_numbers(array.to_numpy().astype("float64")))
    text = array.cast(pa.large_string()) if pa.types.is_integer(array.type) else as_text(array)
    keys: Array = text.to_numpy(zero_copy_only=False)
    return keys


def read_key_list(path: str) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number from 1."""
    for every_line in read_lines(path, Reading(Files.model_construct(files=[path]), None)):
        lines = every_line.without_blanks()
        text, bad = lines.text()
        if bad:
            raise DataError(f"{path}, line {lines.numbers[min(bad)]} is not UTF-8 text")
        yield from zip(lines.numbers.tolist(), map(str.strip, text.to_pylist()), strict=True)
