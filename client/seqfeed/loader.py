"""The trainer's view of a stream. It holds the position; the service holds none."""

import operator
import os
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, Self

from seqfeed.batch import Batch
from seqfeed.cursor import Cursor, from_state, to_state
from seqfeed.errors import DataError, Error
from seqfeed.feed import Feed
from seqfeed.parcel import Parcel


class Loader:
    """One rank's batches. Made by `seqfeed.connect` or `seqfeed.local`; for one thread at a time.

    A `for` loop runs to the end of the current epoch. After a `break`, the next loop continues
    where it stopped.
    """

    def __init__(self, feed: Feed, rank: int, world_size: int) -> None:
        self.rank = rank
        self.world_size = world_size
        self._feed = feed
        self._unusable = ""  # Why, if so.
        _loaders.add(self)
        self._step = 0
        self._rounds_per_step = feed.per_step // world_size
        self._warned: set[str] = set()
        self._finalizer = weakref.finalize(self, feed.close)
        self._cursor = Cursor()  # The position until a batch of `_parcel` is handed out.
        self._parcel: Parcel | None = None
        self._index = 0

    @property
    def epoch(self) -> int:
        """From 0. It advances when a loop runs off the epoch's end."""
        return self._cursor.epoch

    @property
    def per_step(self) -> int:
        """Batches in one step, over all ranks."""
        return self._feed.per_step

    def __iter__(self) -> Iterator[Batch]:
        # All state is on the loader, so a state loaded after iter() is honoured.
        while (batch := self._next_batch()) is not None:
            yield batch

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, unless this is that epoch already. `step` stays."""
        epoch = operator.index(epoch)
        if epoch < 0:
            raise Error(f"epochs count from 0, so there is no epoch {epoch}")
        if epoch != self.epoch:
            self._seek(self._position().at_start_of(epoch))

    def reset(self) -> None:
        """Go back to the start of this epoch."""
        self._seek(self._position().at_start_of(self.epoch))

    def state_dict(self) -> dict[str, Any]:
        """Plain data that counts the batches handed out, whatever was prefetched."""
        return to_state(self._position(), self._step)

    def load_state_dict(self, state: Mapping[str, Any], allow_changes: bool = False) -> None:
        """Go on where `state` was saved. If it is refused, the loader stays where it was.

        Another world size needs no flag. Other weights, sources or batch settings need
        `allow_changes`. Changed data is always refused.
        """
        self._check_usable()
        cursor, step = from_state(state)
        try:
            self._feed.seek(cursor, allow_changes=allow_changes)
            opened = self._feed.opened()
        except BaseException:
            self._seek(self._position())
            raise
        self._stand_at(Cursor.unpack(opened.cursor))
        self._step = step + opened.starts_new_step
        for warning in opened.warnings:
            warnings.warn(warning, stacklevel=2)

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
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise Error(
            "a Loader cannot be copied or sent to another process; save its state_dict(), and "
            "with a torch DataLoader use num_workers=0: seqfeed has workers of its own"
        )

    def _next_batch(self) -> Batch | None:
        self._check_usable()
        while (parcel := self._parcel) is None or self._index >= parcel.count:
            self._cursor = self._position()
            if parcel and parcel.delivery.ends_epoch:
                self._end_epoch(parcel)
                return None
            self._open_parcel()
        ends_step = (parcel.delivery.first + self._index + 1) % self._rounds_per_step == 0
        batch = Batch(parcel, self._index, self._step, ends_step)
        self._index += 1
        self._step += ends_step
        return batch

    def _open_parcel(self) -> None:
        delivery = self._feed.next()
        self._parcel, self._index = Parcel(delivery, self.world_size), delivery.skip
        for warning in self._parcel.content["warnings"]:
            if warning not in self._warned:
                self._warned.add(warning)
                warnings.warn(warning, stacklevel=4)

    def _end_epoch(self, last: Parcel) -> None:
        if self._cursor.consumed is None:
            raise DataError(
                f"epoch {self.epoch} is empty: its examples were all dropped, by drop_last, by "
                "[chunk], or by a transform that returned None (or nothing)"
            )
        self._stand_at(Cursor(self.epoch + 1, last.delivery.window))

    def _position(self) -> Cursor:
        parcel = self._parcel
        if parcel is None or self._index <= parcel.delivery.skip:
            return self._cursor
        seen = int(parcel.content["seen"][self._index - 1])
        return parcel.delivery.cursor_at(parcel.delivery.first + self._index, self.world_size, seen)

    def _stand_at(self, cursor: Cursor) -> None:
        self._cursor, self._parcel, self._index = cursor, None, 0

    def _seek(self, cursor: Cursor) -> None:
        self._check_usable()
        self._feed.seek(cursor)
        self._stand_at(cursor)

    def _ask(self, question: str, epoch: int | None = None) -> dict[str, Any]:
        self._check_usable()
        start = self._position().at_start_of(self.epoch if epoch is None else epoch)
        return self._feed.ask(question, start)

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
