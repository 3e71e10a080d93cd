"""Turns a job file on disk into a checked Job whose paths are absolute.

A file may extend another, its base. Each file's paths are made absolute from its own folder. The
base then loses what the child leaves no sense in, and the two are merged table by table. Only the
merged result is held against the schema, so until then any value may have a wrong type.
"""

import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from seqfeed.errors import JobError
from seqfeed_service.files.remote import is_url
from seqfeed_service.job.batch_seconds import TIMED_TYPES, with_seconds_as_tokens
from seqfeed_service.job.chat import LOSS_MASK, PLAIN
from seqfeed_service.job.checks import check_job
from seqfeed_service.job.explain import explain
from seqfeed_service.job.file_args import file_args_of
from seqfeed_service.job.schema import SECONDS_KEYS, Field, Job, is_tokenizer_file, means
from seqfeed_service.job.settings import BY_LENGTH
from seqfeed_service.job.source_config import source_configs
from seqfeed_service.util.messages import hint

Raw = dict[str, Any]
JOB_BYTES_MAX = 16 << 20
_PROBLEMS_SHOWN = 5

# Where a job file holds paths. A star stands for every entry of a table or list.
_PATHS = [
    "fields.*.tokenizer",
    "sources.*.fields.*.tokenizer",
    "fields.*.vocabulary",
    "sources.*.fields.*.vocabulary",
    "fields.*.template",
    "sources.*.fields.*.template",
    "fields.*.root",
    "sources.*.fields.*.root",
    "sources.*.files",
    "sources.*.keep_keys",
    "sources.*.drop_keys",
    "sources.*.exclude",
    "sources.*.join.*.files",
    "prepare.*.depends_on",
    "concat.groups",
]
# Where a job file names fields, in a way that still makes sense with one of them left out.
_FIELD_NAMES = [
    "fields",
    "sources.*.fields",
    "sort_by",
    "mix.by",
    "batch.max_tokens",
    "batch.max_unpadded_tokens",
    "batch.shapes",
    "phase.*.batch.max_tokens",
    "transform.*.args.fields",
    *(f"concat.{key}" for key in ("fields", "max_length", "same")),
    "chunk.copy",
]
# What is said of a job's sources, and makes no sense for others.
_OF_SOURCES = ["sources", "mix", "phase", "epoch_size", "partition_epoch"]
# A training job's ways of seeing an example more or less than once.
_NOT_FOR_EVALUATION = [
    "epoch_size",
    "partition_epoch",
    "batch.drop_last",
    "pack.full_steps",
    "phase",
    "sources.*.weight",
    "sources.*.repeat",
    *(f"mix.{key}" for key in ("sizes", "temperature", "by", "schedule")),
]


def load_job(path: Path) -> tuple[Job, list[str]]:
    """Return the job, and the folders of its job files, where its functions' modules may lie."""
    raw, folders = _read_chain(Path(os.path.abspath(path.expanduser())), ())
    try:
        job = Job.model_validate(raw)
        check_job(job)
    except ValidationError as invalid:
        # A misspelt key is also a missing one, and the first says more.
        problems = sorted(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
        text = "\n".join(f"{path}: {explain(each)}" for each in problems[:_PROBLEMS_SHOWN])
        raise JobError(text) from None
    except JobError as refusal:
        raise JobError(f"{path}: {refusal}") from None
    return _with_loss_masks(with_seconds_as_tokens(job)), folders


def _with_loss_masks(job: Job) -> Job:
    """Give each chat field a follower, so that crop, concat, chunk and pack keep its mask too."""
    configs = source_configs(job)
    chats = [name for name in job.fields if any(each.field(name).chat for each in configs)]
    masks = {name + LOSS_MASK: Field(follows=name, output=False) for name in chats}
    return job.model_copy(update={"fields": job.fields | masks}) if masks else job


def _read_chain(path: Path, children: tuple[Path, ...]) -> tuple[Raw, list[str]]:
    if path.resolve() in children:
        raise JobError(f"{path} extends itself, by way of {children[-1]}")
    raw = _read(path)
    for table, key in _find_keys(raw, _PATHS):
        if (key, table[key]) != ("template", PLAIN):
            table[key] = _absolute(table[key], path.parent, is_tokenizer=key == "tokenizer")
    for table, key in _find_keys(raw, ["transform.*.args"]):
        for name in file_args_of(table.get("call"), table[key]):
            table[key][name] = _absolute(table[key][name], path.parent)
    parent = raw.pop("extends", None)
    fields = raw.get("fields")
    removed = [n for n, f in fields.items() if f is False] if isinstance(fields, dict) else []
    if parent is None:
        _remove_fields(path, removed, {}, raw)
        return raw, [str(path.parent)]
    if not isinstance(parent, str):
        raise JobError(f"{path}: extends should be the path of one job file")
    base, folders = _read_chain(Path(_absolute(parent, path.parent)), (*children, path.resolve()))
    _remove_fields(path, removed, base, raw)
    if removed and not (base.get("fields") or raw["fields"]):
        raise JobError(f"{path}: fields.{removed[0]} = false removes the last field; keep one")
    _disinherit(base, raw)
    return _merged(base, raw), [str(path.parent), *folders]


def _remove_fields(path: Path, names: list[str], base: Raw, child: Raw) -> None:
    """Carry out `fields.NAME = false`. The base's other keys stop naming the field, too."""
    for name in names:
        inherited = base["fields"] if isinstance(base.get("fields"), dict) else {}
        if name not in inherited:
            raise JobError(
                f"{path}: fields.{name} = false removes an inherited field, but there is no such; "
                f"{hint(name, inherited) if inherited else 'leave it out'}"
            )
        del child["fields"][name]
        for table, key in _find_keys(base, _FIELD_NAMES):
            named = table[key]
            if isinstance(named, dict) and name in named:
                del named[name]
            elif isinstance(named, list) and name in named:
                named.remove(name)
            elif named != name:
                continue
            if not named or named == name:
                del table[key]


def _disinherit(base: Raw, child: Raw) -> None:
    """Take from the base what the child's own keys leave no sense in."""
    evaluates = child.get("evaluate") is True
    dropped = _OF_SOURCES.copy() if "sources" in child else []
    dropped += _NOT_FOR_EVALUATION if evaluates else []
    if evaluates or child.get("order") in BY_LENGTH:
        dropped += ["batch.sort", "batch.shuffle"]
    for table, key in _find_keys(base, dropped):
        del table[key]
    _drop_limit_in_other_unit(base, child)
    _drop_field_limits_in_other_unit(base, child)
    if "phase" in dropped and "phase" not in child and isinstance(base.get("transform"), list):
        listed = base["transform"]  # One that runs only in some phases goes with them.
        base["transform"] = [t for t in listed if not (isinstance(t, dict) and "phases" in t)]
    if evaluates:
        for table, key in _find_keys(base, ["fields.*.too_long", "sources.*.fields.*.too_long"]):
            if table[key] == "drop":
                del table[key]
    if isinstance(sources := child.get("sources"), dict):
        for key in base.keys() & {"prepare", "transform", "concat", "chunk", "pack"}:
            if isinstance(base[key], list):
                base[key] = [each for each in base[key] if _narrow(each, sources)]
            elif not _narrow(base[key], sources):
                del base[key]


def _drop_limit_in_other_unit(base: Raw, child: Raw) -> None:
    """Let the child's `max_seconds` replace the base's `max_tokens` on a field, and the reverse."""
    inherited, own = base.get("batch"), child.get("batch", {})
    fields = _merged(base, child).get("fields")
    if not (isinstance(inherited, dict) and isinstance(own, dict) and isinstance(fields, dict)):
        return
    timed = {n for n, f in fields.items() if isinstance(f, dict) and f.get("type") in TIMED_TYPES}
    tokens = own.get("max_tokens", {})
    if not (timed and isinstance(tokens, dict)) or timed & tokens.keys():
        inherited.pop("max_seconds", None)
    if "max_seconds" in own:
        tokens = inherited.pop("max_tokens", None)
        if isinstance(tokens, dict) and tokens.keys() - timed:
            inherited["max_tokens"] = {n: each for n, each in tokens.items() if n not in timed}


def _drop_field_limits_in_other_unit(base: Raw, child: Raw) -> None:
    """Let a field's `max_seconds` in the child replace its `max_length` in the base, and so on."""
    inherited, own = base.get("fields"), child.get("fields")
    if not (isinstance(inherited, dict) and isinstance(own, dict)):
        return
    for name in inherited.keys() & own.keys():
        if isinstance(inherited[name], dict) and isinstance(own[name], dict):
            given = {
                key for pair in SECONDS_KEYS.items() if own[name].keys() & pair for key in pair
            }
            inherited[name] = {k: each for k, each in inherited[name].items() if k not in given}


def _narrow(stage: Any, sources: Raw) -> bool:
    """Keep a stage to the sources that are left. Return False if it covers none of them."""
    patterns = stage.get("sources") if isinstance(stage, dict) else None
    if not isinstance(patterns, str | list):
        return True
    listed = [patterns] if isinstance(patterns, str) else patterns
    stage["sources"] = [p for p in listed if any(means(name, str(p)) for name in sources)]
    return bool(stage["sources"])


def _read(path: Path) -> Raw:
    try:
        with path.open("rb") as file:
            content = file.read(JOB_BYTES_MAX + 1)
        if len(content) > JOB_BYTES_MAX:
            raise JobError(f"{path} is over {JOB_BYTES_MAX >> 20} MiB, too large for a job file")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as fault:
        raise JobError(f"cannot read the job file {path}: {fault.strerror}") from None
    except UnicodeDecodeError:
        raise JobError(f"{path} is not UTF-8 text; a job file is TOML, saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as fault:
        raise JobError(f"{path} is not valid TOML: {fault}") from None


def _find_keys(raw: Raw, patterns: list[str]) -> Iterator[tuple[Raw, str]]:
    """Yield each table and key that the patterns name. A wrong type is left to the schema."""
    for pattern in patterns:
        *steps, key = pattern.split(".")
        found: list[Any] = [raw]
        for step in steps:
            if step == "*":
                groups = [each.values() if isinstance(each, dict) else each for each in found]
                found = [entry for group in groups for entry in group]
            else:
                found = [each.get(step) for each in found if isinstance(each, dict)]
            found = [each for each in found if isinstance(each, dict | list)]
        yield from [(table, key) for table in found if isinstance(table, dict) and key in table]


def _absolute(value: Any, folder: Path, *, is_tokenizer: bool = False) -> Any:
    if isinstance(value, dict):
        return {key: _absolute(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [_absolute(each, folder) for each in value]
    if not isinstance(value, str) or not value or is_url(value):
        return value
    if is_tokenizer and not is_tokenizer_file(value):
        return value
    return str(folder / os.path.expanduser(value))


def _merged(base: Raw, override: Raw) -> Raw:
    merged = dict(base)
    for key, value in override.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_tables else value
    return merged
