"""A job opened in this process: the very stream that a trainer gets, and what is known of it."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from seqfeed import codec
from seqfeed.batch import Batch
from seqfeed.loader import Loader
from seqfeed.protocol import Delivery, Seat
from seqfeed_service.fields.alignment import linked_fields
from seqfeed_service.fields.coder import Coder
from seqfeed_service.launch.in_process import InProcessFeed
from seqfeed_service.looking.output import one_line


class _WatchedFeed(InProcessFeed):
    """Notes what the first epoch's windows drop and crop, also those that give no batch."""

    @cached_property
    def losses(self) -> dict[bytes, list[Any]]:
        return {}

    def next(self, after: Delivery | None) -> Delivery:
        delivery = super().next(after)
        if delivery.epoch == 0:
            self.losses[delivery.window] = codec.decode(delivery.payload)["losses"]
        return delivery


class View:
    def __init__(self, feed: _WatchedFeed, loader: Loader, order: str | None) -> None:
        self.loader = loader
        self.losses = feed.losses
        self.site = feed.workshop.site
        self.stream = feed.workshop.builder(order, feed.per_step).stream
        self._fields = {source.scope.name: source.fields for source in self.site.sources}
        self._coders: dict[tuple[str, str], Coder] = {}

    def coder(self, source: str, field: str) -> Coder:
        if (source, field) not in self._coders:
            self._coders[source, field] = self._fields[source].coder(field)
        return self._coders[source, field]

    def linked_coders(self, source: str) -> list[Coder]:
        """Of the two fields that a word alignment links."""
        return [self.coder(source, name) for name in linked_fields(self._fields[source].coders)]

    def is_padded(self, batch: Batch, field: str) -> bool:
        """Whether `batch.lengths` describes the field. A collate function makes what it likes."""
        source = next(each for each in batch.sources if each)
        return field in batch.lengths and field in batch and not self._fields[source].scope.collate

    def cells(self, batch: Batch, field: str) -> list[Any] | None:
        """Each row's value without its padding, or None if the field is not one value a row."""
        values = batch[field]
        if self.is_padded(batch, field):
            lengths = batch.lengths[field].tolist()
            return [row[:length] for row, length in zip(values, lengths, strict=True)]
        has_rows = isinstance(values, list) or (isinstance(values, np.ndarray) and values.ndim)
        return list(values) if has_rows and len(values) == batch.size else None


@contextmanager
def open_view(
    job: Path, cache: Path | None, order: str | None, per_step: int | None
) -> Iterator[View]:
    """Meanwhile, warnings and what the user's functions print go to standard error."""
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = _show_warning
        feed = _WatchedFeed(job, cache, Seat(None, 0, 1, per_step, order))
        with Loader(feed, 0, 1) as loader:
            loader._warn_of_job()
            yield View(feed, loader, order)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"seqfeed: {one_line(str(message))}", file=sys.stderr)
