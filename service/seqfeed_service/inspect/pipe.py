"""`seqfeed cat`: opens a job, writes its batches, and keeps the position for a later run."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from seqfeed.api import PREFETCH_BYTES, TIMEOUT_S
from seqfeed.errors import Error
from seqfeed.feed import Feed, RemoteFeed
from seqfeed.loader import Loader
from seqfeed.net.protocol import ReaderSpec
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.inspect.cells import JobFields
from seqfeed_service.inspect.output import messages_to_standard_error
from seqfeed_service.inspect.tsv import TsvWriter
from seqfeed_service.job.raw_text import with_raw_text
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.source_config import source_configs
from seqfeed_service.launch.in_process import InProcessFeed
from seqfeed_service.launch.local import LocalService
from seqfeed_service.util.retries import with_retries

_SAVE_EVERY_S = 1.0
_STANDARD_ERROR = 2


@contextmanager
def open_job(
    resolved: ResolvedJob,
    cache: Path | None,
    spec: ReaderSpec,
    workers: int | None,
    raw: Sequence[str] | None,
) -> Iterator[tuple[Loader, JobFields]]:
    """Unless `raw` is None, the batches also carry the text of those fields, or of all."""
    if raw is not None:
        resolved = replace(resolved, job=with_raw_text(resolved.job, raw))
    with messages_to_standard_error():
        if workers:
            # What functions print must not get into the TSV.
            service = LocalService(resolved, workers, cache, stdout=_STANDARD_ERROR)
            feed: Feed = RemoteFeed(service.address, spec, TIMEOUT_S, PREFETCH_BYTES, service, None)
        else:
            feed = InProcessFeed(resolved, cache, spec)
        with Loader(feed, 0, 1) as loader:
            loader._warn_of_job()
            yield loader, with_retries(lambda: _fields_of(resolved, feed))


def _fields_of(resolved: ResolvedJob, feed: Feed) -> JobFields:
    if isinstance(feed, InProcessFeed) and feed.executor.prepared:
        return JobFields(source.fields for source in feed.executor.prepared.sources)
    return JobFields(
        SourceFields(config, has_documents=resolved.has_documents(config.name))
        for config in source_configs(resolved.job)
    )


class StateFile:
    """The file of `--save-state`. It never counts a batch that was not wholly written."""

    def __init__(self, path: Path, loader: Loader) -> None:
        self._path = path
        self._loader = loader
        self._written = loader._state
        self.save()  # A folder that cannot be written to shows before any line does.

    def note_written(self) -> None:
        self._written = self._loader._state
        if time.monotonic() > self._due_s:
            self.save()

    def save(self) -> None:
        draft = self._path.with_name(f"{self._path.name}.new")
        try:
            with draft.open("w") as file:
                json.dump(self._written.saved(), file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        except OSError as fault:
            raise Error(f"cannot save the state to {self._path}: {fault.strerror}") from None
        self._due_s = time.monotonic() + _SAVE_EVERY_S


@contextmanager
def saving_state(path: Path | None, loader: Loader) -> Iterator[Callable[[], None]]:
    """Give the function to call after each write. However the block ends, the state is saved."""
    if path is None:
        yield lambda: None
        return
    file = StateFile(path, loader)
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, _exit)
    try:
        yield file.note_written
    finally:
        file.save()
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def write_batches(
    loader: Loader,
    writer: TsvWriter,
    write: Callable[[str], None],
    note_written: Callable[[], None],
    stop_epoch: int | None,
    header: bool,
) -> None:
    while not loader.finished and (stop_epoch is None or loader.epoch < stop_epoch):
        for batch in loader:
            write((writer.header(batch) if header else "") + writer.lines(batch))
            header = False
            note_written()
        note_written()


def _exit(number: int, _: object) -> NoReturn:
    sys.exit(128 + number)
