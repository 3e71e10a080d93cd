"""Makes columns from the values that a format or a function gives. A bad value raises Unfit."""

from collections import Counter
from collections.abc import Callable
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from seqfeed_service.columns.column import Column
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import Unfit
from seqfeed_service.formats.records import Values
from seqfeed_service.util.arrays import Array, narrowed

_REFUSALS = (pa.ArrowException, OverflowError, UnicodeError, TypeError, ValueError)


def as_arrow(values: Values) -> pa.Array:
    if isinstance(values, list):
        if len(kinds := set(map(_kind, set(map(type, values)))) - {"null"}) > 1:
            raise Unfit(f"it holds {' and '.join(sorted(kinds))}")
        try:
            values = pa.array(values)
        except _REFUSALS as fault:
            raise Unfit(f"its value cannot be batched ({str(fault)[:200]})") from None
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.null_count:
        raise Unfit("it has no value")
    return values


def is_text(array: pa.Array) -> bool:
    return bool(array.type in (pa.string(), pa.large_string(), pa.string_view()))


def is_bytes(array: pa.Array) -> bool:
    plain = array.type in (pa.binary(), pa.large_binary(), pa.binary_view())
    return bool(plain or types.is_fixed_size_binary(array.type))


def as_text(array: pa.Array) -> pa.Array:
    if not (is_text(array) or is_bytes(array)):
        raise Unfit(f"it holds {array.type}, where text is needed")
    try:
        return array.cast(pa.large_string())
    except pa.ArrowException:
        raise Unfit("its bytes are not UTF-8 text") from None


def as_column(values: Values | Ragged) -> Column:
    """Make a column of numbers, lists of numbers, lists of arrays of one shape, text or bytes."""
    if isinstance(values, Ragged):
        return Ragged.of(_narrow(values.flat()), values.lengths)
    if isinstance(values, list) and values and _are_sequences(values):
        return _from_arrays(values)
    array = as_arrow(values)
    if is_text(array) or is_bytes(array):
        strings: Array = array.to_numpy(zero_copy_only=False)
        return strings
    if not _is_list(array):
        return _numbers(array, array.type)
    lengths, items = _unnested(array)
    item_shape = []
    while _is_list(items):
        widths, items = _unnested(items)
        if not len(widths):
            return Ragged.of(np.zeros(0, np.uint16), lengths)
        if widths.min() != widths.max() or not widths[0]:
            raise Unfit("its inner lists are empty or differ in length, so they cannot be batched")
        item_shape.append(int(widths[0]))
    return Ragged.of(_narrow(_numbers(items, array.type)).reshape(-1, *item_shape), lengths)


def parse_numbers(text: pa.Array, dtype: np.dtype[Any]) -> Array:
    """Parse one number from each string."""
    target = {"f": pa.float64(), "b": pa.bool_()}.get(dtype.kind, pa.int64())
    try:
        numbers: Array = pc.utf8_trim_whitespace(text).cast(target).to_numpy(zero_copy_only=False)
    except pa.ArrowException as fault:
        if target == pa.int64():
            return whole_numbers(parse_numbers(text, np.dtype(np.float64)))
        raise Unfit(f"it is not made of numbers ({str(fault)[:200]})") from None
    return numbers


def whole_numbers(floats: Array) -> Array:
    """Turn whole floats into ints, since pandas and spreadsheets write 12 as 12.0 or 1.2E+01."""
    if (inexact := (floats != np.floor(floats)) | ~(np.abs(floats) < 2.0**53)).any():
        raise Unfit(f"it holds {floats[inexact][0]}, where a whole number is needed")
    return floats.astype(np.int64)


def parse_lists(text: pa.Array, dtype: np.dtype[Any]) -> Ragged:
    """Parse each string as numbers that are separated by white space."""
    lengths, words = split_words(text, pc.utf8_split_whitespace)
    numbers = parse_numbers(words, dtype)
    return Ragged.of(numbers.astype(dtype) if dtype.kind == "f" else narrowed(numbers), lengths)


def parse_pairs(text: pa.Array) -> Ragged:
    """Parse each string as a word alignment, such as `0-0 1-2`."""
    lengths, words = split_words(text, pc.utf8_split_whitespace)
    if not pc.all(pc.match_substring_regex(words, r"^\d{1,9}-\d{1,9}$"), min_count=0).as_py():
        raise Unfit("it is not made of pairs such as 0-0 1-2")
    numbers = parse_numbers(pc.split_pattern(words, "-").flatten(), np.dtype(np.int64))
    return Ragged.of(narrowed(numbers).reshape(-1, 2), lengths)


def split_words(text: pa.Array, split: Callable[[pa.Array], pa.Array]) -> tuple[Array, pa.Array]:
    """Return how many words each string has, and all the words. Empty words do not count."""
    lists = split(text)
    words = lists.flatten()
    real = pc.binary_length(words).to_numpy() > 0
    owners = pc.list_parent_indices(lists).to_numpy()[real]
    return np.bincount(owners, minlength=len(text)), words.filter(real)


def find_unfit(convert: Callable[[Values], object], values: Values, limit: int) -> dict[int, str]:
    """Find by bisection which values make `convert` fail, and return the reasons by index.

    The search may stop once it has found the first `limit` of them.
    """
    unfit = _odd_kinds(values) if isinstance(values, list) else {}

    def search(rows: list[int]) -> None:
        if not rows or len(found) >= limit:
            return
        try:
            convert(pick_values(values, np.array(rows)))
        except Unfit as fault:
            if len(rows) == 1:
                found[rows[0]] = str(fault)
            else:
                search(rows[: len(rows) // 2])
                search(rows[len(rows) // 2 :])

    found: dict[int, str] = {}
    search([row for row in range(len(values)) if row not in unfit])
    return unfit | found


def pick_values(values: Values, rows: Array) -> Values:
    if len(rows) == len(values) and (rows[1:] > rows[:-1]).all():
        return values
    return [values[row] for row in rows.tolist()] if isinstance(values, list) else values.take(rows)


def _kind(python_type: type) -> str:
    kinds: dict[Any, str] = {
        type(None): "null",
        str: "text",
        bytes: "bytes",
        (bool, np.bool_): "true or false",
        (int, float, np.number): "a number",
        (list, tuple, np.ndarray): "a list",
    }
    found = (kind for known, kind in kinds.items() if issubclass(python_type, known))
    return next(found, f"a {python_type.__name__}")


def _odd_kinds(values: list[Any]) -> dict[int, str]:
    """Find the values that are fine alone, but are of another kind than most."""
    names = {each: _kind(each) for each in set(map(type, values))}
    kinds = [names[type(value)] for value in values]
    for usual, _ in Counter(kind for kind in kinds if kind != "null").most_common(1):
        return {
            row: f"it holds {kind}, where most hold {usual}"
            for row, kind in enumerate(kinds)
            if kind not in (usual, "null")
        }
    return {}


def _are_sequences(values: list[Any]) -> bool:
    if not all(issubclass(each, np.ndarray) for each in set(map(type, values))):
        return False
    forms = set(map(attrgetter("ndim", "dtype"), values))
    return all(ndim > 0 and dtype.kind in "biuf" for ndim, dtype in forms)


def _from_arrays(arrays: list[Array]) -> Ragged:
    lengths = np.fromiter(map(len, arrays), np.int64, len(arrays))
    try:
        items = np.concatenate(list(compress(arrays, lengths.tolist())) or arrays[:1])
    except ValueError:
        raise Unfit("its arrays differ in shape past their first axis") from None
    if not all(items.shape[1:]):
        raise Unfit("its arrays have an empty inner axis")
    return Ragged.of(_narrow(items), lengths)


def _is_list(array: pa.Array) -> bool:
    checks = (types.is_list, types.is_large_list, types.is_fixed_size_list, types.is_list_view)
    return any(check(array.type) for check in checks)


def _unnested(array: pa.Array) -> tuple[Array, pa.Array]:
    items = array.flatten()
    if items.null_count:
        raise Unfit("its list holds a null")
    return pc.list_value_length(array).to_numpy(), items


def _numbers(array: pa.Array, whole_type: pa.DataType) -> Array:
    if types.is_null(array.type):  # Every list was empty.
        return np.zeros(0, np.uint16)
    checks = (types.is_integer, types.is_floating, types.is_boolean)
    if not any(check(array.type) for check in checks):
        if types.is_struct(array.type) and {"role", "from"} & {each.name for each in array.type}:
            raise Unfit("it holds a conversation; give the field a tokenizer, and name it in chat")
        raise Unfit(
            f"it holds {whole_type}, which cannot be batched; declare only the fields that you "
            "need, or convert it with a [[prepare]] function"
        )
    numbers: Array = array.to_numpy(zero_copy_only=False)
    return numbers


def _narrow(items: Array) -> Array:
    return narrowed(items) if items.dtype.kind in "iu" else items
