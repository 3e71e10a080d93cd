"""The keys of `[fields.NAME]`, most of which a source may also set for itself."""

from typing import Annotated, Any, Literal

import pydantic

from seqfeed_service.job.built_ins import LAZY_TYPES
from seqfeed_service.job.chat import PLAIN, chat_items
from seqfeed_service.job.tables.values import (
    AboveZero,
    Amount,
    Count,
    Fraction,
    Length,
    Table,
    Text,
    expects,
    int_if_whole,
)

SAMPLE_RATE_MAX = 1_000_000
CHANNELS_MAX = 1024  # The limit is libsndfile's own.
FIELD_TYPES = ("ints", "floats", "word_alignment", *LAZY_TYPES)
NBEST, NBEST_MAX = 64, 512  # The limit is SentencePiece's own.


def not_true(value: Any) -> Any:
    """Refuse true. `Literal[False]` would not do, since it takes 0 for false."""
    if value is True:
        raise ValueError
    return value


def _known_type(name: str) -> str:
    *others, last = FIELD_TYPES
    if name not in FIELD_TYPES:
        raise ValueError(f"should be {', '.join(map(repr, others))} or {last!r}")
    return name


def _chat(value: Any) -> Any:
    if value is not False:
        chat_items(value)
    return value


Special = Annotated[bool | int | Text, expects("true, false, a token or an id")]
Tokens = Annotated[
    list[int | Text] | int | Text, expects("a token, an id, or a list of tokens and ids")
]
Speeds = Annotated[
    list[Annotated[float, pydantic.Field(ge=0.25, le=4)]],
    pydantic.Field(min_length=1),
    expects("a list of factors from 0.25 to 4, such as [0.9, 1.0, 1.1]"),
]
SampleRate = Annotated[
    int, pydantic.Field(ge=1000, le=SAMPLE_RATE_MAX), pydantic.BeforeValidator(int_if_whole)
]
TimeColumn = Annotated[
    Text | bool,
    pydantic.AfterValidator(not_true),
    expects("the name of a column of seconds, or false"),
]
_Nbest = Annotated[
    Annotated[int, pydantic.Field(ge=2, le=NBEST_MAX)] | Literal[-1],
    expects(f"a whole number from 2 to {NBEST_MAX}, or -1 for all splits"),
]
FieldType = Annotated[str, pydantic.AfterValidator(_known_type)]
Dtype = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip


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
    """The field is read from this column, which by default has the field's own name. It may be a
    path into objects, such as `translation.en`. Letter case is ignored where that is unambiguous. A
    function may supply the field instead.
    """

    tokenizer: Text | None = None
    """This tokenizer turns the field's text into ids. It is one of these:

    - a SentencePiece model, named `.model` or `.spm`;
    - a Hugging Face `tokenizer.json`, or one from the hub as `"hf:NAME"` or `"hf:NAME@REVISION"`;
    - a Marian vocabulary, named `.yml` or `.json`;
    - a plain vocabulary with one token on each line;
    - `"bytes"`, which gives the UTF-8 values, with 256 as pad, 257 as bos and 258 as eos.

    The tokenizer adds no special tokens of its own. A column of ids is taken as tokenized, and
    still gets `bos` and `eos`.
    """

    vocabulary: Text | None = None
    """With a SentencePiece `tokenizer`, [this file gives its pieces their
    ids](job-file.md#sentencepiece-with-a-vocabulary).
    """

    bos: Special = False
    """This token starts each sequence. True stands for [the tokenizer's
    own](job-file.md#tokenizers).
    """

    eos: Special | None = None
    """This token ends each sequence. True stands for [the tokenizer's own](job-file.md#tokenizers).
    That is the default for a field with a tokenizer and no chat template.
    """

    pad: Annotated[bool | int | float | Text, expects("true, a token or a number")] | None = None
    """Rows are padded with this value. The default is the tokenizer's pad token, or else 0."""

    prefix: Tokens | None = None
    """These tokens are put in front of each sequence, after `bos`. A language tag is the usual
    case.
    """

    min_length: Count = 0
    """An example is dropped if this field is shorter. Its length counts as it does for
    `max_length`.
    """

    max_length: Length | None = None
    """This is the field's greatest length, and `too_long` says what happens above it. Special
    tokens count, unless the source sets `count_special = false`. The limit applies when the source
    is prepared, and again after the example transforms.

    Audio is counted in samples at `sample_rate`, and a clip is dropped by its length as recorded.
    """

    too_long: Literal["drop", "crop", "fail"] | None = None
    """This says what happens to an example above `max_length`. `"drop"` leaves it out, and is the
    default unless the job sets `evaluate`. `"crop"` shortens the field and keeps its final eos.
    `"fail"` raises an error that names the record.
    """

    sampling: AboveZero | None = None
    """This is the strength (alpha) of subword regularisation. It needs an `online` field with a
    SentencePiece unigram model. It never breaks up a user-defined symbol such as `<2de>`.
    """

    sampling_nbest: _Nbest = NBEST
    """`sampling` draws from this many of the best splits. With -1 it [draws from all of
    them](job-file.md#random-splits), which gives many more pieces.
    """

    dropout: Fraction = 0
    """Each merge of a BPE model is passed over with this probability. It needs an `online` field.
    """

    max_mismatch: Count = 0
    """The field that this one `follows` may be off by this many items. It is then cut to fit, or
    its last frame is repeated.
    """

    unit: Literal["tokens", "words"] = "tokens"
    """This says what the pairs of a [word alignment](translation.md#word-alignments) count."""

    optional: bool = False
    """With true, a source or a record may lack this word alignment."""

    speeds: Speeds | None = None
    """Each visit plays the audio at one of these speeds, which changes its tempo and pitch. If that
    would break a length limit, the visit plays at speed 1. A crop applies after the speed. Batch
    limits and the sorted orders also go by the length after the speed.
    """

    offset: TimeColumn | None = None
    """This column says where an audio [clip starts in its
    recording](speech.md#clips-of-longer-recordings). False says that no column does.
    """

    duration: TimeColumn | None = None
    """This column says how long an audio clip is, counted from its `offset`."""

    end: TimeColumn | None = None
    """This column says where an audio clip ends in its recording. It is an alternative to
    `duration`.
    """

    root: Text | None = None
    """Relative paths to audio and to Kaldi's features start at this folder or URL. By default they
    start at the folder of the file that holds the path. If the corpus moves, change this key, and a
    saved state still opens.
    """

    channel: Annotated[int, pydantic.Field(ge=0, lt=CHANNELS_MAX)] | None = None
    """The audio is this one channel, counted from 0. By default it is the mean of all channels. A
    clip that lacks the channel is a bad record. A mono cut, or a segment that names its channel,
    has only channel 0.
    """

    min_seconds: Amount | None = None
    """This is `min_length` in seconds, for audio with a `sample_rate`. A clip of exactly this
    length is kept. A value of 0 lifts an inherited limit.
    """

    max_seconds: AboveZero | None = None
    """This is `max_length` in seconds, for audio with a `sample_rate`. A clip of exactly this
    length is kept.
    """

    chat: Annotated[Any, pydantic.AfterValidator(_chat)] = False
    """The field is rendered from this [conversation](conversations.md), and has no `column`. A list
    is joined in order. It may hold columns of turns, and turns that are made from text, such as
    `{ user = "{question}" }`.
    """

    template: Text | None = None
    """This Jinja file renders the `chat`. The default is [the tokenizer's
    template](conversations.md#the-template). `"plain"` joins the turns' text instead.
    """

    tools: Text | None = None
    """This column holds the tool definitions of a `chat`."""

    train_on: Literal["assistant", "last", "all"] = "assistant"
    """This says [which tokens of a `chat` are trained](conversations.md#what-is-trained): every
    answer, the last answer, or all tokens.
    """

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
    """This is the type of the field's arrays. The default is int32 for lists of whole numbers that
    fit, int64 for single whole numbers, and the data's own type for floats. On a text column with
    no `tokenizer` or `type`, it reads one number from each cell.
    """

    online: bool = False
    """With true, the text is tokenized at each visit, after the example transforms."""

    type: FieldType | None = None
    """This says what the column holds. By default that follows from the data.

    - `"ints"` and `"floats"` are lists of numbers, which may be stored as text with spaces between
      them.
    - `"word_alignment"` is [pairs that link two fields](translation.md#word-alignments).
    - `"audio"` is [a clip or a recording](speech.md).
    - `"kaldi_matrix"` is [Kaldi's features](formats.md#kaldi).
    """

    sample_rate: SampleRate | None = None
    """Audio is resampled to this rate, with soxr. Without it, each clip keeps its own rate.
    `fbank`, `[concat]` and `[pack]` then need a source's clips to have the same one.
    """

    follows: Text | None = None
    """This field runs alongside the named one, as frame labels and token weights do. It must have
    one item for every `stride` items of that field. The two stay aligned through crop, concat,
    chunk and pack.

    The items for special tokens may be left out. They then become 1 in a field of floats, and `pad`
    in any other. A field with `label` in its name and no `pad` gets -100 there.
    """

    stride: Length = 1
    """Each item of this field stands for so many items of the field that it `follows`."""

    output: bool = True
    """With false, batches leave the field out. It is then only for functions and for grouping."""
