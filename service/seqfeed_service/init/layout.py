"""Finds the keys that say how a file is read: its format, delimiter, header, or type of ids."""

import csv
import re
import statistics
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from seqfeed.errors import DataError, JobError
from seqfeed_service.files.listing import look_up
from seqfeed_service.files.speech_sets import plain_name
from seqfeed_service.files.streams import check_not_disguised, open_stream
from seqfeed_service.formats.records import Records, as_list, json_arrays
from seqfeed_service.init.corpus import RAW_IDS, Entry
from seqfeed_service.init.draft import Line, Table, values_of
from seqfeed_service.init.header import find_columns
from seqfeed_service.init.sample import Sample, first_records
from seqfeed_service.job.built_ins import FORMATS
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import format_by_name

_HEAD_BYTES = 4096
_LINES_JUDGED = 1000
_TITLE_LINES_MAX = 10
_AGREEMENT_MIN = 0.8
_VOCABULARY_MAX = 1 << 20
_MAGIC = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\x93NUMPY": "tokens"}
_LLM_C_HEADER = re.compile(
    b"|".join(re.escape(n.to_bytes(4, "little")) for n in (20240520, 20240801))
)
_USUAL_DELIMITERS = {"tsv": "\t", "csv": ","}


class NoRecords(JobError):
    """The file holds nothing to train on. It is left out if there are others that do."""


class _Shape(NamedTuple):
    """What a file's first lines look like, if they are split in one way."""

    format: str
    delimiter: str
    width: int
    title_lines: int
    agreement: float  # This share of the rows has that width.


def find_layout(entry: Entry, encoding: str | None) -> Table:
    path = entry.paths[0]
    named = entry.format or format_by_name(path)
    keys: Table = {"format": Line(entry.format)} if entry.format else {}
    if len(entry.paths) > 1:
        named = "text"
    elif named in (None, "tokens") and (binary := _binary_layout(path, encoding)) is not None:
        return binary
    if encoding and "encoding" in FORMATS[named or "text"].keys:
        keys["encoding"] = Line(encoding)
    if len(entry.paths) == 1 and named in (None, "text", "tsv", "csv", "jsonl"):
        keys |= _text_layout(path, named, keys)
    if not entry.format and values_of(keys).get("format", named) in ("json", "jsonl"):
        keys |= _manifest_format(path, keys)
    return keys


def _read(path: str, keys: Table) -> Records:
    if not (records := first_records(Files(files=[path], **values_of(keys)))):
        raise NoRecords(f"{path} holds no records")
    return records


def _binary_layout(path: str, encoding: str | None) -> Table | None:
    """Return None if the file is text."""
    with open_stream(path) as stream:
        head = stream.read(_HEAD_BYTES)
    if kind := next((kind for magic, kind in _MAGIC.items() if head.startswith(magic)), None):
        return {} if kind == format_by_name(path) else {"format": Line(kind)}
    if RAW_IDS.fullmatch(plain_name(path)) and re.search(rb"[\0-\x08]", head):
        with suppress(JobError):
            look_up(re.sub(r"(\.bin)?$", ".idx", path, count=1))
            return {"format": Line("megatron")}
        return _raw_ids_layout(path, head)
    if b"\0" not in head or encoding or head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return None
    try:
        check_not_disguised(path, head)
    except DataError as fault:
        raise NoRecords(str(fault)) from None
    with suppress(DataError):  # A TFRecord file has no magic number, but it has checksums.
        _read(path, keys := {"format": Line("tfrecord")})
        return keys
    raise NoRecords(
        f"{path} is not UTF-8 text, and its name tells no format; give it its format's suffix, "
        "which is .bin for raw token ids, or set --encoding if it is text"
    )


def _raw_ids_layout(path: str, head: bytes) -> Table:
    """Take the widest type in which the ids are small, since two ids read as one are huge."""
    check_not_disguised(path, head * head.startswith(b"PK\x03\x04"))
    keys = {"format": Line("tokens")}
    if _LLM_C_HEADER.match(head):
        keys["token_offset"] = Line(1024, "This passes over the header of llm.c.")
    for dtype in ("int64", "uint32", "uint16"):
        try:
            rows = as_list(_read(path, keys | {"token_dtype": Line(dtype)}).columns["tokens"])
        except DataError:
            if dtype == "uint16":
                raise
            continue
        if (ids := np.concatenate(rows)).min() >= 0 and ids.max() < _VOCABULARY_MAX:
            break
    why = f"The file does not tell its type. Read as {dtype}, its first ids reach {ids.max():,}."
    return keys | {"token_dtype": Line(dtype).assuming(why)}


def _manifest_format(path: str, keys: Table) -> Table:
    sample = Sample(_read(path, keys))
    if sample.has("type", "id") and (sample.has("supervisions") or sample.has("tracks")):
        return {"format": Line("lhotse")}
    if sample.has("recording_id", "start", "channel") or sample.has("sources", "num_samples"):
        raise NoRecords(
            f"{path} holds Lhotse's recordings or supervisions; make cuts of them with `lhotse cut "
            "simple`, and name those"
        )
    is_nemo = sample.has("audio_filepath", "duration") and ("json", path) not in json_arrays
    return {"format": Line("nemo")} if is_nemo else {}


def _text_layout(path: str, named: str | None, keys: Table) -> Table:
    records = _read(path, keys | {"format": Line("text")})
    lines = [line or "" for line in as_list(records.columns["text"][:_LINES_JUDGED])]
    if not (first := next((line.strip() for line in lines if line.strip()), "")):
        if records.bad:
            raise DataError(f"{path}, line {min(records.bad) + 1}: {records.bad[min(records.bad)]}")
        raise NoRecords(f"{path} starts with nothing but blank lines")
    if re.match(r"\[\s*(\{|$)", first):
        return {"format": Line("json")}
    if named == "jsonl" or re.match(r'\{\s*"[^"]*"\s*:', first):
        return {} if named == "jsonl" else {"format": Line("jsonl")}
    if not (shape := _best_shape(lines, named)):
        return {} if named else {"format": Line("text")}
    own = _delimited_keys(shape, named, lines)
    numbered = {"columns": Line([f"column{n + 1}" for n in range(shape.width)])}
    rows = _read(path, keys | own | numbered)
    if any(each.warning for each in rows.findings) and len(shape.delimiter) == 1:
        # TSV's reader has found the quotes that pandas and spreadsheets write.
        own = _delimited_keys(shape._replace(format="csv"), named, lines)
        rows = _read(path, keys | own | numbered)
    if not (columns := Sample(rows).columns)[0].values:
        raise DataError(f"{path}, line {rows.numbers[0]}: {rows.bad[0]}")
    return own | find_columns(columns, shape.title_lines)


def _delimited_keys(shape: _Shape, named: str | None, lines: list[str]) -> Table:
    keys = {} if shape.format == named else {"format": Line(shape.format)}
    if shape.delimiter != _USUAL_DELIMITERS[shape.format]:
        keys["delimiter"] = Line(shape.delimiter)
    if keys:
        last, quoting = (
            list(keys)[-1],
            "may be in quotes" if shape.format == "csv" else "are not quoted",
        )
        keys[last] = keys[last].assuming(
            f"The file is taken for a table whose cells are separated by {shape.delimiter!r}, and "
            f"{quoting}."
        )
    if shape.title_lines:
        title = next(line for line in lines if line.strip())
        keys["skip_rows"] = Line(shape.title_lines).assuming(
            f"The file starts with {title[:40]!r}, which is taken for a title and passed over."
        )
    return keys


def _best_shape(lines: list[str], named: str | None) -> _Shape | None:
    """Return None for plain text, where commas and semicolons prove nothing."""
    ways = [("tsv", "\t"), ("csv", "\t"), ("tsv", " ||| "), ("csv", "|"), ("tsv", "|")]
    if named in _USUAL_DELIMITERS:
        ways = [(named, _USUAL_DELIMITERS[named]), *ways, ("csv", ";"), ("csv", ",")]
    shapes = [_shape(lines, *way) for way in ways]
    if fitting := [each for each in shapes if each.width > 1 and each.agreement >= _AGREEMENT_MIN]:
        return max(fitting, key=lambda each: each.agreement)
    return shapes[0] if named in _USUAL_DELIMITERS else None


def _shape(lines: list[str], format_name: str, delimiter: str) -> _Shape:
    """Count each row's cells. The format's reader has to be told how many there are."""
    rows: list[tuple[int, list[str]]] = []
    if format_name == "tsv":
        rows = [(number, line.split(delimiter)) for number, line in enumerate(lines, 1)]
    else:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            for cells in reader:
                rows.append((reader.line_num, cells))
    filled = [(n, len(cells), sum(bool(c.strip()) for c in cells)) for n, cells in rows]
    filled = [row for row in filled if row[2]]
    # Indenting with tabs makes no columns, so a row counts only if two of its cells are filled.
    widths = Counter(width for _, width, count in filled if count > 1)
    if widths.total() < len(filled) / 2:
        usual = statistics.mode(width for _, width, _ in filled)
        return _Shape(format_name, delimiter, usual, 0, 0)
    width = max(widths, key=lambda each: (widths[each], each), default=1)
    title_lines = titles = 0
    for number, own_width, count in filled[:_TITLE_LINES_MAX]:
        if own_width >= width and count > 1:
            break
        title_lines, titles = number, titles + 1
    # A header in another delimiter looks like a title, so a title counts against a way, if little.
    agreement = widths[width] / max(len(filled) - titles * 0.9, 1)
    return _Shape(format_name, delimiter, width, title_lines, agreement)
