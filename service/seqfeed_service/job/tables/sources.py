"""The keys of `[sources.NAME]`, and of the files that are joined to a source."""

# ruff: noqa: RUF012 (pydantic copies a model's defaults)

from typing import Annotated, Any, Literal

import pydantic

from seqfeed_service.job.tables.fields import FieldOverride
from seqfeed_service.job.tables.values import (
    Amount,
    Call,
    Count,
    Fraction,
    Names,
    Positive,
    Table,
    Text,
    expects,
)
from seqfeed_service.job.where import by_path, conditions

INTERLEAVE_MAX = 1024


def _by_path(value: Any) -> Any:
    return dict(by_path(value)) if isinstance(value, dict) else value


class Files(Table):
    """Files, and how to read them."""

    files: Annotated[
        Names | Annotated[dict[str, Names], pydantic.Field(min_length=1)],
        expects("a path, a list of paths, or a table of column to path"),
    ]
    """These files hold the records. A list is read in its own order, and [globs and
    folders](job-file.md#globs-and-folders) in natural name order. A table names line-parallel files
    by column, and its globs and folders are matched up by name.

    A pipe is refused. So is a file that changes under a running job, once a worker notices it:
    workers check every few seconds.
    """

    format: Text | None = None
    """This is the files' [format](formats.md). By default their names tell it. `"module:function"`
    names [a reader of your own](formats.md#your-own-format).
    """

    columns: Names | None = None
    """These are the names of the columns, for text, TSV or CSV files without a header."""

    delimiter: Text | None = None
    """This separates the cells of a TSV or CSV file. The default is a tab for TSV, and a comma for
    CSV.
    """

    skip_rows: Count = 0
    """This many lines at the start of each file are passed over, such as a title above the header.
    """

    encoding: Text = "utf-8"
    """Text files are read in this encoding, such as `"utf-16"` or `"cp1252"`."""

    token_dtype: Literal["uint8", "uint16", "uint32", "int16", "int32", "int64"] | None = None
    """This is the type of the ids in a raw [token file](pretraining.md#token-files), in
    little-endian order. In the format `mds`, it is the type of a column `tokens` that is stored as
    bytes.
    """

    token_offset: Annotated[int, pydantic.Field(ge=0, le=1 << 24)] = 0
    """This many bytes are passed over at the start of a raw token file, such as llm.c's 1,024."""

    document_end: Count | None = None
    """In the format `tokens`, this id ends a document."""


class Join(Files):
    key: Text
    """This column is matched with the source's `key`. A value that occurs twice in it is an error.
    """

    missing: Literal["fail", "drop"] = "fail"
    """This says what happens to an example that has no partner in these files."""


_Number = Annotated[int, pydantic.Field(ge=-(1 << 63), lt=1 << 63)] | float
_Constant = Annotated[
    str | bool | _Number | list[_Number],
    expects("text, true, false, a number or a list of numbers"),
]


class Source(Files):
    key: Text | None = None
    """This column names each example. Its values are compared as text."""

    where: Annotated[dict[str, Any], pydantic.AfterValidator(conditions)] = {}
    """Only the records that [match every entry](job-file.md#where) are kept."""

    exclude: Annotated[dict[str, Names], pydantic.BeforeValidator(_by_path)] = {}
    """A record is dropped if one of these columns equals a line in that column's files. This [keeps
    a test set out of training](job-file.md#cleaning).
    """

    constants: dict[str, _Constant] = {}
    """Each of these columns has one value in the whole source, as in `{ domain = "law" }`. No file
    may have a column of the same name. A constant overrides a folder such as `domain=news/`.
    """

    keep_keys: Text | None = None
    """Only the examples whose `key` is a line of this file are kept."""

    drop_keys: Text | None = None
    """The examples whose `key` is a line of this file are dropped."""

    unique_keys: bool = False
    """With true, only the first stored example of each `key` is kept."""

    unique: Names | None = None
    """Of the records that are [equal in all these columns](job-file.md#cleaning), only the first is
    kept.
    """

    count_special: bool = True
    """With false, `bos`, `eos` and `prefix` do not count towards `min_length`, `max_length` and
    `max_length_ratio`. A crop then keeps `max_length` tokens besides them.
    """

    split: Annotated[list[Fraction], pydantic.Field(min_length=2, max_length=2)] | None = None
    """Written as `[from, to]`, this takes a [fixed pseudo-random part](job-file.md#splits) of the
    source, whatever the seed. So `[0, 0.99]` and `[0.99, 1]` never overlap.
    """

    split_by: Names | None = None
    """The values in these columns decide an example's side of `split`. With `"position"`, its place
    in the files does.
    """

    max_length_ratio: Annotated[float, pydantic.Field(ge=1)] | None = None
    """An example is dropped if its longest sequence field exceeds its shortest by more than this
    factor.
    """

    weight: Amount | None = None
    """This is the source's share of the mix. Weights are relative, so either every source has one
    or none has.
    """

    repeat: Annotated[float, pydantic.Field(ge=0, le=1e6)] | None = None
    """An epoch holds this multiple of the source's own size, rounded down exactly. It does not go
    with weights.
    """

    draw: Literal["shuffle", "stored"] | None = None
    """This is the order of each pass over this source alone. By default it follows the job's
    `order`.
    """

    shuffle_span: Positive | None = None
    """This many blocks of the cache are shuffled together, for [data larger than the
    cache](storage.md#data-larger-than-the-cache). By default all of them are.
    """

    streaming: bool = False
    """With true, the source is [read as the stream needs it](large-corpora.md), with nothing
    prepared first.
    """

    interleave: Annotated[int, pydantic.Field(gt=0, le=INTERLEAVE_MAX)] = 16
    """This many shards of a streaming source are read side by side and shuffled together."""

    fields: dict[str, FieldOverride] = {}
    """Each `[sources.NAME.fields.NAME]` table overrides keys of a field, for this source alone. A
    length limit replaces the job's, whichever of the two is in seconds. A `pad` of its own needs a
    `mix.mode` that keeps sources apart.
    """

    collate: Call | None = None
    """This function replaces `batch.collate` for this source. It needs a `mix.mode` that keeps
    sources apart.
    """

    join: list[Join] = []
    """Each `[[sources.NAME.join]]` table adds the columns of other files. They are joined by key,
    whatever their order and sharding.
    """

    @property
    def filter_columns(self) -> list[str]:
        """The columns that `where`, `exclude` and `unique` look at."""
        return [*self.where, *self.exclude, *(self.unique or ())]

    @property
    def split_columns(self) -> list[str]:
        """The columns that decide an example's side of `split`. It is empty for "position"."""
        return [] if self.split_by in (None, ["position"]) else self.split_by or []
