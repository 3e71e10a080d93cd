"""Holds the job against what the data turned out to be, and settles each field's type."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from seqfeed.errors import JobError
from seqfeed_service.fields.columns import KEY, Shape, Unfit
from seqfeed_service.fields.limits import measured
from seqfeed_service.fields.ragged import holds
from seqfeed_service.job.checks import check_field_names
from seqfeed_service.job.messages import listing
from seqfeed_service.job.schema import Job
from seqfeed_service.store.catalog import FieldFacts
from seqfeed_service.store.source import StoredSource


def survey_fields(job: Job, sources: Sequence[StoredSource]) -> dict[str, FieldFacts]:
    sources = [source for source in sources if source.shapes]
    names = list(job.fields) or list({n: None for s in sources for n in s.shapes if n != KEY})
    fields = {name: _settle(job, name, sources) for name in names}
    sequences = [name for name, facts in fields.items() if facts.kind in ("sequence", None)]
    if sources:
        check_field_names(job, fields, sequences)
        _check_needs_sequences(job, fields, sequences)
    for source in sources:
        _check_source(source, fields)
        _settle_rates(source)
    return fields


def default_dtype(shape: Shape) -> str:
    """The same for a column whatever format held it, unless it is of floats."""
    if not shape.dtype or np.dtype(shape.dtype).kind in "iu":
        fits = all(holds(np.dtype(np.int32), each) for each in (shape.low, shape.high))
        small = "int32" if shape.kind == "sequence" and fits else "int64"
        return small if shape.high < 1 << 63 else "uint64"
    return shape.dtype


def check_dtype(name: str, dtype: str, shape: Shape, pads: Sequence[float]) -> None:
    if shape.dtype.startswith("float") and np.dtype(dtype).kind != "f":
        raise JobError(f"field {name!r} holds fractions, which its dtype {dtype} would cut off")
    for value in (shape.low, shape.high, *(pads if shape.kind == "sequence" else ())):
        if not holds(np.dtype(dtype), value):
            raise JobError(
                f"field {name!r} has the value {value}, which does not fit {dtype}; set dtype"
            )


def _settle(job: Job, name: str, sources: Sequence[StoredSource]) -> FieldFacts:
    declared = job.fields[name].dtype if name in job.fields else None
    shapes = [source.shapes[name] for source in sources if name in source.shapes]
    if not shapes:
        return FieldFacts(kind=None, dtype=declared or "")
    try:
        shape = reduce(Shape.merged, shapes)
    except Unfit as fault:
        raise JobError(f"field {name!r} differs between sources: {fault}") from None
    if shape.kind in ("text", "bytes"):
        return FieldFacts(kind=shape.kind, dtype="")
    rule = job.concat.fields.get(name) if job.concat else None
    averaged = rule and rule.scalar == "mean" and not shape.dtype.startswith("float")
    dtype = declared or ("float32" if averaged else default_dtype(shape))
    pads = {source.fields.coder(name).pad for source in sources}
    if len(set(map(str, pads))) > 1 and job.mix.mode == "mix":
        raise JobError(f"the sources' tokenizers pad {name!r} with {listing(pads)}; set one pad")
    check_dtype(name, dtype, shape, list(pads))
    return FieldFacts(kind=shape.kind, dtype=dtype)


def _check_needs_sequences(job: Job, fields: dict[str, FieldFacts], sequences: list[str]) -> None:
    keys = job.batch.given("max_tokens", "max_unpadded_tokens", "fit", "pad_multiple", "shapes")
    if keys and not any(name not in job.fields or job.fields[name].output for name in sequences):
        raise JobError(
            f"batch.{keys[0]} counts tokens, but none of the fields {listing(fields)} has any; "
            "give one a tokenizer, or use max_rows"
        )
    for name, rule in job.concat.fields.items() if job.concat else ():
        kind = fields[name].kind
        fitting = {"sequence": ["strip_last", "multiple_of", "separator"], "number": ["scalar"]}
        allowed = fitting.get(kind or "", ["separator"] + ["scalar"] * (rule.scalar == "first"))
        if kind and (unfit := sorted(rule.model_fields_set - set(allowed))):
            raise JobError(f"concat.fields.{name}.{unfit[0]} does not apply to a field of {kind}")


def _settle_rates(source: StoredSource) -> None:
    scope = source.scope
    for name in scope.audio:
        stored = source.shapes[name].rates if name in source.shapes else ()
        rates = [rate] if (rate := scope.fields[name].sample_rate) else stored
        if len(rates) == 1:
            source.fields.sample_rates[name] = rates[0]
        elif scope.fbank_args(name) or (rates and (scope.concat or scope.pack)):
            raise JobError(
                f"fbank, concat and pack need audio of one rate, but in source {scope.name!r} "
                f"{name!r} has {list(rates) or 'no known rate'}; set fields.{name}.sample_rate"
            )


def _check_source(source: StoredSource, fields: dict[str, FieldFacts]) -> None:
    scope = source.scope
    has_functions = scope.may_add_fields
    if (lacking := [name for name in fields if name not in source.shapes]) and not has_functions:
        raise JobError(
            f"source {scope.name!r} has no column {lacking[0]!r}, only "
            f"{listing(source.shapes.keys() - {KEY})}; declare the fields that all sources have"
        )
    for name, field in scope.fields.items():
        keys = field.given("min_length", "max_length", "pad")
        if keys and fields[name].kind not in ("sequence", None):
            raise JobError(
                f"fields.{name}.{keys[0]} needs a sequence: give it a tokenizer or a type"
            )
    sequences = {name: None for name, facts in fields.items() if facts.kind in ("sequence", None)}
    if scope.source.max_length_ratio and len(measured(scope, sequences)) < 2:
        raise JobError(f"sources.{scope.name}.max_length_ratio needs two sequence fields")
