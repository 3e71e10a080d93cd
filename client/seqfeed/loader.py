"""The trainer's view of a stream. It holds the position; the service holds none.

An exception may arrive at any point of any call: Ctrl-C, or one that a signal handler raises. Two
rules keep a Loader whole through that.

- All that it knows of its position is one immutable `Place`, and a call replaces that in a single
  assignment, once nothing more can fail.
- Asking the feed changes nothing that asking again would miss. Before the feed is moved, the Loader
  forgets where it stands, and it moves it back before it next reads.
"""

import operator
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, NoReturn, Self, TypeVar

from seqfeed.batch import Batch
from seqfeed.cursor import COUNT_MAX, Cursor, from_state, to_state
from seqfeed.errors import DataError, Error, Unavailable
from seqfeed.feed import Feed
from seqfeed.parcel import Parcel
from seqfeed.protocol import Delivery
from seqfeed.warner import Warner, warn

BatchT = TypeVar("BatchT")


class Place(NamedTuple):
    """Where a Loader stands."""

    cursor: Cursor  # The position until a batch of `parcel` is handed out.
    step: int
    seek: object  # Stands for the seek that the feed has read on from, up to `delivery`.
    delivery: Delivery | None = None
    parcel: Parcel | None = None  # What `delivery` holds, unless its epoch is over.
    next_index: int = 0  # Of the next batch in `parcel`.

    def position(self) -> Cursor:
        parcel, index = self.parcel, self.next_index
        if parcel is None or index <= parcel.delivery.skip:
            return self.cursor
        seen = int(parcel.content["seen"][index - 1])
        return parcel.delivery.cursor_at(parcel.delivery.first + index, parcel.world_size, seen)

    def state(self) -> dict[str, Any]:
        return to_state(self.position(), self.step)


class EpochIterator(Generic[BatchT]):
    """Unlike a generator it outlives an exception, which would else pass for the epoch's end."""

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
    """One rank's batches. Made by `seqfeed.connect` or `seqfeed.local`; for one thread at a time.

    A `for` loop runs to the end of the current epoch. After a `break` or an exception, Ctrl-C
    included, the next loop continues where it stopped. A signal handler may call `state_dict` and
    `close`.
    """

    def __init__(self, feed: Feed, rank: int, world_size: int) -> None:
        self.rank = rank
        self.world_size = world_size
        self._feed = feed
        self._unusable = ""  # Why, if so.
        _loaders.add(self)
        self._rounds_per_step = feed.per_step // world_size
        self._warner = Warner()
        self._finalizer = weakref.finalize(self, feed.close)
        self._feeds_seek: object = object()  # None while it is not known where the feed stands.
        self._place = Place(Cursor(), 0, self._feeds_seek)

    @property
    def epoch(self) -> int:
        """From 0. It advances when a loop runs off the epoch's end."""
        return self._place.cursor.epoch

    @property
    def per_step(self) -> int:
        """Batches in one step, over all ranks."""
        return self._feed.per_step

    def __iter__(self) -> Iterator[Batch]:
        # All state is on the loader, so a state loaded after iter() is honoured.
        return EpochIterator(self._take)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, unless this is that epoch already. `step` stays."""
        epoch = operator.index(epoch)
        if not 0 <= epoch < COUNT_MAX:
            raise Error(f"epochs count from 0 to {COUNT_MAX - 1:,}, so there is no epoch {epoch}")
        if epoch != self.epoch:
            self._seek(self._place.position().at_start_of(epoch))

    def reset(self) -> None:
        """Go back to the start of this epoch."""
        self._seek(self._place.position().at_start_of(self.epoch))

    def state_dict(self) -> dict[str, Any]:
        """Plain data that counts the batches handed out, whatever was prefetched."""
        return self._place.state()

    def load_state_dict(self, state: Mapping[str, Any], allow_changes: bool = False) -> None:
        """Go on where `state` was saved. If it is refused, the loader stays where it was.

        Another world size needs no flag. Other weights, sources or batch settings need
        `allow_changes`. Changed data is always refused.
        """
        self._check_usable()
        cursor, step = from_state(state)
        seek = self._move_feed(cursor, allow_changes=allow_changes)
        opened = self._feed.opened()
        self._place = Place(Cursor.unpack(opened.cursor), step + opened.starts_new_step, seek)
        for warning in opened.warnings:
            warn(warning)

    def count_steps(self) -> int:
        """The steps of this whole epoch, exactly. A worker cuts every window to find them."""
        return int(self._ask("count")["steps"])

    def estimate_steps(self) -> int:
        """The steps of this whole epoch, from a few of its windows."""
        return int(self._ask("estimate")["steps"])

    def typical_tokens(self, field: str) -> float:
        """Mean real tokens of `field` in a step, from a few windows; the same in every epoch."""
        tokens = self._ask("estimate", epoch=0)["tokens"]
        if field not in tokens:
            raise Error(f"{field!r} is not among the sequence fields: {', '.join(tokens)}")
        return float(tokens[field])

    def close(self) -> None:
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
            cursor, step, seek, delivery, parcel, index = place = self._place
            if parcel and index < parcel.count:
                break
            if parcel and parcel.delivery.ends_epoch:
                self._place, iterator.has_ended = self._after_epoch(parcel), True
                raise StopIteration
            self._open_parcel()
        ends_step = (parcel.delivery.first + index + 1) % self._rounds_per_step == 0
        batch = Batch(parcel, index, step, ends_step)
        try:
            self._place = Place(cursor, step + ends_step, seek, delivery, parcel, index + 1)
            return batch
        except BaseException:  # Under a debugger, an exception can arrive even between these lines.
            self._place = place
            raise

    def _open_parcel(self) -> None:
        place = self._place_of_feed()
        try:
            delivery = self._feed.next(after=place.delivery)
        except Unavailable:
            self._feeds_seek = None  # What failed may be back by the next call, which asks anew.
            raise
        if place.delivery is None:
            self._warn_of_job()
        parcel = Parcel(delivery, self.world_size)
        self._warner.warn_of(parcel)
        self._place = Place(
            place.position(), place.step, place.seek, delivery, parcel, delivery.skip
        )

    def _warn_of_job(self) -> None:
        """It waits until the job is prepared."""
        self._warner.warn(self._feed.opened().job_warnings)

    def _after_epoch(self, last: Parcel) -> Place:
        place = self._place
        if place.position().consumed is None:
            raise DataError(
                f"epoch {self.epoch} is empty: its examples were all dropped, by drop_last, by "
                "[chunk], or by a transform that returned None (or nothing)"
            )
        cursor = Cursor(self.epoch + 1, last.delivery.window)
        return Place(cursor, place.step, place.seek, last.delivery)

    def _place_of_feed(self) -> Place:
        """The loader's place, once the feed is sure to go on from there."""
        if self._place.seek is not self._feeds_seek:
            self._seek(self._place.position())
        return self._place

    def _seek(self, cursor: Cursor) -> None:
        self._check_usable()
        self._place = Place(cursor, self._place.step, self._move_feed(cursor))

    def _move_feed(self, cursor: Cursor, *, allow_changes: bool = False) -> object:
        self._feeds_seek = None
        self._feed.seek(cursor, allow_changes=allow_changes)
        self._feeds_seek = object()
        return self._feeds_seek

    def _ask(self, question: str, epoch: int | None = None) -> dict[str, Any]:
        self._check_usable()
        position = self._place_of_feed().position()
        return self._feed.ask(
            question, position.at_start_of(self.epoch if epoch is None else epoch)
        )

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
