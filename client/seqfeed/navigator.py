"""Takes a ReadState further along a feed: to the next bundle, past a change, or over many steps.

Each method returns a new state, and leaves the one that it was given usable. Asking the feed
changes nothing that asking again would miss, and before the feed is moved, its last seek is
forgotten. So whatever state a Loader keeps after an exception, the feed is brought back to it.
"""

from seqfeed.bundle import Bundle
from seqfeed.errors import Unavailable
from seqfeed.feed import Feed
from seqfeed.net.protocol import Change, Changed, Opened
from seqfeed.net.wire import from_plain
from seqfeed.progress import Counts, Phase, Progress
from seqfeed.read_state import Reading, ReadState, Seek
from seqfeed.state import COUNT_MAX, Position
from seqfeed.warner import Warner, warn


class Navigator:
    def __init__(self, feed: Feed, world_size: int) -> None:
        self.feed = feed
        self._last_opened: Opened | None = None
        self._warner = Warner()
        first = Seek()
        # A phase is learned when the feed is moved, so with phases that has to happen once.
        self._seek = None if feed.outline.phase_per_steps else first
        per_step = next(iter(feed.outline.phase_per_steps), feed.per_step)
        self.first = ReadState(
            Reading(Position(), Progress(Counts()), first, world_size, per_step), 0
        )

    def opened(self) -> Opened:
        """Wait until the job is prepared, and give the warnings that preparing found."""
        self._last_opened = opened = self.feed.opened()
        self._warner.warn(opened.job_warnings)
        return opened

    def any_opened(self) -> Opened:
        """Return what the service has said of the job. That needs no feed once it is known."""
        return self._last_opened or self.opened()

    def moved(
        self, state: ReadState, position: Position, *, counts_only: bool = False
    ) -> ReadState:
        state = state.at(position, self._move(position, counts_only=counts_only))
        return _in_phase(state, self.opened()) if self.feed.outline.phase_per_steps else state

    def aligned(self, state: ReadState, *, counts_only: bool = False) -> ReadState:
        """Return the same place in the stream, as one from which the feed goes on."""
        seek = state.reading.seek
        if seek is self._seek and seek.counts_only == counts_only:
            return state
        return self.moved(state, state.position, counts_only=counts_only)

    def loaded(
        self, position: Position, step: int, progress: Progress, *, allow_changes: bool
    ) -> ReadState:
        seek = self._move(position, allow_changes=allow_changes)
        self._last_opened = opened = self.feed.opened()
        start, step = Position.unpack(opened.position), step + opened.starts_new_step
        reading = self.first.reading._replace(start=start, progress=progress, seek=seek)
        return _in_phase(ReadState(reading, step), opened)

    def ask_for(self, change: Change, position: Position) -> Changed:
        """The feed has to be aligned with some state, so that it has a session to ask in."""
        return from_plain(Changed, self.feed.ask("change", position, change.pack()))

    def changed(self, state: ReadState, change: Change, *, counts_only: bool = False) -> ReadState:
        state = self.aligned(state, counts_only=state.reading.seek.counts_only)
        changed = self.ask_for(change, state.position)
        for text in changed.warnings:
            warn(text)
        return self.moved(state, Position.unpack(changed.position), counts_only=counts_only)

    def past_changes(self, state: ReadState, *, counts_only: bool = False) -> ReadState:
        """Make the change that the phase is due for, if there is one."""
        if state.reading.phase is None and self.feed.outline.phase_per_steps:
            state = self.aligned(state, counts_only=counts_only)
        while (reached := state.reached) is not None and not state.is_finished:
            assert state.reading.phase
            change = Change(ends_phase=reached >= state.reading.phase.goal, reached=reached)
            state = self.changed(state, change, counts_only=counts_only)
        return state

    def advanced(self, state: ReadState, *, counts_only: bool = False) -> ReadState:
        """Take one move towards the next batch. The state has none, and neither ends an epoch."""
        if (changed := self.past_changes(state, counts_only=counts_only)) is not state:
            return changed
        state = self.aligned(state, counts_only=counts_only)
        last = state.reading.delivery
        try:
            delivery = self.feed.next(after=last)
        except Unavailable:
            self._seek = None  # What failed may be back by the next call, which asks anew.
            raise
        if last is None:
            self.opened()
        bundle = Bundle.decode(delivery.payload)
        self._warner.warn_of(delivery, bundle.report)
        return state.holding(delivery, bundle)

    def walked(
        self, state: ReadState, *, step: int = COUNT_MAX, epoch: int = COUNT_MAX
    ) -> ReadState:
        """Go on to this step or epoch, or to the stream's end, without fetching any more rows.

        The result may hold a bundle without rows, so it must be `aligned` before it is read from.
        """
        while state.step < step and state.epoch < epoch and not state.is_finished:
            if state.has_batch:
                state = state.passing(step - state.step)
            elif state.ends_epoch:
                state = state.in_next_epoch()
            else:
                state = self.advanced(state, counts_only=True)
        return state

    def _move(
        self, position: Position, *, allow_changes: bool = False, counts_only: bool = False
    ) -> Seek:
        self._seek = None
        self.feed.seek(position, allow_changes=allow_changes, counts_only=counts_only)
        self._seek = seek = Seek(counts_only=counts_only)
        return seek


def _in_phase(state: ReadState, opened: Opened) -> ReadState:
    if opened.phase:
        return state.in_phase(from_plain(Phase, opened.phase))
    progress = state.reading.progress.in_phase(None, 0)
    return state._replace(reading=state.reading._replace(progress=progress))
