"""Tells a built-in transform whether its field holds samples or features, and at what rate."""

from collections.abc import Iterator

from seqfeed.errors import JobError
from seqfeed_service.job.built_ins import TRANSFORMS
from seqfeed_service.job.schema import Job
from seqfeed_service.job.source_config import SourceConfig, source_configs
from seqfeed_service.util.messages import hint


def holds_samples(job: Job, number: int) -> Iterator[tuple[bool, bool]]:
    """Look at `args["field"]` of a row transform, in each source that the transform runs on.

    It yields whether the field holds samples as far as the built-ins go, and whether a function of
    the user's runs earlier, and so may have made something else of it.
    """
    name = job.transform[number].args["field"]
    for config in source_configs(job):
        transforms = dict(config.transforms("row"))
        if number not in transforms:
            continue
        if job.fields and name not in job.fields:
            raise JobError(
                f"transform[{number}].args.field: {name!r} is no field; {hint(name, job.fields)}"
            )
        earlier = [each for index, each in transforms.items() if index < number]
        calls = {each.call for each in earlier if each.args.get("field") == name}
        is_changed = any(call in TRANSFORMS and call != "mix_noise" for call in calls)
        is_audio = name in config.fields and config.fields[name].type == "audio"
        has_own = any(each.call not in TRANSFORMS for each in earlier)
        yield is_audio and not is_changed, has_own or bool(config.transforms("example"))


def check_samples(job: Job, number: int) -> None:
    if not all(has_samples for has_samples, _ in holds_samples(job, number)):
        raise JobError(
            f"transform[{number}].args.field: {job.transform[number].call} needs samples, in a "
            'field of type = "audio" that has not yet been made into features'
        )


def check_one_rate(config: SourceConfig, name: str, rate: int | None) -> None:
    """Refuse a field whose clips differ in rate, or may, since a streaming source shows a few."""
    if rate is None or (config.source.streaming and not config.fields[name].sample_rate):
        raise JobError(
            f"the transforms on {name!r} need audio of one rate, which source {config.name!r} is "
            f"not known to have; set fields.{name}.sample_rate"
        )


def real_frames_key(field: str) -> str:
    """Return the key under which a row whose features are padded says how many frames are real."""
    return f"{field}.real_frames"
