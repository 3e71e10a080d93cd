"""Holds a column's values against an entry of `where`, whole arrays at a time.

A column matches alike in every format: 7 matches the "7" of a TSV, and "7" the 7 of a Parquet file.
A record without a value matches nothing.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from seqfeed_service.columns.types import Unfit
from seqfeed_service.columns.values import as_text, is_bytes, is_text, pick_values
from seqfeed_service.formats.records import Values
from seqfeed_service.job.schema import Source
from seqfeed_service.job.where import Condition, Value
from seqfeed_service.prepare.pieces import Preprocessed
from seqfeed_service.util.arrays import Ints, Mask
from seqfeed_service.util.findings import SHARE_BELOW_ALL, Finding

NO_MATCH = "no match for where"
_NEVER_FOUND = "none of its {among:,} records has {subject}, which where lists; check the spelling"
_VALUES_CHECKED_MAX = 32  # A longer list comes from a program, and need not be used up.
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_NO_VALUE = ["", "nan", "na", "n/a", "null", "none", "\\n"]
_EXACT_FLOAT_MAX = 1 << 53


def apply_where(
    source: Source, column: str, values: Values, done: Preprocessed, limit: int
) -> None:
    """Drop the records that do not match in this column. It stops looking at `limit` bad ones."""
    condition, rows = source.where[column], done.rows

    def test(rows: Ints) -> Mask:
        return matches(condition, pick_values(values, rows))

    done.keep_if(test, f"where.{column}", NO_MATCH, limit)
    # A window's few blocks may well lack a value.
    if not source.streaming and len(done.bad) < limit:
        sound = np.setdiff1d(rows, list(done.bad)) if done.bad else rows
        done.findings += _unused_values(column, condition, pick_values(values, sound))


def matches(condition: Condition, values: Values) -> Mask:
    """Return which values match. Raise Unfit if one cannot be compared."""
    found = np.zeros(len(values), bool)
    for array in _arrays(values):
        own = _within(array, condition) if isinstance(condition, dict) else _among(array, condition)
        found |= own.fill_null(False).to_numpy(zero_copy_only=False)
    return found


def _unused_values(column: str, condition: Condition, values: Values) -> Iterator[Finding]:
    """Notice a listed value that no record has. The others' matches would hide its misspelling."""
    if isinstance(condition, list) and 1 < len(condition) <= _VALUES_CHECKED_MAX:
        for value in condition:
            others = int((~matches([value], values)).sum())
            subject = f"{column} = {value!r}"
            yield Finding(_NEVER_FOUND, subject, others, len(values), share_max=SHARE_BELOW_ALL)


def _arrays(values: Values) -> Iterator[pa.Array]:
    """Yield the values of each type as one array, with nulls in place of the others."""
    if not isinstance(values, list):
        if not types.is_null(values.type):
            yield values.dictionary_decode() if types.is_dictionary(values.type) else values
        return
    for kind in set(map(type, values)) - {type(None)}:
        try:
            yield pa.array([each if type(each) is kind else None for each in values])
        except (pa.ArrowException, OverflowError, UnicodeError):
            raise Unfit(f"its {kind.__name__} cannot be compared") from None


def _among(array: pa.Array, listed: list[Value]) -> pa.Array:
    if not (is_text(array) or is_bytes(array) or types.is_date(array.type)):
        return _among_numbers(_numbers(array), [_as_number(each) for each in listed])
    text = array.cast(pa.large_string()) if types.is_date(array.type) else as_text(array)
    found = pc.is_in(text, pa.array([str(each) for each in listed], pa.large_string()))
    if truths := [str(each).lower() for each in listed if isinstance(each, bool)]:
        found = pc.or_(found, pc.is_in(pc.ascii_lower(text), pa.array(truths, text.type)))
    numbers = [n for n in listed if not isinstance(n, str) and abs(n) < _EXACT_FLOAT_MAX]
    return pc.or_(found, _among_numbers(_parsed(text), numbers)) if numbers else found


def _among_numbers(array: pa.Array, listed: list[Any]) -> pa.Array:
    listed = [each for each in listed if each is not None]
    if types.is_floating(array.type):
        return pc.is_in(array, pa.array(map(float, listed), array.type))
    limits = np.iinfo(str(array.type))  # Arrow and NumPy name whole numbers alike.
    whole = [int(each) for each in listed if limits.min <= each <= limits.max and each % 1 == 0]
    return pc.is_in(array, pa.array(whole, array.type))


def _within(array: pa.Array, bounds: dict[str, float]) -> pa.Array:
    if is_text(array) or is_bytes(array):
        array = _parsed(text := as_text(array))
        others = pc.ascii_lower(pc.utf8_trim_whitespace(text.filter(array.is_null()).drop_null()))
        if len(others := others.filter(pc.invert(pc.is_in(others, pa.array(_NO_VALUE))))):
            raise Unfit(f"it holds {others[0].as_py()[:40]!r}, where a number is needed")
    array = _numbers(array)
    # NumPy rounds a bound as the column's floats are rounded, so a max of 0.1 keeps float32's 0.1.
    numbers = array.fill_null(0).to_numpy()
    with np.errstate(over="ignore"):
        inside = (numbers >= bounds.get("min", -np.inf)) & (numbers <= bounds.get("max", np.inf))
    return pc.and_(pa.array(inside), array.is_valid())


def _parsed(text: pa.Array) -> pa.Array:
    """Return each string's number, or null if it is none."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None).cast(pa.float64())


def _numbers(array: pa.Array) -> pa.Array:
    kind = array.type
    if types.is_integer(kind) or types.is_float32(kind) or types.is_float64(kind):
        return array
    if types.is_boolean(kind):
        return array.cast(pa.int8())
    if types.is_float16(kind) or types.is_decimal(kind):
        return array.cast(pa.string() if types.is_decimal(kind) else pa.float32()).cast("float64")
    inner = "; name a path into it" if types.is_struct(kind) or types.is_map(kind) else ""
    raise Unfit(f"it holds {str(kind)[:80]}, which is neither text nor a number{inner}")


def _as_number(value: Value) -> float | None:
    if not isinstance(value, str):
        return value
    for kind in (int, float):
        with suppress(ValueError):
            return kind(value)
    return {"true": True, "false": False}.get(value.lower())
