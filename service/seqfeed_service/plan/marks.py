"""Digests of what a stream depends on, in groups that a resume treats differently.

They are compared with those in users' checkpoints. So they leave out keys at their default, which
lets a later version add keys; and paths, which lets a job move.
"""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from seqfeed_service.basics.keyed import digest
from seqfeed_service.job.schema import Job
from seqfeed_service.job.scope import Scope
from seqfeed_service.job.settings import Settings
from seqfeed_service.plan.position import Marks, SourceMarks
from seqfeed_service.store.catalog import Catalog

_MARK_BYTES = 6
_OUTPUT_KEYS = {"pad", "dtype"}
# The catalog's recipe stands for these, so neither a path nor `offset = false` changes a mark.
_RECIPE_KEYS = {"tokenizer", "offset", "duration", "end"}


def make_marks(job: Job, scopes: Sequence[Scope], catalog: Catalog, settings: Settings) -> Marks:
    sources = []
    for scope in scopes:
        facts = catalog.sources[scope.name]
        draw = settings.draw(job, scope.name)
        series = _mark(facts.selection, draw, job.seed if draw == "shuffle" else None)
        fields = [_set(f, exclude=_RECIPE_KEYS | _OUTPUT_KEYS) for f in scope.fields.values()]
        stages = [
            _set(t, exclude={"sources", "groups"}) for t in (scope.concat, scope.chunk, scope.pack)
        ]
        rows = _mark(job.seed, facts.recipe, facts.tokens, fields, stages, _calls(scope, "example"))
        sources.append(SourceMarks(scope.name, facts.data[:8], series, rows, facts.kept))
    shares = [_set(source, include={"weight", "repeat"}) for source in job.sources.values()]
    epochs = _set(job, include={"epoch_size", "partition_epoch", "evaluate", "laplace_bin"})
    outputs = [
        [
            scope.collate,
            _calls(scope, "row"),
            [_set(f, include=_OUTPUT_KEYS) for f in scope.fields.values()],
        ]
        for scope in scopes
    ]
    return Marks(
        sources=sources,
        mix=_mark(settings.order, shares, _set(job.mix), epochs),
        batch=_mark(job.batch.window, _set(settings.rules, exclude={"per_step"}), outputs),
    )


def _calls(scope: Scope, stage: str) -> list[object]:
    return [(number, each.call, each.args) for number, each in scope.transforms(stage)]


def _set(table: BaseModel | None, **which: Any) -> object:
    return table and table.model_dump(exclude_defaults=True, **which)


def _mark(*parts: object) -> bytes:
    return digest(_canonical(parts), size=_MARK_BYTES)


def _canonical(value: object) -> object:
    """The order of a table's keys means nothing."""
    if isinstance(value, dict):
        return sorted((key, _canonical(each)) for key, each in value.items())
    return [_canonical(each) for each in value] if isinstance(value, list | tuple) else value
