"""Runs the function of a `format = "module:function"`, and says where in a file it failed."""

from collections.abc import Generator, Iterable, Mapping, Sized
from typing import Any, BinaryIO

from seqfeed.errors import DataError, Error
from seqfeed_service.files.compression import Damaged
from seqfeed_service.files.remote import without_query
from seqfeed_service.formats.function import FileContext
from seqfeed_service.job.built_ins import is_function
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.transforms.functions import Raised, UserFunction

_END = object()


class FormatFunction:
    def __init__(self, call: str, folders: list[str], source: str) -> None:
        self.function = UserFunction(call, folders, {})
        self._source = source

    def __call__(self, file: BinaryIO, name: str, path: str) -> Generator[Any]:
        function, path, done = self.function, without_query(path), 0
        try:
            yielded = function(path, file, FileContext(name, self._source))
            if not isinstance(yielded, Iterable) or isinstance(yielded, Mapping | str | bytes):
                kind = type(yielded).__name__
                raise DataError(f"{path}: {function.call} returned a {kind}; yield the records")
            items = iter(yielded)
            while (item := function.next(f"{path}, record {done + 1}", items, _END)) is not _END:
                yield item
                done += len(item) if hasattr(item, "schema") and isinstance(item, Sized) else 1
        except Raised as fault:
            if isinstance(fault.cause, Damaged | Error):  # The file failed, and not the function.
                raise fault.cause from None
            raise DataError(
                f"{path}, record {done + 1}: {fault}\nThe rest of the file cannot be read. To mark "
                "one record as bad and go on, yield the exception instead."
            ) from None


def format_functions(resolved: ResolvedJob, config: SourceConfig) -> dict[str, FormatFunction]:
    """Import the functions that read the source's own files, and those that it joins."""
    calls = dict.fromkeys(each.format or "" for each in (config.source, *config.source.join))
    return {c: FormatFunction(c, resolved.folders, config.name) for c in calls if is_function(c)}
