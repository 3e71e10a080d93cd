"""Where a setting rightly makes no difference, and where a pair rightly fails on the data."""

from typing import NamedTuple

from seqfeed_service.job.tables.fields import CHAT_KEYS


class Idle(NamedTuple):
    changes: list[str]  # These are globs of a setting's change.
    beside: list[str]  # One of these globs has to match a line of the job.


_EVALUATES = "evaluate = true"
_UNSHUFFLED = ['order = "s[to]*', 'order = "reverse"', _EVALUATES]
_RANDOM_CONCAT = [f"concat.{key}*" for key in ("prob", "max_", "s", "merge", "fields")]
_NOISE = ("casing", "typos", "*_noise", "terminology", "drop_end_punctuation", "spec_augment")
_AUGMENTING = ["*.sampling*", "*.dropout *", "*.speeds *", *(f'*.call = "{n}"' for n in _NOISE)]
NO_DIFFERENCE = [
    # It says when to prepare again, and the file does not change here.
    Idle(["*.depends_on *"], ["*"]),
    # These are for an order that the job does not have, but that a reader may still ask for.
    Idle(
        ["*.shuffle_span *", "*.interleave *", "laplace_bin *", "seed *", "extends *"], _UNSHUFFLED
    ),
    Idle(["sort_by *"], ['order = "stored"', 'order = "reverse"', "batch.sort = false"]),
    Idle(["*.shuffle_span *", "seed *"], ['*.draw = "stored"']),
    # The other key has made this the default.
    Idle(
        ["batch.sort = false", "batch.shuffle = false", "batch.balance = false"],
        ["order *", _EVALUATES],
    ),
    Idle(["batch.shuffle = false"], ['mix.mode = "polling"']),
    Idle(['order = "sorted_reverse"'], [_EVALUATES]),
    Idle(['*.draw = "stored"'], _UNSHUFFLED),
    Idle([_EVALUATES], _UNSHUFFLED[:-1]),
    # An evaluation leaves out all that is random.
    Idle([*_RANDOM_CONCAT, *_AUGMENTING, "chunk.pick *"], [_EVALUATES]),
    # Another limit is the tighter one.
    Idle(["*batch.max_*", "batch.fit *"], ["batch.fit *", "batch.max_[tus]*"]),
    # The rows are all equally long.
    Idle(["batch.sort *", "batch.balance *", "sort_by *"], ["pack.*", "chunk.*"]),
    # The function gets the rows as they are, and pads them itself.
    Idle(["*.pad *", "batch.pad_multiple *"], ["*.collate *"]),
    # One small file is read as a whole.
    Idle(["*.shuffle_span *", "*.interleave *"], ['*.a.files = "a.[bo]*', '*.files = "fewer*']),
    # With one document in a row, none runs on.
    Idle(["pack.split *"], ["pack.max_segments = 1"]),
    # A source's own key also replaces the job's other ways of saying the same.
    Idle(["fields.x.min_*"], ["sources.a.fields.x.min_*"]),
    Idle(["fields.x.max_*"], ["sources.a.fields.x.max_*"]),
    Idle([f"fields.x.{key} *" for key in ("chat", *CHAT_KEYS)], ["sources.a.fields.x.column *"]),
    # The follower cuts the clip shorter still.
    Idle(["*.x.end *", "*.x.duration *"], ["*.max_mismatch *"]),
    # A share means nothing where there is one source.
    Idle(["*.repeat *"], ["epoch_size *"]),
]
# Each of these is a DataError that names the record, or says what each source has kept.
DATA_ERRORS = [
    # The other setting changes a field's length or its words, so the data no longer fits it.
    r"so at stride \d 'x' should have",
    r"has the pair \d+-\d+, but the sentences have",
    # A function or a join has dropped a record that a line of `concat.groups` lists.
    r"\.txt, line \d+: source 'a' has no key",
    # The two limits together leave nothing.
    r"an epoch would be empty",
    r"epoch 0 is empty: its examples were all dropped",
    # An alignment has more pairs than its sentences have tokens.
    r"'links' has rows longer than the shape",
]
