"""What a job inherits from its base. Files under `extends` and overrides both go through this.

The base loses what the child leaves no sense in, and the two are then merged table by table.
"""

from typing import Any

from seqfeed_service.job.batch_seconds import TIMED_TYPES
from seqfeed_service.job.raw import Raw, find_keys
from seqfeed_service.job.schema import SECONDS_KEYS, means
from seqfeed_service.job.settings import BY_LENGTH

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


def inherit(base: Raw, child: Raw, *, keeps_sources: bool) -> Raw:
    """Return the child with what it inherits. The base is changed on the way."""
    _disinherit(base, child, keeps_sources=keeps_sources)
    return _merged(base, child)


def remove_field(raw: Raw, name: str) -> None:
    """Remove a field. The job's other keys stop naming it, too."""
    for table, key in find_keys(raw, _FIELD_NAMES):
        named = table[key]
        if isinstance(named, dict) and name in named:
            del named[name]
        elif isinstance(named, list) and name in named:
            named.remove(name)
        elif named != name:
            continue
        if not named or named == name:
            del table[key]


def narrow_stages(raw: Raw, sources: Any) -> None:
    """Keep each stage to these sources, and remove one that covers none of them."""
    if not isinstance(sources, dict):
        return
    for key in raw.keys() & {"prepare", "transform", "concat", "chunk", "pack"}:
        if isinstance(raw[key], list):
            raw[key] = [each for each in raw[key] if _narrow(each, sources)]
        elif not _narrow(raw[key], sources):
            del raw[key]


def _disinherit(base: Raw, child: Raw, *, keeps_sources: bool) -> None:
    """Take from the base what the child's own keys leave no sense in."""
    evaluates = child.get("evaluate") is True
    dropped = [] if keeps_sources else _OF_SOURCES.copy()
    dropped += _NOT_FOR_EVALUATION if evaluates else []
    if evaluates or child.get("order") in BY_LENGTH:
        dropped += ["batch.sort", "batch.shuffle"]
    for table, key in find_keys(base, dropped):
        del table[key]
    _drop_limit_in_other_unit(base, child)
    _drop_field_limits_in_other_unit(base, child)
    if "phase" in dropped and "phase" not in child and isinstance(base.get("transform"), list):
        listed = base["transform"]  # One that runs only in some phases goes with them.
        base["transform"] = [t for t in listed if not (isinstance(t, dict) and "phases" in t)]
    if evaluates:
        for table, key in find_keys(base, ["fields.*.too_long", "sources.*.fields.*.too_long"]):
            if table[key] == "drop":
                del table[key]
    if not keeps_sources:
        narrow_stages(base, child.get("sources"))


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


def _merged(base: Raw, override: Raw) -> Raw:
    merged = dict(base)
    for key, value in override.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_tables else value
    return merged
