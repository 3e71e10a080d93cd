"""Tells a built-in transform's check whether its field will hold samples or features."""

from collections.abc import Iterator

from seqfeed.errors import JobError
from seqfeed_service.job.built_ins import TRANSFORMS
from seqfeed_service.job.schema import Job
from seqfeed_service.job.source_config import source_configs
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
        is_changed = any(t.call in TRANSFORMS and t.args.get("field") == name for t in earlier)
        is_audio = name in config.fields and config.fields[name].type == "audio"
        has_own = any(each.call not in TRANSFORMS for each in earlier)
        yield is_audio and not is_changed, has_own or bool(config.transforms("example"))
