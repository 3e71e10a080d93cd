"""A job opened in this process: the very stream that a trainer gets, and what is known of it."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from seqfeed.batch import IGNORED, Batch
from seqfeed.bundle import Bundle
from seqfeed.errors import Error
from seqfeed.loader import Loader
from seqfeed.net.protocol import Delivery, ReaderSpec
from seqfeed_service.fields.alignment import linked_fields
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.inspect.output import one_line
from seqfeed_service.launch.in_process import InProcessFeed
from seqfeed_service.plan.window_plan import WindowPlan
from seqfeed_service.util.arrays import Mask


class _WatchedFeed(InProcessFeed):
    """Notes what the first epoch's windows drop and crop, also those that give no batch."""

    @cached_property
    def drops(self) -> dict[bytes, Sequence[tuple[str, str, str, int]]]:
        return {}

    def next(self, after: Delivery | None) -> Delivery:
        delivery = super().next(after)
        if delivery.epoch == 0:
            self.drops[delivery.plan] = Bundle.decode(delivery.payload).report.drops
        return delivery


class View:
    def __init__(self, feed: _WatchedFeed, loader: Loader, order: str | None) -> None:
        self.loader = loader
        self.drops = feed.drops
        assert feed.executor.prepared
        self.prepared = feed.executor.prepared
        self.stream = feed.executor.builder(order, feed.per_step).stream
        self._fields = {source.config.name: source.fields for source in self.prepared.sources}
        self._encoders: dict[tuple[str, str], FieldEncoder] = {}

    @property
    def drawn(self) -> int:
        """How many examples the windows of the first epoch have drawn so far."""
        return sum(
            each.size for plan in self.drops for each in WindowPlan.unpack(plan).window.ranges
        )

    def encoder(self, source: str, field: str) -> FieldEncoder:
        if (source, field) not in self._encoders:
            self._encoders[source, field] = self._fields[source].encoder(field)
        return self._encoders[source, field]

    def locate(self, source: str, example: int) -> str:
        """Name an example's file and record. A job that is in the cache may have lost its files."""
        try:
            return self.prepared.dataset.by_name[source].locate(example)
        except (Error, OSError) as fault:
            return f"a file that cannot be read now ({fault})"

    def linked_encoders(self, source: str) -> list[FieldEncoder]:
        """Return the encoders of the two fields that a word alignment links."""
        return [self.encoder(source, name) for name in linked_fields(self._fields[source].encoders)]

    def is_padded(self, batch: Batch, field: str) -> bool:
        """Tell whether `batch.lengths` describes the field.

        A collate function may make anything.
        """
        source = next(each for each in batch.sources if each)
        return field in batch.lengths and field in batch and not self._fields[source].config.collate

    def trained(self, batch: Batch, field: str) -> Mask | None:
        """Return which of a chat field's items are trained, or None for any other field."""
        is_chat = field in self.prepared.loss_masks.values() and self.is_padded(batch, field)
        return batch.labels(field) != IGNORED if is_chat else None

    def cells(self, batch: Batch, field: str) -> list[Any] | None:
        """Return each row's value without padding, or None if the field has not one a row."""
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
    """Open a job. Meanwhile, warnings and what the user's functions print go to standard error."""
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = _show_warning
        feed = _WatchedFeed(job, cache, ReaderSpec(None, 0, 1, per_step, order))
        with Loader(feed, 0, 1) as loader:
            loader._warn_of_job()
            yield View(feed, loader, order)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"seqfeed: {one_line(str(message))}", file=sys.stderr)
