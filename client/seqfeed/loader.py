"""The trainer's view of a stream. It holds the position; the service holds none.

An exception may arrive at any point of any call: Ctrl-C, or one that a signal handler raises. A
Loader stays whole through that, because all that it knows of its position is one immutable
`ReadState`. A call has the `Navigator` work out the next one, and then replaces it in a single
assignment, once nothing more can fail.
"""

import math
import operator
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Generic, Literal, NoReturn, Self, SupportsIndex, TypeVar

from seqfeed.batch import Batch
from seqfeed.errors import Error, JobError, StateError
from seqfeed.feed import Feed
from seqfeed.navigator import Navigator
from seqfeed.net.protocol import Change, StepCount
from seqfeed.progress import Progress, SourceProgress
from seqfeed.read_state import ReadState
from seqfeed.state import COUNT_MAX, Position, from_state
from seqfeed.warner import warn

BatchT = TypeVar("BatchT")
AllowChanges = bool | Literal["now"]
_WEIGHT_MAX = 1e18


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
        self._finalizer = weakref.finalize(self, feed.close)
        self._navigator = Navigator(feed, world_size)
        self._state = self._navigator.first
        feed.report(partial(_packed_progress, weakref.ref(self)))

    @property
    def epoch(self) -> int:
        """The current epoch, from 0. It advances when a loop runs off the epoch's end."""
        return self._state.epoch

    @property
    def per_step(self) -> int:
        """The number of batches in one step, over all ranks. A phase may change it."""
        return self._state.reading.per_step

    @property
    def finished(self) -> bool:
        """Whether the job's last phase has ended. From then on, loops are empty."""
        return self._state.is_finished

    def __iter__(self) -> Iterator[Batch]:
        # All state is on the loader, so a state loaded after iter() is honoured.
        return EpochIterator(self._take)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, unless already in it. The count of steps runs on.

        With phases or `pack.full_steps`, it has to pass over the steps that lie between.
        """
        epoch = operator.index(epoch)
        if not 0 <= epoch < COUNT_MAX:
            raise Error(f"epochs count from 0 to {COUNT_MAX - 1:,}, so there is no epoch {epoch}")
        if epoch != self.epoch:
            self._state = self._at_start_of(epoch)

    def reset(self) -> None:
        """Go back to the start of this epoch."""
        self._state = self._at_start_of(self.epoch)

    def set_weights(self, weights: Mapping[str, float]) -> None:
        """Give sources other weights from the next step on, until the next call or phase.

        A key is a source's name or a glob, and the other sources keep their weights. Nothing is
        lost or repeated, and the change goes into `state_dict`. Every rank has to make the same
        call between the same two steps. If it is refused, the loader stays where it was.
        """
        self._check_usable()
        change = Change(weights=_checked_weights(weights))
        if not self._state.is_between_steps:
            raise Error(
                "set_weights acts between steps, and this step has batches left; call it after a "
                "batch with ends_step"
            )
        state = self._navigator.past_changes(self._state)
        self._state = state if state.is_finished else self._navigator.changed(state, change)

    def skip(self, steps: int) -> None:
        """Pass over so many steps as if they had been taken, also across epochs and phases.

        A step that is under way counts as one. Every rank has to make the same call.
        """
        self._check_usable()
        is_whole = isinstance(steps, SupportsIndex)
        if isinstance(steps, bool) or not (is_whole and 0 <= operator.index(steps) < COUNT_MAX):
            raise Error(f"skip takes a number of steps from 0 up, not {steps!r}")
        state = self._navigator.walked(self._state, step=self._state.step + operator.index(steps))
        self._state = self._navigator.aligned(state) if state.reading.seek.counts_only else state

    def progress(self) -> dict[str, SourceProgress]:
        """Return each source's `examples`, `tokens` by field, and `passes` so far, over all ranks.

        It counts what was handed out or skipped, and survives a resume.
        """
        return self._progress_at(self._state)

    def fingerprint(self) -> int:
        """Return a number that is the same on all ranks that stand at the same place in one stream.

        Ranks that made different calls have different ones, so compare it now and then. It fits in
        an int64, and needs no word with the service.
        """
        return self._state.fingerprint

    def state_dict(self) -> dict[str, Any]:
        """Return the position as plain data, for a checkpoint.

        It counts the batches that were handed out, whatever was prefetched.
        """
        return self._state.saved()

    def load_state_dict(
        self, state: Mapping[str, Any], allow_changes: AllowChanges = False
    ) -> None:
        """Go on where `state` was saved. If it is refused, the loader stays where it was.

        Another world size needs no flag. Other weights, sources or batch settings need
        `allow_changes`, and so does a streamed file that was written again. With True, a new mix
        waits for the window's end. With "now" it acts at the next step, and files may have been
        added to a source. Other changes of the data are always refused.
        """
        self._check_usable()
        if isinstance(allow_changes, str) and allow_changes != "now":
            raise Error(f'allow_changes is {allow_changes!r}, and should be False, True or "now"')
        (position, step), navigator, warnings = from_state(state), self._navigator, list[str]()
        progress = Progress.of_state(state)
        if allow_changes == "now":
            self._state = navigator.aligned(self._state)
            changed = navigator.ask_for(Change(adopts_job=True), position)
            position, warnings = Position.unpack(changed.position), changed.warnings
            step += changed.starts_new_step
            sizes = {
                name: size for name, size in progress.sizes.items() if name not in changed.grown
            }
            progress = progress._replace(sizes=sizes)
        self._state = navigator.loaded(position, step, progress, allow_changes=bool(allow_changes))
        for warning in warnings + navigator.any_opened().warnings:
            warn(warning)

    def count_steps(self) -> int:
        """Return the exact number of steps in this whole epoch. A worker cuts every window.

        It raises JobError if a source streams.
        """
        outline = self._feed.outline
        if not outline.must_walk or outline.is_streaming:
            return self._ask("count").steps
        start = self._walked_to(self.epoch)
        return self._navigator.walked(start, epoch=self.epoch + 1).step - start.step

    def estimate_steps(self) -> int:
        """Estimate the number of steps in this whole epoch, from a few of its windows.

        With phases, it is as if the current one lasted for all of it.
        """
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
        reading, step, index = state = self._state
        if index >= reading.stop_index:
            if not self._has_next():
                state = self._state if self.finished else self._state.in_next_epoch()
                self._state, iterator.has_ended = state, True
                raise StopIteration
            reading, step, index = state = self._state
        _, _, _, world_size, per_step, phase, delivery, bundle, _ = reading
        assert delivery
        assert bundle is not None
        ends_step = (delivery.first + index + 1) * world_size % per_step == 0
        batch = Batch(
            bundle, index, world_size, delivery.epoch, step, ends_step, phase and phase[0]
        )
        try:
            self._state = ReadState(reading, step + ends_step, index + 1)
            return batch
        except BaseException:  # Under a debugger, an exception can arrive even between these lines.
            self._state = state
            raise

    def _has_next(self) -> bool:
        """Wait until the next batch is at hand, or until it is known that the epoch has none."""
        while not ((state := self._state).has_batch or state.ends_epoch or state.is_finished):
            self._state = self._navigator.advanced(state)
        return state.has_batch

    def _progress_at(self, state: ReadState) -> dict[str, SourceProgress]:
        opened, progress = self._navigator.any_opened(), state.progress
        if not opened.sizes:
            raise Error("this service is too old to count progress; upgrade it")
        if progress.first_step:
            warn(
                f"progress counts from step {progress.first_step:,}, since its state had no counts"
            )
        return progress.by_source(opened.sizes, opened.fields)

    def _warn_of_job(self) -> None:
        self._navigator.opened()

    def _at_start_of(self, epoch: int) -> ReadState:
        self._check_usable()
        state, navigator = self._state, self._navigator
        if not self._feed.outline.must_walk:
            return navigator.moved(state, state.position.at_start_of(epoch))
        # The phase moves as it would have in a run. The counts of what was handed out do not.
        there = self._walked_to(epoch)
        first_step = there.progress.phase_first_step - there.step + state.step
        progress = there.progress._replace(
            counts=state.progress.counts,
            first_step=state.progress.first_step,
            phase_first_step=first_step,
        )
        return navigator.loaded(there.position, state.step, progress, allow_changes=False)

    def _walked_to(self, epoch: int) -> ReadState:
        """Walk to an epoch's start. There is no way back but from the start of the stream."""
        self._check_usable()
        state = self._state
        if epoch and self._feed.outline.is_endless:
            raise StateError(
                f"there is no epoch {epoch}: with a streaming source among several, an epoch is "
                "endless; set epoch_size in the job file to have epochs"
            )
        if epoch < state.epoch or (epoch == state.epoch and state.position.consumed is not None):
            state = self._navigator.moved(self._navigator.first, Position(), counts_only=True)
        return self._navigator.walked(state, epoch=epoch)

    def _ask(self, question: str, epoch: int | None = None) -> StepCount:
        self._check_usable()
        self._state = self._navigator.aligned(self._state)
        start = self._state.position.at_start_of(self.epoch if epoch is None else epoch)
        answer = self._feed.ask(question, start)
        return StepCount(int(answer["steps"]), answer["tokens"], bool(answer.get("is_endless")))

    def _check_usable(self) -> None:
        if self._unusable:
            raise Error(self._unusable)


def _packed_progress(reference: "weakref.ref[Loader]") -> bytes:
    loader = reference()
    return loader._state.progress.pack() if loader else b""


def _checked_weights(weights: Mapping[str, float]) -> dict[str, float]:
    if not (isinstance(weights, Mapping) and weights):
        raise JobError(f'set_weights takes a dict such as {{"web": 0.5}}, not {weights!r:.80}')
    checked = {}
    for name, weight in weights.items():
        try:
            number = math.nan if isinstance(weight, str | bytes | bool) else float(weight)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            number = math.nan
        if not (isinstance(name, str) and 0 <= number < _WEIGHT_MAX):
            raise JobError(
                f"set_weights got {name!r:.80}: {weight!r:.80}; it takes the name of a source, and "
                "a finite number from 0 up"
            )
        checked[str(name)] = abs(number)  # A weight of -0.0 is 0.
    return checked


def _disown_in_child() -> None:
    for loader in _loaders:
        loader._unusable = (
            "this Loader belongs to the process that made it, and a forked copy would repeat its "
            "examples; with a torch DataLoader use num_workers=0"
        )


_loaders: weakref.WeakSet[Loader] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_in_child)
