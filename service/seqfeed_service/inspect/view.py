"""A job opened in this process: the very stream that a trainer gets, and what is known of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from seqfeed.batch import IGNORED, Batch
from seqfeed.bundle import Bundle
from seqfeed.errors import Error
from seqfeed.loader import Loader
from seqfeed.net.protocol import Delivery, ReaderSpec
from seqfeed_service.inspect.cells import JobFields
from seqfeed_service.inspect.output import messages_to_standard_error
from seqfeed_service.job.resolve import ResolvedJob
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


class View(JobFields):
    def __init__(self, feed: _WatchedFeed, loader: Loader, order: str | None) -> None:
        self.loader = loader
        self.drops = feed.drops
        assert feed.executor.prepared
        self.prepared = feed.executor.prepared
        self.stream = feed.executor.builder(order, feed.per_step).stream
        super().__init__([source.fields for source in self.prepared.sources])

    @property
    def drawn(self) -> int:
        """How many examples the windows of the first epoch have drawn so far."""
        return sum(
            each.size for plan in self.drops for each in WindowPlan.unpack(plan).window.ranges
        )

    def locate(self, source: str, example: int) -> str:
        """Name an example's file and record. A job that is in the cache may have lost its files."""
        try:
            return self.prepared.dataset.by_name[source].locate(example)
        except (Error, OSError) as fault:
            return f"a file that cannot be read now ({fault})"

    def trained(self, batch: Batch, field: str) -> Mask | None:
        """Return which of a chat field's items are trained, or None for any other field."""
        is_chat = field in self.prepared.loss_masks.values() and self.is_padded(batch, field)
        return batch.labels(field) != IGNORED if is_chat else None


@contextmanager
def open_view(
    job: ResolvedJob, cache: Path | None, order: str | None, per_step: int | None
) -> Iterator[View]:
    with messages_to_standard_error():
        feed = _WatchedFeed(job, cache, ReaderSpec(None, 0, 1, per_step, order))
        with Loader(feed, 0, 1) as loader:
            loader._warn_of_job()
            yield View(feed, loader, order)
