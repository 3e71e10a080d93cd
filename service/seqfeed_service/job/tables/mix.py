"""The keys of `[mix]` and of `[[phase]]`, which set the sources' shares and change them."""

# ruff: noqa: RUF012 (pydantic copies a model's defaults)

from typing import Annotated, Literal

import pydantic

from seqfeed_service.job.tables.batch import PerStep
from seqfeed_service.job.tables.stages import PackLength
from seqfeed_service.job.tables.values import (
    AboveZero,
    Amount,
    ByField,
    Length,
    Positive,
    Table,
    Text,
    expects,
    int_if_whole,
)

Temperature = Annotated[float, pydantic.Field(ge=0.01, lt=1e18)]
Mode = Literal["mix", "polling", "sequential"]


class ScheduleEntry(Table):
    after: Positive
    """The change comes once this many examples have been drawn since the stream's start."""

    weights: dict[str, Amount] | None = None
    """These are the new weights, by a source's name or a glob. A name beats a glob. The other
    sources keep their weights.
    """

    temperature: Temperature | None = None
    """The new shares follow from this `mix.temperature`. It does not go with `weights`."""


class MixTable(Table):
    mode: Mode = "mix"
    """This says whether sources share batches.

    - Under `"mix"` they do, and are interleaved evenly before sorting.
    - Under `"polling"`, each batch has one source, and the sources take turns. A source that has
      finished leaves the rotation. A window takes as many examples from each, so under a token
      limit the source with the longer rows has its last turns alone.
    - Under `"sequential"`, one source follows another.
    """

    sizes: Literal["truncate_to_least", "pad_to_most"] | None = None
    """Every source gives an epoch the same number of examples. That is the size of the smallest
    source under `"truncate_to_least"`, and of the largest under `"pad_to_most"`.
    """

    temperature: Temperature | None = None
    """With a temperature T, each source's share is in proportion to its size to the power of 1/T.
    """

    by: Text = "examples"
    """Weights and sizes count examples, or the tokens of the field that is named here. Tokens are
    reckoned from each source's mean length.
    """

    schedule: list[ScheduleEntry] = []
    """Each `[[mix.schedule]]` table changes the shares after a number of examples."""


# TOML reads 2e9 as a float.
_Goal = Annotated[Positive, pydantic.BeforeValidator(int_if_whole)]


class Until(Table):
    steps: _Goal | None = None
    """The phase lasts this many steps."""

    tokens: _Goal | None = None
    """The phase lasts this many tokens. They are those of `mix.by`, else of the packed field, else
    of the first sequence field.
    """

    examples: _Goal | None = None
    """The phase lasts this many examples."""

    passes: (
        Annotated[
            dict[str, Annotated[float, pydantic.Field(gt=0, le=1e6)]],
            pydantic.Field(min_length=1, max_length=1),
            expects("one source with its number of passes, such as { clean = 2 }"),
        ]
        | None
    ) = None
    """The phase lasts this many passes over the named source. The passes of a streaming source must
    be whole.
    """


class PhaseBatch(Table):
    max_tokens: ByField | None = None
    """This replaces `batch.max_tokens`."""

    max_seconds: AboveZero | None = None
    """This replaces `batch.max_seconds`."""

    max_rows: Length | None = None
    """This replaces `batch.max_rows`."""

    per_step: PerStep | None = None
    """This replaces `batch.per_step`, and also the `per_step` that a reader asks for."""


class PhasePack(Table):
    length: PackLength
    """This replaces `pack.length`."""


class Phase(Table):
    name: Text
    """Each phase has a name of its own. A saved state names its phase, so keep the name when you
    edit the job.
    """

    until: Until | None = None
    """The table `until` says how long a phase lasts, with exactly one key that counts from the
    phase's start. The phase ends with the first step that reaches it. Only the last phase may lack
    this table. If the last phase has it, the stream ends there.
    """

    weights: Annotated[dict[str, Amount], pydantic.Field(min_length=1)] | None = None
    """These are the phase's weights, which are written as in `[[mix.schedule]]`."""

    temperature: Temperature | None = None
    """The phase's shares follow from this `mix.temperature`. It does not go with `weights`."""

    ramp: bool = False
    """With true, the mix moves to the phase's shares evenly over its length, in 32 changes. Such a
    phase cannot count the passes of a streaming source.
    """

    batch: PhaseBatch | None = None
    """A phase's table `batch` changes the batch limits from the phase's start."""

    pack: PhasePack | None = None
    """A phase's table `pack` changes the length of packed rows from the phase's start."""
