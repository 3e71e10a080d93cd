"""The job file's keys and their types. Rules that concern several keys are in `checks`.

Users keep their job files, so a key is never removed or given another meaning. A new key has a
default that changes nothing, which also keeps it out of the fingerprints in saved states.
"""

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BaseModel, ConfigDict, ValidationError, WrapValidator

from seqfeed_service.job.built_ins import LAZY_TYPES, Stage
from seqfeed_service.job.chat import LOSS_MASK, PLAIN, chat_items
from seqfeed_service.job.where import by_path, conditions

WINDOW_MAX = 20_000_000
PACK_LENGTH_MAX = 100_000_000
PER_STEP_MAX = 65_536
SAMPLE_RATE_MAX = 1_000_000
CHANNELS_MAX = 1024  # The limit is libsndfile's own.
INTERLEAVE_MAX = 1024
PHASES_MAX = 256
CONTEXT_MAX = 256
NBEST, NBEST_MAX = 64, 512  # The limit is SentencePiece's own.


def _expects(what: str) -> WrapValidator:
    """Give one message for a key that takes several forms, instead of one for each form."""

    def validate(value: Any, handler: pydantic.ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"should be {what}") from None

    return WrapValidator(validate)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _by_path(value: Any) -> Any:
    return dict(by_path(value)) if isinstance(value, dict) else value


def _not_true(value: Any) -> Any:
    """Refuse true. `Literal[False]` would not do, since it takes 0 for false."""
    if value is True:
        raise ValueError
    return value


def _known_type(name: str) -> str:
    *others, last = known = ("ints", "floats", "word_alignment", *LAZY_TYPES)
    if name not in known:
        raise ValueError(f"should be {', '.join(map(repr, others))} or {last!r}")
    return name


def _chat(value: Any) -> Any:
    if value is not False:
        chat_items(value)
    return value


def int_if_whole(value: Any) -> Any:
    """Turn a whole float into an int, since many tools write 16000 as 16000.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Count = Annotated[int, pydantic.Field(ge=0, lt=1 << 48)]
Positive = Annotated[int, pydantic.Field(gt=0, lt=1 << 48)]
Length = Annotated[int, pydantic.Field(gt=0, lt=1 << 31)]
Amount = Annotated[float, pydantic.Field(ge=0, lt=1e18)]
AboveZero = Annotated[float, pydantic.Field(gt=0, lt=1e18)]
Temperature = Annotated[float, pydantic.Field(ge=0.01, lt=1e18)]
Fraction = Annotated[float, pydantic.Field(ge=0, le=1)]
Text = Annotated[str, pydantic.Field(min_length=1)]
Names = Annotated[list[Text], pydantic.BeforeValidator(_listed), pydantic.Field(min_length=1)]
Call = Annotated[
    str, pydantic.Field(pattern=r"^[\w.]+:[\w.]+$"), _expects('written as "module:function"')
]
Special = Annotated[bool | int | Text, _expects("true, false, a token or an id")]
Tokens = Annotated[
    list[int | Text] | int | Text, _expects("a token, an id, or a list of tokens and ids")
]
ByField = Annotated[
    Length | Annotated[dict[str, Length], pydantic.Field(min_length=1)],
    _expects("a whole number above 0, or a table of them by field"),
]
Speeds = Annotated[
    list[Annotated[float, pydantic.Field(ge=0.25, le=4)]],
    pydantic.Field(min_length=1),
    _expects("a list of factors from 0.25 to 4, such as [0.9, 1.0, 1.1]"),
]
SampleRate = Annotated[
    int, pydantic.BeforeValidator(int_if_whole), pydantic.Field(ge=1000, le=SAMPLE_RATE_MAX)
]
TimeColumn = Annotated[
    Text | bool,
    pydantic.AfterValidator(_not_true),
    _expects("the name of a column of seconds, or false"),
]
_Nbest = Annotated[
    Annotated[int, pydantic.Field(ge=2, le=NBEST_MAX)] | Literal[-1],
    _expects(f"a whole number from 2 to {NBEST_MAX}, or -1 for all splits"),
]
FieldType = Annotated[str, pydantic.AfterValidator(_known_type)]
Order = Literal["shuffle", "stored", "reverse", "sorted", "sorted_reverse", "laplace"]
Mode = Literal["mix", "polling", "sequential"]
Dtype = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)

    def given(self, *keys: str) -> list[str]:
        """Return those of `keys` that the job file sets."""
        return [key for key in keys if key in self.model_fields_set]


# These keys of a field cut a clip from its recording.
TIME_KEYS = ("offset", "duration", "end")
# `evaluate` leaves these keys of a field out.
AUGMENTING_KEYS = ("sampling", "sampling_nbest", "dropout", "speeds")
# Each of these keys of a field gives a limit on its length in seconds.
SECONDS_KEYS = {"min_seconds": "min_length", "max_seconds": "max_length"}
# These keys of a field go with one lazy type alone.
KEYS_OF_TYPES = {"audio": ("sample_rate", "speeds", "channel", *SECONDS_KEYS, *TIME_KEYS)}


# A field whose name ends so holds the text of the field before that. `raw_text.py` explains it.
RAW = "\0raw"
CHAT_KEYS = ("template", "tools", "train_on")


class FieldOverride(Table):
    """The keys of a field that a source may set for itself."""

    column: Text | None = None
    tokenizer: Text | None = None
    vocabulary: Text | None = None
    bos: Special = False
    eos: Special | None = None
    pad: Annotated[bool | int | float | Text, _expects("true, a token or a number")] | None = None
    prefix: Tokens | None = None
    min_length: Count = 0
    max_length: Length | None = None
    too_long: Literal["drop", "crop", "fail"] | None = None
    sampling: AboveZero | None = None
    sampling_nbest: _Nbest = NBEST
    dropout: Fraction = 0
    max_mismatch: Count = 0
    unit: Literal["tokens", "words"] = "tokens"
    optional: bool = False
    speeds: Speeds | None = None
    offset: TimeColumn | None = None
    duration: TimeColumn | None = None
    end: TimeColumn | None = None
    root: Text | None = None
    channel: Annotated[int, pydantic.Field(ge=0, lt=CHANNELS_MAX)] | None = None
    min_seconds: Amount | None = None
    max_seconds: AboveZero | None = None
    chat: Annotated[Any, pydantic.AfterValidator(_chat)] = False
    template: Text | None = None
    tools: Text | None = None
    train_on: Literal["assistant", "last", "all"] = "assistant"

    def applied_to(self, keys: dict[str, Any]) -> dict[str, Any]:
        """Return the keys of the job's field, overridden by this source's own."""
        # The source's own way to end a clip, or its not cutting at all, replaces the job's.
        if self.duration or self.end or self.offset is False:
            keys = {key: each for key, each in keys.items() if key not in ("duration", "end")}
        # Its limit replaces the job's, whichever of them is in seconds.
        for twins in SECONDS_KEYS.items():
            if self.given(*twins):
                keys = {key: each for key, each in keys.items() if key not in twins}
        # It has either a column or a chat, whichever the job's field has.
        if self.chat:
            keys = {key: each for key, each in keys.items() if key != "column"}
        elif self.given("column", "chat"):
            keys = {key: each for key, each in keys.items() if key not in ("chat", *CHAT_KEYS)}
        return keys | self.model_dump(exclude_unset=True)

    @property
    def template_file(self) -> str | None:
        return None if self.template == PLAIN else self.template


class Field(FieldOverride):
    dtype: Dtype | None = None
    online: bool = False
    type: FieldType | None = None
    sample_rate: SampleRate | None = None
    follows: Text | None = None
    stride: Length = 1
    output: bool = True


class Files(Table):
    """Files, and how to read them."""

    files: Annotated[
        Names | Annotated[dict[str, Names], pydantic.Field(min_length=1)],
        _expects("a path, a list of paths, or a table of column to path"),
    ]
    format: Text | None = None
    columns: Names | None = None
    delimiter: Text | None = None
    skip_rows: Count = 0
    encoding: Text = "utf-8"
    token_dtype: Literal["uint8", "uint16", "uint32", "int16", "int32", "int64"] | None = None
    token_offset: Annotated[int, pydantic.Field(ge=0, le=1 << 24)] = 0
    document_end: Count | None = None


class Join(Files):
    key: Text
    missing: Literal["fail", "drop"] = "fail"


_Number = Annotated[int, pydantic.Field(ge=-(1 << 63), lt=1 << 63)] | float
_Constant = Annotated[
    str | bool | _Number | list[_Number],
    _expects("text, true, false, a number or a list of numbers"),
]


class Source(Files):
    key: Text | None = None
    where: Annotated[dict[str, Any], pydantic.AfterValidator(conditions)] = {}
    exclude: Annotated[dict[str, Names], pydantic.BeforeValidator(_by_path)] = {}
    constants: dict[str, _Constant] = {}
    keep_keys: Text | None = None
    drop_keys: Text | None = None
    unique_keys: bool = False
    unique: Names | None = None
    count_special: bool = True
    split: Annotated[list[Fraction], pydantic.Field(min_length=2, max_length=2)] | None = None
    split_by: Names | None = None
    max_length_ratio: Annotated[float, pydantic.Field(ge=1)] | None = None
    weight: Amount | None = None
    repeat: Annotated[float, pydantic.Field(ge=0, le=1e6)] | None = None
    draw: Literal["shuffle", "stored"] | None = None
    shuffle_span: Positive | None = None
    streaming: bool = False
    interleave: Annotated[int, pydantic.Field(gt=0, le=INTERLEAVE_MAX)] = 16
    fields: dict[str, FieldOverride] = {}
    collate: Call | None = None
    join: list[Join] = []

    @property
    def filter_columns(self) -> list[str]:
        """The columns that `where`, `exclude` and `unique` look at."""
        return [*self.where, *self.exclude, *(self.unique or ())]

    @property
    def split_columns(self) -> list[str]:
        """The columns that decide an example's side of `split`. It is empty for "position"."""
        return [] if self.split_by in (None, ["position"]) else self.split_by or []


class ScheduleEntry(Table):
    after: Positive
    weights: dict[str, Amount] | None = None
    temperature: Temperature | None = None


class MixTable(Table):
    mode: Mode = "mix"
    sizes: Literal["truncate_to_least", "pad_to_most"] | None = None
    temperature: Temperature | None = None
    by: Text = "examples"
    schedule: list[ScheduleEntry] = []


_Pair = Annotated[list[Length], pydantic.Field(min_length=2, max_length=2)]
_Lengths = Annotated[list[Length], pydantic.Field(min_length=1)]
_Shapes = Annotated[
    _Lengths | Annotated[dict[str, _Lengths], pydantic.Field(min_length=1)],
    _expects("a list of lengths above 0, or a table of such lists by field"),
]


class BatchLimits(Table):
    """What bounds one batch. A window's plan records these, to cut an old window as it was cut."""

    max_tokens: ByField | None = None
    max_rows: Length | None = None
    max_unpadded_tokens: ByField | None = None
    fit: Annotated[list[_Pair], pydantic.Field(min_length=1)] | None = None
    drop_last: bool = False
    pad_multiple: Annotated[int, pydantic.Field(gt=0, le=1 << 20)] = 1
    shapes: _Shapes | None = None

    @property
    def rows_only(self) -> int | None:
        """`max_rows`, if it is the only limit."""
        others = self.max_tokens or self.max_unpadded_tokens or self.fit
        return None if others else self.max_rows


PerStep = Annotated[int, pydantic.Field(gt=0, le=PER_STEP_MAX)]


class BatchTable(BatchLimits):
    max_seconds: AboveZero | None = None
    per_step: PerStep | None = None
    window: Annotated[int, pydantic.Field(gt=0, le=WINDOW_MAX)] | None = None
    sort: bool | None = None
    shuffle: bool | None = None
    balance: bool | None = None
    collate: Call | None = None


# TOML reads 2e9 as a float.
_Goal = Annotated[Positive, pydantic.BeforeValidator(int_if_whole)]
PackLength = Annotated[int, pydantic.Field(gt=0, le=PACK_LENGTH_MAX)]


class Until(Table):
    steps: _Goal | None = None
    tokens: _Goal | None = None
    examples: _Goal | None = None
    passes: (
        Annotated[
            dict[str, Annotated[float, pydantic.Field(gt=0, le=1e6)]],
            pydantic.Field(min_length=1, max_length=1),
            _expects("one source with its number of passes, such as { clean = 2 }"),
        ]
        | None
    ) = None


class PhaseBatch(Table):
    max_tokens: ByField | None = None
    max_seconds: AboveZero | None = None
    max_rows: Length | None = None
    per_step: PerStep | None = None


class PhasePack(Table):
    length: PackLength


class Phase(Table):
    name: Text
    until: Until | None = None
    weights: Annotated[dict[str, Amount], pydantic.Field(min_length=1)] | None = None
    temperature: Temperature | None = None
    ramp: bool = False
    batch: PhaseBatch | None = None
    pack: PhasePack | None = None


class ForSources(Table):
    sources: Names | None = None

    def covers(self, source: str) -> bool:
        return self.sources is None or any(means(source, each) for each in self.sources)


class Function(ForSources):
    call: Text
    args: dict[str, Any] = {}


class Prepare(Function):
    depends_on: Names | None = None


class Transform(Function):
    stage: Stage | None = None
    augment: bool | None = None
    batched: bool = False
    phases: Names | None = None

    def runs_in(self, phase: str | None) -> bool:
        return self.phases is None or phase in self.phases


class ConcatField(Table):
    strip_last: Annotated[int | Text, _expects("a token or an id")] | None = None
    multiple_of: Length = 1
    separator: (
        Annotated[list[int | float | str] | int | float | str, _expects("a value or a list")] | None
    ) = None
    scalar: Literal["first", "sum", "mean"] = "first"


class Concat(ForSources):
    probability: Fraction = 0.5
    max_segments: Annotated[int, pydantic.Field(gt=0, le=65_536)] = 2
    max_length: ByField | None = None
    same: Text | None = None
    context: Annotated[int, pydantic.Field(ge=0, le=CONTEXT_MAX)] = 0
    groups: Text | None = None
    delimiter: Text = ";"
    choose: Call | None = None
    merge: Call | None = None
    fields: dict[str, ConcatField] = {}


class Chunk(ForSources):
    field: Text
    length: Length
    hop: Length | None = None
    min_length: Length = 1
    pick: Literal["all", "random"] = "all"
    whole: list[Text] = pydantic.Field([], alias="copy")


class Pack(ForSources):
    field: Text
    length: PackLength
    split: bool = True
    overlap: Count = 0
    max_segments: Length | None = None
    full_steps: bool = False


class Job(Table):
    seed: Annotated[int, pydantic.Field(ge=-(1 << 63), lt=1 << 63)] = 0
    order: Order | None = None
    laplace_bin: Positive | None = None
    sort_by: Names | None = None
    epoch_size: Positive | None = None
    partition_epoch: Positive = 1
    evaluate: bool = False
    on_error: Literal["fail", "skip"] = "fail"
    max_errors: Count = 100
    fields: dict[str, Field] = {}
    sources: Annotated[dict[str, Source], pydantic.Field(min_length=1, max_length=10_000)]
    mix: MixTable = MixTable.model_construct()
    batch: BatchTable
    prepare: list[Prepare] = []
    transform: list[Transform] = []
    concat: Concat | None = None
    chunk: Chunk | None = None
    pack: Pack | None = None
    phase: Annotated[list[Phase], pydantic.Field(max_length=PHASES_MAX)] = []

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


def means(source: str, pattern: str) -> bool:
    """Return whether a name or glob in the job file means this source."""
    return source == pattern or fnmatchcase(source, pattern)


def as_listed(tokens: object) -> list[object]:
    """Return a key that takes one token or a list of them as a list."""
    return [] if tokens is None else tokens if isinstance(tokens, list) else [tokens]
