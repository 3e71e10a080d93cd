"""The job file's keys and their types. Rules that concern several keys are in `checks`.

The top level is here, and each table is in a module of `tables`. The docstring under a key is its
one description, in Markdown whose links start from `docs/`. `json_schema.py` reads it from the
source, for editors and for the reference. Python discards it, so loading a job pays nothing for it.

Users keep their job files, so a key is never removed or given another meaning. A new key has a
default that changes nothing, which also keeps it out of the fingerprints in saved states.
"""

# ruff: noqa: RUF012 (pydantic copies a model's defaults)

from typing import Annotated, Any, Literal

import pydantic

from seqfeed_service.job.chat import LOSS_MASK
from seqfeed_service.job.tables.batch import (
    PER_STEP_MAX,
    WINDOW_MAX,
    BatchLimits,
    BatchTable,
    PerStep,
)
from seqfeed_service.job.tables.fields import (
    AUGMENTING_KEYS,
    CHAT_KEYS,
    KEYS_OF_TYPES,
    NBEST,
    RAW,
    SAMPLE_RATE_MAX,
    SECONDS_KEYS,
    TIME_KEYS,
    Field,
)
from seqfeed_service.job.tables.mix import MixTable, Mode, Phase, PhaseBatch
from seqfeed_service.job.tables.sources import Files, Join, Source
from seqfeed_service.job.tables.stages import (
    Chunk,
    Concat,
    ConcatField,
    ForSources,
    Pack,
    PackLength,
    Prepare,
    Transform,
    means,
)
from seqfeed_service.job.tables.values import (
    Amount,
    Count,
    Fraction,
    Names,
    Positive,
    Table,
    Text,
    int_if_whole,
)

__all__ = [
    "AUGMENTING_KEYS",
    "CHAT_KEYS",
    "KEYS_OF_TYPES",
    "NBEST",
    "PER_STEP_MAX",
    "RAW",
    "SAMPLE_RATE_MAX",
    "SECONDS_KEYS",
    "TIME_KEYS",
    "WINDOW_MAX",
    "Amount",
    "BatchLimits",
    "BatchTable",
    "Chunk",
    "Concat",
    "ConcatField",
    "Field",
    "Files",
    "ForSources",
    "Fraction",
    "Job",
    "Join",
    "MixTable",
    "Mode",
    "Names",
    "Order",
    "Pack",
    "PackLength",
    "PerStep",
    "Phase",
    "PhaseBatch",
    "Prepare",
    "Source",
    "Table",
    "Text",
    "Transform",
    "as_listed",
    "int_if_whole",
    "is_tokenizer_file",
    "means",
]

PHASES_MAX = 256
Order = Literal["shuffle", "stored", "reverse", "sorted", "sorted_reverse", "laplace"]


class Job(Table):
    seed: Annotated[int, pydantic.Field(ge=-(1 << 63), lt=1 << 63)] = 0
    """The seed decides every random choice, except a source's `split`."""

    order: Order | None = None
    """This is the order of an epoch's examples. The default is `"shuffle"`, unless the job sets
    `evaluate`.

    - `"shuffle"` shuffles each source as a whole, anew in each pass.
    - `"stored"` keeps the order of the files, and `"reverse"` turns it round.
    - `"sorted"` puts the shortest examples first, and `"sorted_reverse"` the longest. Ties keep
      their stored order.
    - `"laplace"` cuts the shuffled examples into bins, which are sorted rising and falling in turn.

    The last three are the [orders by length](job-file.md#orders-by-length). They arrange the
    epoch's examples across all shards and sources.
    """

    laplace_bin: Positive | None = None
    """This is the number of examples in a bin, which the order `"laplace"` needs. There are always
    two bins at least.
    """

    sort_by: Names | None = None
    """Rows are sorted by the lengths of these fields, which are compared in turn. The default pads
    least: it compares the longest field, and then the difference of the first two.
    """

    epoch_size: Positive | None = None
    """An epoch has this many examples. Sources carry on across epochs, so each of a source's
    examples is seen before any is seen again. [`[mix]`](job-file.md#mix) gives the default.
    """

    partition_epoch: Positive = 1
    """The default epoch is cut into this many epochs. Each of them is drawn first and sorted after.
    It does not go with `epoch_size`.
    """

    evaluate: bool = False
    """With true, an epoch holds every kept example once, and all epochs are alike.

    - `order` then defaults to `"sorted_reverse"`, or to `"stored"` for a streaming source.
    - A field's `too_long` defaults to `"fail"`.
    - A field's `sampling`, `dropout` and `speeds` are off.
    - Random concat, random chunks and the transforms that are marked `augment` are off.
    """

    on_error: Literal["fail", "skip"] = "fail"
    """This says what happens to a [bad record](formats.md#bad-records), and to an example on which
    a function raises. With `"skip"` it is skipped, counted and named, in the same way in every run.
    An I/O fault is retried and a crash is an error, so neither is ever skipped.
    """

    max_errors: Count = 100
    """Under `on_error = "skip"`, the job fails if it has more errors than this. They are counted
    within the preparing of one source, within one pass of a streaming source, and within one
    window.
    """

    fields: dict[str, Field] = {}
    """Each `[fields.NAME]` table declares a field that batches carry. If the job declares none,
    every column becomes a field.
    """

    sources: Annotated[dict[str, Source], pydantic.Field(min_length=1, max_length=10_000)]
    """Each `[sources.NAME]` table declares a source, which is a named set of files. A job needs at
    least one.
    """

    mix: MixTable = MixTable.model_construct()
    """The `[mix]` table says how the sources share an epoch."""

    batch: BatchTable
    """The `[batch]` table says how rows are cut into batches. A job must give at least one of the
    limits `max_tokens`, `max_seconds`, `max_rows`, `max_unpadded_tokens` and `fit`.
    """

    prepare: list[Prepare] = []
    """Each `[[prepare]]` table names a function that runs once on each raw record, before it is
    tokenized.
    """

    transform: list[Transform] = []
    """Each `[[transform]]` table names a function that runs at each visit of an example."""

    concat: Concat | None = None
    """The `[concat]` table joins several examples of one source into a row."""

    chunk: Chunk | None = None
    """The `[chunk]` table cuts long examples into several rows."""

    pack: Pack | None = None
    """The `[pack]` table lays documents end to end in rows of one length."""

    phase: Annotated[list[Phase], pydantic.Field(max_length=PHASES_MAX)] = []
    """Each `[[phase]]` table is a part of the run with its own weights or batch limits. A job may
    have 256 phases.
    """

    @property
    def full_steps(self) -> bool:
        return bool(self.pack and self.pack.full_steps)

    @property
    def streaming(self) -> list[str]:
        """The names of the sources that stream."""
        return [name for name, source in self.sources.items() if source.streaming]

    @property
    def loss_masks(self) -> dict[str, str]:
        """For each field that is a chat field's loss mask, the name of that chat field."""
        followers = {name: f.follows for name, f in self.fields.items() if f.follows}
        return {name: leader for name, leader in followers.items() if name == leader + LOSS_MASK}

    def plain(self) -> dict[str, Any]:
        """Return the job as plain values, with just the keys that its file sets."""
        return self.model_dump(exclude_unset=True, by_alias=True)


def is_tokenizer_file(tokenizer: str) -> bool:
    return tokenizer != "bytes" and not tokenizer.startswith("hf:")


def as_listed(tokens: object) -> list[object]:
    """Return a key that takes one token or a list of them as a list."""
    return [] if tokens is None else tokens if isinstance(tokens, list) else [tokens]
