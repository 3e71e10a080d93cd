"""The keys of the stages between a record and a row: functions, concat, chunk and pack."""

# ruff: noqa: RUF012 (pydantic copies a model's defaults)

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

import pydantic

from seqfeed_service.job.built_ins import Stage
from seqfeed_service.job.tables.values import (
    ByField,
    Call,
    Count,
    Fraction,
    Length,
    Names,
    Table,
    Text,
    expects,
)

PACK_LENGTH_MAX = 100_000_000
CONTEXT_MAX = 256


PackLength = Annotated[int, pydantic.Field(gt=0, le=PACK_LENGTH_MAX)]


def means(source: str, pattern: str) -> bool:
    """Return whether a name or glob in the job file means this source."""
    return source == pattern or fnmatchcase(source, pattern)


class ForSources(Table):
    sources: Names | None = None
    """It applies to these sources, which are given by name or glob. By default it applies to all.
    """

    def covers(self, source: str) -> bool:
        return self.sources is None or any(means(source, each) for each in self.sources)


class Function(ForSources):
    call: Text
    """This names the function as `"module:function"`. Modules beside the job file come first. A
    [built-in transform](job-file.md#built-in-transforms) goes by its bare name.
    """

    args: dict[str, Any] = {}
    """These are passed to the function as keyword arguments."""


class Prepare(Function):
    depends_on: Names | None = None
    """These are the files that the function reads, as paths, globs, folders or URLs. A change to
    them prepares the source again. They may not change while the job runs.
    """


class Transform(Function):
    stage: Stage | None = None
    """An `"example"` transform runs before sorting, which is the default for your own functions. A
    `"row"` transform [runs after cutting](job-file.md#row-transforms), in several workers at once.
    """

    augment: bool | None = None
    """With true, the transform is left out under `evaluate`. The default is true for the built-ins
    that add noise, and false for all other functions.
    """

    batched: bool = False
    """With true, the function is called on [thousands of examples at
    once](job-file.md#batched-transforms), which is several times as fast.
    """

    phases: Names | None = None
    """The transform runs only in the phases with these names. By default it runs in all."""

    def runs_in(self, phase: str | None) -> bool:
        return self.phases is None or phase in self.phases


class ConcatField(Table):
    strip_last: Annotated[int | Text, expects("a token or an id")] | None = None
    """This final token is removed from every part but the last. It is an error if a part lacks it.
    """

    multiple_of: Length = 1
    """In every part but the last, the last frame is repeated until the length is a multiple of
    this.
    """

    separator: (
        Annotated[list[int | float | str] | int | float | str, expects("a value or a list")] | None
    ) = None
    """These values or tokens are put between the parts. **Untokenized text is joined only if it has
    a separator.** Without one, the row has the first part's text.
    """

    scalar: Literal["first", "sum", "mean"] = "first"
    """A field of single numbers gets the first part's number, or the sum or the mean of all parts.
    """


class Concat(ForSources):
    probability: Fraction = 0.5
    """A row takes one more part with this probability."""

    max_segments: Annotated[int, pydantic.Field(gt=0, le=65_536)] = 2
    """A row has at most this many parts."""

    max_length: ByField | None = None
    """A joined row has at most this many items. A field's own `max_length` bounds each part."""

    same: Text | None = None
    """The parts of a row must be equal in this field, such as the speaker."""

    context: Annotated[int, pydantic.Field(ge=0, le=CONTEXT_MAX)] = 0
    """In place of a random choice, each example comes behind this many of [those that are stored
    before it](translation.md#document-context). `same` and `max_length` still apply. With 0,
    nothing is joined.
    """

    groups: Text | None = None
    """In place of a random choice, each line of this file lists the keys of one row. Each line is
    one example, whose id is the line's number from 0. The length limits apply to it as joined.
    """

    delimiter: Text = ";"
    """This separates the keys on a line of `groups`."""

    choose: Call | None = None
    """In place of a random choice, this function chooses the parts. It takes a window's examples
    and a context, and returns lists of indices.
    """

    merge: Call | None = None
    """This function joins the parts. It takes a row's parts and a context, and returns the row. The
    row is then one sequence, whose positions do not restart.
    """

    fields: dict[str, ConcatField] = {}
    """Each `[concat.fields.NAME]` table says how the parts of one field are joined."""


class Chunk(ForSources):
    field: Text
    """This field is cut, and its followers are cut with it."""

    length: Length
    """A chunk has this many items."""

    hop: Length | None = None
    """This is the distance from one chunk's start to the next, and is `length` by default. No chunk
    lies wholly inside the one before it. Under `evaluate`, `labels` and `loss_scale` count an item
    that chunks share once. A hop above `length` leaves gaps, which count as a crop.
    """

    min_length: Length = 1
    """A chunk that is shorter than this is dropped."""

    pick: Literal["all", "random"] = "all"
    """`"all"` takes every chunk of an example, and keeps them side by side. `"random"` takes one
    chunk at each visit. That may start anywhere, so `hop` has no effect, and gives a warning.
    """

    whole: list[Text] = pydantic.Field([], alias="copy")
    """These other sequence fields go whole with each chunk. Numbers and text always do."""


class Pack(ForSources):
    field: Text
    """This field is packed, and its followers are packed with it."""

    length: PackLength
    """Every row is padded to this many items."""

    split: bool = True
    """With true, a document runs on into the next row. With false, whole documents are laid out by
    best fit, and only one that is longer than a row is cut.
    """

    overlap: Count = 0
    """Each row repeats this many tokens from the one before it. Under `evaluate`, `labels` and
    `loss_scale` count each token once.
    """

    max_segments: Length | None = None
    """A row holds at most this many documents."""

    full_steps: bool = False
    """With true, every step has all its rows, and every row all its tokens. What is left at the end
    of a window or an epoch goes into the next.

    It needs `split`, and `batch.max_rows` as the only limit. Every source must be packed, under the
    `mix.mode` `"mix"`. It does not go with `max_segments`.
    """
