"""Tells a built-in transform whether its field holds samples or features, and at what rate."""

from collections.abc import Iterator, Sequence

from seqfeed.errors import JobError
from seqfeed_service.job.built_ins import TRANSFORMS, built_in_transform
from seqfeed_service.job.schema import Job
from seqfeed_service.job.source_config import SourceConfig, configs_running
from seqfeed_service.util.messages import hint


def holds_samples(job: Job, number: int) -> Iterator[tuple[bool, bool]]:
    """Look at `args["field"]` of a row transform, in each source that the transform runs on.

    It yields whether the field holds samples as far as the built-ins go, and whether a function of
    the user's runs earlier, and so may have made something else of it.
    """
    name = job.transform[number].args["field"]
    for config in configs_running(job, number):
        if job.fields and name not in job.fields:
            raise JobError(
                f"transform[{number}].args.field: {name!r} is no field; {hint(name, job.fields)}"
            )
        earlier = [each for index, each in config.transforms("row") if index < number]
        on_it = [built_in_transform(t.call) for t in earlier if t.args.get("field") == name]
        is_changed = any(built_in and not built_in.keeps_samples for built_in in on_it)
        is_audio = name in config.fields and config.fields[name].type == "audio"
        has_own = any(each.call not in TRANSFORMS for _, each in config.transforms("example"))
        yield is_audio and not is_changed, has_own or config.has_own_function_before(number)


def check_samples(job: Job, number: int) -> None:
    if not all(has_samples for has_samples, _ in holds_samples(job, number)):
        raise JobError(
            f"transform[{number}].args.field: {job.transform[number].call} needs samples, in a "
            'field of type = "audio" that has not yet been made into features'
        )


def check_one_rate(config: SourceConfig, name: str, rates: Sequence[int]) -> None:
    if len(rates) != 1:
        raise JobError(
            f"built-in transforms, concat and pack need audio of one rate, but in source "
            f"{config.name!r} {name!r} has {list(rates) or 'no known rate'}; set "
            f"fields.{name}.sample_rate"
        )


def check_certain_rate(config: SourceConfig, name: str, rates: Sequence[int]) -> None:
    """Also refuse clips that only may differ in rate, since a streaming source shows a few."""
    check_one_rate(config, name, rates)
    if config.source.streaming and not config.fields[name].sample_rate:
        raise JobError(
            f"the transforms on {name!r} need audio of one rate, which source {config.name!r} is "
            f"not known to have; set fields.{name}.sample_rate"
        )


def real_frames_key(field: str) -> str:
    """Return the key under which a row whose features are padded says how many frames are real."""
    return f"{field}.real_frames"
