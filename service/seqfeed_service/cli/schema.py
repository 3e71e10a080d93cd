"""`seqfeed schema`."""

import json

from seqfeed_service.inspect.output import standard_output


def schema() -> None:
    """Print the job file's JSON Schema, with which an editor completes and checks a job file."""
    from seqfeed_service.job.json_schema import json_schema

    with standard_output() as write:
        write(json.dumps(json_schema(), indent=2) + "\n")
