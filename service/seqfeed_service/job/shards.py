"""Turns a `files` key into shards, each with its format."""

import codecs
import os.path
import posixpath
import re
from typing import NamedTuple

from seqfeed.errors import JobError
from seqfeed_service.files.companions import without_markers
from seqfeed_service.files.compression import COMPRESSIONS, compression_of
from seqfeed_service.files.globs import check_named_once, data_files
from seqfeed_service.files.listing import File
from seqfeed_service.files.parallel import matched_sets
from seqfeed_service.files.remote import is_url, without_query
from seqfeed_service.files.token_sets import is_mds, megatron_pairs
from seqfeed_service.job.built_ins import FORMATS, READING_KEYS, format_named, is_function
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
    files: list[File]  # One, or one for each column of line-parallel text, or data and its index.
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
        return format_named(self.format).has_lines

    @property
    def is_in_place(self) -> bool:
        """Whether its first file holds ids that can be mapped from there."""
        path = self.files[0].path
        return format_named(self.format).holds_ids and not (is_url(path) or compression_of(path))


def find_shards(spec: Files) -> list[Shard]:
    stated = (spec.format or "").lower()
    if isinstance(spec.files, dict):
        shards = _parallel_shards(spec, spec.files)
    elif stated in FORMATS and (folders := FORMATS[stated].folders):
        shards = [Shard(stated, files) for files in folders(spec.files)]
    else:
        files = _expand_all(list(map(_with_index_suffix, spec.files)))
        files = files if stated else without_markers(files)
        shards = _shards(spec, stated or _format_of_set(files), files)
    for name in {shard.format for shard in shards}:
        if unused := [k for k in spec.given(*READING_KEYS) if k not in format_named(name).keys]:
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


def _with_index_suffix(pattern: str) -> str:
    """Megatron's users name a dataset by what comes before `.idx` and `.bin`."""
    is_stem = not os.path.exists(pattern) and os.path.isfile(f"{pattern}.idx")
    return f"{pattern}.idx" if is_stem and os.path.isfile(f"{pattern}.bin") else pattern


def _format_of_set(files: list[File]) -> str:
    """Return the format of files that belong together, or "" if each one's name has to tell."""
    if any(map(is_mds, files)):
        return "mds"
    if any(file.path.endswith(".idx") for file in files):
        return "megatron"
    if scp := min((file.path for file in files if file.path.endswith("/wav.scp")), default=None):
        raise JobError(f'{posixpath.dirname(scp)} is a Kaldi data folder; set format = "kaldi"')
    return ""


def _shards(spec: Files, name: str, files: list[File]) -> list[Shard]:
    if name == "megatron":
        return [Shard(name, pair) for pair in megatron_pairs(files)]
    if name in FORMATS and (select := FORMATS[name].select):
        return [Shard(name, [file]) for file in select(files)]
    return [Shard(_format_of(spec, file.path), [file]) for file in files]


def _parallel_shards(spec: Files, patterns: dict[str, list[str]]) -> list[Shard]:
    if spec.columns or (spec.format or "text").lower() != "text":
        raise JobError("a table under files means line-parallel text: leave out format and columns")
    by_column = {column: _expand_all(each) for column, each in patterns.items()}
    as_listed = all(len(by_column[column]) == len(each) for column, each in patterns.items())
    return [Shard("text", files) for files in matched_sets(by_column, as_listed=as_listed)]


def _expand_all(patterns: list[str]) -> list[File]:
    files = [file for pattern in patterns for file in data_files(pattern)]
    check_named_once(file.path for file in files)
    return files


def _format_of(spec: Files, path: str) -> str:
    if spec.format and is_function(spec.format):
        if not re.fullmatch(r"[\w.]+:[\w.]+", spec.format):
            raise JobError(f'format {spec.format!r} should be written as "module:function"')
        return spec.format
    if spec.format:
        if spec.format.lower() not in FORMATS:
            raise JobError(f"format {spec.format!r} is unknown; {hint(spec.format, FORMATS)}")
        return spec.format.lower()
    if format_name := format_by_name(path):
        return format_name
    if _plain_name(path).endswith(".bin"):
        advice = 'set format = "megatron" if it has an .idx, and "tokens" if it is just ids'
        raise JobError(f"the name {path} does not tell its format; {advice}")
    raise JobError(
        f"the name {path} does not tell its format; set format to one of {', '.join(FORMATS)}"
    )


def format_by_name(path: str) -> str | None:
    name = _plain_name(path)
    return next((kind for kind, known in FORMATS.items() if name.endswith(known.suffixes)), None)


def _plain_name(path: str) -> str:
    name = posixpath.basename(without_query(path)).lower()
    stem, suffix = posixpath.splitext(name)
    name = stem if suffix in COMPRESSIONS and suffix != ".tgz" else name
    # TFX writes data_tfrecord-00000-of-00012.gz.
    return _SHARD_NUMBER.sub("", name).replace("_tfrecord", ".tfrecord")
