"""`exclude`: drops the records whose column equals a line of some files, such as a test set."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from seqfeed.errors import DataError
from seqfeed_service.columns.values import as_arrow, as_text, pick_values
from seqfeed_service.files.listing import File
from seqfeed_service.formats.records import Values
from seqfeed_service.prepare.keys import as_keys, read_key_list
from seqfeed_service.prepare.pieces import Preprocessed
from seqfeed_service.util.arrays import Ints, Mask


class Exclusions:
    def __init__(self, files: Mapping[str, Sequence[File]]) -> None:
        """`files` has those of each column."""
        self.files = files

    def apply(self, column: str, values: Values, done: Preprocessed, limit: int) -> None:
        def test(rows: Ints) -> Mask:
            return self._allows(column, pick_values(values, rows))

        done.keep_if(test, f"exclude.{column}", f"its {column} is excluded", limit)

    def release(self) -> None:
        self.__dict__.pop("_lines", None)

    def _allows(self, column: str, values: Values) -> Mask:
        """Return which values equal no line, white space at the ends aside."""
        array = as_arrow(values)
        is_number = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
        text = pa.array(as_keys(array), pa.large_string()) if is_number else as_text(array)
        is_listed = pc.is_in(pc.utf8_trim_whitespace(text), self._lines[column])
        allowed: Mask = ~is_listed.to_numpy(zero_copy_only=False)
        return allowed

    @cached_property
    def _lines(self) -> dict[str, pa.Array]:
        def lines(files: Sequence[File]) -> pa.Array:
            found = [line for file in files for _, line in read_key_list(file.path)]
            if not found:
                raise DataError(f"{files[0].path} has no lines to exclude; name the right file")
            return pc.utf8_trim_whitespace(pa.array(found, pa.large_string())).unique()

        return {column: lines(files) for column, files in self.files.items()}
