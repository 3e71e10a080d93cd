"""The rules for audio fields, and for the built-in transforms that work on them."""

from typing import Annotated

import pydantic

from seqfeed.errors import JobError
from seqfeed_service.job.messages import hint
from seqfeed_service.job.schema import Field, Fraction, Job, Table, Text
from seqfeed_service.job.scope import scopes

_Few = Annotated[int, pydantic.Field(ge=0, le=100_000)]


class _Fbank(Table):
    field: Text
    bins: Annotated[int, pydantic.Field(ge=3, le=1024)] = 80
    snip_edges: bool = True


class _SpecAugment(Table):
    field: Text
    frequency_masks: _Few | None = None
    frequency_width: _Few | None = None
    time_masks: _Few | None = None
    time_width: _Few | None = None
    time_fraction: Fraction | None = None


_ARGS: dict[str, type[_Fbank | _SpecAugment]] = {"fbank": _Fbank, "spec_augment": _SpecAugment}


def check_audio(job: Job) -> None:
    for number, function in enumerate(job.prepare):
        if function.call in _ARGS:
            raise JobError(f"prepare[{number}]: {function.call} is a [[transform]]")
    for number, transform in enumerate(job.transform):
        if table := _ARGS.get(transform.call):
            _check_args(f"transform[{number}].args", table, transform.args)
    for scope in scopes(job):
        for name, field in scope.fields.items():
            _check_field(f"fields.{name}.", field)
        waveforms, may_be_anything = set(scope.audio), bool(scope.transforms("example"))
        for number, transform in scope.transforms("row"):
            if transform.call not in _ARGS:
                may_be_anything = True
                continue
            where, name = f"transform[{number}].args.field", transform.args["field"]
            if job.fields and name not in job.fields:
                raise JobError(f"{where}: {name!r} is no field; {hint(name, job.fields)}")
            if transform.call == "fbank" and name not in waveforms:
                raise JobError(f'{where}: fbank needs samples, in a field of type = "audio"')
            if transform.call == "spec_augment" and name in waveforms and not may_be_anything:
                raise JobError(f"{where}: spec_augment masks features, so put fbank before it")
            waveforms.discard(name)


def _check_args(where: str, table: type[Table], args: dict[str, object]) -> None:
    try:
        table.model_validate(args)
    except pydantic.ValidationError as refusal:
        first = refusal.errors()[0]
        key, why = str(first["loc"][0]), first["msg"].lower()
        if first["type"] == "extra_forbidden":
            why = f"there is no such key; {hint(key, table.model_fields)}"
        raise JobError(f"{where}.{key}: {why}") from None


def _check_field(where: str, field: Field) -> None:
    if field.type != "audio":
        if keys := field.given("sample_rate", "speeds", "offset", "duration", "end"):
            raise JobError(f'{where}{keys[0]} needs type = "audio"')
    elif keys := field.given("bos", "eos", "prefix"):
        raise JobError(f"{where}{keys[0]} does not go with audio")
    elif field.dtype and not field.dtype.startswith("float"):
        raise JobError(f"{where}dtype must be a float, since samples lie in [-1, 1]")
    elif field.duration and field.end:
        raise JobError(f"{where}duration and end both say where a clip ends; set one to false")
    elif field.speeds and field.follows:
        raise JobError(f"{where}speeds belongs on {field.follows!r}, which this field follows")
