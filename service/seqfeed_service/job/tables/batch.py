"""The keys of `[batch]`."""

from typing import Annotated

import pydantic

from seqfeed_service.job.tables.values import (
    AboveZero,
    ByField,
    Call,
    Length,
    Table,
    expects,
)

WINDOW_MAX = 20_000_000
PER_STEP_MAX = 65_536


_Pair = Annotated[list[Length], pydantic.Field(min_length=2, max_length=2)]
_Lengths = Annotated[list[Length], pydantic.Field(min_length=1)]
_Shapes = Annotated[
    _Lengths | Annotated[dict[str, _Lengths], pydantic.Field(min_length=1)],
    expects("a list of lengths above 0, or a table of such lists by field"),
]


class BatchLimits(Table):
    """What bounds one batch. A window's plan records these, to cut an old window as it was cut."""

    max_tokens: ByField | None = None
    """This limits a batch's rows times its longest row. One number holds for each sequence field.
    """

    max_rows: Length | None = None
    """A batch has at most this many rows."""

    max_unpadded_tokens: ByField | None = None
    """This limits a batch's real tokens, without the padding. One number holds for the first
    sequence field.
    """

    fit: Annotated[list[_Pair], pydantic.Field(min_length=1)] | None = None
    """This lists row limits by length, as `[[length, rows], …]` in rising order. A batch has the
    limit of the first entry that is at least as long as every field.
    """

    drop_last: bool = False
    """With true, the epoch's last step is dropped if it is short. Its examples are chosen before
    sorting. Where sources are kept apart, each source's last step is dropped, and where a transform
    drops examples, each window's. It needs `max_rows` as the only limit.
    """

    pad_multiple: Annotated[int, pydantic.Field(gt=0, le=1 << 20)] = 1
    """Padded lengths are rounded up to a multiple of this. The limits count the rounded length."""

    shapes: _Shapes | None = None
    """Every batch of a step has one of these lengths in all its sequence fields. Each length has a
    fixed number of rows. A batch with fewer is filled with empty rows, which have length 0 and id
    -1. A table gives [each field its own lengths](audio-features.md#fixed-shapes).
    """

    @property
    def rows_only(self) -> int | None:
        """`max_rows`, if it is the only limit."""
        others = self.max_tokens or self.max_unpadded_tokens or self.fit
        return None if others else self.max_rows


PerStep = Annotated[int, pydantic.Field(gt=0, le=PER_STEP_MAX)]


class BatchTable(BatchLimits):
    max_seconds: AboveZero | None = None
    """This limits a batch's rows times its longest audio clip, [in
    seconds](audio-features.md#batches-in-seconds).
    """

    per_step: PerStep | None = None
    """A step has this many batches, over all ranks. The world size must divide it, and is the
    default.
    """

    window: Annotated[int, pydantic.Field(gt=0, le=WINDOW_MAX)] | None = None
    """This many examples are sorted and cut into batches together. The default depends on the job:

    - It is 100,000 examples or 16 steps, whichever is more, but about 1 GiB at most.
    - With example transforms or `online` fields, those figures are 25,000 and 128 MiB.
    - Under `[pack]`, it is whole steps of about 8 million tokens in all.

    With only a row limit, the window is rounded up to whole steps.
    """

    sort: bool | None = None
    """With true, each window is sorted, longest first. Ties keep the order in which they were
    drawn. The default is true under the order `"shuffle"` alone.
    """

    shuffle: bool | None = None
    """With true, each window's steps are shuffled. The default is true under the order `"shuffle"`
    alone.
    """

    balance: bool | None = None
    """With true, rows are spread so that no batch is under a quarter of its limit, where its
    neighbours allow that. Batches that only `max_rows` limits stay full. A last window of under
    half the size joins the one before it. The default is true under the order `"shuffle"` alone.
    """

    collate: Call | None = None
    """This function makes each batch, and runs in the worker. It takes the rows as a list of dicts,
    and returns a dict of arrays or plain values.
    """
