"""Where a Loader stands, as one value that is never changed. Nothing here touches the feed."""

import hashlib
from typing import Any, NamedTuple

from seqfeed.bundle import Bundle
from seqfeed.errors import DataError
from seqfeed.net.protocol import Delivery
from seqfeed.progress import Phase, Progress
from seqfeed.state import Position, to_state


class Seek:
    """A token for one seek of the feed. It equals no other."""

    def __init__(self, *, counts_only: bool = False) -> None:
        self.counts_only = counts_only


class Reading(NamedTuple):
    """All that stays the same while the batches of one bundle are handed out."""

    start: Position  # This and `progress` hold until the first of them is.
    progress: Progress
    seek: Seek  # Unless it is the feed's last, the feed must move again.
    world_size: int
    per_step: int
    phase: Phase | None = None
    delivery: Delivery | None = None
    bundle: Bundle | None = None  # What `delivery` holds, unless its epoch is over.
    stop_index: int = 0  # The bundle ends here, or the phase is due for a change.


class ReadState(NamedTuple):
    reading: Reading
    step: int
    next_index: int = 0

    @property
    def epoch(self) -> int:
        return self.reading.start.epoch

    @property
    def position(self) -> Position:
        reading, rounds = self.reading, self._rounds_taken
        if not (reading.delivery and reading.bundle is not None and rounds):
            return reading.start
        seen = int(reading.bundle.seen[self.next_index - 1])
        return reading.delivery.position_at(rounds.stop, reading.world_size, seen)

    @property
    def progress(self) -> Progress:
        progress, bundle, rounds = self.reading.progress, self.reading.bundle, self._rounds_taken
        if bundle is None or bundle.tally is None or not rounds:
            return progress
        return progress.plus(bundle.tally.of_rounds(rounds), bundle.source_names)

    @property
    def fingerprint(self) -> int:
        place = self.position.pack() + self.step.to_bytes(8)
        return int.from_bytes(hashlib.blake2b(place, digest_size=7).digest())

    @property
    def has_batch(self) -> bool:
        return self.next_index < self.reading.stop_index

    @property
    def is_between_steps(self) -> bool:
        return (self.position.consumed or 0) % self.reading.per_step == 0

    @property
    def reached(self) -> int | None:
        """How far the phase has come, if that is far enough for its next change."""
        phase = self.reading.phase
        if not (phase and phase.unit) or self.has_batch or not self.is_between_steps:
            return None
        reached = self.progress.reached(phase, self.step)
        return reached if reached >= phase.next_change else None

    @property
    def is_finished(self) -> bool:
        phase = self.reading.phase
        return bool(phase and phase.is_last and (self.reached or 0) >= phase.goal)

    @property
    def ends_epoch(self) -> bool:
        """Whether the epoch has no batch left, and no change is due before it ends."""
        delivery, bundle = self.reading.delivery, self.reading.bundle
        is_last = bool(delivery and delivery.ends_epoch and bundle is not None)
        return is_last and not self.has_batch and self.reached is None

    def saved(self) -> dict[str, Any]:
        return to_state(self.position, self.step, self.progress.pack())

    def at(self, position: Position, seek: Seek) -> "ReadState":
        """Return the state at another position, with nothing at hand."""
        reading = self.reading
        steps = (reading.world_size, reading.per_step, reading.phase)
        return ReadState(Reading(position, self.progress, seek, *steps), self.step)

    def in_phase(self, phase: Phase) -> "ReadState":
        progress = self.reading.progress.in_phase(phase, self.step)
        reading = self.reading._replace(phase=phase, per_step=phase.per_step, progress=progress)
        return self._replace(reading=reading)

    def holding(self, delivery: Delivery, bundle: Bundle) -> "ReadState":
        """Return the state with the next bundle at hand."""
        reading = self.at(self.position, self.reading.seek).reading
        rounds = range(delivery.first + delivery.skip, delivery.stop)
        stop = min(_change_round(reading, self.step, rounds, bundle), rounds.stop)
        reading = reading._replace(
            delivery=delivery, bundle=bundle, stop_index=stop - delivery.first
        )
        return ReadState(reading, self.step, delivery.skip)

    def passing(self, steps: int) -> "ReadState":
        """Return the state after so many steps, or after all that is at hand."""
        reading = self.reading
        assert reading.delivery
        first, per_step = reading.delivery.first, reading.per_step // reading.world_size
        done = (first + self.next_index) // per_step
        index = min((done + steps) * per_step - first, reading.stop_index)
        return ReadState(reading, self.step + (first + index) // per_step - done, index)

    def in_next_epoch(self) -> "ReadState":
        last = self.reading.delivery
        assert last
        if self.position.consumed is None:
            raise DataError(
                f"epoch {self.epoch} is empty: its examples were all dropped, by drop_last, by "
                "[chunk], or by a transform that returned None (or nothing)"
                + ", or they are too few for one step of pack.full_steps"
                * bool(last.carrying)
            )
        following = self.at(last.next_epoch, self.reading.seek)
        return following._replace(reading=following.reading._replace(delivery=last))

    @property
    def _rounds_taken(self) -> range:
        """The rounds of the window that have been handed out from the bundle."""
        delivery = self.reading.delivery
        if delivery is None or self.reading.bundle is None:
            return range(0)
        return range(delivery.first + delivery.skip, delivery.first + self.next_index)


def _change_round(reading: Reading, step: int, rounds: range, bundle: Bundle) -> int:
    """Return the round before which the phase is next changed. It may lie past `rounds`."""
    phase, progress = reading.phase, reading.progress
    if not (phase and phase.unit and bundle.tally):
        return rounds.stop
    per_step, lacking = phase.per_step // reading.world_size, 1
    steps_done = rounds.start // per_step
    if phase.unit == "steps":
        lacking = phase.next_change - progress.reached(phase, step)
    elif progress.reached(phase, step) < phase.next_change:
        found = progress.round_reaching(phase, bundle.tally.of_rounds(rounds), bundle.source_names)
        if found is None:
            return rounds.stop
        steps_done = found // per_step
    # A step that is under way is finished first.
    return (steps_done + max(lacking, 1)) * per_step
