"""What a few built-in row transforms need besides their `BuiltInTransform`.

Such a built-in's module has a `RowHooks` that is called HOOKS.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from seqfeed_service.job.built_ins import built_in_transform


class RowHooks(NamedTuple):
    # Once a source is prepared, it gets the source's config, `args["field"]`, and that field's
    # rate or None. It raises a JobError if the transform cannot work at that rate.
    check_rate: Callable[[Any, str, int | None], None] | None = None
    # It gets the files of one of `file_args`, the cache and the run. The function is called with
    # the result in place of that arg.
    open_files: Callable[[Any, Any, str], object] | None = None
    # A transform that pads rows itself says here how many of the items are real, by planned length.
    real_lengths: Callable[[Any], Any] | None = None
    row_bytes_min: int = 0  # It makes about so much of even the shortest row.


def row_hooks(call: str) -> RowHooks:
    built_in = built_in_transform(call)
    module = built_in and sys.modules[built_in.function.__module__]
    return getattr(module, "HOOKS", RowHooks())
