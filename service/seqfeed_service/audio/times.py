"""Clips that are cut from longer recordings: which columns say where, and what they mean."""

import math
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from seqfeed_service.columns.types import Unfit
from seqfeed_service.formats.records import find_column, is_among
from seqfeed_service.job.schema import Field
from seqfeed_service.util.findings import Finding

# Times are rounded, and decoders differ in a recording's length. Kaldi allows as much.
_OVERSHOOT_MAX_S = 0.5
_SECONDS_MAX = 1e12
_UNUSED = {
    column: "{found:,} examples of field {subject!r} start where their recordings do, though the "
    f"manifest has a column {column!r}; to cut the clips out, give the field offset = "
    f'"{column}" and a duration or end, and if the files are the clips, set offset = false'
    for column in ("offset", "start", "start_time", "start_sec", "begin", "begin_time")
}


class Times(NamedTuple):
    """One record's times, before they are parsed."""

    offset: Any = None
    duration: Any = None
    end: Any = None


def time_columns(column: str, field: Field, names: Sequence[str] | None) -> dict[str, str]:
    """Return the columns that cut the audio in `column`, under their keys in `Times`.

    `names` are the file's columns, or None if it may have any.
    """
    keys = {key: getattr(field, key) for key in Times._fields}

    def has(name: str) -> bool:
        return names is None or find_column(name, names) is not None

    is_nemo = find_column("audio_filepath", [column]) and has("offset")
    if is_nemo and field.offset is not False:
        keys["offset"] = field.offset or "offset"
        if field.duration is None and not field.end and has("duration"):
            keys["duration"] = "duration"
    return {key: name for key, name in keys.items() if name}


def unused_offsets(
    name: str, names: Sequence[str], used: Sequence[str], paths: int
) -> Iterator[Finding]:
    """Warn of columns that look like offsets, though the field `name` sets no `offset`.

    `paths` is how many of the records name their recording by a path.
    """
    for column, wording in _UNUSED.items():
        if is_among(column, names) and not is_among(column, used):
            yield Finding(wording, name, paths)


def frames_of(times: Times, frames: int, rate: float, name: str, *, of_format: bool) -> range:
    """Return the clip's frames in the recording `name`, which has `frames` in all.

    The times come from the job's columns, or else they are `of_format`, in an `Excerpt`.
    """

    def nearest(seconds: float) -> int:
        # At 22,050 Hz many times lie halfway between two frames. Lhotse then takes the later one,
        # whatever the float's last bit. Streams that are cut by columns must stay as released.
        return math.floor((round(seconds * rate, 8) if of_format else seconds * rate) + 0.5)

    offset, duration, end = map(_seconds, Times._fields, times)
    offset = offset or 0
    if offset < 0:
        raise Unfit(f"its offset is {offset:.10g} s, which is before the start of {name}")
    start = nearest(offset)
    if duration is not None:
        stop, end = start + nearest(duration), offset + duration
    elif end is None or end == -1:
        stop, end = frames, offset
    else:
        stop = nearest(end)
    if start >= frames or stop > frames + _OVERSHOOT_MAX_S * rate:
        where = f"starts at {offset:.10g}" if start >= frames else f"ends at {end:.10g}"
        raise Unfit(
            f"it {where} s, but {name} lasts {frames / rate:.10g} s; times are in seconds"
            + ", and if the file is the clip already, set offset = false" * (not of_format)
        )
    if stop <= start:
        raise Unfit(f"it runs from {offset:.10g} s to {end:.10g} s, which leaves no samples")
    return range(start, min(stop, frames))


def _seconds(key: str, value: Any) -> float | None:
    """Parse a time, or return None for a null: a blank in a delimited file, or pandas' NaN."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    try:
        seconds = value.total_seconds() if isinstance(value, timedelta) else float(value)
    except (TypeError, ValueError, OverflowError):
        seconds = math.inf
    if isinstance(value, bool) or abs(seconds) > _SECONDS_MAX:
        raise Unfit(f"its {key} is {value!r:.40}, where a number of seconds is needed")
    return None if math.isnan(seconds) else seconds
