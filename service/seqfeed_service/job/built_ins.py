"""The tables of all that a job file can name: formats, built-in transforms and lazy field types.

Each entry leads to one module, which is imported when a job first uses it. So adding one takes a
new file and a line here, and no other code needs to know of it. CONTRIBUTING.md has examples.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from seqfeed_service.files.listing import File
from seqfeed_service.files.speech_sets import kaldi_folders, lhotse_manifests, nemo_manifests
from seqfeed_service.files.token_sets import mds_shards

if TYPE_CHECKING:
    from seqfeed_service.job.schema import Job

Stage = Literal["example", "row"]
TEXT_KEYS = ("columns", "delimiter", "skip_rows", "encoding")
TOKEN_KEYS = ("token_dtype", "token_offset", "document_end")
READING_KEYS = TEXT_KEYS + TOKEN_KEYS


class Format(NamedTuple):
    """A file format. Its reader is `read` in the module of the same name in `formats`."""

    suffixes: tuple[str, ...]
    keys: tuple[str, ...] = ()  # Those of READING_KEYS that it honours. The others are refused.
    has_lines: bool = False  # It is text, so a message names a record by its line.
    library: str = ""  # The C library that reads it, if a damaged file can crash that.
    has_sections: bool = False  # Its reader honours `Shard.section`, so it can start anywhere.
    holds_ids: bool = False  # Its pieces say where their ids lie, so those need not be copied.
    types: Mapping[str, str] = {}  # A field on one of these columns has that lazy type.
    advice: str = ""  # It is given when a job names a column that is not there.
    signs: Mapping[str, str] = {}  # Such a column shows that a file holds this, in this format.
    is_linear: bool = False  # It is no text, but is read from front to back as text is.
    select: Callable[[list[File]], list[File]] | None = None  # It leaves out what is no shard.
    # Its shards are folders, which this finds. Their files are read whole, their names say which
    # columns they hold, and the first one lists the records.
    folders: Callable[[list[str]], list[list[File]]] | None = None


FORMATS = {
    "text": Format(
        (".txt", ".text"), ("columns", "skip_rows", "encoding"), has_lines=True, has_sections=True
    ),
    "tsv": Format((".tsv", ".tab"), TEXT_KEYS, has_lines=True, has_sections=True),
    "csv": Format((".csv",), TEXT_KEYS, has_lines=True),
    "jsonl": Format(
        (".jsonl", ".ndjson"), ("skip_rows", "encoding"), has_lines=True, has_sections=True
    ),
    "json": Format((".json",), ("skip_rows", "encoding"), has_lines=True),
    "parquet": Format((".parquet", ".pq"), library="Parquet", has_sections=True),
    "arrow": Format((".arrow", ".arrows", ".feather", ".ipc"), library="Arrow"),
    "tfrecord": Format((".tfrecord", ".tfrecords", ".tfrec"), is_linear=True),
    "webdataset": Format((".tar", ".tgz"), is_linear=True),
    "hdf": Format((".hdf", ".hdf5", ".h5"), library="HDF"),
    "oggzip": Format((".zip",)),
    "lmdb": Format((".mdb", ".lmdb"), library="LMDB"),
    "recordio": Format((".rec", ".recordio"), is_linear=True),
    "megatron": Format((".idx",), has_sections=True, holds_ids=True),
    "tokens": Format((".npy",), TOKEN_KEYS, has_sections=True, holds_ids=True, is_linear=True),
    "mds": Format((".mds",), ("token_dtype",), is_linear=True, select=mds_shards),
    "kaldi": Format(
        (),
        ("encoding",),
        has_lines=True,
        types={"audio": "audio", "feats": "kaldi_matrix"},
        advice="audio needs the folder's wav.scp, feats its feats.scp, and speaker its utt2spk",
        folders=kaldi_folders,
    ),
    "lhotse": Format(
        (),
        ("encoding",),
        has_lines=True,
        types={"audio": "audio"},
        signs={"supervisions": "Lhotse's cuts"},
        select=lhotse_manifests,
    ),
    "nemo": Format(
        (),
        ("encoding",),
        has_lines=True,
        has_sections=True,
        types={"audio": "audio"},
        select=nemo_manifests,
    ),
}

# Each of these modules has a `BuiltInTransform` that is called TRANSFORM.
TRANSFORMS = {
    "casing": "transforms.casing",
    "copy_noise": "transforms.copy_noise",
    "drop_end_punctuation": "transforms.drop_end_punctuation",
    "terminology": "transforms.terminology",
    "typos": "transforms.typos",
    "fbank": "audio.fbank",
    "mix_noise": "audio.mix_noise",
    "spec_augment": "audio.spec_augment",
    "whisper_fbank": "audio.whisper_fbank",
}

# Each of these modules has a subclass of `fields.lazy.LazyField` that is called FIELD.
LAZY_TYPES = {
    "audio": "audio.field",
    "kaldi_matrix": "audio.matrix_field",
}


class BuiltInTransform(NamedTuple):
    function: Callable[..., Any]  # It is called as a user's transform is.
    stage: Stage
    augments: bool  # If so, `evaluate` leaves it out.
    # It gets the job and the transform's number in it, and raises a JobError for a mistake.
    check: Callable[["Job", int], None] | None = None
    may_prepare: bool = False  # Whether it may also be a `[[prepare]]` function.
    # An example transform that leaves most examples alone says here on which it is to be called.
    # It gets their `transforms.functions.Draws` and the transform's args, and returns a mask.
    chooses: Callable[[Any, dict[str, Any]], Any] | None = None
    replaces: bool = False  # Whether nothing is left of an example that it chooses.
    # A row transform that resizes `args["field"]` says here what it makes of planned lengths. It
    # gets an array of lengths, the field's rate if it has one, and the transform's args.
    output_lengths: Callable[[Any, int | None, dict[str, Any]], Any] | None = None
    # One that pads rows itself says here how many of the items are real, by planned length.
    real_lengths: Callable[[Any], Any] | None = None
    keeps_samples: bool = False  # Whether audio is still samples after it, and not features.
    row_bytes_min: int = 0  # It makes about so much of even the shortest row.
    # Once a source is prepared, it gets the source's config, `args["field"]`, and the sample rates
    # of that field. It raises a JobError if the transform cannot work at those.
    check_rates: Callable[[Any, str, Sequence[int]], None] | None = None
    file_args: tuple[str, ...] = ()  # These args name files, as a source's `files` does.
    # It gets the files of one of those, the cache and the run. The function is called with the
    # result in place of that arg.
    open_files: Callable[[Any, Any, str], object] | None = None


def is_function(format_name: str) -> bool:
    """Return whether a `format` is the user's "module:function"."""
    return ":" in format_name


def format_named(name: str) -> Format:
    return Format((), is_linear=True) if is_function(name) else FORMATS[name]


def format_module(name: str) -> ModuleType:
    return _module("formats.function" if is_function(name) else f"formats.{name}")


def built_in_transform(call: str) -> BuiltInTransform | None:
    """Return None for a function of the user's."""
    return _module(TRANSFORMS[call]).TRANSFORM if call in TRANSFORMS else None


def lazy_type(name: str | None) -> Any:
    """Return the subclass of LazyField for a field's `type`, or None if that is not lazy."""
    return _module(LAZY_TYPES[name]).FIELD if name in LAZY_TYPES else None


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"seqfeed_service.{name}")
