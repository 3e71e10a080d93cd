"""Fingerprints of what a stream depends on, in groups that a resume treats differently.

They are compared with those in users' checkpoints. So they leave out keys at their default, which
lets a later version add keys; and paths, which lets a job move.
"""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from seqfeed_service.job.built_ins import Stage
from seqfeed_service.job.schema import TIME_KEYS, Job
from seqfeed_service.job.settings import StreamSettings
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.plan.window_plan import Fingerprints, SourceFingerprints
from seqfeed_service.prepare.catalog import Catalog, SourceFacts
from seqfeed_service.util.hashing import fingerprint_of

_SHORT_BYTES = 6
_OUTPUT_KEYS = {"pad", "dtype"}
# The catalog's recipe stands for these, so neither a path nor `offset = false` changes them.
_RECIPE_KEYS = {"tokenizer", "vocabulary", "template", "root", *TIME_KEYS}


def make_fingerprints(
    job: Job, configs: Sequence[SourceConfig], catalog: Catalog, settings: StreamSettings
) -> Fingerprints:
    sources = [source_fingerprints(each, catalog.sources[each.name], settings) for each in configs]
    phases = [_keys_set(phase) for phase in job.phase]
    shares = [_keys_set(source, include={"weight", "repeat"}) for source in job.sources.values()]
    epochs = _keys_set(job, include={"epoch_size", "partition_epoch", "evaluate", "laplace_bin"})
    outputs = [
        [
            config.collate,
            _calls(config, "row"),
            [_keys_set(f, include=_OUTPUT_KEYS) for f in config.stated_fields.values()],
        ]
        for config in configs
    ]
    return Fingerprints(
        sources=sources,
        mix=_short_fingerprint(settings.order, shares, _keys_set(job.mix), epochs, *phases),
        batch=_short_fingerprint(
            job.batch.window, _keys_set(settings.batch, exclude={"per_step"}), outputs
        ),
    )


def source_fingerprints(
    config: SourceConfig, facts: SourceFacts, settings: StreamSettings
) -> SourceFingerprints:
    job = config.job
    draw = settings.draw(job, config.name)
    seed = job.seed if draw == "shuffle" else None
    series = _short_fingerprint(facts.selection, draw, seed)
    if facts.streaming:  # A first half says in which order its blocks come.
        interleave = config.source.interleave if draw == "shuffle" else None
        series = _short_fingerprint(facts.streaming.blocks, draw, seed, interleave) + series
    fields = [
        _keys_set(f, exclude=_RECIPE_KEYS | _OUTPUT_KEYS) for f in config.stated_fields.values()
    ]
    tables = (config.concat, config.chunk, config.pack)
    stages = [_keys_set(table, exclude={"sources", "groups"}) for table in tables]
    rows = _short_fingerprint(
        job.seed, facts.recipe, facts.tokens, fields, stages, _calls(config, "example")
    )
    return SourceFingerprints(config.name, facts.data[:8], series, rows, facts.kept)


def has_same_order(old: SourceFingerprints, new: SourceFingerprints) -> bool:
    """Tell whether a streaming source has the same cycles, whatever is kept of them."""
    return old.series[:_SHORT_BYTES] == new.series[:_SHORT_BYTES]


def _calls(config: SourceConfig, stage: Stage) -> list[object]:
    listed = config.transforms(stage)
    return [(n, t.call, t.args, *(t.phases or ()), *[True] * t.batched) for n, t in listed]


def _keys_set(table: BaseModel | None, **which: Any) -> object:
    return table and table.model_dump(exclude_defaults=True, **which)


def _short_fingerprint(*parts: object) -> bytes:
    return fingerprint_of(_canonical(parts), size=_SHORT_BYTES)


def _canonical(value: object) -> object:
    """Sort the keys of every table, since their order means nothing."""
    if isinstance(value, dict):
        return sorted((key, _canonical(each)) for key, each in value.items())
    return [_canonical(each) for each in value] if isinstance(value, list | tuple) else value
