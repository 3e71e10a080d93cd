"""Turns a `files` key into shards, each with its format."""

import codecs
import posixpath
import re
from collections import Counter
from typing import NamedTuple

from seqfeed.errors import JobError
from seqfeed_service.files.companions import is_marker, without_companions
from seqfeed_service.files.compression import COMPRESSIONS
from seqfeed_service.files.globs import expand
from seqfeed_service.files.listing import File
from seqfeed_service.files.parallel import matched_sets
from seqfeed_service.files.remote import without_query
from seqfeed_service.job.built_ins import FORMATS, READING_KEYS
from seqfeed_service.job.schema import Files
from seqfeed_service.util.messages import hint

_SHARD_NUMBER = re.compile(r"[-._]\d+(-of-\d+)?$")


class Section(NamedTuple):
    """One of `among` equal ranges of a large file. It has the records that start in it."""

    number: int = 0
    among: int = 1

    def of(self, size: int) -> range:
        return range(size * self.number // self.among, size * (self.number + 1) // self.among)


class Shard(NamedTuple):
    format: str
    files: list[File]  # One, or one for each column of line-parallel text.
    section: Section | None = None  # Only a streaming source cuts its shards into sections.

    @property
    def span(self) -> range | None:
        """The bytes of its section, or None if it is whole."""
        return self.section and self.section.of(self.files[0].size)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files) if self.span is None else len(self.span)

    @property
    def has_lines(self) -> bool:
        return FORMATS[self.format].has_lines


def find_shards(spec: Files) -> list[Shard]:
    if isinstance(spec.files, dict):
        shards = _parallel_shards(spec, spec.files)
    else:
        files = _expand_all(spec.files)
        files = files if spec.format else [each for each in files if not is_marker(each)] or files
        shards = [Shard(_format_of(spec, file.path), [file]) for file in files]
    for name in {shard.format for shard in shards}:
        if unused := [key for key in spec.given(*READING_KEYS) if key not in FORMATS[name].keys]:
            raise JobError(f"{unused[0]} does not apply to {name} files")
        if name == "text" and len(spec.columns or ()) > 1:
            raise JobError('a text file has one column; for more, set format = "tsv"')
        if name == "csv" and not re.fullmatch('[^"\r\n]', spec.delimiter or ","):
            raise JobError("a CSV delimiter is one character, and no quote or line end")
    if spec.columns and len(set(spec.columns)) < len(spec.columns):
        raise JobError("columns names a column twice")
    try:
        codecs.lookup(spec.encoding)
        b"\0\0\0\0".decode(spec.encoding, "replace")  # Some codecs, such as hex, give no text.
    except (LookupError, UnicodeError):
        raise JobError(f"encoding {spec.encoding!r} is unknown; try utf-16 or cp1252") from None
    return shards


def _parallel_shards(spec: Files, patterns: dict[str, list[str]]) -> list[Shard]:
    if spec.columns or (spec.format or "text").lower() != "text":
        raise JobError("a table under files means line-parallel text: leave out format and columns")
    by_column = {column: _expand_all(each) for column, each in patterns.items()}
    as_listed = all(len(by_column[column]) == len(each) for column, each in patterns.items())
    return [Shard("text", files) for files in matched_sets(by_column, as_listed=as_listed)]


def _expand_all(patterns: list[str]) -> list[File]:
    files = [file for pattern in patterns for file in without_companions(expand(pattern))]
    path, times = Counter(file.path for file in files).most_common(1)[0]
    if times > 1:
        raise JobError(f"{path} is named twice; to see it more often, use repeat or weight")
    return files


def _format_of(spec: Files, path: str) -> str:
    if spec.format:
        if spec.format.lower() not in FORMATS:
            raise JobError(f"format {spec.format!r} is unknown; {hint(spec.format, FORMATS)}")
        return spec.format.lower()
    name = posixpath.basename(without_query(path)).lower()
    stem, suffix = posixpath.splitext(name)
    name = stem if suffix in COMPRESSIONS and suffix != ".tgz" else name
    # TFX writes data_tfrecord-00000-of-00012.gz.
    name = _SHARD_NUMBER.sub("", name).replace("_tfrecord", ".tfrecord")
    for format_name, known in FORMATS.items():
        if name.endswith(known.suffixes):
            return format_name
    raise JobError(
        f"the name {path} does not tell its format; set format to one of {', '.join(FORMATS)}"
    )
