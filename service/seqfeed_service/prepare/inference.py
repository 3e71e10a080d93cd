"""Checks the job against what the data turned out to be, and settles each field's type."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from seqfeed.errors import JobError
from seqfeed_service.columns.column import EXAMPLE_KEY
from seqfeed_service.columns.ragged import holds
from seqfeed_service.columns.types import ColumnType, Unfit
from seqfeed_service.fields.limits import measured
from seqfeed_service.job.checks import check_field_names
from seqfeed_service.job.schema import Job
from seqfeed_service.prepare.catalog import FieldFacts
from seqfeed_service.prepare.source import Source
from seqfeed_service.util.messages import quoted


def infer_fields(job: Job, sources: Sequence[Source]) -> dict[str, FieldFacts]:
    sources = [source for source in sources if source.types]
    found = dict.fromkeys(name for each in sources for name in each.types if name != EXAMPLE_KEY)
    fields = {name: _settle(job, name, sources) for name in job.fields or found}
    sequences = [name for name, facts in fields.items() if facts.kind in ("sequence", None)]
    if sources:
        check_field_names(job, fields, sequences)
        _check_sequence_keys(job, fields, sequences)
    for source in sources:
        _check_source(source, fields, sequences)
        for name, lazy in source.fields.lazy.items():
            lazy.settle(source.types.get(name))
    return fields


def default_dtype(column_type: ColumnType) -> str:
    """Choose a field's dtype. For whole numbers, it does not depend on the format they came in."""
    if not column_type.dtype or np.dtype(column_type.dtype).kind in "iu":
        fits = all(holds(np.dtype(np.int32), each) for each in (column_type.low, column_type.high))
        small = "int32" if column_type.kind == "sequence" and fits else "int64"
        return small if column_type.high < 1 << 63 else "uint64"
    return column_type.dtype


def check_dtype(name: str, dtype: str, column_type: ColumnType, pads: Sequence[float]) -> None:
    if column_type.dtype.startswith("float") and np.dtype(dtype).kind != "f":
        raise JobError(f"field {name!r} holds fractions, which its dtype {dtype} would cut off")
    used_pads = pads if column_type.kind == "sequence" else ()
    for value in (column_type.low, column_type.high, *used_pads):
        if not holds(np.dtype(dtype), value):
            raise JobError(
                f"field {name!r} has the value {value}, which does not fit {dtype}; set dtype"
            )


def _settle(job: Job, name: str, sources: Sequence[Source]) -> FieldFacts:
    declared = job.fields[name].dtype if name in job.fields else None
    types = [source.types[name] for source in sources if name in source.types]
    if not types:
        return FieldFacts(kind=None, dtype=declared or "")
    try:
        column_type = reduce(ColumnType.merged, types)
    except Unfit as fault:
        raise JobError(f"field {name!r} differs between sources: {fault}") from None
    if column_type.kind in ("text", "bytes"):
        return FieldFacts(kind=column_type.kind, dtype="")
    rule = job.concat.fields.get(name) if job.concat else None
    averaged = rule and rule.scalar == "mean" and not column_type.dtype.startswith("float")
    dtype = declared or ("float32" if averaged else default_dtype(column_type))
    pads = {source.fields.encoder(name).pad for source in sources}
    if len(set(map(str, pads))) > 1 and job.mix.mode == "mix":
        raise JobError(f"the sources' tokenizers pad {name!r} with {quoted(pads)}; set one pad")
    check_dtype(name, dtype, column_type, list(pads))
    return FieldFacts(kind=column_type.kind, dtype=dtype)


def _check_sequence_keys(job: Job, fields: dict[str, FieldFacts], sequences: list[str]) -> None:
    keys = job.batch.given("max_tokens", "max_unpadded_tokens", "fit", "pad_multiple", "shapes")
    if keys and not any(name not in job.fields or job.fields[name].output for name in sequences):
        raise JobError(
            f"batch.{keys[0]} counts tokens, but none of the fields {quoted(fields)} has any; "
            "give one a tokenizer, or use max_rows"
        )
    for name, rule in job.concat.fields.items() if job.concat else ():
        kind = fields[name].kind
        fitting = {"sequence": ["strip_last", "multiple_of", "separator"], "number": ["scalar"]}
        allowed = fitting.get(kind or "", ["separator"] + ["scalar"] * (rule.scalar == "first"))
        if kind and (unfit := sorted(rule.model_fields_set - set(allowed))):
            raise JobError(f"concat.fields.{name}.{unfit[0]} does not apply to a field of {kind}")


def _check_source(source: Source, fields: dict[str, FieldFacts], sequences: list[str]) -> None:
    config = source.config
    has_functions = config.may_add_fields
    # A source of plain text stores no mask, and an online field is its own raw text.
    has = source.types.keys() | config.job.loss_masks | config.online_texts.keys()
    if (lacking := [name for name in fields if name not in has]) and not has_functions:
        raise JobError(
            f"source {config.name!r} has no column {lacking[0]!r}, only "
            f"{quoted(source.types.keys() - {EXAMPLE_KEY})}; declare the fields that all sources "
            "have"
        )
    for name, field in config.fields.items():
        keys = field.given("min_length", "max_length", "pad")
        if keys and name not in sequences:
            raise JobError(
                f"fields.{name}.{keys[0]} needs a sequence: give it a tokenizer or a type"
            )
    if config.source.max_length_ratio and len(measured(config, sequences)) < 2:
        raise JobError(f"sources.{config.name}.max_length_ratio needs two sequence fields")
