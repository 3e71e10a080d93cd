"""The trainer's view of a stream. It holds the position; the service holds none.

An exception may arrive at any point of any call: Ctrl-C, or one that a signal handler raises. Two
rules keep a Loader whole through that.

- All that it knows of its position is one immutable `ReadState`, and a call replaces that in a
  single assignment, once nothing more can fail.
- Asking the feed changes nothing that asking again would miss. Before the feed is moved, the Loader
  forgets where it stands, and it moves it back before it next reads.
"""

import operator
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, NoReturn, Self, TypeVar

from seqfeed.batch import Batch
from seqfeed.bundle import Bundle
from seqfeed.errors import DataError, Error, JobError, Unavailable
from seqfeed.feed import Feed
from seqfeed.net.protocol import Delivery, StepCount
from seqfeed.state import COUNT_MAX, Position, from_state, to_state
from seqfeed.warner import Warner, warn

BatchT = TypeVar("BatchT")


class ReadState(NamedTuple):
    """Where a Loader stands: its position, and what it has at hand from there."""

    start: Position  # This is the position until a batch of `bundle` is handed out.
    step: int
    seek: object  # A token for the last seek. Unless it is the feed's, the feed must move again.
    delivery: Delivery | None = None
    bundle: Bundle | None = None  # What `delivery` holds, unless its epoch is over.
    next_index: int = 0

    def position(self, world_size: int) -> Position:
        delivery, bundle, index = self.delivery, self.bundle, self.next_index
        if delivery is None or bundle is None or index <= delivery.skip:
            return self.start
        seen = int(bundle.seen[index - 1])
        return delivery.position_at(delivery.first + index, world_size, seen)

    def saved(self, world_size: int) -> dict[str, Any]:
        return to_state(self.position(world_size), self.step)


class EpochIterator(Generic[BatchT]):
    """An iterator over the rest of an epoch.

    It is no generator, since an exception would finish one, and that would pass for the epoch's
    end.
    """

    def __init__(self, take: Callable[["EpochIterator[BatchT]"], BatchT]) -> None:
        self._take = take
        self.has_ended = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> BatchT:
        if self.has_ended:
            raise StopIteration
        return self._take(self)

    def close(self) -> None:
        self.has_ended = True


class Loader:
    """One rank's batches, as `seqfeed.connect` or `seqfeed.local` returns them.

    A `for` loop runs to the end of the current epoch. After a `break` or an exception, Ctrl-C
    included, the next loop continues where it stopped. Only one thread may use it at a time, but a
    signal handler may call `state_dict` and `close`. It cannot be copied, pickled or used after a
    fork.

    Attributes:
        rank: The data-parallel rank whose batches it yields.
        world_size: The number of data-parallel ranks.
    """

    def __init__(self, feed: Feed, rank: int, world_size: int) -> None:
        self.rank = rank
        self.world_size = world_size
        self._feed = feed
        self._unusable = ""  # Once it is closed or forked, this is the error that calls raise.
        _loaders.add(self)
        self._rounds_per_step = feed.per_step // world_size
        self._warner = Warner()
        self._finalizer = weakref.finalize(self, feed.close)
        self._feeds_seek: object = object()  # None while it is not known where the feed stands.
        self._state = ReadState(Position(), 0, self._feeds_seek)

    @property
    def epoch(self) -> int:
        """The current epoch, from 0. It advances when a loop runs off the epoch's end."""
        return self._state.start.epoch

    @property
    def per_step(self) -> int:
        """The number of batches in one step, over all ranks."""
        return self._feed.per_step

    def __iter__(self) -> Iterator[Batch]:
        # All state is on the loader, so a state loaded after iter() is honoured.
        return EpochIterator(self._take)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, unless already in it. The count of steps runs on."""
        epoch = operator.index(epoch)
        if not 0 <= epoch < COUNT_MAX:
            raise Error(f"epochs count from 0 to {COUNT_MAX - 1:,}, so there is no epoch {epoch}")
        if epoch != self.epoch:
            self._seek(self._position().at_start_of(epoch))

    def reset(self) -> None:
        """Go back to the start of this epoch."""
        self._seek(self._position().at_start_of(self.epoch))

    def state_dict(self) -> dict[str, Any]:
        """Return the position as plain data, for a checkpoint.

        It counts the batches that were handed out, whatever was prefetched.
        """
        return self._state.saved(self.world_size)

    def load_state_dict(self, state: Mapping[str, Any], allow_changes: bool = False) -> None:
        """Go on where `state` was saved. If it is refused, the loader stays where it was.

        Another world size needs no flag. Other weights, sources or batch settings need
        `allow_changes`, and so does a streamed file that was written again. Other changes of the
        data are always refused.
        """
        self._check_usable()
        position, step = from_state(state)
        seek = self._move_feed(position, allow_changes=allow_changes)
        opened = self._feed.opened()
        self._state = ReadState(
            Position.unpack(opened.position), step + opened.starts_new_step, seek
        )
        for warning in opened.warnings:
            warn(warning)

    def count_steps(self) -> int:
        """Return the exact number of steps in this whole epoch. A worker cuts every window.

        It raises JobError if a source streams.
        """
        return self._ask("count").steps

    def estimate_steps(self) -> int:
        """Estimate the number of steps in this whole epoch, from a few of its windows."""
        if (estimate := self._ask("estimate")).is_endless:
            raise JobError(
                "with a streaming source among several, an epoch is endless; set epoch_size in the "
                "job file, or train for a fixed number of steps"
            )
        return estimate.steps

    def typical_tokens(self, field: str) -> float:
        """Estimate the mean number of real tokens of `field` in a step.

        It is taken from a few windows of epoch 0, and so is the same in every epoch.
        """
        tokens = self._ask("estimate", epoch=0).tokens
        if field not in tokens:
            raise Error(f"{field!r} is not among the sequence fields: {', '.join(tokens)}")
        return float(tokens[field])

    def close(self) -> None:
        """Leave the service. Closing twice is harmless, and `state_dict` still works."""
        self._unusable = "this Loader is closed"
        if self._finalizer.alive:
            self._feed.close()
            self._finalizer.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise Error(
            "a Loader cannot be copied or sent to another process; save its state_dict(), and "
            "with a torch DataLoader use num_workers=0: seqfeed has workers of its own"
        )

    def _take(self, iterator: EpochIterator[Batch]) -> Batch:
        self._check_usable()
        while True:
            start, step, seek, delivery, bundle, index = state = self._state
            if delivery is not None and bundle is not None:
                if index < delivery.stop - delivery.first:
                    break
                if delivery.ends_epoch:
                    self._state, iterator.has_ended = self._after_epoch(delivery), True
                    raise StopIteration
            self._open_bundle()
        ends_step = (delivery.first + index + 1) % self._rounds_per_step == 0
        batch = Batch(bundle, index, self.world_size, delivery.epoch, step, ends_step)
        try:
            self._state = ReadState(start, step + ends_step, seek, delivery, bundle, index + 1)
            return batch
        except BaseException:  # Under a debugger, an exception can arrive even between these lines.
            self._state = state
            raise

    def _open_bundle(self) -> None:
        self._align_feed()
        _, step, seek, last, _, _ = self._state
        try:
            delivery = self._feed.next(after=last)
        except Unavailable:
            self._feeds_seek = None  # What failed may be back by the next call, which asks anew.
            raise
        if last is None:
            self._warn_of_job()
        bundle = Bundle.decode(delivery.payload)
        self._warner.warn_of(delivery, bundle.report)
        self._state = ReadState(self._position(), step, seek, delivery, bundle, delivery.skip)

    def _warn_of_job(self) -> None:
        """Wait until the job is prepared, and give the warnings that preparing found."""
        self._warner.warn(self._feed.opened().job_warnings)

    def _position(self) -> Position:
        return self._state.position(self.world_size)

    def _after_epoch(self, last: Delivery) -> ReadState:
        if self._position().consumed is None:
            raise DataError(
                f"epoch {self.epoch} is empty: its examples were all dropped, by drop_last, by "
                "[chunk], or by a transform that returned None (or nothing)"
            )
        start = Position(self.epoch + 1, last.plan)
        return ReadState(start, self._state.step, self._state.seek, last)

    def _align_feed(self) -> None:
        """Make sure that the feed goes on from this Loader's position."""
        if self._state.seek is not self._feeds_seek:
            self._seek(self._position())

    def _seek(self, position: Position) -> None:
        self._check_usable()
        self._state = ReadState(position, self._state.step, self._move_feed(position))

    def _move_feed(self, position: Position, *, allow_changes: bool = False) -> object:
        self._feeds_seek = None
        self._feed.seek(position, allow_changes=allow_changes)
        self._feeds_seek = object()
        return self._feeds_seek

    def _ask(self, question: str, epoch: int | None = None) -> StepCount:
        self._check_usable()
        self._align_feed()
        start = self._position().at_start_of(self.epoch if epoch is None else epoch)
        answer = self._feed.ask(question, start)
        return StepCount(int(answer["steps"]), answer["tokens"], bool(answer.get("is_endless")))

    def _check_usable(self) -> None:
        if self._unusable:
            raise Error(self._unusable)


def _disown_in_child() -> None:
    for loader in _loaders:
        loader._unusable = (
            "this Loader belongs to the process that made it, and a forked copy would repeat its "
            "examples; with a torch DataLoader use num_workers=0"
        )


_loaders: weakref.WeakSet[Loader] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_in_child)
